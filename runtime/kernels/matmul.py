"""Matrix products. All go through BLAS, those of integers too wherever floats are exact."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.narrow import widened
from passlens.runtime.kernels.registry import EVERY_TIME, Array, Once, kernel

_EXACT_IN_FLOAT32 = 2**24
_EXACT_IN_FLOAT64 = 2**53
_LARGEST_BYTE = 255


@kernel("MatMul", fresh=True)
def matmul(a: Array, b: Array, *, once: Once = EVERY_TIME) -> Array:
    return _any_product(a, b, False, once).astype(a.dtype, copy=False)


@kernel("Gemm", fresh=True)
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
    opset: int = 29,
    once: Once = EVERY_TIME,
) -> Array:
    if b.ndim != 2 or (a.ndim != 2 and opset < 29):
        raise ValueError("it multiplies matrices, which have rank 2")
    y = _any_product(a.mT if transA and a.ndim > 1 else a, b, bool(transB), once)
    if alpha != 1:
        y = y * alpha
    if c is not None and beta != 0:
        if not broadcast and c.shape != y.shape:
            raise ValueError("broadcast is 0, so C must have the shape of the product")
        addend = c if beta == 1 else widened(c) * beta
        y = y.astype(np.result_type(y, widened(addend)), copy=False)
        y += widened(addend)
    return y.astype(a.dtype, copy=False)


def _any_product(a: Array, b: Array, transpose: bool, once: Once) -> Array:
    if a.dtype != b.dtype:
        raise ValueError("its operands differ in type")
    if b.itemsize < 4:
        a, b = widened(a), once(widened, b)
    b = b.T if transpose else b
    if a.dtype.kind in "iu" and a.size > 64:
        bound = _magnitude(a) * _magnitude(b) * a.shape[-1]
        if bound < min(_EXACT_IN_FLOAT64, np.iinfo(a.dtype).max):
            return product(a.astype(np.float64), b.astype(np.float64)).astype(a.dtype)
    return product(a, b)


def _magnitude(x: Array) -> int:
    return max(int(x.max(initial=0)), -int(x.min(initial=0)))


def product(a: Array, b: Array) -> Array:
    """`a @ b`, within the memory limit."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    if b.ndim == 2:
        shape = (*a.shape[:-1], b.shape[1])
        check_allocation(shape, a.dtype)
        # One tall product, where NumPy would make one for each matrix of the batch.
        return (a.reshape(math.prod(shape[:-1]), len(b)) @ b).reshape(shape)
    if b.ndim > 2:
        batch = a.shape[:-2]
        batch = batch if batch == b.shape[:-2] else np.broadcast_shapes(batch, b.shape[:-2])
        check_allocation((*batch, *a.shape[-2:-1], b.shape[-1]), a.dtype)
    return np.asarray(a @ b)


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
    left, right = centered(a, _per_row(a_zero_point), dtype), centered(b, b_zero_point, dtype)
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
        left = centered(a, _per_row(a_zero_point), np.float32)
        sums = product(left, centered(b, b_zero_point, np.float32))
    scale = widened(_per_row(a_scale)) * widened(b_scale) / widened(_per_row(y_scale))
    return requantize(sums, scale, _per_row(y_zero_point))


def _per_row(parameter: Any) -> Any:
    if parameter is None or parameter.ndim != 1:
        return parameter
    return parameter.reshape(() if parameter.size == 1 else (-1, 1))


def _exact_type_for(b: Array, zero_point: Array | None) -> DTypeLike:
    return exact_type(centered(b, zero_point, np.float32))


def exact_type(weights: Array) -> DTypeLike:
    """The smallest float in which rows of bytes times the integers `weights` sum exactly."""
    heaviest = np.abs(weights).sum(-min(weights.ndim, 2)).max(initial=0)
    return np.float32 if heaviest * _LARGEST_BYTE < _EXACT_IN_FLOAT32 else np.float64


def centered(x: Array, zero_point: Array | None, dtype: DTypeLike) -> Array:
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
