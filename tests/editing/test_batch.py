"""Freeing the batch gives each sample its own result in onnxruntime, or is refused."""

import numpy as np
import pytest

from passlens import PasslensError
from tests.editing.models import case, editor, result
from tests.oracle import assert_same_outputs, run_onnxruntime

GRU = "<float[2,3,2] w = {1,2,3,4,5,6,-1,-2,3,1,0,2}, float[2,3,1] r = {1,-1,2,0,1,1}"


def assert_each_sample_keeps_its_result(editing, axes=None):
    original, rng = editing.original, np.random.default_rng(0)
    shapes = {value.name: value.type.shape for value in original.graph.inputs}
    samples = [{n: rng.normal(0, 2, s).astype("f") for n, s in shapes.items()} for _ in range(4)]
    singly = [run_onnxruntime(original, sample) for sample in samples]
    batch = {n: np.concatenate([s[n] for s in samples], (axes or {}).get(n, 0)) for n in shapes}
    expected = [np.concatenate(parts) for parts in zip(*singly, strict=True)]
    assert_same_outputs(expected, run_onnxruntime(editing.model, batch))
    assert "gives each sample the results" in editing.steps[-1].rewrites[0].reason


@pytest.mark.parametrize(
    "name",
    [
        "lstm_state",
        "attention_const_kv",
        "rotary_const_positions",
        "flatten0_output",
        "global_mean",
    ],
)
def test_what_is_fixed_at_one_sample_is_mended(name):
    editing = case(name)
    editing.set_dim(0, "N")
    assert_each_sample_keeps_its_result(editing)
    assert editing.model.graph.outputs[0].type.shape[0] == "N"


@pytest.mark.parametrize(
    "text",
    [
        f"""g (float[1,3,2] x) => (float[1,2,1] y) {GRU},
           float[2,1,1] h = {{1,-1}}, int32[1] n = {{2}}>
        {{ t = Transpose <perm = [1,0,2]> (x)
           o, s = GRU <hidden_size = 1, direction = "bidirectional"> (t, w, r, "", n, h)
           y = Transpose <perm = [1,0,2]> (s) }}""",
        """g (float[1,3] x) => (float[1,2] y) <int64[1,2] i = {2,0}>
        { y = GatherElements <axis = 1> (x, i) }""",
        """g (float[1,1,2,2] x) => (float[1,1,1,1] y) <float[1,1,1,2] grid = {0.2,-0.3}>
        { y = GridSample (x, grid) }""",
        """g (float[1,3,2] x) => (float[1,2] y) <float[1,2] h = {1,2}> {
        y = Scan (h, x) <num_scan_inputs = 1, scan_input_axes = [1], body =
          b (float[1,2] s, float[1,2] v) => (float[1,2] n) { a = Add (s, v) n = Tanh (a) }> }""",
        """g (float[1,2] x) => (float[1,2] y) <float[1,2] h = {1,2}, int64 count = {3}> {
        y = Loop (count, "", h) <body = b (int64 i, bool c, float[1,2] s) => (bool d, float[1,2] n)
          { d = Identity (c) j = Concat <axis = 1> (s, x)
            p, q = Split <num_outputs = 2, axis = 1> (j)
            n = Mul (p, q) }> }""",
        "g (float[1,2,3] x) => (float[1,2,3] y) { m = ReduceMax (x) y = Sub (x, m) }",
    ],
)
def test_other_states_and_constants_are_mended(text):
    editing = editor(text)
    editing.set_dim(0, "N")
    assert_each_sample_keeps_its_result(editing)


def test_a_state_that_is_an_input_is_freed_in_its_own_axis():
    editing = editor(f"""g (float[1,3,2] x, float[2,1,1] h) => (float[1,2,1] y) {GRU}> {{
        t = Transpose <perm = [1,0,2]> (x)
        o, s = GRU <hidden_size = 1, direction = "bidirectional"> (t, w, r, "", "", h)
        y = Transpose <perm = [1,0,2]> (s) }}""")
    with pytest.raises(PasslensError, match='GRU "o" needs the batch in axis 1 of "h"'):
        editing.set_dim(0, "N")
    editing.set_shapes({"x": ["N", 3, 2], "h": [2, "N", 1]})
    assert_each_sample_keeps_its_result(editing, {"h": 1})


def test_boxes_that_only_rare_scores_select_are_not_given_to_other_images():
    with pytest.raises(PasslensError, match='NonMaxSuppression "n"'):
        case("nms_prob_threshold").set_dim(0, "N")


def branching(threshold):
    return f"""m = ReduceMax <keepdims = 0> (x) limit = Constant <value = float {{{threshold}}}> ()
        c = Greater (m, limit)
        y = If (c) <then_branch = t () => (float[1,4] p) {{ p = Softmax <axis = 0> (x) }},
                    else_branch = e () => (float[1,4] q) {{ q = Neg (x) }}>"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Softmax <axis = 0> (x) y = Neg (a)", 'affect one another.* at Softmax "a"'),
        ("m = ReduceMean <keepdims = 0> (x) y = Sub (x, m)", 'at ReduceMean "m"'),
        ("a = Squeeze (x) y = Neg (a)", r"is \[4\] for one sample, and \[3, 4\]"),
        (branching(20.0), 'affect one another.* at ReduceMax "m"'),
        (branching(1e30), 'No generated input gives the then_branch of If "y"'),
    ],
)
def test_the_rest_is_refused_with_the_node(body, message):
    shape = "4" if "Squeeze" in body else "1,4"
    editing = editor(f"g (float[1,4] x) => (float[{shape}] y) {{ {body} }}")
    with pytest.raises(PasslensError, match=message):
        editing.set_dim(0, "N")


def test_an_axis_that_is_named_as_a_length_need_not_keep_its_entries_apart():
    editing = editor("g (float[1,1] x) => (float[1,1] y) { y = Softmax <axis = 0> (x) }")
    editing.set_dim(0, "time")
    assert result(editing, x=[[3], [3]]) == [[0.5], [0.5]]


def test_an_optional_input_gets_the_new_batch_too():
    editing = case("batch_optional_concat")
    editing.set_dim(0, "N")
    assert str(editing.model.graph.inputs[1].type) == "optional(float32[N,2])"
    feeds = {"x": np.float32([[1, 2], [3, 4]]), "extra": np.float32([[5, 6], [7, 8]])}
    assert run_onnxruntime(editing.model, feeds)[0].tolist() == [[1, 2, 5, 6], [3, 4, 7, 8]]


def test_denotations_are_kept():
    editing = case("denotation_image_batch")
    editing.set_dim(0, "N")
    declared = editing.model.to_proto().graph.input[0].type
    assert declared.denotation == "IMAGE"
    assert [(d.dim_param, d.denotation) for d in declared.tensor_type.shape.dim[:2]] == [
        ("N", "DATA_BATCH"),
        ("", "DATA_CHANNEL"),
    ]
