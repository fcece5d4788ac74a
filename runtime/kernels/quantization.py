"""Linear quantization: real = scale * (quantized - zero_point)."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.kernels.arguments import axis_index, spread_along
from passlens.runtime.kernels.casting import convert
from passlens.runtime.kernels.narrow import is_integer
from passlens.runtime.kernels.registry import Array, kernel


def _for_each_element(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or zero point, given per tensor, per axis or per block, made to broadcast to x."""
    if parameter.size == 1:
        return parameter.reshape(())
    length = x.shape[axis := axis_index(axis, x.ndim)]
    if block_size:
        expected = (*x.shape[:axis], -(-length // block_size), *x.shape[axis + 1 :])
    else:
        expected = (length,)
    if parameter.shape != expected:
        raise ValueError(f"the scale and the zero point must have the shape {list(expected)}")
    if block_size:
        return parameter.take(np.arange(length) // block_size, axis)
    return spread_along(parameter, axis, x.ndim)


def _round_to(dtype: np.dtype[Any], ratio: Array, zero_point: Array | None) -> Array:
    """Round, shift and saturate `ratio`, which is overwritten."""
    np.rint(ratio, out=ratio)
    if zero_point is not None:
        ratio += zero_point.astype(ratio.dtype)
    bounds = ml_dtypes.iinfo(dtype)
    np.fmax(ratio, bounds.min, out=ratio)  # NaN becomes the lowest value, as in onnxruntime.
    return convert(np.minimum(ratio, bounds.max, out=ratio), dtype)


@kernel("QuantizeLinear", since=10, fresh=True)
def quantize(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    dtype = to_dtype(output_dtype) if output_dtype else np.dtype(np.uint8)
    if zero_point is not None:
        if output_dtype and zero_point.dtype != dtype:
            raise ValueError(f"output_dtype is {dtype}, but the zero point is {zero_point.dtype}")
        dtype, zero_point = zero_point.dtype, _for_each_element(zero_point, x, axis, block_size)
    exact = to_dtype(precision) if precision else scale.dtype
    if exact.itemsize == 1:  # A float8e8m0 has no digits to divide in.
        exact = np.dtype(np.float32)
    divisor = convert(_for_each_element(scale, x, axis, block_size), exact)
    ratio = np.asarray(convert(x, exact) / divisor).astype(np.float32, copy=False)
    if is_integer(dtype):
        return _round_to(dtype, ratio, zero_point)
    if zero_point is not None:
        ratio += zero_point.astype(np.float32)
    return convert(ratio, dtype, saturate)


@kernel("DequantizeLinear", since=10, fresh=True)
def dequantize(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    y = x.astype(np.float32)
    if zero_point is not None:
        y -= _for_each_element(zero_point, x, axis, block_size).astype(np.float32)
    y *= _for_each_element(scale, x, axis, block_size).astype(np.float32)
    return convert(y, to_dtype(output_dtype) if output_dtype else scale.dtype)


@kernel("DynamicQuantizeLinear", since=11, fresh=True)
def quantize_dynamically(x: Array) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)  # The range always holds zero.
    scale = np.asarray((high - low) / 255 if high != low else 1, np.float32)
    byte = np.dtype(np.uint8)
    zero_point = _round_to(byte, np.asarray(-low / scale), None)
    return _round_to(byte, np.asarray(x / scale), zero_point), scale, zero_point
