"""Variants of the faults in tests/traps, each judged by onnxruntime on inputs that expose it."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import passlens
from passlens.runtime.formats.text import parse_model
from passlens.runtime.graph.references import annotated_values, training_values
from passlens.runtime.operators.shapes.input_sizes import input_facts
from passlens.runtime.passes.opset.upgrade import upgrade_model
from passlens.runtime.passes.opset.upgrade_operators import CannotUpgrade
from passlens.runtime.rewriting.patch import Patch, patch_model
from tests.oracle import assert_equivalent, assert_same_outputs


def model_of(text, opset=18):
    return parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\ng {text}')


def check(text, opset=18, **feeds):
    model = model_of(text, opset)
    result = passlens.optimize(model, "all").model
    assert_equivalent(model, result, feeds)
    return result


def ramp(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


TWO = "(float[n,2] a, float[n,2] b) => (float[?,?] y)"


@pytest.mark.parametrize(
    "body",
    [
        "s = Shape(b)  t = Expand(a, s)  y = Relu(t)",
        "t = Add(a, b)  s = Shape(t)  r = Shape(a)  u = ConstantOfShape(s)  w = ConstantOfShape(r)"
        "  y = Concat<axis = 0>(u, w)",
    ],
)
def test_axes_of_one_name_may_broadcast(body):
    check(f"{TWO} {{ {body} }}", a=ramp(1, 2), b=ramp(3, 2))


@pytest.mark.parametrize(
    ("body", "equal"),
    [
        ("y = Concat<axis = 1>(a, b)", True),
        ("y = Gemm<transA = 1>(a, b)", True),
        ("s = Shape(b)  y = Reshape(a, s)", True),
        ("y = Add(a, b)", False),
        ("y = Concat<axis = 0>(a, b)", False),
        ("unread = Concat<axis = 1>(a, b)  y = Relu(a)", False),
        (
            "c = RandomUniform<shape = [1]>()  k = Cast<to = 9>(c)  y = If(k) <then_branch = t ()"
            " => (float[?,?] p) { p = Concat<axis = 1>(a, b) }, else_branch = e ()"
            " => (float[?,?] q) { q = Relu(a) }>",
            False,
        ),
    ],
)
def test_only_a_node_that_would_fail_makes_axes_equal(body, equal):
    a, b = input_facts(model_of(f"{TWO} {{ {body} }}"))
    assert (a.shape == b.shape) is equal


@pytest.mark.parametrize("provider", ["builtin", "cpu"])
def test_feeds_may_break_a_shared_name(provider):
    # onnxruntime would store u where p was, since it takes their shapes to be the same.
    body = (
        "p = Sin(a)  q = ReduceSum(p)  r = Tile(q, one)  u = Add(b, r)  v = Cos(u)  y = Mul(v, u)"
    )
    session = passlens.InferenceSession(
        model_of(f"{TWO} <int64[2] one = {{1, 1}}> {{ {body} }}"), provider=provider
    )
    assert session.run(None, {"a": ramp(1, 2), "b": ramp(3, 2)})[0].shape == (3, 2)


@pytest.mark.parametrize("sizes", [(1, 1, 1, 3), (3, 1, 1, 1), (1, 3, 1, 1), (1, 1, 3, 1)])
def test_attention_still_broadcasts_batches_of_one_name(sizes):
    result = check(
        "(float[B,2,S,3] q, float[B,2,3,T] k, float[B,2,T,3] v, float[B,1,S,T] m)"
        " => (float[?,2,?,3] y)"
        " { s = MatMul(q, k)  t = Add(s, m)  p = Softmax(t)  y = MatMul(p, v) }",
        q=ramp(sizes[0], 2, 1, 3),
        k=ramp(sizes[1], 2, 3, 1),
        v=ramp(sizes[2], 2, 4, 3),
        m=ramp(sizes[3], 1, 5, 4),
    )
    assert result.op_counts()["Attention"] == 1


@pytest.mark.parametrize(
    "moving",
    [
        "r = Slice(q, zero, one)",
        "r = Tile(q, one)",
        "r = ReduceMax(q)",
        "r, rest = Split<num_outputs = 2>(q)",
        "s = SequenceConstruct(q, x)  r = ConcatFromSequence<axis = 0>(s)",
    ],
)
def test_factors_stay_apart_before_a_floor(moving):
    check(
        "(float[2] x) => (float[?] y) <float a = {3}, float b = {41}, int64[1] zero = {0},"
        f" int64[1] one = {{1}}> {{ p = Mul(x, a)  q = Div(p, b)  {moving}  y = Floor(r) }}",
        x=np.float32([205, 205]),
    )


@pytest.mark.parametrize("factor", ["k", "c"])
def test_sizes_wrap_in_int32(factor):
    check(
        "(float[n] x) => (int64[1] y) <int32[1] k = {1000000}> { s = Shape(x)  c = Cast<to = 6>(s)"
        f"  m = Mul(c, {factor})  d = Div(m, {factor})  e = Cast<to = 7>(d)  y = Neg(e) }}",
        x=ramp(50_000),
    )


def test_a_resized_size_stays_hidden_when_the_input_becomes_known():
    check(
        "(float[b,10] x) => (float[?,1,?] y) <int64[2] t = {1, 10}, float[3] f = {1, 1, 0.7},"
        " float[7] w = {1, 2, 3, 4, 5, 6, 7}> { n = Shape<end = 1>(x)  k = Concat<axis = 0>(n, t)"
        '  r = Reshape(x, k)  p = Resize(r, "", f)  y = Add(p, w) }',
        x=ramp(2, 10),
    )


@pytest.mark.parametrize(
    ("kind", "call"), [("double", "Selu(x)"), ("int64", "Relu(x)"), ("int32", "PRelu(x, x)")]
)
def test_the_opset_stays_where_onnxruntime_has_the_type(kind, call):
    with pytest.raises(CannotUpgrade, match="would not load in onnxruntime"):
        upgrade_model(model_of(f"({kind}[2] x) => ({kind}[2] y) {{ y = {call} }}"), 20)


@pytest.fixture
def annotated():
    proto = model_of(
        "(float[2] x) => (float[2] y) <float[2] w = {1, 2}, float two = {2}, float scale = {2}>"
        " { t = Identity(x)  k = Mul(w, two)  y = Add(t, k) }"
    ).to_proto()
    annotation = proto.graph.quantization_annotation.add(tensor_name="t")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    training = proto.training_info.add()
    training.algorithm.CopyFrom(
        onnx.parser.parse_graph("step () => (float[2] next) { next = Sub(w, y) }")
    )
    training.update_binding.add(key="w", value="next")
    return passlens.load(proto.SerializeToString())


def test_passes_keep_what_annotations_and_training_name(annotated):
    result = passlens.optimize(annotated, "all").model
    assert {"t", "scale", "w"} <= result.graph.defined
    assert result.op_counts()["Mul"] == 1  # A trained weight is not folded.


def test_annotations_and_training_follow_edits(annotated):
    editor = passlens.Editor(annotated)
    editor.rename_value("t", "copy")
    editor.rename_value("w", "weight")
    assert annotated_values(editor.model.graph) == {"copy", "scale"}
    assert training_values(editor.model) == {"weight", "y"}
    editor.delete_node("copy", reconnect=0)
    assert not annotated_values(editor.model.graph)


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ((2, 2, 2), "p = Gemm(x, w)  y = Mul(p, column)"),
        ((2, 2, 2), "a = Gemm(x, w)  b = Gemm(x, v)  c = Gemm(x, w, k)  y = Sum(a, b, c)"),
        ((2,), "a = Gemm(x, w)  b = Gemm(x, v)  c = Gemm(x, w, k)  y = Sum(a, b, c)"),
    ],
)
def test_a_gemm_of_opset_29_need_not_be_of_matrices(shape, body):
    """onnxruntime does not load this opset, so onnx's own evaluator judges."""
    constants = """float[2,2] w = {1,2,3,4}, float[2,2] v = {5,6,7,8}, float[2] k = {1,2},
        float[2,1] column = {2,3}"""
    model = model_of(f"(float{[*shape]} x) => (float{[*shape]} y) <{constants}> {{ {body} }}", 29)
    protos = [m.to_proto() for m in (model, passlens.optimize(model).model)]
    assert_same_outputs(*(ReferenceEvaluator(p).run(None, {"x": ramp(*shape)}) for p in protos))


def test_a_gemm_of_a_stack_ties_only_its_last_axis_to_the_weights():
    model = model_of("(float[n,n,n] a, float[n,2] b) => (float[?,?,2] y) { y = Gemm(a, b) }", 29)
    a, b = (facts.shape for facts in input_facts(model))
    assert [size == b[0] for size in a] == [False, False, True]


def test_a_patch_cannot_replace_one_node_twice():
    model = model_of("(float[2] x) => (float[2] y) { y = Relu(x) }")
    (relu,) = model.graph.nodes
    with pytest.raises(passlens.PasslensError, match="two nodes in the place of one"):
        patch_model(model, [((), Patch("", add=[relu, replace(relu, outputs=("z",))]))])


def test_a_raised_float16_clip_lets_infinity_pass():
    model = model_of("(float16[2] x) => (float16[2] y) { y = Clip<max = 0.0>(x) }", 10)
    assert_equivalent(model, upgrade_model(model, 13)[0], {"x": np.float16([-np.inf, 1])})
