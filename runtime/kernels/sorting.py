"""Sorting operators."""

from __future__ import annotations

import numpy as np

from passlens.runtime.kernels.arguments import along, axis_index
from passlens.runtime.kernels.narrow import widened
from passlens.runtime.kernels.registry import Array, kernel


@kernel("TopK", since=10, fresh=True)
def top_k(
    x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    """Without `sorted` any order is right, so the sorted one serves for both."""
    axis, count = axis_index(axis, x.ndim), k.item()
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"cannot take {count} of {x.shape[axis]} elements")
    keys = widened(x)
    if largest:  # Inverting the bits reverses the order of integers, and cannot overflow.
        keys = ~keys if keys.dtype.kind in "iu" else -keys
    # Of equal values the first must come first, hence a stable sort.
    indices = keys.argsort(axis, kind="stable")[along(axis, slice(count))].astype(np.int64)
    return np.take_along_axis(x, indices, axis), indices


@kernel("TopK", fresh=True)
def top_k_by_attribute(x: Array, *, k: int, axis: int = -1) -> tuple[Array, Array]:
    return top_k(x, np.array(k), axis=axis)


@kernel("Unique", since=11, fresh=True)
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    if axis is None:
        x, axis = x.reshape(-1), 0
    axis = axis_index(axis, x.ndim)
    keys = x.astype(str) if x.dtype == object else widened(x)
    _, first, inverse, counts = np.unique(keys, True, True, True, axis if x.ndim > 1 else None)
    if not sorted:
        order = first.argsort()
        first, inverse, counts = first[order], order.argsort()[inverse], counts[order]
    numbers = (part.reshape(-1).astype(np.int64) for part in (first, inverse, counts))
    return (x.take(first, axis), *numbers)
