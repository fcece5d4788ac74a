"""Operators from quantized values to quantized values: dequantize, compute, quantize again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from passlens.runtime.kernels.activation import leaky_relu, sigmoid
from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import axis_index
from passlens.runtime.kernels.microsoft.domain import microsoft_kernel
from passlens.runtime.kernels.pooling import PoolWindow, average_pool
from passlens.runtime.kernels.quantization import dequantize, quantize
from passlens.runtime.kernels.registry import Array
from passlens.runtime.kernels.sliding_windows import slide
from passlens.runtime.kernels.softmax import softmax, softmax_flattened

microsoft_kernel("QuantizeLinear")(quantize)
microsoft_kernel("DequantizeLinear")(dequantize)


def _quantized_like(x: Array, y: Array, scale: Array, zero_point: Array | None = None) -> Array:
    return quantize(y, scale, np.zeros((), x.dtype) if zero_point is None else zero_point)


def _broadcasting(function: Callable[..., Array], *operands: Array) -> Array:
    check_allocation(np.broadcast_shapes(*(x.shape for x in operands)), np.float32)
    return np.asarray(function(*operands))


def _binary(ufunc: np.ufunc) -> Callable[..., Array]:
    def apply(*inputs: Any) -> Array:
        """Each operand is followed by its scale and zero point; the result's come last."""
        y = _broadcasting(ufunc, dequantize(*inputs[:3]), dequantize(*inputs[3:6]))
        return _quantized_like(inputs[0], y, *inputs[6:])

    return apply


qlinear_add = microsoft_kernel("QLinearAdd")(_binary(np.add))
microsoft_kernel("QLinearMul")(_binary(np.multiply))


@microsoft_kernel("QLinearWhere")
def qlinear_where(condition: Array, *inputs: Any) -> Array:
    y = _broadcasting(np.where, condition, dequantize(*inputs[:3]), dequantize(*inputs[3:6]))
    return quantize(y, *inputs[6:])


@microsoft_kernel("QLinearConcat")
def qlinear_concat(y_scale: Array, y_zero_point: Array, *inputs: Array, axis: int) -> Array:
    if not inputs or len(inputs) % 3:
        raise ValueError("each of its tensors needs a scale and a zero point")
    check_allocation([sum(x.size for x in inputs[::3])], np.float32)
    parts = [dequantize(*inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return quantize(np.concatenate(parts, axis_index(axis, parts[0].ndim)), y_scale, y_zero_point)


@microsoft_kernel("QLinearSigmoid")
def qlinear_sigmoid(x: Array, scale: Array, zero_point: Array | None, *result: Any) -> Array:
    return _quantized_like(x, sigmoid(dequantize(x, scale, zero_point)), *result)


@microsoft_kernel("QLinearLeakyRelu")
def qlinear_leaky_relu(
    x: Array, scale: Array, zero_point: Array | None, *result: Any, alpha: float = 0.01
) -> Array:
    return _quantized_like(x, leaky_relu(dequantize(x, scale, zero_point), alpha=alpha), *result)


@microsoft_kernel("QLinearSoftmax")
def qlinear_softmax(
    x: Array,
    scale: Array,
    zero_point: Array | None,
    y_scale: Array,
    y_zero_point: Array,
    *,
    axis: int = -1,
    softmax_opset: int,
) -> Array:
    function = softmax if softmax_opset >= 13 else softmax_flattened
    y = function(dequantize(x, scale, zero_point), axis=axis)
    steps = np.floor(1 / y_scale)  # onnxruntime divides 1 into a whole number of steps.
    return quantize(y * steps.reshape(()), np.ones((), np.float32), y_zero_point)


@microsoft_kernel("QLinearAveragePool")
def qlinear_average_pool(
    x: Array,
    scale: Array,
    zero_point: Array | None,
    *result: Any,
    window: PoolWindow,
    channels_last: int = 0,
    count_include_pad: int = 0,
) -> Array:
    channels = -1 if channels_last else 1
    image = np.moveaxis(dequantize(x, scale, zero_point), channels, 1)
    if window.ceil_mode and count_include_pad:  # Unlike AveragePool, it counts the overhang too.
        axes = slide(image.shape[2:], window.kernel_shape, window, window.ceil_mode)
        after = (max((a.windows - 1) * a.stride + a.kernel - a.size - a.before, 0) for a in axes)
        pads = (*(axis.before for axis in axes), *after)
        window = replace(window, pads=pads, auto_pad="NOTSET", ceil_mode=0)
    y = average_pool(image, window=window, count_include_pad=count_include_pad)
    return _quantized_like(x, np.moveaxis(y, 1, channels), *result)


@microsoft_kernel("QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    x: Array, scale: Array, zero_point: Array, *result: Any, channels_last: int = 0
) -> Array:
    axes = tuple(range(1, x.ndim - 1) if channels_last else range(2, x.ndim))
    return _quantized_like(x, dequantize(x, scale, zero_point).mean(axes, keepdims=True), *result)
