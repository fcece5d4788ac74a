"""Scatter operators, which write updates into a copy of a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.runtime.kernels.arguments import axis_index, check_choice
from passlens.runtime.kernels.indexing import element_subscript, tuple_subscript
from passlens.runtime.kernels.narrow import like
from passlens.runtime.kernels.registry import Array, kernel

_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@kernel("Scatter", since=9, fresh=True)
@kernel("ScatterElements", since=11, fresh=True)
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    if updates.shape != indices.shape:
        raise ValueError("the indices and the updates must have the same shape")
    return _scatter(x, element_subscript(x, indices, axis), updates, reduction)


@kernel("ScatterND", since=11, fresh=True)
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    subscript = tuple_subscript(x, indices)
    if updates.shape != (expected := indices.shape[:-1] + x.shape[len(subscript) :]):
        raise ValueError(f"the updates must have the shape {list(expected)}")
    return _scatter(x, subscript, updates, reduction)


def _scatter(x: Array, subscript: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    check_choice("reduction", reduction, ("none", *_REDUCTIONS, "mean"))
    if reduction == "mean":
        return _scatter_mean(x, subscript, updates)
    result = x.copy()
    if reduction == "none":
        slices: tuple[Any, ...] = (*subscript, ...)
        result[slices] = updates
    else:
        _REDUCTIONS[reduction].at(result, subscript, updates)
    return result


def _scatter_mean(x: Array, subscript: tuple[Array, ...], updates: Array) -> Array:
    # A mean fits its type even where the sum does not, so integers are summed as Python's.
    whole = x.dtype.kind in "iu"
    wide = object if whole else np.float64
    totals = _scatter(x.astype(wide), subscript, updates.astype(wide), "add")
    counts = _scatter(np.ones(x.shape, wide), subscript, np.ones(updates.shape, wide), "add")
    return like(totals // counts if whole else totals / counts, x)


@kernel("TensorScatter", since=24, fresh=True)
def tensor_scatter(
    cache: Array,
    update: Array,
    starts: Array | None = None,
    *,
    mode: str = "linear",
    axis: int = -2,
) -> Array:
    check_choice("mode", mode, ("linear", "circular"))
    if (axis := axis_index(axis, cache.ndim)) == 0:
        raise ValueError("the sequence axis cannot be the batch axis")
    positions = np.arange(update.shape[axis]) + (0 if starts is None else starts[:, None])
    if mode == "circular":
        positions %= cache.shape[axis]
    elif ((positions < 0) | (positions >= cache.shape[axis])).any():
        raise ValueError(f"the update does not fit a cache of length {cache.shape[axis]}")
    result = cache.copy()
    result.swapaxes(1, axis)[np.arange(len(cache))[:, None], positions] = update.swapaxes(1, axis)
    return result
