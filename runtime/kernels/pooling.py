"""Pooling. Maxima and sums are separable, so a 3x3 window takes 3 + 3 passes, not 9."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import along
from passlens.runtime.kernels.interruption import checkpoint
from passlens.runtime.kernels.narrow import widened
from passlens.runtime.kernels.registry import Array, kernel
from passlens.runtime.kernels.sliding_windows import Ints, Window, WindowAxis, per_axis, slide


@dataclass(frozen=True, kw_only=True)
class PoolWindow(Window):
    kernel_shape: Ints
    ceil_mode: int = 0


@kernel("MaxPool", fresh=True)
def max_pool(
    x: Array, *, window: PoolWindow, storage_order: int = 0, outputs: int = 1
) -> Array | tuple[Array, Array]:
    axes = slide(x.shape[2:], window.kernel_shape, window, window.ceil_mode)
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    if outputs == 1:
        return _pool(widened(x), axes, np.maximum, lowest).astype(x.dtype, copy=False)
    check_allocation(x.shape, np.int64)
    indices: Array = np.arange(x.size, dtype=np.int64)
    if storage_order:
        flipped = indices.reshape(*x.shape[:2], *x.shape[:1:-1])
        indices = flipped.transpose(0, 1, *range(x.ndim - 1, 1, -1))
    indices = indices.reshape(x.shape)
    # The last axis goes first, so that ties go to the first element in row-major order.
    for at, axis in reversed(list(enumerate(axes, 2))):
        best, where = _filled(x, at, axis, lowest), _filled(indices, at, axis, -1)
        for tap in range(axis.kernel):
            checkpoint()
            target, source = (along(at, part) for part in axis.tap(tap))
            better = (x[source] > best[target]) | (where[target] < 0)
            np.copyto(best[target], x[source], where=better)
            np.copyto(where[target], indices[source], where=better)
        x, indices = best, where
    return x, indices


@kernel("AveragePool", fresh=True)
def average_pool(x: Array, *, window: PoolWindow, count_include_pad: int = 0) -> Array:
    axes = slide(x.shape[2:], window.kernel_shape, window, window.ceil_mode)
    sums = _pool(widened(x), axes, np.add, 0)
    sums /= window_sizes(axes, count_include_pad, sums.dtype)
    return sums.astype(x.dtype, copy=False)


def window_sizes(axes: Sequence[WindowAxis], count_include_pad: int, dtype: np.dtype[Any]) -> Array:
    """What AveragePool divides each window's sum by, for one channel of one image."""
    if count_include_pad:  # What ceil_mode adds beyond the pads still does not count.
        axes = tuple(axis._replace(size=axis.padded, before=0, after=0) for axis in axes)
    ones = np.ones((1, 1, *(axis.size for axis in axes)), dtype)
    return np.maximum(_pool(ones, axes, np.add, 0), 1)


@kernel("LpPool", fresh=True)
def lp_pool(x: Array, *, window: PoolWindow, p: float = 2) -> Array:
    axes = slide(x.shape[2:], window.kernel_shape, window, window.ceil_mode)
    norms: Array = _pool(np.abs(widened(x)) ** p, axes, np.add, 0) ** (1 / p)
    return norms.astype(x.dtype, copy=False)


def _pool(x: Array, axes: Sequence[WindowAxis], combine: np.ufunc, neutral: Any) -> Array:
    for at, axis in enumerate(axes, 2):
        pooled = _filled(x, at, axis, neutral)
        for tap in range(axis.kernel):
            checkpoint()
            target, source = (along(at, part) for part in axis.tap(tap))
            combine(pooled[target], x[source], out=pooled[target])
        x = pooled
    return x


def _filled(x: Array, at: int, axis: WindowAxis, value: Any) -> Array:
    """Like `x`, in its memory order too, but with one element a window along axis `at`."""
    shape = (*x.shape[:at], axis.windows, *x.shape[at + 1 :])
    check_allocation(shape, x.dtype)
    return np.full_like(x, value, shape=shape)


@kernel("GlobalMaxPool", fresh=True)
def global_max_pool(x: Array) -> Array:
    return np.asarray(x.max(_spatial(x), keepdims=True))


@kernel("GlobalAveragePool", fresh=True)
def global_average_pool(x: Array) -> Array:
    return np.asarray(widened(x).mean(_spatial(x), keepdims=True), x.dtype)


@kernel("GlobalLpPool", fresh=True)
def global_lp_pool(x: Array, *, p: float = 2) -> Array:
    sums = (np.abs(widened(x)) ** p).sum(_spatial(x), keepdims=True)
    return np.asarray(sums ** (1 / p), x.dtype)


def _spatial(x: Array) -> Ints:
    return tuple(range(2, x.ndim))


@kernel("MaxUnpool", since=9, fresh=True)
def max_unpool(
    x: Array,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    rank = len(kernel_shape)
    strides, pads = per_axis("strides", strides, rank, 1), per_axis("pads", pads, 2 * rank, 0)
    sizes = (
        (size - 1) * strides[at] + kernel_shape[at] - pads[at] - pads[rank + at]
        for at, size in enumerate(x.shape[2:])
    )
    shape = (*x.shape[:2], *sizes) if output_shape is None else tuple(output_shape.tolist())
    check_allocation(shape, x.dtype)
    if indices.size and not 0 <= indices.min() <= indices.max() < math.prod(shape):
        raise ValueError(f"an index lies outside its output of shape {list(shape)}")
    y = np.zeros(shape, x.dtype)
    y.reshape(-1)[indices] = x
    return y
