"""Faults that need a long input, a negative index or an empty batch."""

import numpy as np
import pytest

import passlens
from passlens import Node, Patch, op, rule
from passlens.runtime.checking.gate import Gate
from passlens.runtime.checking.verdict import Cause
from passlens.runtime.inputs.boundaries import boundaries, past_limits
from passlens.runtime.inputs.corner_cases import corner_cases
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.inputs.work import work_of
from passlens.runtime.passes.blame import verify_trace
from passlens.runtime.passes.local.checker import RewriteChecker
from tests.models import text_model

END = 2**63 - 1


def windowed(start, end, tail, kind="float"):
    cut = "Slice(x, start, end, axis)" if (start, end) != (0, END) else "Identity(x)"
    return text_model(
        f"""g ({kind}[1,length] x) => ({kind}[1,1] y)
        <int64[1] start = {{{start}}}, int64[1] end = {{{end}}}, int64[1] axis = {{1}}>
        {{ w = {cut}  {tail} }}""",
        18,
    )


PEAK = "a = Abs(w)  y = ReduceMax(a, axis)"


@pytest.mark.parametrize(
    ("right", "wrong", "tail", "kind"),
    [
        ((-4096, END), (0, END), PEAK, "float"),
        ((-4096, END), (-4095, END), PEAK, "float"),
        ((0, END), (-4096, END), PEAK, "float"),
        ((0, END), (0, 500), "y = ReduceMin(w, axis)", "float"),
        ((0, 50_000), (0, END), "a = Sigmoid(w)  y = ReduceMean(a, axis)", "float"),
        ((-4096, END), (0, END), "a = Mul(w, w)  y = ReduceMin(a, axis)", "float"),
        ((-4096, END), (0, END), "y = ReduceMax(w, axis)", "int32"),
    ],
)
def test_a_reduction_does_not_hide_a_wrong_window(right, wrong, tail, kind):
    verdict = passlens.verify(windowed(*right, tail, kind), windowed(*wrong, tail, kind))
    assert verdict.cause is Cause.OUTPUTS_DIFFER


def test_a_right_window_is_tried_far_past_its_end():
    model = windowed(-4096, END, PEAK)
    verdict = passlens.verify(model, model)
    assert verdict
    assert "length = 1 to 16388" in verdict.reason


@pytest.mark.parametrize(
    ("body", "lengths"),
    [
        ("y = Mod(n, k)", {301, 1204}),
        ("y = Div(n, k)", {301, 1204}),
        (
            "s = Shape(x)  q = Concat<axis = 0>(s, s)  m = Expand(x, q)  y = Trilu(m, k)",
            {301, 1204},
        ),
        ("t = ConstantOfShape(rows)  r = Range(zero, n, one)  y = Gather(t, r)", set()),
        (
            "t = ConstantOfShape(rows)  r = Range(zero, n, one)  y = Gather(t, r)  z = Mod(n, k)",
            {301, 602},
        ),
    ],
)
def test_sizes_go_as_far_past_a_limit_as_the_model_allows(body, lengths):
    model = text_model(f"""g (float[length] x) => (float[] y)
        <int64 k = {{300}}, int64 zero = {{0}}, int64 one = {{1}}, int64[1] rows = {{700}}>
        {{ n = Size(x)  {body} }}""")
    assert {sizes["length"] for sizes, _ in past_limits(model, boundaries(model), 1)} == lengths


def test_sizes_past_a_limit_keep_to_the_budget():
    model = windowed(-3_000_000, END, PEAK)
    planned = [sizes for sizes, _ in past_limits(model, boundaries(model), 0.5)]
    assert min(sizes["length"] for sizes in planned) == 3_000_001
    assert sum(map(work_of(model).seconds, planned)) <= 0.5


def test_a_rewrite_is_checked_past_its_own_large_bound():
    @rule(op("ReduceMax", op("Slice", "x", ...), "axis"))
    def drop_window(match):
        return Patch("Gone.", remove=[match.root], add=[Node("ReduceMax", ("x", "axis"), ("y",))])

    model = windowed(-20_000, END, "y = ReduceMax(w, axis)")
    (step,) = passlens.optimize(model, passes=["drop_window"], rules=[drop_window]).steps[:1]
    assert RewriteChecker().check(step)[0].refuses


def indexed(body, index="int64[n] i", opset=18):
    return text_model(
        f"""g (float[4,2] t, {index}) => (float[?,?] y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] far = {{99}},
        int64[4] pads = {{0, 0, 1, 0}}> {{ {body} }}""",
        opset,
    )


@pytest.mark.parametrize(
    ("index", "right", "wrong"),
    [
        ("int64[n] i", "y = Gather(t, i)", "j = Max(i, zero)  y = Gather(t, j)"),
        ("int64[1] i", "y = Gather(t, i)", "j = Add(i, one)  y = Slice(t, i, j, zero)"),
        ("int64[3,2] i", "y = GatherElements(t, i)", "j = Abs(i)  y = GatherElements(t, j)"),
        ("int32[n] i", "y = Gather(t, i)", "v = Pad(t, pads)  y = Gather(v, i)"),
        ("int64[1] i", "y = Slice(t, i, far)", "j = Max(i, zero)  y = Slice(t, j, far)"),
    ],
)
def test_negative_indices_are_tried(index, right, wrong):
    verdict = passlens.verify(indexed(right, index), indexed(wrong, index))
    assert verdict.refuses
    assert verdict.reason.startswith('With negative indices in "i"')
    assert verdict.inputs["i"].min() < 0


def test_no_index_is_negative_where_the_operator_does_not_allow_it():
    def cases(model):
        return [case for case in corner_cases(model, generate_inputs(model), 1) if case.index]

    assert not cases(indexed("y = Gather(t, i)", opset=10))
    (case, *_) = cases(indexed("y = Gather(t, i)"))
    assert case.applies_to(indexed("j = Abs(i)  y = Gather(t, j)"))
    assert not case.applies_to(indexed("y = RotaryEmbedding(t, t, t, i)", opset=23))


def reshaped(target):
    return text_model(f"""g (float[batch,2,3] x) => (float[?,?] y) <int64[2] s = {{{target}}}>
        {{ a = Neg(x)  y = Reshape(a, s) }}""")


def test_a_rewrite_that_breaks_an_empty_batch_is_found_and_blamed():
    @rule(op("Reshape", "x", "s"))
    def infer_the_rest(match):
        if match.value("s") != "s":
            return None
        node, target = Node("Reshape", ("a", "rest"), ("y",)), np.int64([0, -1])
        return Patch("Rest.", remove=[match.root], add=[node], initializers={"rest": target})

    verdict = verify_trace(passlens.optimize(reshaped("0, 6"), "none", rules=[infer_the_rest]))
    assert verdict.cause is Cause.RESULT_FAILS
    assert verdict.reason.startswith("With an empty batch: Only the original runs with batch = 0.")
    assert verdict.reason.endswith("--skip infer_the_rest.")


def test_a_corner_case_that_the_original_refuses_does_not_count():
    assert passlens.verify(reshaped("0, -1"), reshaped("0, 6"))


def test_an_invalid_case_that_one_runtime_lets_through_is_no_difference():
    # With an empty batch, the parts are [0,0] and [0,1]. Only onnxruntime joins those.
    head = """g (float[batch,1] x) => (int64[1] y) <int64[1] zero = {0}, int64[1] one = {1}> {
        n = Shape<end = 1>(x)  cut = Slice(x, zero, n, one)  both = Concat<axis = 0>(cut, x)"""
    pair = (text_model(f"{head} y = Shape<start = 1>({name}) }}") for name in ("both", "x"))
    verdict = passlens.verify(*pair)
    assert verdict
    assert any("onnxruntime finds other outputs" in note for note in verdict.notes)


def test_corner_cases_are_not_added_to_given_inputs():
    pair = reshaped("0, 6"), reshaped("0, -1")
    assert passlens.verify(*pair, dims={"batch": 2}, only_given_inputs=True)


def test_what_one_runtime_lacks_on_an_empty_batch_is_a_note():
    head = "g (float[batch,1,3,4] q) => (float[batch,1,3,4] y)"
    spelled = """k = Transpose<perm = [0, 1, 3, 2]>(q)  s = MatMul(q, k)  p = Softmax(s)
        y = MatMul(p, q)"""
    fused = "y = Attention<scale = 1.0>(q, q, q)"
    verdict = passlens.verify(*(text_model(f"{head} {{ {b} }}", 23) for b in (spelled, fused)))
    assert verdict
    assert any(n.startswith("With an empty batch, onnxruntime runs only") for n in verdict.notes)


@pytest.mark.parametrize(
    ("shape", "body"), [("n,n", "y = Neg(a)"), ("n,2", "y = ReduceLogSum<keepdims = 0>(a)")]
)
def test_no_two_sizes_are_empty_and_no_result_is_undefined(shape, body):
    model = text_model(f"g (float[{shape}] x) => (float[] y) {{ a = Abs(x)  {body} }}")
    corners = {}
    for judge in Gate(model).judges:
        assert judge.check(model, corners=corners)
    assert not corners


def test_a_failure_on_unequal_axes_of_one_name_says_how_to_avoid_it():
    def optimized(x, y, z):
        body = """a = Cast<to = 1>(x)  b = Cast<to = 1>(y)  p = MatMul(a, b)  t = Transpose(p)
            s = Add(t, z)  out = Cast<to = 10>(s)"""
        head = f"g (float16[{x}] x, float16[{y}] y, float[{z}] z) => (float16[{z}] out)"
        return verify_trace(passlens.optimize(text_model(f"{head} {{ {body} }}"), "all"))

    verdict = optimized("N,N", "N,N", "N,N")
    assert verdict.cause is Cause.RESULT_FAILS
    assert verdict.notes[0].startswith('Axes named "N" have different sizes')
    assert optimized("M,K", "K,N", "N,M")
