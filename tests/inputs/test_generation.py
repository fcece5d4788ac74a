import passlens
from passlens.runtime.inputs.generation import (
    generate_inputs,
    integer_range,
)
from tests.checking.test_trial_search import feeds_tried
from tests.models import text_model


def test_sizes_that_are_called_unknown_are_not_one_size():
    model = text_model('g (float["?",3,"?","?"] x) => (float[] y) { y = Neg(x) }')
    assert generate_inputs(model)["x"].shape == (1, 3, 64, 64)


def test_an_integer_that_picks_a_branch_picks_both():
    model = text_model("g (int64 rate) => (bool y) <int64 k = {16000}> { y = Equal(rate, k) }")
    assert {int(feeds["rate"]) for feeds in feeds_tried(model)} == {15999, 16000, 16001}


def test_integers_span_their_table_and_masks_have_padding_and_an_empty_row():
    model = passlens.load("sample:tiny_transformer")
    table = next(n for n in model.graph.nodes if n.op == "Gather" and n.input(1) == "input_ids")
    rows = model.graph.initializers[table.input(0)].shape[0]
    assert integer_range(model, "input_ids") == (0, rows)
    ids = generate_inputs(model, {"batch": 64})["input_ids"]
    assert (ids.min(), ids.max()) == (0, rows - 1)
    masks = [feeds["attention_mask"] for feeds in feeds_tried(model)][:3]
    assert {"full", "padded", "empty"} == {
        "full" if row.all() else "padded" if row.any() else "empty"
        for mask in masks
        for row in mask
    }
