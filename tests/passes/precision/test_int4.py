from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

import passlens
from passlens.runtime.checking.quantized.analysis import errors_by_layer
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.statistics import weight_bytes
from passlens.runtime.inputs.samples import read_samples
from passlens.runtime.passes.precision.int4 import moments
from passlens.runtime.passes.precision.int4.rounding import compensate, round_to_nearest
from passlens.runtime.passes.precision.quantizer import Quantizer
from passlens.runtime.passes.precision.settings import QuantizeSettings
from tests.models import normal, text_model, with_weights


def correlated(rows, width, seed):
    """Inputs that lie near a few directions, as a trained model's do."""
    return (
        normal(rows, 6, seed=seed) @ normal(6, width, seed=77)
        + normal(rows, width, seed=seed + 1) / 4
    )


def sqnr(want, got):
    return 10 * np.log10(np.square(want).sum() / np.square(got - want).sum())


def quantized(model, samples=None):
    given = samples and read_samples(samples, model)
    trace = Quantizer(passlens.optimize(model, "none"), QuantizeSettings("int4"), given)
    trace = trace.trace(timed=False)
    onnx.checker.check_model(trace.model.to_proto(), full_check=True)
    return trace


def deployed(model, folder):
    """onnxruntime's session, and the operators that it runs."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "deployed.onnx")
    onnxruntime.InferenceSession(content := model.to_proto().SerializeToString(), options)
    return onnxruntime.InferenceSession(content), passlens.load(
        folder / "deployed.onnx"
    ).op_counts()


@pytest.mark.parametrize("widest", [4096, 96])
def test_compensation_lowers_the_error_on_other_inputs(monkeypatch, widest):
    monkeypatch.setattr(moments, "_WIDEST", widest)
    weights, seen, x = normal(150, 40), moments.Moments(150), correlated(200, 150, 100)
    for seed in range(0, 16, 2):
        seen.add(correlated(50, 150, seed))
    nearest = round_to_nearest(weights, seen)
    better = compensate(weights, nearest, seen)
    assert better.steps.max() == 15
    assert sqnr(x @ weights, x @ nearest.real()) > 20
    assert sqnr(x @ weights, x @ better.real()) > sqnr(x @ weights, x @ nearest.real()) + 6


def test_a_single_row_of_samples_does_no_harm():
    weights, seen, x = normal(64, 40), moments.Moments(64), normal(200, 64, seed=5)
    seen.add(np.stack([normal(64, seed=3), np.full(64, np.nan, "f")]))
    better = compensate(weights, round_to_nearest(weights, seen), seen)
    assert (
        sqnr(x @ weights, x @ better.real())
        > sqnr(x @ weights, x @ round_to_nearest(weights).real()) - 1
    )


@pytest.mark.parametrize("size", [0, 1e-20, 1e30])
def test_blocks_of_any_size_stay_finite(size):
    weights = normal(64, 8)
    weights[:32] *= np.float32(size)
    real = round_to_nearest(weights).real().astype(float)
    assert np.abs(real - weights)[:32].max() <= np.abs(weights[:32]).max() / 6


LAYERS = {
    "MatMul": ("y = MatMul(x, w)", (70, 33)),
    "Gemm": ("y = Gemm(x, w, bias)", (70, 33)),
    "Gemm with transB": ("y = Gemm<transB = 1>(x, w, bias)", (33, 70)),
    "a Transpose": ("t = Transpose(w) y = MatMul(x, t)", (33, 70)),
}


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize("name", LAYERS)
def test_onnxruntime_runs_each_product_with_its_integer_kernel(name, dtype, tmp_path):
    body, shape = LAYERS[name]
    model = text_model(f"g ({dtype}[n, 70] x) => ({dtype}[n, 33] y) {{ {body} }}", domains=())
    kind = "f" if dtype == "float" else "e"
    model = with_weights(model, w=normal(*shape).astype(kind), bias=normal(33).astype(kind))
    samples = [{"x": correlated(50, 70, seed).astype(kind)} for seed in range(0, 10, 2)]
    result = quantized(model, samples[1:]).model
    assert {node.domain for node in result.graph.nodes} == {""}
    assert weight_bytes(result) < weight_bytes(model) / (4.5 if dtype == "float" else 2.5)
    [want] = Run(model, samples[0]).outputs().values()
    session, ops = deployed(result, tmp_path)
    assert ops["MatMulNBits"] == 1
    assert sqnr(want.astype("f"), session.run(None, samples[0])[0].astype("f")) > 27


def test_a_table_and_the_layer_tied_to_it_share_one_int8_copy():
    model = with_weights(
        text_model("""g (int64[n] ids) => (float[n, 300] y) {
            x = Gather(table, ids) h = MatMul(x, w) t = Transpose(table) y = MatMul(h, t)
        }""", domains=()),
        table=normal(300, 64),
        w=normal(64, 64, seed=1),
    )  # fmt: skip
    trace = quantized(model, [{"ids": np.arange(at, 300, 4)} for at in range(4)])
    large = [(t.elem_type, t.size) for t in trace.model.graph.initializers.values() if t.size > 999]
    assert sorted(large) == [(TensorProto.INT8, 300 * 64), (TensorProto.UINT4, 64 * 64)]
    assert trace.quantization.accuracy.sqnr > 19


@pytest.mark.parametrize("first", ["MatMul(x, w)", "Gemm<transB = 1>(x, w)"])
def test_a_weight_of_several_graphs_is_stored_once(first):
    model = with_weights(
        text_model(f"""g (float[n, 64] x, bool c) => (float[n, 64] y) {{
            a = {first}
            y = If(c) <then_branch = t () => (float[n, 64] p) {{ p = MatMul(a, w) }},
                else_branch = e () => (float[n, 64] q) {{ q = MatMul(a, v) }}>
        }}""", domains=()),
        w=normal(64, 64),
        v=normal(64, 64, seed=1),
    )  # fmt: skip
    result = quantized(model).model
    assert weight_bytes(result) == 2 * (64 * 64 // 2 + 128 * 4 + 128 // 2)
    for taken in (True, False):
        run = Run(model, {"x": normal(20, 64, seed=3), "c": np.array(taken)}, "cpu")
        assert sqnr(run.outputs()["y"], replace(run, model=result).outputs()["y"]) > 17


def test_a_convolution_says_why_it_stays_and_diff_sees_only_noise():
    model = passlens.load("sample:digits_cnn")
    trace = quantized(model)
    fates = {layer.nodes[0].op: layer for layer in trace.quantization.layers}
    assert "none for Conv" in fates["Conv"].reason
    assert [layer.method for layer in fates.values() if layer.quantized] == ["int4"]
    feeds = {model.graph.inputs[0].name: np.abs(normal(4, 1, 8, 8))}
    found = errors_by_layer(Run(model, feeds), Run(trace.model, feeds), generated=True)
    assert found.formats == ("int4",)
    assert {layer.cause for layer in found.layers} == {"noise"}


@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, w) y = MatMul(a, w)",
        """y = If(c) <then_branch = t () => (float[n, 64] p) { p = MatMul(x, w) },
            else_branch = e () => (float[n, 64] q) { r = Relu(x) q = MatMul(r, w) }>""",
    ],
)
def test_onnxruntime_loads_a_shared_weight_with_its_fusions_on(body, tmp_path):
    text = f"g (float[n, 64] x, bool c) => (float[n, 64] y) {{ {body} }}"
    model = with_weights(text_model(text, domains=()), w=normal(64, 64))
    session, _ = deployed(quantized(model).model, tmp_path)
    feeds = {"x": normal(20, 64, seed=3), "c": np.array(True)}
    assert sqnr(Run(model, feeds).outputs()["y"], session.run(None, feeds)[0]) > 17


def test_an_ir_version_without_4_bit_types_is_raised():
    text = "g (float[2,32] x) => (float[2,8] y) { y = MatMul(x, w) }"
    model = with_weights(text_model(text, 21, ir_version=9, domains=()), w=normal(32, 8))
    onnx.checker.check_model(model.to_proto(), full_check=True)
    onnx.checker.check_model(passlens.quantize(model, "int4").model.to_proto(), full_check=True)
