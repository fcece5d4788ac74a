"""Products of 8-bit integers that come with their scales, and so give or take floats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.runtime.kernels.microsoft.domain import microsoft_kernel
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.quantization import dequantize, quantize_dynamically
from passlens.runtime.kernels.quantized_products import matmul_integer, requantize
from passlens.runtime.kernels.recurrent import Recurrence, run_lstm
from passlens.runtime.kernels.registry import EVERY_TIME, Array, Once


@microsoft_kernel("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero_point: Array | None = None,
    b_zero_point: Array | None = None,
    bias: Array | None = None,
    *,
    once: Once = EVERY_TIME,
) -> Array:
    y = matmul_integer(a, b, a_zero_point, b_zero_point, once=once).astype(np.float32)
    y *= widened(a_scale) * widened(b_scale)
    if bias is not None:
        y += widened(bias)
    return like(y, a_scale)


@microsoft_kernel("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array | None = None,
    bias: Array | None = None,
    *,
    once: Once = EVERY_TIME,
) -> Array:
    steps, scale, zero = quantize_dynamically(a)
    return matmul_integer_to_float(steps, b, scale, b_scale, zero, b_zero_point, bias, once=once)


@microsoft_kernel("QGemm")
def quantized_gemm(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero_point: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    once: Once = EVERY_TIME,
) -> Array:
    """The result is a float unless it has a scale and a zero point."""
    if (y_scale is None) != (y_zero_point is None):
        raise ValueError("y_scale and y_zero_point must be given together")
    a, b = a.T if transA else a, b.T if transB else b
    sums = matmul_integer(a, b, a_zero_point, b_zero_point, once=once)
    if c is not None:
        sums += c
    scale = alpha * a_scale * b_scale
    if y_scale is None or y_zero_point is None:
        return like(sums.astype(np.float32) * scale, a_scale)
    return requantize(sums, scale / y_scale, y_zero_point)


@microsoft_kernel("DynamicQuantizeLSTM", fresh=False)
def dynamic_quantize_lstm(
    x: Array,
    w: Array,
    r: Array,
    *inputs: Any,
    settings: Recurrence,
    activations: Sequence[str] = ("Sigmoid", "Tanh", "Tanh") * 2,
    input_forget: int = 0,
) -> tuple[Array, ...]:
    """`inputs` are LSTM's five optional ones, and the scale and zero point of `w` and of `r`."""
    *optional, w_scale, w_zero_point, r_scale, r_zero_point = inputs
    w, r = _gate_weights(w, w_scale, w_zero_point), _gate_weights(r, r_scale, r_zero_point)
    return run_lstm(_rounded(x), w, r, optional, settings, activations, input_forget, _rounded)


def _gate_weights(weights: Array, scale: Array, zero_point: Array) -> Array:
    """From [direction, input, gate] to LSTM's layout. A scale is for a direction or a gate."""
    shape = (len(weights), 1, -1)
    floats: Array = (weights.astype(np.float32) - zero_point.reshape(shape)) * scale.reshape(shape)
    return floats.mT


def _rounded(x: Array) -> Array:
    return dequantize(*quantize_dynamically(x))
