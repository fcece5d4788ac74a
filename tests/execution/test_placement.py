import pytest

import passlens
from passlens.runtime.execution.providers import CPU, CUDA, TENSORRT
from passlens.runtime.formats.text import parse_model
from passlens.viz.charts.placement import placement_badges
from passlens.viz.drawing.badges import draw_badge
from tests.execution import stand_in

MODEL = parse_model("""<ir_version: 10, opset_import: ["" : 21]>
g (float[n,2] x) => (float[n,2] y, int64[2] size) <float[2] w = {1, 2}> {
    a = Relu(x) b = Neg(a) c = Abs(b) folded = Sqrt(w) d = Max(c, folded, a) y = Relu(d)
    size = Shape(y)
}""")


@pytest.fixture(autouse=True)
def _gpu(monkeypatch):
    stand_in.install(monkeypatch.setattr)


def labels(nodes):
    return [node.label for node in nodes]


def test_partitions_and_the_reason_for_each_fall_back():
    placement = passlens.place_nodes(MODEL, "cuda")
    assert [(part.provider, labels(part.nodes)) for part in placement.partitions] == [
        (CUDA, ["a"]),
        (CPU, ["b", "c", "d"]),
        (CUDA, ["y"]),
        (CPU, ["size"]),
    ]
    causes = {fallback.node.op: fallback.cause for fallback in placement.fallbacks}
    assert causes == {"Neg": "type", "Abs": "opset", "Max": "no kernel", "Shape": "declined"}
    assert placement.fallbacks[0].reason == "CUDA has no kernel for Neg on float32."
    assert labels(placement.removed) == ["folded"]
    assert str(placement).startswith("CUDA takes 2 of 6 nodes, in 2 partitions.")
    assert draw_badge([*placement_badges(placement).values()])["text"] == "4 ↓ CPU"


def test_a_compiling_provider_falls_back_in_two_stages():
    placement = passlens.place_nodes("sample:digits_cnn", "tensorrt")
    taken = {n.op for part in placement.partitions if part.provider == TENSORRT for n in part.nodes}
    assert taken == {"Conv"}
    relu = next(fallback for fallback in placement.fallbacks if fallback.node.op == "Relu")
    assert (relu.provider, relu.cause) == (CUDA, "declined")


@pytest.mark.parametrize("provider", ["cpu", "builtin"])
def test_expanded_functions_and_subgraphs_are_placed(provider):
    model = parse_model("""<ir_version: 10, opset_import: ["" : 21]>
    g (float16[2] x, bool c) => (float16[2] y) { h = HardSwish(x) y = If(c) <
        then_branch = t () => (float16[2] k) { k = Neg(h) },
        else_branch = e () => (float16[2] k) { k = Abs(h) }> }""")
    placement = passlens.place_nodes(model, provider)
    assert not placement.removed
    assert not placement.fallbacks
