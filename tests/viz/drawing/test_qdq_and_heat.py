from itertools import pairwise

import pytest

import passlens
from passlens.runtime.diff.structure import diff_models
from passlens.runtime.passes.trace import Step, Trace
from passlens.viz.drawing.heat import Heat
from passlens.viz.drawing.picture import Panel, draw, scene_of
from passlens.viz.drawing.snapshots import Snapshots
from passlens.viz.drawing.view import step_view
from tests.models import text_model
from tests.viz.drawn_models import nested_branches

QUANTIZED = """
g (float[1,2] x) => (float[1,4] y)
<float s = {0.5}, uint8 z = {128}, float[4] ws = {1, 2, 3, 4},
 int8[2,4] w = {1, 2, 3, 4, 5, 6, 7, 8}> {
  q = QuantizeLinear(x, s, z)
  d = DequantizeLinear(q, s, z)
  v = DequantizeLinear(w, ws)
  y = MatMul(d, v)
}"""


def scene(before, after=None, **options):
    steps = (Step("diff", before, diff_models(before, after).aligned),) if after else ()
    return scene_of(step_view(Snapshots(Trace(before, steps), **options), 0, len(steps)))


def titles(drawn):
    return [(box.faces[-1] or box.faces[0]).title for box in drawn.boxes]


def test_a_pair_is_a_mark_on_its_edge_and_a_weight_a_line_in_its_reader():
    drawn = scene(text_model(QUANTIZED))
    assert titles(drawn) == ["x", "u8 × 0.5, zero 128", "MatMul", "y"]
    assert drawn.boxes[2].faces[0].rows == (("B", "i8[2×4] × 4 scales"),)
    keys = [box.key for box in drawn.boxes]
    assert [(e.tail, e.head) for e in drawn.edges] == list(pairwise(keys))
    assert "zero 128" in draw([Panel(drawn)], "svg").decode()
    assert titles(scene(text_model(QUANTIZED), qdq_nodes=True)).count("DequantizeLinear") == 2


@pytest.mark.parametrize(
    "change",
    [
        (
            "d = DequantizeLinear(q, s, z)",
            "t = Constant<value_float=0.25>() d = DequantizeLinear(q, t, z)",
        ),
        ("DequantizeLinear(q, s, z)", "DequantizeLinear(q, s)"),
        ("(float[1,4] y)", "(float[1,4] y, uint8[1,2] q)"),
    ],
)
def test_a_pair_that_does_more_than_round_keeps_its_boxes(change):
    sound, odd = text_model(QUANTIZED), text_model(QUANTIZED.replace(*change))
    for drawn in (scene(odd), scene(sound, odd)):
        assert "QuantizeLinear" in titles(drawn)
        assert "qdq" not in {box.kind for box in drawn.boxes}


def test_a_changed_scale_of_a_weight_marks_its_reader():
    other = text_model(QUANTIZED.replace("{1, 2, 3, 4},", "{1, 2, 3, 5},"))
    changed = [box.op for box in scene(text_model(QUANTIZED), other).boxes if box.change != "kept"]
    assert changed == ["MatMul"]


def test_a_node_has_the_heat_of_its_bodies_and_of_its_marks():
    for model in (passlens.load(nested_branches()), text_model(QUANTIZED)):
        heat = Heat("Cost", {node.id: 1 for node in model.graph.walk()}, "{:g} units".format)
        drawn = scene_of(step_view(Snapshots(Trace(model)), 0, 0, ()), heat)
        amounts = [box.heat["amount"] for box in drawn.boxes if box.heat]
        assert sum(amounts) == heat.total > len(amounts)
        assert drawn.legend["ticks"][-1] == f"{max(amounts)} units"
    assert "Cost" in draw([Panel(drawn)], "svg").decode()
