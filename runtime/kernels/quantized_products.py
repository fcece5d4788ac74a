"""Quantized MatMul and Conv. NumPy has no fast integer product, so they run as exact floats."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from passlens.runtime.kernels.convolution import ConvWindow, conv
from passlens.runtime.kernels.linear_algebra import product
from passlens.runtime.kernels.memory_order import channels_first, channels_last
from passlens.runtime.kernels.narrow import widened
from passlens.runtime.kernels.registry import EVERY_TIME, Array, Once, kernel

_EXACT_IN_FLOAT32 = 2**24
_LARGEST_BYTE = 255


@kernel("MatMulInteger", since=10, fresh=True)
def matmul_integer(
    a: Array,
    b: Array,
    a_zero_point: Array | None = None,
    b_zero_point: Array | None = None,
    *,
    once: Once = EVERY_TIME,
) -> Array:
    """The weights become floats anew on each run: keeping those would undo the saving in memory."""
    dtype = once(_exact_type_for, b, b_zero_point)
    left, right = _centered(a, _per_row(a_zero_point), dtype), _centered(b, b_zero_point, dtype)
    return product(left, right).astype(np.int32)


@kernel("QLinearMatMul", since=10, fresh=True)
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    *,
    once: Once = EVERY_TIME,
) -> Array:
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":
        sums = matmul_integer(a, b, a_zero_point, b_zero_point, once=once)
    else:
        left = _centered(a, _per_row(a_zero_point), np.float32)
        sums = product(left, _centered(b, b_zero_point, np.float32))
    scale = widened(_per_row(a_scale)) * widened(b_scale) / widened(_per_row(y_scale))
    return requantize(sums, scale, _per_row(y_zero_point))


@kernel("ConvInteger", since=10, fresh=True)
def conv_integer(
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    *,
    window: ConvWindow,
    once: Once = EVERY_TIME,
) -> Array:
    weights = once(_center_filters, w, w_zero_point)
    return conv(_centered(x, x_zero_point, weights.dtype), weights, window=window).astype(np.int32)


def _center_filters(w: Array, zero_point: Array | None) -> Array:
    """As floats that sum exactly, and already channels-last in memory."""
    if zero_point is not None:
        zero_point = zero_point.reshape(-1, *[1] * (w.ndim - 1))
    weights = _centered(w, zero_point, np.float32)
    dtype = _exact_type(weights.reshape(len(w), -1).T)
    return channels_first(np.ascontiguousarray(channels_last(weights), dtype))


@kernel("QLinearConv", since=10, fresh=True)
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Array | None = None,
    *,
    window: ConvWindow,
    once: Once = EVERY_TIME,
) -> Array:
    sums = conv_integer(x, w, x_zero_point, w_zero_point, window=window, once=once)
    per_filter = (-1, *[1] * (x.ndim - 2))
    if bias is not None:
        sums += bias.reshape(per_filter)
    return requantize(sums, x_scale * w_scale.reshape(per_filter) / y_scale, y_zero_point)


def _per_row(parameter: Any) -> Any:
    if parameter is None or parameter.ndim != 1:
        return parameter
    return parameter.reshape(() if parameter.size == 1 else (-1, 1))


def _exact_type_for(b: Array, zero_point: Array | None) -> DTypeLike:
    return _exact_type(_centered(b, zero_point, np.float32))


def _exact_type(weights: Array) -> DTypeLike:
    """The smallest float in which rows of bytes times the integers `weights` sum exactly."""
    heaviest = np.abs(weights).sum(-min(weights.ndim, 2)).max(initial=0)
    return np.float32 if heaviest * _LARGEST_BYTE < _EXACT_IN_FLOAT32 else np.float64


def _centered(x: Array, zero_point: Array | None, dtype: DTypeLike) -> Array:
    """Quantized values less their zero point, as floats."""
    floats = x.astype(dtype)
    if zero_point is not None and (offset := zero_point.astype(dtype)).any():
        floats -= offset
    return floats


def requantize(sums: Array, scale: Array, zero_point: Array) -> Array:
    """`sums * scale + zero_point`, rounded and saturated to the zero point's type."""
    scaled = sums.astype(np.float32) * scale
    whole = zero_point.dtype.kind in "iu"
    describe: Any = ml_dtypes.iinfo if whole else ml_dtypes.finfo
    scaled, limits = np.rint(scaled) if whole else scaled, describe(zero_point.dtype)
    shifted = scaled + zero_point.astype(np.float32)
    return np.asarray(np.clip(shifted, float(limits.min), float(limits.max)), zero_point.dtype)
