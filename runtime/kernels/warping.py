"""GridSample, DeformConv and Col2Im: sampling or accumulating at computed coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import check_choice, integers
from passlens.runtime.kernels.interpolation import Taps, cubic_taps, linear_taps, sample_points
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import Array, kernel


@kernel("GridSample", since=16, fresh=True)
def grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Array:
    mode = mode.removeprefix("bi")  # Opset 16 has only images, and says bilinear and bicubic.
    check_choice("mode", mode, ("linear", "nearest", "cubic"))
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    rank = x.ndim - 2
    if grid.ndim != x.ndim or grid.shape[-1] != rank or len(grid) != len(x):
        raise ValueError(f"the grid must be [{len(x)}, {rank} spatial sizes, {rank}]")
    points = widened(grid).reshape(len(x), math.prod(grid.shape[1:-1]), rank)
    axes = []
    for axis, size in enumerate(x.shape[2:]):
        unit = points[..., rank - 1 - axis] + 1  # The grid lists the innermost axis first.
        at = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        if mode == "nearest":
            taps = Taps(np.rint(at).astype(np.int64)[None], np.ones_like(at)[None])
        else:
            taps = linear_taps(at) if mode == "linear" else cubic_taps(at)
        if padding_mode == "reflection":
            taps = Taps(_reflect(taps.indices, size, align_corners), taps.weights)
        axes.append(taps.zero_outside(size) if padding_mode == "zeros" else taps.clamped(size))
    values = sample_points(x.astype(np.float64) if x.dtype.kind in "iub" else widened(x), axes)
    return like(np.moveaxis(values.reshape(*grid.shape[:-1], x.shape[1]), -1, 1), x)


def _reflect(indices: Array, size: int, align_corners: int) -> Array:
    """The mirror stands on the last element with `align_corners`, and otherwise just past it."""
    period = max(2 * size - 2, 1) if align_corners else 2 * size
    folded = indices % period
    return np.where(folded < size, folded, period - folded - (not align_corners))


def _window_starts(
    space: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
) -> list[Array]:
    """For each axis, the coordinate of each [window element, window position]."""
    rank = len(space)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0, 0] * rank
    if not len(window) == len(strides) == len(dilations) == len(pads) / 2 == rank:
        raise ValueError(f"the window, strides, dilations and pads must describe {rank} axes")
    coordinates = []
    for at, size in enumerate(space):
        room = size + pads[at] + pads[at + rank] - (window[at] - 1) * dilations[at]
        check_allocation((window[at], max(room, 0)), np.int64)
        starts = np.arange(0, room, strides[at]) - pads[at]
        coordinates.append(np.arange(window[at])[:, None] * dilations[at] + starts)
    return coordinates


def _window_coordinates(starts: list[Array]) -> list[Array]:
    """The same over all the axes at once, each as [*window elements, *window positions]."""
    shape = [table.shape[side] for side in (0, 1) for table in starts]
    check_allocation(shape, np.int64)
    rank = len(starts)
    return [
        np.broadcast_to(
            table.reshape([n if i % rank == at else 1 for i, n in enumerate(shape)]), shape
        )
        for at, table in enumerate(starts)
    ]


@kernel("DeformConv", since=19, fresh=True)
def deformable_convolution(
    x: Array,
    weights: Array,
    offset: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Array:
    (batch, channels, *space), window = x.shape, weights.shape[2:]
    if kernel_shape and tuple(kernel_shape) != window:
        raise ValueError(
            f"kernel_shape is {list(kernel_shape)}, but the weights' is {list(window)}"
        )
    regular = _window_coordinates(_window_starts(space, window, strides, dilations, pads))
    positions = regular[0].shape[len(space) :]
    elements, count, images = math.prod(window), math.prod(positions), batch * offset_group
    shifts = widened(offset).reshape(images, elements, len(space), count)
    axes = []
    for axis, size in enumerate(space):
        at = like(regular[axis].reshape(elements, count), shifts) + shifts[:, :, axis]
        axes.append(linear_taps(at.reshape(images, elements * count)).zero_outside(size))
    patches = sample_points(widened(x).reshape(images, channels // offset_group, *space), axes)
    if mask is not None:
        patches *= widened(mask).reshape(images, elements * count, 1)
    depth = channels // group * elements
    columns = patches.swapaxes(1, 2).reshape(batch, group, depth, count)
    y = widened(weights).reshape(group, -1, depth) @ columns
    if bias is not None:
        y += widened(bias).reshape(group, -1, 1)
    return like(y.reshape(batch, len(weights), *positions), x)


@kernel("Col2Im", since=18, fresh=True)
def columns_to_image(
    columns: Array,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Array:
    space, window = integers(image_shape), integers(block_shape)
    starts = _window_starts(space, window, strides, dilations, pads)
    leading = (len(columns), columns.shape[1] // math.prod(window))
    check_allocation([*leading, *space], columns.dtype)
    blocks = widened(columns).reshape(*leading, *window, *(table.shape[1] for table in starts))
    image = np.zeros((*leading, *space), blocks.dtype)
    for element in np.ndindex(*window):  # One element of every block: no two of them collide.
        targets = [table[at] for table, at in zip(starts, element, strict=True)]
        inside = [(to >= 0) & (to < size) for to, size in zip(targets, space, strict=True)]
        kept = (to[mask] for to, mask in zip(targets, inside, strict=True))
        image[(..., *np.ix_(*kept))] += blocks[:, :, *element][(..., *np.ix_(*inside))]
    return like(image, columns)
