"""Operators that rearrange a tensor. Most return views, which cost nothing."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import (
    Integers,
    along,
    axis_index,
    axis_indices,
    check_choice,
    integers,
)
from passlens.runtime.kernels.registry import Array, kernel


@kernel("Identity")
def identity(x: Any) -> Any:
    return x


@kernel("Shape", fresh=True)
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@kernel("Size", fresh=True)
def size_of(x: Array) -> Array:
    return np.array(x.size, np.int64)


@kernel("Reshape", since=5)
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    sizes = target = integers(shape)
    if 0 in target and not allowzero:
        if 0 in target[x.ndim :]:
            raise ValueError(f"the target {target} copies a size that {list(x.shape)} lacks")
        sizes = [size or x.shape[axis] for axis, size in enumerate(target)]
    if min(sizes, default=0) < -1:
        raise ValueError(f"the target {target} has a size below -1")
    try:
        return x.reshape(sizes)
    except ValueError:
        raise ValueError(f"cannot turn {list(x.shape)} into {target}") from None


@kernel("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    if abs(axis) > x.ndim:
        raise ValueError(f"axis {axis} is out of range for rank {x.ndim}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("Squeeze", since=13)
def squeeze(x: Array, axes: Integers | None = None) -> Array:
    chosen = {axis_index(axis, x.ndim) for axis in integers(axes)}
    return x.squeeze(tuple(chosen) or None)


@kernel("Squeeze")
def squeeze_by_attribute(x: Array, *, axes: Integers = ()) -> Array:
    return squeeze(x, axes)


@kernel("Unsqueeze", since=13)
def unsqueeze(x: Array, axes: Integers) -> Array:
    sizes, added = list(x.shape), integers(axes)
    for axis in sorted(axis_indices(added, x.ndim + len(added))):
        sizes.insert(axis, 1)
    return x.reshape(sizes)


@kernel("Unsqueeze")
def unsqueeze_by_attribute(x: Array, *, axes: Integers) -> Array:
    return unsqueeze(x, axes)


@kernel("Transpose")
def transpose(x: Array, *, perm: tuple[int, ...] | None = None) -> Array:
    return x.transpose(perm)


@kernel("Expand", since=8)
def expand(x: Array, shape: Array) -> Array:
    sizes = np.broadcast_shapes(x.shape, tuple(integers(shape)))
    check_allocation(sizes, x.dtype)
    return x if sizes == x.shape else np.broadcast_to(x, sizes)


@kernel("Tile", since=6)
def tile(x: Array, repeats: Array) -> Array:
    counts = integers(repeats)
    if len(counts) != x.ndim:
        raise ValueError(f"it has {len(counts)} repeats for {x.ndim} axes")
    check_allocation([size * count for size, count in zip(x.shape, counts, strict=True)], x.dtype)
    return np.tile(x, counts)


@kernel("Concat", since=4, fresh=True)
def concat(*tensors: Array, axis: int) -> Array:
    check_allocation([sum(tensor.size for tensor in tensors)], tensors[0].dtype)
    # Exporters join an empty tensor of any shape, as a cache that holds nothing yet.
    return np.concatenate([tensor for tensor in tensors if tensor.size] or tensors, axis)


def split_into(x: Array, sizes: list[int], axis: int) -> list[Array]:
    axis = axis_index(axis, x.ndim)
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"cannot split a size of {x.shape[axis]} into {sizes}")
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [x[along(axis, slice(start, end))] for start, end in bounds]


@kernel("Split", since=13)
def split_by_input(
    x: Array, split: Integers | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Array, ...]:
    if not (sizes := integers(split)):
        length = x.shape[axis_index(axis, x.ndim)]
        if num_outputs:
            each = math.ceil(length / num_outputs)
            sizes = [min(each, max(length - part * each, 0)) for part in range(num_outputs)]
        else:
            sizes = [length // outputs] * outputs
    elif num_outputs:
        raise ValueError("it has both sizes and num_outputs")
    if len(sizes) != outputs:
        raise ValueError(f"it makes {len(sizes)} parts for {outputs} outputs")
    return tuple(split_into(x, sizes, axis))


@kernel("Split", since=2)
def split_by_attribute(
    x: Array, *, split: Integers = (), axis: int = 0, outputs: int
) -> tuple[Array, ...]:
    return split_by_input(x, split, axis=axis, outputs=outputs)


@kernel("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    check_choice("mode", mode, ("DCR", "CRD"))
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    if mode == "DCR":
        blocks = x.reshape(batch, *block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, *block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, depth, height * blocksize, width * blocksize)


@kernel("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    check_choice("mode", mode, ("DCR", "CRD"))
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * blocksize**2, rows, columns)


@kernel("Trilu", since=14, fresh=True)
def triangle(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    rows, columns = x.shape[-2:]
    diagonal = np.arange(columns) - np.arange(rows)[:, None]
    offset = 0 if k is None else k.item()
    return np.where(diagonal >= offset if upper else diagonal <= offset, x, blank(x))


@kernel("ReverseSequence", since=10, fresh=True)
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    check_choice("(batch_axis, time_axis)", (batch_axis, time_axis), [(0, 1), (1, 0)])
    steps = np.arange(x.shape[time_axis])[:, None]
    if ((lengths < 0) | (lengths > len(steps))).any():
        raise ValueError(f"a length is outside 0 to {len(steps)}")
    source = np.where(steps < lengths, lengths - 1 - steps, steps)
    return x.swapaxes(0, time_axis)[source, np.arange(len(lengths))].swapaxes(0, time_axis)


def blank(x: Array) -> Array:
    """The zero of the type of `x`, which for strings is the empty one."""
    return np.array("" if x.dtype.kind in "OU" else 0, x.dtype)
