from dataclasses import replace
from itertools import pairwise

import pytest

import passlens
from passlens.runtime.graph.model import Node, Value
from passlens.runtime.passes.trace import Trace
from passlens.viz.drawing import snapshots
from passlens.viz.drawing.group import Group
from passlens.viz.drawing.instances import face_of_group
from passlens.viz.drawing.layout import lay_out
from passlens.viz.drawing.snapshots import Snapshots
from passlens.viz.explorer.api import Explorer
from passlens.viz.explorer.links import start_at
from tests.stacks import Stack, anonymous, transformer


def scene(explorer, span=(0, 0), **place):
    return explorer.respond({"kind": "scene", "from": span[0], "to": span[1], **place})


def by_title(drawn):
    return {next(filter(None, box["faces"]))["title"]: box for box in drawn["boxes"]}


def leaking(stack, x):
    """A Gelu whose Erf is read elsewhere too."""
    result = stack.gelu(x)
    return stack("Add", result, next(n for n in stack.nodes[::-1] if n.op == "Erf").outputs[0])


def twice(stack, x):
    return stack.gelu(stack.linear(stack.gelu(x)))


@pytest.fixture(scope="module")
def uneven():
    return Explorer(passlens.optimize(transformer(6, {3: leaking}), "all"))


@pytest.mark.parametrize("named", [True, False])
def test_a_model_opens_as_a_straight_line_with_one_box_for_its_layers(named):
    model = transformer() if named else anonymous(transformer())
    drawn = scene(Explorer(Trace(model)))
    boxes = by_title(drawn)
    path = [boxes[n] for n in ("x", "embeddings" if named else "stem", "layer ×6", "head")]
    path += [box for box in drawn["boxes"] if box["kind"] == "output"]
    assert len(boxes) == len(path) + 2
    assert all(above["y"] + above["height"] < below["y"] for above, below in pairwise(path))
    middles = [box["x"] + box["width"] / 2 for box in path]
    assert max(middles) - min(middles) < 3
    assert boxes["shapes and masks"]["faces"][0]["rows"] == (("", "3 ops"),)
    assert boxes["mask"]["y"] == boxes["x"]["y"]


def test_each_instance_opens_and_the_odd_one_says_how_it_differs(uneven):
    chips = by_title(scene(uneven))["layer ×6"]["chips"]
    assert [chip["differences"][0] for chip in chips] == ["", "", "", "adds 1 Add", "", ""]
    for at, chip in enumerate(chips):
        inside = scene(uneven, scope=[], group=chip["key"])
        names = {box["name"] for box in inside["boxes"] if box["kind"] == "node"}
        assert names == {n.name for n in uneven.trace.original.graph.nodes if f".{at}/" in n.name}
        assert ("layer.3 adds 1 Add" in (inside["reason"] or "")) == (at == 3)


def test_it_opens_on_all_passes_with_what_they_added_inside_the_layers(uneven):
    start = start_at(uneven, {})
    span = start["from"], start["to"]
    assert span == (0, len(uneven.trace.steps))
    block = by_title(scene(uneven, span))["layer ×6"]
    assert "Gelu" in block["chips"][3]["differences"][1]
    for at, chip in enumerate(block["chips"]):
        inside = scene(uneven, span, scope=[], group=chip["key"])["boxes"]
        assert [box["op"] for box in inside].count("Gelu") == (at != 3)


def test_a_rewrite_is_listed_once_and_the_layer_that_it_missed_stands_out(uneven):
    changes = uneven.respond({"kind": "changes", "from": 0, "to": len(uneven.trace.steps)})
    (gelu,) = (group for group in changes["rewrites"] if group["title"] == "Gelu")
    assert {tuple(item["repeat"]) for item in gelu["items"]} == {(0, "in 5 of 6 layers")}
    assert [item["instance"] for item in gelu["items"]] == [
        [at, f"layer.{at}"] for at in (0, 1, 2, 4, 5)
    ]
    (found,) = changes["uneven"]
    assert (found["title"], found["headline"]) == ("Gelu", "fused in 5 of 6 layers")
    assert found["reason"].startswith("layer.3 was not, because ")
    assert "/layer.3/" in uneven.find(found["key"], (0, 0))[0].name


def test_search_tells_the_layer_of_nodes_that_have_no_names():
    explorer = Explorer(passlens.optimize(anonymous(transformer()), "all"))
    layers = sorted(entry.instance for entry in explorer.index if entry.op == "Gelu")
    assert layers == [f"layer {at}" for at in range(6)]


def test_a_long_path_goes_down_even_if_its_boxes_come_out_of_order():
    path = [*range(0, 80, 2), *range(79, 0, -2)]
    layout = lay_out(((60, 30),) * 80, tuple(pairwise(path)))
    assert all(layout.corners[a][1] < layout.corners[b][1] for a, b in pairwise(path))
    assert len(layout.curves) == 79


def test_the_columns_of_a_table_share_a_box_until_one_is_looked_for():
    stack = Stack()
    joined = stack("Concat", *"abcd", axis=0)
    model = stack.model([*"abcde"], stack("Add", stack("Identity", joined), "e"))
    explorer = Explorer(passlens.optimize(model, passes=["remove_no_ops"]))
    for span in (0, 0), (0, 1):
        boxes = by_title(scene(explorer, span))
        assert boxes["Concat inputs"]["faces"][0]["footer"] == "a, b, c, d"
        assert {"e", "Concat", "Identity"} <= boxes.keys()
        assert "a" not in boxes
    assert {*"abcde"} <= by_title(scene(explorer, reveal="i:b")).keys()


def test_a_huge_model_gets_its_overview_only_where_there_is_time(monkeypatch):
    monkeypatch.setattr(snapshots, "_HUGE_GRAPH", 100)
    trace = passlens.optimize(transformer(12), passes=["fuse_activations"])
    assert "layer ×12" not in by_title(scene(Explorer(Trace(trace.original))))
    explorer = Explorer(trace, folds_huge=True)
    for span in (0, 0), (0, len(trace.steps)), (len(trace.steps),) * 2:
        assert "layer ×12" in by_title(scene(explorer, span, scope=[]))
    assert "layer.11" in {entry.instance for entry in explorer.index}


def test_a_rewrite_in_two_large_layers_is_listed_once():
    explorer = Explorer(passlens.optimize(transformer(2, dict.fromkeys((0, 1), twice)), "all"))
    changes = explorer.respond({"kind": "changes", "from": 0, "to": len(explorer.trace.steps)})
    (gelu,) = (group for group in changes["rewrites"] if group["title"] == "Gelu")
    assert [item["repeat"][1] for item in gelu["items"]] == ["in both layers"] * 4


def test_a_size_that_a_pass_leaves_in_one_layer_for_others_to_read_is_no_difference():
    model = transformer()
    shape = next(node for node in model.graph.nodes if node.op == "Shape")
    kept = Node("Squeeze", shape.outputs, ("size",))
    reader = Node("Neg", ("size",), ("negated",))
    outputs = (*model.graph.outputs, Value("negated"))
    nodes = (*model.graph.nodes, kept, reader)
    after = replace(model, graph=replace(model.graph, nodes=nodes, outputs=outputs))
    side = Snapshots(Trace(after)).compare((0, 0), (0, 0)).after
    layers = [[f"n{n.id}" for n in nodes if f"/layer.{at}/" in n.name] for at in range(6)]
    layers[0].append(f"n{kept.id}")
    block = Group("layer", [], "block", [Group(str(at), keys) for at, keys in enumerate(layers)])
    assert face_of_group(side, block).rows == (("", "20 ops each"),)
