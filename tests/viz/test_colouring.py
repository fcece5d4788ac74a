from dataclasses import replace

import numpy as np
import pytest

import passlens
from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.statistics import parameter_count
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.operators.cost import multiply_accumulates
from passlens.viz.colouring import COLOURS, Colouring
from passlens.viz.explorer.api import Explorer
from passlens.viz.explorer.links import link_to, start_at, unknown_in
from passlens.viz.explorer.offline import _Recording, explorer_element, query_key
from tests.models import text_model

CHAIN = """g (float[batch,2] x) => (float[batch,2] y)
<float[2,2] w = {1, 2, 3, 4}, float[2] b = {1, 1}>
{ [one] p = MatMul (x, w)  [two] q = MatMul (p, w)  [add] r = Add (q, b)  [neg] y = Neg (r) }"""


def by_name(colour, original, model=None, **setup):
    model = model or original
    heat = Colouring(original, **setup).heat(colour, [model])
    return {n.name: heat.by_node[n.id] for n in model.graph.nodes if n.id in heat.by_node}


def explorer_of(trace, **options):
    measure = options.pop("measure", Colouring(trace.original).heat)
    return Explorer(trace, colours=COLOURS, measure=measure, offline=True, **options)


@pytest.fixture(scope="module")
def trace():
    return passlens.optimize("sample:tiny_transformer", level="all")


def test_a_shared_weight_counts_once_and_products_go_by_the_sizes_given():
    model = text_model(CHAIN)
    assert by_name("parameters", model) == {"one": 2, "two": 2, "add": 2}
    assert by_name("multiply-adds", model, dims={"batch": 5}) == {"one": 20, "two": 20}
    assert by_name("time", model, options="kernels=numpy").keys() == {"one", "two", "add", "neg"}


def test_two_models_are_timed_once_and_each_has_its_own_nodes():
    trace = passlens.optimize(text_model(CHAIN), passes=["fuse_gemm"])
    colouring, ends = (
        Colouring(trace.original, options="kernels=numpy"),
        [trace.original, trace.model],
    )
    heat = colouring.heat("time", ends)
    for side, model in zip((heat.before, heat), ends, strict=True):
        assert side.by_node.keys() == {node.id for node in model.graph.nodes}
    assert colouring.heat("time", ends) == heat


def test_an_error_is_charged_to_the_node_that_adds_it_and_not_to_those_that_pass_it_on():
    model = text_model(CHAIN)
    weights = {**model.graph.initializers, "b": Tensor.of(np.float32([1, 3.3]))}
    wrong = replace(model, graph=replace(model.graph, initializers=weights))
    inputs = {"x": np.float32([[0, 1]])}  # The sum is [16, 23].
    assert by_name("error", model, wrong, inputs=inputs) == {"add": pytest.approx(0.1**2)}
    assert by_name("error", model) == {}


@pytest.mark.parametrize(
    ("last", "weights", "charged"),
    [
        ("Softmax (r)", {"b": [1, 3.3]}, {"add"}),  # It saturates, and so hides the error.
        ("Sub (r, c)", {"b": [1, 3], "c": [0, 2]}, set()),  # The two changes cancel.
    ],
)
def test_a_hidden_error_counts_and_a_halfway_state_does_not(last, weights, charged):
    model = text_model(CHAIN.replace("Neg (r)", last).replace("1}>", "1}, float[2] c = {0, 0}>"))
    changed = model.graph.initializers | {n: Tensor.of(np.float32(v)) for n, v in weights.items()}
    other = replace(model, graph=replace(model.graph, initializers=changed))
    squares = by_name("error", model, other, inputs={"x": np.float32([[0, 8]])})
    assert {name for name in squares if squares[name] > 1e-12} == charged


@pytest.mark.parametrize("colour", ["parameters", "multiply-adds"])
def test_each_pane_sums_its_own_model_over_collapsed_groups(trace, colour):
    query = {"kind": "scene", "from": 0, "to": len(trace.steps), "scope": [], "colour": colour}
    boxes = explorer_of(trace, boxes=30).respond(query)["boxes"]
    assert any(box["kind"] == "group" and any(box["heats"]) for box in boxes)
    for side, model in enumerate((trace.original, trace.model)):
        drawn = sum(heat["amount"] for box in boxes for heat in box["heats"][side:][:1] if heat)
        totals = {
            "parameters": parameter_count(model),
            "multiply-adds": multiply_accumulates(model).total,
        }
        assert drawn == pytest.approx(totals[colour])


def test_a_graph_is_drawn_while_its_colours_are_measured_and_when_they_cannot_be():
    trace = passlens.optimize(text_model(CHAIN.replace("Neg", "com.example.Unknown")), level="none")
    query = {"kind": "scene", "from": 0, "to": 0, "colour": "time"}
    waiting = explorer_of(trace, measure=lambda *_: None).respond(query)
    assert waiting["boxes"]
    assert waiting["measuring"]
    assert waiting["provisional"]
    failed = explorer_of(trace).respond(query)
    assert failed["boxes"]
    assert not failed["provisional"]
    assert "Unknown" in failed["uncoloured"]
    with pytest.raises(PasslensError, match="Colouring by time needs a run"):
        explorer_element(trace, colours=["time"])


def test_a_report_holds_its_views_with_and_without_colours():
    explorer = explorer_of(passlens.optimize(text_model(CHAIN)))
    explorer.colours = ["parameters"]
    recording, plain = _Recording(explorer, [(0, 0)], 100), {"kind": "scene", "from": 0, "to": 0}
    responses = list(recording.responses)
    for query, has_legend in (plain, False), (plain | {"colour": "parameters"}, True):
        assert (
            '"title":"Parameters"' in responses[recording.queries[query_key(query)]]
        ) == has_legend


def test_a_link_keeps_the_view_the_colours_and_the_form_of_qdq(trace):
    explorer, link = explorer_of(trace), {"step": "all", "view": "overlay"}
    link |= {"colour": "error", "qdq": "nodes"}
    assert link_to(explorer, start_at(explorer, link)) == link
    assert len(unknown_in(explorer, {"view": "x", "colour": "y"})) == 2


def test_a_node_that_was_fused_at_a_later_opset_is_no_near_miss(trace):
    erf = next(node for node in trace.original.graph.nodes if node.op == "Erf")
    at = next(
        n for n, s in enumerate(trace.steps) for m in s.refusals if m.node and m.node.id == erf.id
    )
    explorer, query = explorer_of(trace), {"kind": "details", "key": f"n{erf.id}", "at": [0, 0]}
    assert explorer.respond(query)["misses"] == []
    step = str(explorer.respond({"kind": "changes", "from": at, "to": at + 1}))
    assert "waits for opset 20" in step
    assert "use level all" not in step
    extended = explorer_of(passlens.optimize(trace.original))
    assert "use level all" in str(extended.respond(query)["misses"])


PATCHES = """g (float[batch,1,height,width] x) => (float[batch,2,?,?] y)
<float[2,1,2,2] w = {1, 2, 3, 4, 5, 6, 7, 8}> { [conv] y = Conv <strides = [2, 2]> (x, w) }"""


@pytest.mark.parametrize(
    ("setup", "title", "patches"),
    [
        ({}, "Multiply-adds at size 224", 112 * 112),
        ({"dims": {"height": 6, "width": 10}}, "Multiply-adds at size 1", 3 * 5),
        ({"inputs": {"x": np.zeros((7, 1, 4, 4), np.float32)}}, "Multiply-adds", 7 * 2 * 2),
    ],
)
def test_products_are_counted_where_sizes_are_divided(setup, title, patches):
    model = text_model(PATCHES)
    heat = Colouring(model, **setup).heat("multiply-adds", [model])
    assert (heat.title, heat.total) == (title, patches * 8)


def test_the_totals_count_an_image_of_free_size():
    explorer = explorer_of(passlens.optimize(text_model(PATCHES), "none"))
    *_, total = explorer.respond({"kind": "counts", "from": 0, "to": 0})["totals"]
    assert total["note"] == "100,352\nWith batch = 1, height = 224, width = 224."
