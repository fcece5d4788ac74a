import gc
import json
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

import passlens
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.passes.trace import Trace
from passlens.viz.drawing.heat import Heat
from passlens.viz.drawing.inferred import types_of
from passlens.viz.drawing.keys import node_key
from passlens.viz.explorer.api import Explorer
from passlens.viz.explorer.links import link_to, start_at
from passlens.viz.explorer.weights import weight_statistics
from tests.models import text_model
from tests.viz.drawn_models import calling_a_function, chain, layers, model_of, nested_branches

TRAPS = sorted((Path(__file__).parents[2] / "traps").glob("*.onnxtxt"))


def explore(source, **options):
    trace = passlens.optimize(source, **options) if options else Trace(passlens.load(source))
    for model in (trace.original, *(step.after for step in trace.steps)):
        types_of(model)
    return Explorer(trace)


def request(explorer, kind, span=(0, 0), **query):
    """As the page gets it: through strict JSON."""
    response = explorer.respond({"kind": kind, "from": span[0], "to": span[1], **query})
    assert "error" not in response
    return json.loads(json.dumps(response, allow_nan=False))


def ops(scene, change):
    return sorted(box["op"] for box in scene["boxes"] if box["op"] and box["change"] == change)


@pytest.fixture(scope="module")
def cnn():
    return explore("sample:digits_cnn", passes=["cse", "fuse_batch_norm"])


def key_of(explorer, op):
    return node_key(next(n for n in explorer.trace.original.graph.nodes if n.op_type == op))


def test_a_step_marks_what_it_removed_and_changed(cnn):
    scene = request(cnn, "scene", (1, 2))
    assert ops(scene, "removed") == ["BatchNormalization"] * 2
    assert ops(scene, "changed") == ["Conv"] * 2
    assert scene["target"] == key_of(cnn, "Conv")
    before, after = next(box for box in scene["boxes"] if box["op"] == "Conv")["faces"]
    assert [row[0] for row in before["rows"]] == ["W"]
    assert [row[0] for row in after["rows"]] == ["W", "B"]
    assert after["footer"] == "f32[batch×8×8×8]"


def test_one_rewrite_is_shown_with_only_its_neighbours(cnn):
    (group,) = request(cnn, "changes", (1, 2))["rewrites"]
    scene = request(cnn, "scene", rewrite=group["items"][1]["rewrite"])
    assert [box["op"] for box in scene["boxes"]] == ["Relu", "Conv", "BatchNormalization", "Relu"]
    assert scene["reason"] == cnn.trace.steps[1].rewrites[1].reason


def test_the_inspector_tells_defaults_links_weights_and_history(cnn):
    conv = request(cnn, "details", key=key_of(cnn, "Conv"), at=[0, 0])
    assert {"name": "group", "text": "1", "set": False, "default": "1"} in conv["attributes"]
    assert conv["outputs"][0]["links"][0]["key"] == key_of(cnn, "BatchNormalization")
    assert sum(conv["inputs"][1]["statistics"]["histogram"]) == 8 * 3 * 3
    assert [(e["step"], e["change"]) for e in conv["events"]] == [("fuse_batch_norm", "changed")]
    assert "convolution" in request(cnn, "operator", operator=conv["operator"])["text"]


def indexed(explorer, text):
    return [e for e in request(explorer, "index")["entries"] if text in (e["op"], e["name"])]


def test_the_search_index_has_removed_nodes_and_weights(cnn):
    found = indexed(cnn, "BatchNormalization")
    assert [(entry["first"], entry["last"]) for entry in found] == [(0, 1), (0, 1)]
    assert cnn.trace.original.graph.nodes[0].inputs[1] in indexed(cnn, "Conv")[0]["tensors"]


def test_a_link_means_the_same_in_another_trace_of_the_model(cnn):
    view = {"from": 1, "to": 2, "place": {"rewrite": [1, 1]}}
    link = link_to(cnn, view | {"selection": {"key": key_of(cnn, "BatchNormalization")}})
    other = explore("sample:digits_cnn", passes=["cse", "fuse_batch_norm"])
    start = start_at(other, link)
    assert start.pop("selection")["key"] == key_of(other, "BatchNormalization")
    assert start == view
    nonsense = {"step": "9" * 5000, "rewrite": "99", "node": "?", "from": "?"}
    assert start_at(other, nonsense) == {"from": 1, "to": 2, "place": {}}


def open_innermost(explorer):
    """The scope and the scene of the branch that has the Neg."""
    (entry,) = indexed(explorer, "Neg")
    return entry["scope"], request(explorer, "scene", scope=entry["scope"])


@pytest.mark.parametrize("selected", [None, "Identity", "output"])
def test_a_link_restores_an_open_body_and_what_is_selected_in_it(selected):
    one, other = explore(nested_branches()), explore(nested_branches())
    scope, scene = open_innermost(one)

    def key_in(scene):
        return next((b["key"] for b in scene["boxes"] if selected in (b["op"], b["kind"])), None)

    selection = selected and {"key": key_in(scene), "scope": scope}
    link = link_to(one, {"from": 0, "to": 0, "place": {"scope": scope}, "selection": selection})
    assert link["body"] == "/outer/If:else_branch/inner:then_branch"
    start = start_at(other, link)
    scope, scene = open_innermost(other)
    assert request(other, "scene", **start["place"])["scope"] == scope
    assert start.get("selection", {}).get("key") == key_in(scene)
    assert start_at(other, {"body": "/outer/If:nothing"})["place"] == {}


def test_a_port_leads_to_the_graph_that_defines_its_value():
    _, scene = open_innermost(explore(nested_branches()))
    (port,) = (box for box in scene["boxes"] if box["kind"] == "port")
    assert port["leads_to"] == {"key": "i:x", "scope": []}


def test_no_box_stands_in_for_a_node_that_a_step_lacks():
    explorer = explore(layers(), passes=["remove_no_ops"])
    assert request(explorer, "scene", (1, 1), reveal=key_of(explorer, "Identity"))["host"] is None


def test_totals_are_spelled_as_elsewhere():
    model = model_of([Node("Add", ("x", "w"), ("y",))], weights={"w": np.zeros((249_999, 4))})
    parameters, weights, _ = request(explore(model), "counts")["totals"]
    assert (parameters["texts"], parameters["note"]) == (["1 M", "1 M"], "999,996")
    assert weights["texts"] == ["3.8 MB", "3.8 MB"]


def test_a_function_body_opens():
    explorer = explore(calling_a_function())
    (entry,) = indexed(explorer, "inner")
    scene = request(explorer, "scene", reveal=entry["key"])
    assert ops(scene, "kept") == ["Softplus", "Tanh"]
    # Its `x` is not the main graph's, and must not borrow that one's type.
    assert {box["faces"][0]["footer"] for box in scene["boxes"]} == {""}
    labels = [crumb["label"] for crumb in scene["crumbs"]]
    assert labels == ["Main graph", "local.Smooth function"]
    assert not request(explorer, "details", key=entry["key"], at=[0, 0])["editable"]


def test_groups_sum_their_heat_and_count_their_changes():
    trace = passlens.optimize(layers(), passes=["remove_no_ops"])
    ids = [node.id for node in trace.original.graph.nodes]
    heat = Heat("Time", dict.fromkeys(ids, 0.5), "{:g} s".format, dict.fromkeys(ids, "slow"))
    explorer = Explorer(trace, heat=heat)
    boxes = request(explorer, "scene", (0, 1), scope=[], group="g:block ×8")["boxes"]
    groups = {box["name"]: box for box in boxes if box["kind"] == "group"}
    assert groups["block ×8/layer.7"]["heats"][0]["text"].startswith("40 s · ")
    assert groups["block ×8/layer.7"]["tag"] == "80 slow"
    late = Explorer(trace, heat=Heat("Time", {ids[-5]: 1}, str))
    overview = request(late, "scene", (0, 0), scope=[])
    assert [box["key"] for box in overview["boxes"] if any(box["heats"])] == [overview["target"]]
    assert {name: g["inside"] for name, g in groups.items() if g["inside"]} == {
        "block ×8/layer.5": {"removed": 1}
    }


def test_the_first_scene_of_a_large_graph_does_not_wait_for_types():
    explorer = Explorer(Trace(chain(2000)))
    assert request(explorer, "scene")["provisional"]
    types_of(explorer.trace.original)
    assert not request(explorer, "scene")["provisional"]


MISSING = Tensor(1, (4,), lambda: np.zeros(4), unavailable="The data file is missing.")
INVALID = {
    "unsorted": [Node("Relu", ("a",), ("y",)), Node("Neg", ("x",), ("a",))],
    "cycle": [Node("Add", ("x", "y"), ("a",)), Node("Neg", ("a",), ("y",))],
    "loop on itself": [Node("Add", ("x", "y"), ("y",))],
    "defined twice": [Node("Neg", ("x",), ("y",), name="n"), Node("Abs", ("x",), ("y",), name="n")],
    "undefined": [Node("Add", ("x", "nothing"), ("a",))],
    "unknown": [Node("Mystery", ("", "x"), ("", "y"), {"axis": b"\xff"}), Node("", (), ())],
    "wrong attributes": [Node("Cast", ("x",), ("y",), {"to": (1.5,)}), Node("Constant", (), ())],
    "wrong arity": [Node("Conv", (), ("y",)), Node("Relu", ("x",) * 3, ("p", "q"))],
    "missing weights": [Node("Add", ("x", "w"), ("y",))],
    "empty": [],
}


@pytest.mark.parametrize("fault", INVALID)
def test_an_invalid_model_still_draws(fault):
    explorer = explore(model_of(INVALID[fault], weights={"w": MISSING}))
    scene = request(explorer, "scene")
    assert sum(box["kind"] == "node" for box in scene["boxes"]) == len(INVALID[fault])
    for box in scene["boxes"]:
        assert request(explorer, "details", key=box["key"], at=[0, 0])["name"] == box["name"]
    assert request(explorer, "counts")["rows"][-1][1] == len(INVALID[fault])


@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_every_rewrite_and_node_of_the_traps_can_be_shown(path):
    explorer = explore(path, level="all")
    span = (0, len(explorer.trace.steps))
    items = [item for g in request(explorer, "changes", span)["rewrites"] for item in g["items"]]
    assert len(items) == sum(len(step.rewrites) for step in explorer.trace.steps)
    for item in items:
        assert request(explorer, "scene", rewrite=item["rewrite"])["boxes"]
    for entry in explorer.index:
        place = {"scope": entry.scope, "reveal": entry.key}
        scene = request(explorer, "scene", (entry.first, entry.first), **place)
        assert scene["target"] == (scene["host"] or entry.key)
        assert not scene["host"] or entry.op == "Constant" or "uantizeLinear" in entry.op
        assert request(explorer, "details", key=entry.key, at=[entry.first, 0], scope=entry.scope)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([np.nan, np.inf, 1.0], {"NaN or infinite": "2", "min": "1"}),
        ([-1.7e308, 1.7e308], {"mean": "0", "std": "1.7e+308"}),
        ([True, False], {"zeros": "50.0%"}),
    ],
)
def test_statistics_of_unusual_weights(values, expected):
    assert dict(weight_statistics(Tensor.of(values))["figures"]).items() >= expected.items()


def test_many_visitors_at_once_get_the_responses_of_one():
    trace = passlens.optimize("sample:tiny_transformer", "basic")
    spans = [(at, at + 1) for at, step in enumerate(trace.steps) if step.changed][:4]
    expected = [request(Explorer(trace, offline=True), "scene", span) for span in spans]
    with ThreadPoolExecutor(20) as pool:
        found = list(pool.map(lambda span: request(Explorer(trace), "scene", span), spans * 5))
    assert found == expected * 5


def test_nothing_keeps_a_model_once_its_explorer_has_gone():
    model = chain(5)
    explorer = explore(model)
    assert request(explorer, "scene")["boxes"]
    remains = weakref.ref(model)
    del model, explorer
    gc.collect()
    assert remains() is None


def test_the_page_opens_on_the_step_that_removes_most_operators():
    explorer = explore("sample:digits_cnn", level="extended")
    assert explorer.trace.steps[start_at(explorer, {})["to"] - 1].name == "fuse_batch_norm"
    constants = """g (float[1] x) => (float[1] y) {
        a = Constant<value = float[1] {2}>()
        b = Constant<value = float[1] {3}>()
        same = Identity(x)
        y = Sum(same, a, b)
    }"""
    explorer = explore(text_model(constants), passes=["lift_constants", "remove_no_ops"])
    assert start_at(explorer, {})["to"] == 2


def field_names(value):
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from field_names(item)


def test_the_script_has_a_type_for_every_field_that_it_is_sent(cnn):
    """So that a field renamed in Python alone does not pass the script's type check."""
    responses = [request(cnn, kind, (1, 2)) for kind in ("scene", "changes", "counts", "pipeline")]
    conv = request(cnn, "details", key=key_of(cnn, "Conv"), at=[0, 0])
    responses += [conv, request(cnn, "operator", operator=conv["operator"]), request(cnn, "index")]
    sent = set(field_names([*responses, cnn.outline | {"families": {}}, start_at(cnn, {})]))
    declared = (files("passlens.viz.explorer") / "static" / "api.d.ts").read_text(encoding="utf-8")
    assert sent - set(re.findall(r'\w+(?=\??:|")', declared)) == set()
