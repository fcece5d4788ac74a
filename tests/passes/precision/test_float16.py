"""Each model is calibrated on harmless inputs, and then run on ones that break a blind conversion.

onnxruntime's CPU provider computes most float16 operators in float32, which hides overflows. The
built-in runtime rounds after every node, as a GPU does, so both judge.
"""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import passlens
from passlens.runtime.checking.accuracy import AccuracyMeter
from passlens.runtime.execution.session import Session
from passlens.runtime.graph.statistics import weight_bytes
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.inputs.samples import read_samples
from passlens.runtime.operators.shapes.model_types import infer_types, visible_in
from passlens.runtime.passes.precision.quantizer import Quantizer
from passlens.runtime.passes.precision.settings import QuantizeSettings
from tests.models import normal, text_model, with_weights

X = normal(8, 64, seed=9)


def model_of(body, inputs="float[n, 64] x", outputs="float[n, 64] y", constants="", opset=18):
    text = f"g ({inputs}) => ({outputs}) <{constants}> {{ {body} }}".replace("<>", "")
    weights = {name: normal(64, 64, seed=ord(name)) / 8 for name in "vw" if f" {name})" in body}
    return with_weights(text_model(text, opset, domains=()), **weights)


def halved(model, feeds, level="none", **settings):
    trace = passlens.optimize(model, level)
    quantizer = Quantizer(trace, QuantizeSettings("float16"), read_samples([feeds], model))
    trace = quantizer.trace(timed=False, **settings)
    onnx.checker.check_model(trace.model.to_proto(), full_check=True)
    for side in ("inputs", "outputs"):
        assert getattr(trace.model.graph, side) == getattr(model.graph, side)
    return trace


def least_sqnr(model, other, feeds):
    meter, expected = AccuracyMeter(model), Session(model, "cpu").run(None, feeds)
    for provider in ("builtin", "cpu"):
        meter.add(expected, Session(other, provider).run(None, feeds))
    return meter.result().sqnr


def in_half(model):
    """The operators that read float16, leaving out casts."""
    types = infer_types(model)
    return {
        node.op_type
        for scope, graph in model.graph.scopes()
        for node in graph.nodes
        if node.op != "Cast"
        and any(
            getattr(visible_in(types, scope).get(name), "elem_type", 0) == TensorProto.FLOAT16
            for name in node.inputs
        )
    }


def test_a_plain_model_has_casts_only_at_its_ends_and_is_valid_after_each_rewrite():
    model = model_of("a = MatMul(x, v) b = Relu(a) s = Shape(b) c = MatMul(b, w) y = Reshape(c, s)")
    trace = halved(model, {"x": X})
    assert trace.model.op_counts()["Cast"] == 2
    assert weight_bytes(trace.model) == weight_bytes(model) // 2
    step = trace.steps[-1]
    assert len(step.rewrites) == 2
    assert "65,504" in step.rewrites[0].reason
    for count in (1, 2):
        assert 55 < least_sqnr(model, step.after_rewrites(count), {"x": X}) < 90


NORM = """a = MatMul(x, w) s = Pow(a, two) m = ReduceMean(s, last) e = Add(m, eps) r = Sqrt(e)
    y = Div(a, r)"""
MASKED = "a = MatMul(x, w) b = Add(a, mask) p = Softmax(b) y = MatMul(p, v)"
ONES, PADDED = np.ones((8, 64), np.int64), np.tri(8, 64, -1, np.int64)
HAZARDS = {
    "squares overflow": (NORM, {}, {"x": 1000 * X}),
    "epsilon vanishes": (NORM, {}, {"x": X * (np.arange(8) > 0)[:, None].astype("f")}),
    "a mask of the lowest float": (
        f"f = Cast<to = 1>(given) g = Sub(one, f) mask = Mul(g, lowest) {MASKED}",
        {"given": ONES},
        {"given": PADDED},
    ),
    "a mask that is chosen": (
        f"f = Cast<to = 9>(given) mask = Where(f, zero, lowest) {MASKED}",
        {"given": ONES},
        {"given": PADDED},
    ),
    "a mask that is given": (
        MASKED,
        {"mask": 0 * X},
        {"mask": np.where(PADDED, 0, np.finfo("f").min).astype("f")},
    ),
    "angles of late positions": (
        "f = Cast<to = 1>(given) g = Mul(f, third) c = Cos(g) a = MatMul(x, w) y = Mul(a, c)",
        {"given": ONES},
        {"given": ONES * 5003},
    ),
    "a long sum": (
        "a = MatMul(x, w) b = Abs(a) s = ReduceSum(b) y = Div(b, s)",
        {},
        {"x": 1000 * X},
    ),
    "the logarithm of a small probability": (
        "a = MatMul(x, w) p = Softmax(a) y = Log(p)",
        {},
        {"x": 8 * X},
    ),
    "a softmax that is spelled out": (
        "a = MatMul(x, w) e = Exp(a) s = ReduceSum(e, last) y = Div(e, s)",
        {},
        {"x": 5 * X},
    ),
    "values that the samples show to be large": (
        "a = MatMul(x, w) b = Mul(a, many) c = Mul(b, many) y = Div(c, many)",
        {},
        {},
    ),
}
CONSTANTS = """float two = {2}, float eps = {1e-12}, int64[1] last = {-1}, float one = {1},
    float zero = {0}, float lowest = {-3.4028234e38}, float third = {0.333}, float many = {900}"""


@pytest.mark.parametrize("name", HAZARDS)
def test_what_float16_would_break_stays_in_float32_and_says_why(name):
    body, calm, rough = HAZARDS[name]
    kinds = {"given": ", int64[n, 64] given", "mask": ", float[n, 64] mask"}
    model = model_of(body, "float[n, 64] x" + "".join(map(kinds.get, calm)), constants=CONSTANTS)
    trace = halved(model, {"x": X, **calm})
    assert "MatMul" in in_half(trace.model)
    assert least_sqnr(model, trace.model, {"x": X, **calm, **rough}) > 45
    staying = [layer for layer in trace.quantization.layers if not layer.method]
    assert staying
    assert {layer.reason for layer in staying} == {m.reason for m in trace.steps[-1].refusals}


def test_sizes_that_are_computed_in_floats_stay_exact():
    model = model_of(
        """a = MatMul(x, w) s = Shape(x) f = Cast<to = 1>(s) g = Mul(f, one) h = Floor(g)
        t = Cast<to = 7>(h) y = Reshape(a, t)""",
        constants=CONSTANTS,
    )
    assert least_sqnr(model, halved(model, {"x": X}).model, {"x": normal(2051, 64)}) > 55


def test_resize_keeps_its_scales():
    model = model_of(
        'a = MatMul(x, w) y = Resize<mode = "linear">(a, , scales)',
        outputs="float[m, 128] y",
        constants="float[2] scales = {1, 2}",
    )
    assert in_half(halved(model, {"x": X}).model) == {"MatMul", "Resize"}


def test_a_weight_that_branches_share_is_stored_once():
    model = model_of(
        """a = MatMul(x, v)
        y = If(c) <then_branch = t () => (float[n, 64] p) { p = MatMul(a, w) },
            else_branch = e () => (float[n, 64] q) { r = Relu(a) q = MatMul(r, w) }>""",
        "float[n, 64] x, bool c",
    )
    result = halved(model, {"x": X, "c": np.array(True)}).model
    assert weight_bytes(result) == weight_bytes(model) // 2
    assert in_half(result) == {"MatMul", "Relu"}
    for taken in (True, False):
        assert least_sqnr(model, result, {"x": X, "c": np.array(taken)}) > 55


def test_a_loop_multiplies_in_float16_and_accumulates_in_float32():
    model = model_of(
        """y = Loop(turns, , x) <body = b (int64 i, bool go, float[n, 64] sum)
            => (bool on, float[n, 64] next) {
            on = Identity(go) a = MatMul(x, w) next = Add(sum, a)
        }>""",
        "float[n, 64] x, int64 turns",
    )
    result = halved(model, {"x": X, "turns": np.array(2)}).model
    assert in_half(result) == {"MatMul"}
    assert least_sqnr(model, result, {"x": X, "turns": np.array(400)}) > 55


def test_an_overflow_inside_a_subgraph_is_seen():
    model = model_of(
        """y = If(c) <then_branch = t () => (float[n, 64] p) {
                a = MatMul(x, w) b = Mul(a, many) d = Mul(b, many) p = Div(d, many) },
            else_branch = e () => (float[n, 64] q) { q = Relu(x) }>""",
        "float[n, 64] x, bool c",
        constants=CONSTANTS,
    )
    feeds = {"x": X, "c": np.array(True)}
    assert least_sqnr(model, halved(model, feeds).model, feeds) > 55


def test_the_body_of_a_function_is_converted():
    model = with_weights(
        text_model("""g (float[n, 64] x) => (float[n, 64] y) { a = other.f(x, w) y = other.f(a, w) }
        <domain: "other", opset_import: ["" : 18]>
        f (p, q) => (r) { s = MatMul(p, q) r = Tanh(s) }"""),
        w=normal(64, 64) / 8,
    )
    result = halved(model, {"x": X}, "basic").model
    assert in_half(result) == {"MatMul", "Tanh"}
    assert weight_bytes(result) == weight_bytes(model) // 2
    assert least_sqnr(model, result, {"x": X}) > 55


def test_tied_layers_around_another_and_a_kept_one():
    model = model_of("a = MatMul(x, w) [middle] b = MatMul(a, v) y = MatMul(b, w)")
    assert halved(model, {"x": X}).model.op_counts()["Cast"] == 2
    result = halved(model, {"x": X}, keep=["middle"]).model
    assert result.graph.initializers["v"] is model.graph.initializers["v"]
    assert weight_bytes(result) == weight_bytes(model) * 3 // 4
    assert least_sqnr(model, result, {"x": X}) > 55


def test_a_cast_does_not_come_between_an_input_and_its_transposed_product():
    model = model_of(
        "t = Transpose<perm = [1, 0, 2]>(x) y = MatMul(t, w)",
        "float[2, 4, 64] x",
        "float[4, 2, 64] y",
    )
    # The figure comes from onnxruntime with its fusions on, which would crash.
    assert halved(model, {"x": X.reshape(2, 4, 64)}).quantization.accuracy.sqnr > 55


def test_a_variance_that_only_a_tiny_epsilon_guards_stays():
    model = model_of(
        "a = MatMul(x, w) y = BatchNormalization<epsilon = 1e-12>(a, scale, scale, scale, variance)"
    )
    variance = np.where(np.arange(64), 1, 1e-9).astype("f")
    model = with_weights(model, scale=np.sqrt(variance) + 1e-4, variance=variance)
    assert least_sqnr(model, halved(model, {"x": X}).model, {"x": X}) > 55


def test_onnxruntime_can_still_fuse_a_normalization_of_the_input():
    model = model_of(
        """m = ReduceMean(x, last) d = Sub(x, m) s = Pow(d, two) v2 = ReduceMean(s, last)
        e = Add(v2, eps) r = Sqrt(e) n = Div(d, r) g = Mul(n, gamma) b = Add(g, beta)
        y = MatMul(b, w)""",
        constants=CONSTANTS,
    )
    model = with_weights(model, gamma=normal(64), beta=normal(64, seed=1))
    assert halved(model, {"x": X}).quantization.accuracy.sqnr > 55


def test_a_layer_may_follow_casts_that_cancel():
    model = model_of("d = Cast<to = 11>(x) f = Cast<to = 1>(d) y = MatMul(f, v)")
    assert least_sqnr(model, halved(model, {"x": X}).model, {"x": X}) > 55


def test_a_branch_may_read_what_was_cast_up_from_float16():
    model = model_of(
        """f = Cast<to = 1>(x) a = MatMul(f, v)
        y = If(c) <then_branch = t () => (float[n, 64] p) { p = MatMul(f, w) },
            else_branch = e () => (float[n, 64] q) { q = Identity(a) }>""",
        "float16[n, 64] x, bool c",
    )
    feeds = {"x": X.astype(np.float16), "c": np.array(True)}
    assert least_sqnr(model, halved(model, feeds).model, feeds) > 55


@pytest.mark.parametrize("name", ["pool_ceil", "pool_ceil_mode"])
def test_a_size_that_onnx_infers_wrongly_is_no_obstacle(name):
    model = passlens.load(Path(__file__).parents[2] / "traps" / f"{name}.onnxtxt")
    feeds = generate_inputs(model)
    result = halved(model, feeds).model
    assert "MaxPool" in in_half(result)
    assert least_sqnr(model, result, feeds) > 55
