"""Reading parts of a tensor: slices, gathers and masks."""

from __future__ import annotations

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import (
    Integers,
    along,
    axis_index,
    axis_indices,
    integers,
    spread_along,
    trailing,
)
from passlens.runtime.kernels.registry import Array, kernel

_TO_THE_END = (2**31 - 1, 2**63 - 1)
"""In onnxruntime these mean "as far as it goes" backward too. The standard would take nothing."""


@kernel("Slice", since=10)
def slice_by_input(
    x: Array,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Array:
    starts, ends = integers(starts), integers(ends)
    chosen = range(len(starts)) if axes is None else axis_indices(axes, x.ndim)
    steps = [1] * len(starts) if steps is None else integers(steps)
    if not len(starts) == len(ends) == len(chosen) == len(steps) <= x.ndim:
        raise ValueError("starts, ends, axes and steps must have one entry for each sliced axis")
    subscript = [slice(None)] * x.ndim
    for axis, start, end, step in zip(chosen, starts, ends, steps, strict=True):
        if step < 0 and end in _TO_THE_END:
            end = -x.shape[axis] - 1
        # Going backward from before the first element, Python takes nothing and ONNX takes it.
        subscript[axis] = slice(max(start, -x.shape[axis]), end, step)
    return np.asarray(x[trailing(subscript)])


@kernel("Slice")
def slice_by_attribute(
    x: Array, *, starts: Integers, ends: Integers, axes: Integers | None = None
) -> Array:
    return slice_by_input(x, starts, ends, axes)


@kernel("Gather", fresh=True)
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = axis_index(axis, x.ndim)
    if indices.size > x.shape[axis]:
        check_allocation([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]], x.dtype)
    try:
        if x.flags.c_contiguous:
            return np.asarray(x.take(indices, axis), x.dtype)
        # `take` would first copy all of x into C order.
        taken: Array = x[along(axis, indices.reshape(-1))]
    except IndexError as error:
        raise ValueError(str(error)) from None
    return taken.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def check_indices(indices: Array, size: int) -> None:
    if indices.size and not -size <= indices.min() <= indices.max() < size:
        worst = indices.max() if indices.max() >= size else indices.min()
        raise ValueError(f"index {worst} is out of bounds for an axis of size {size}")


def element_subscript(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """Each entry's own position, with its coordinate on `axis` replaced by its value."""
    axis = axis_index(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ValueError("the data and the indices must have the same rank")
    subscript = [spread_along(np.arange(n), at, x.ndim) for at, n in enumerate(indices.shape)]
    subscript[axis] = indices
    for coordinates, size in zip(subscript, x.shape, strict=True):
        check_indices(coordinates, size)
    return tuple(subscript)


def tuple_subscript(x: Array, indices: Array, batch_dims: int = 0) -> tuple[Array, ...]:
    """The last axis of `indices` holds coordinates; its first `batch_dims` pair with those of x."""
    if not 0 <= batch_dims < indices.ndim or batch_dims + indices.shape[-1] > x.ndim:
        raise ValueError(f"the indices do not fit data of rank {x.ndim}")
    if x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise ValueError("the data and the indices differ in their batch axes")
    rank = indices.ndim - 1
    subscript = [spread_along(np.arange(x.shape[at]), at, rank) for at in range(batch_dims)]
    subscript += [indices[..., at] for at in range(indices.shape[-1])]
    for coordinates, size in zip(subscript, x.shape, strict=False):
        check_indices(coordinates, size)
    return tuple(subscript)


@kernel("GatherElements", since=11, fresh=True)
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x[element_subscript(x, indices, axis)]


@kernel("GatherND", since=11)
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    subscript = tuple_subscript(x, indices, batch_dims)
    check_allocation(shape := indices.shape[:-1] + x.shape[len(subscript) :], x.dtype)
    return np.asarray(x[subscript], x.dtype) if subscript else np.broadcast_to(x, shape)


@kernel("Compress", since=9, fresh=True)
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    length = x.size if axis is None else x.shape[axis_index(axis, x.ndim)]
    return np.compress(condition[:length], x, axis)


@kernel("NonZero", since=9, fresh=True)
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int64, order="C")
