"""Operators on bytes give exactly what their references give."""

import numpy as np
import pytest

from tests.kernels.compiled.harness import any_view, floats, node, with_specials
from tests.kernels.compiled.quantized import (
    SIZES,
    any_bytes,
    any_convolution,
    any_matrices,
    any_parameters,
    layer_parameters,
    pick,
)


def check(bench, rng, nodes, x, others, **options):
    """The other tensors are constants, or else inputs."""
    given = ({"x": x}, others) if rng.random() < 0.7 else ({"x": x, **others}, {})
    return bench.check(nodes, *given, tolerance=0, **options)


def test_integer_matmuls(integer_bench):
    rng = np.random.default_rng(0)
    for _ in range(20):
        x, w = any_matrices(rng)
        if x.ndim == 3 and rng.random() < 0.5:
            w = any_bytes(rng, len(x), *w.shape)
        tensors = {"w": w} | layer_parameters(rng, x, w, w.shape[-1])
        sums = node("MatMulInteger", pick(rng, ["x w", "x w xz", "x w _ wz", "x w xz wz"]))
        for last in (sums, node("QLinearMatMul", "x xs xz w ws wz ys yz")):
            check(integer_bench, rng, [last], x, tensors)


def test_integer_convolutions(integer_bench):
    rng = np.random.default_rng(1)
    for _ in range(25):
        x, w, attributes = any_convolution(rng)
        tensors = {"w": w, "b": rng.integers(-9999, 9999, len(w), np.int32)}
        tensors |= layer_parameters(rng, x, w, len(w))
        sums = node("ConvInteger", pick(rng, ["x w", "x w xz wz"]), **attributes)
        names = "x xs xz w ws wz ys yz" + pick(rng, ["", " b"])
        for last in (sums, node("QLinearConv", names, **attributes)):
            check(integer_bench, rng, [last], x, tensors)


def test_a_deep_product_of_extreme_bytes_does_not_saturate(integer_bench):
    x, w = np.full((290, 1500), 255, np.uint8), np.full((1500, 200), -128, np.int8)
    w[:, ::2] = 127
    (y,) = integer_bench.check([node("MatMulInteger", "x w")], {"x": x}, {"w": w}, tolerance=0)
    assert (y == [255 * 127 * 1500, 255 * -128 * 1500] * 100).all()


def test_a_convolution_of_many_blocks(integer_bench):
    rng = np.random.default_rng(2)
    x, w = any_bytes(rng, 1, 260, 18, 17), any_bytes(rng, 150, 260, 3, 3, dtype=np.uint8)
    conv = node("QLinearConv", "x xs xz w ws wz ys yz", pads=(1, 1, 1, 1))
    check(integer_bench, rng, [conv], x, {"w": w} | layer_parameters(rng, x, w, 150))


def test_products_of_onnxruntime(integer_bench):
    rng = np.random.default_rng(3)
    for _ in range(10):
        x, w = any_matrices(rng, [()])
        columns, (across, down) = w.shape[1], rng.integers(2, size=2).tolist()
        tensors = layer_parameters(rng, x, w, columns) | {"w": w, "b": floats(rng, columns)}
        tensors["c"] = rng.integers(-9999, 9999, columns, np.int32)
        tail = pick(rng, ["", " xz", " xz wz b"])
        to_float = node("com.microsoft.MatMulIntegerToFloat", "x w xs ws" + tail)
        check(integer_bench, rng, [to_float], x, tensors)
        dynamic = node("com.microsoft.DynamicQuantizeMatMul", "x w ws" + pick(rng, ["", " wz b"]))
        check(integer_bench, rng, [dynamic], any_view(rng, floats(rng, *x.shape)), tensors)
        names = "x xs xz w ws wz" + pick(rng, ["", " c", " c ys yz", " _ ys yz"])
        gemm = node("com.microsoft.QGemm", names, alpha=0.5, transA=across, transB=down)
        tensors["w"] = w.T if down else w
        check(integer_bench, rng, [gemm], x.T if across else x, tensors)


def test_quantized_attention(bench):
    rng = np.random.default_rng(7)
    x, w = any_bytes(rng, 2, 5, 24, dtype=np.uint8), any_bytes(rng, 24, 72)
    constants = {"w": w, "b": floats(rng, 72)} | any_parameters(rng, "w", w, 1e-3, 72)
    inputs = {"x": x, "lengths": np.array([5, 3], np.int32)} | any_parameters(rng, "x", x, 0.01)
    for tail in ("", " lengths xz wz"):
        attention = node("com.microsoft.QAttention", "x w b xs ws" + tail, num_heads=3)
        bench.check([attention], inputs, constants)


def any_shape(rng):
    return pick(rng, [(), (1,), (33,), (5, 7), (2, 3, 17), (1, 19, 5, 3), (1, 9, 70, 61)])


def test_quantize_and_dequantize(integer_bench):
    rng = np.random.default_rng(4)
    for _ in range(20):
        steps = any_bytes(rng, *any_shape(rng))
        parameters = any_parameters(rng, "x", steps, 0.02)
        names = pick(rng, ["x xs", "x xs xz", "x xs xz"])
        check(integer_bench, rng, [node("DequantizeLinear", names)], steps, parameters)
        halfway = (rng.integers(-300, 300, steps.shape) + 0.5) * parameters["xs"].item()
        x = with_specials(rng, np.asarray(halfway, np.float32))
        check(integer_bench, rng, [node("QuantizeLinear", names)], any_view(rng, x), parameters)


@pytest.mark.parametrize("odd", [0, -0.0, 1e-44, 3e38, np.inf, -np.inf, np.nan, -np.nan])
def test_dynamic_quantization(integer_bench, odd):
    rng = np.random.default_rng(5)
    quantize = node("DynamicQuantizeLinear", "x", "y scale zero_point")
    for change in (np.positive, np.abs, lambda x: -abs(x), np.zeros_like) * 2:
        x = np.asarray(change(floats(rng, *any_shape(rng))))
        x.flat[-1] = odd
        integer_bench.check([quantize], {"x": any_view(rng, x)}, tolerance=0)


def test_qlinear_add_and_max_pool(integer_bench):
    rng = np.random.default_rng(6)
    for _ in range(10):
        x = any_bytes(rng, pick(rng, [1, 2]), pick(rng, [*SIZES, 130]), 9, 6)
        tensors = {"w": any_bytes(rng, *x.shape, dtype=x.dtype.type)}
        for name in "xwy":
            tensors |= any_parameters(rng, name, x, 0.1)
        names = pick(rng, ["x xs xz w ws wz ys yz", "x xs _ w ws _ ys"])
        check(integer_bench, rng, [node("com.microsoft.QLinearAdd", names)], x, tensors)
        window = {"kernel_shape": (3, 2), "strides": (2, 2), "pads": (1, 0, 1, 1), "ceil_mode": 1}
        check(integer_bench, rng, [node("MaxPool", "x", **window)], x, {})


def ones(*shape, dtype=np.uint8):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("MatMulInteger", [ones(0, 3), ones(3, 2)]),
        ("MatMulInteger", [ones(2, 0), ones(0, 2)]),
        ("MatMulInteger", [ones(3), ones(3, 2)]),
        ("MatMulInteger", [ones(2, 3), ones(3)]),
        ("MatMulInteger", [ones(2, 3), ones(4, 3, 2)]),
        ("MatMulInteger", [ones(2, 3), ones(3, 2), np.array([0, 5], np.uint8)]),
        ("MatMulInteger", [ones(1, 34000), ones(34000, 1)]),
        ("ConvInteger", [ones(0, 2, 3), ones(2, 2, 1)]),
        ("ConvInteger", [ones(1, 2, 3, 3, 3), ones(2, 2, 1, 1, 1)]),
        ("QuantizeLinear", [ones(2, 3, dtype="f"), ones(3, dtype="f")]),
        ("QuantizeLinear", [ones(3, dtype="f"), ones(dtype="f"), ones(dtype=np.int16)]),
        ("DequantizeLinear", [ones(3, dtype=np.int32), ones(dtype="f")]),
        ("DequantizeLinear", [ones(3), ones(dtype=np.float16)]),
        ("DequantizeLinear", [ones(0), ones(dtype="f")]),
    ],
)
def test_other_cases_run_on_the_reference(bench, op, inputs):
    given = dict(zip("abc", inputs, strict=False))
    bench.check([node(op, " ".join(given))], given, compiled=False)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("MatMulInteger", [ones(2, 3), ones(4, 2)]),
        ("MatMulInteger", [ones(2, 3), ones(3, 5), ones(), ones(4)]),
        ("ConvInteger", [ones(1, 3, 5), ones(2, 2, 1)]),
        ("ConvInteger", [ones(1, 2, 5), ones(4, 2, 1), ones(), ones(3)]),
        ("ConvInteger", [ones(1, 2, 5), ones(4)]),
        ("DequantizeLinear", [ones(2, 3), ones(dtype="f"), ones(5)]),
    ],
)
def test_bad_inputs_give_the_error_of_the_reference(bench, op, inputs):
    given = dict(zip("abcd", inputs, strict=False))
    bench.check_error([node(op, " ".join(given))], given)
