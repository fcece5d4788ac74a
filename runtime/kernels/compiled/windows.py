"""Tables of addresses for sliding windows over channels-last images.

For each pixel of the result and each tap of its window, the table has the address of the input's
pixel, or that of a row of padding. So kernels have no case for strides, dilations or borders.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.routine import Bytes, Int, Ints, Routine
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.registry import Array
from passlens.runtime.kernels.sliding_windows import WindowAxis

N = TypeVar("N", int, Value)

SLACK = 8
"""A table's pitch is at least this much more than its rows, as it is written in whole vectors."""
_MOST_TAPS = 4096
_FARTHEST = 2**30
"""No stride, dilation or pad may be larger, so that 64 bits hold every address."""


class Grid(NamedTuple, Generic[N]):
    """Where windows lie. Their pixels are numbered by image, then row, then column."""

    height: N
    width: N
    """Of the input."""
    image_bytes: N
    row_bytes: N
    pixel_bytes: N
    """The input's strides."""
    rows: N
    columns: N
    """How many windows an image has."""
    row_step: N
    column_step: N
    """From one window to the next, in pixels of the input."""
    image_pitch: N
    row_pitch: N
    column_pitch: N
    """The result's strides, in elements."""
    taps: N


def matrix_grid(rows: int, row_bytes: int, pitch: int) -> Grid[int]:
    """A matrix is an image of one row, with windows of one pixel."""
    return Grid(1, rows, 0, 0, row_bytes, 1, rows, 1, 1, 0, 0, pitch, 1)


def planar(axes: Sequence[WindowAxis]) -> tuple[WindowAxis, WindowAxis]:
    """One spatial axis is the columns of a single row. Raises ValueError for more than two."""
    vertical, horizontal = axes if len(axes) > 1 else (WindowAxis(1, 1, 1, 1, 0, 0, 1), *axes)
    if max(*vertical, *horizontal) > _FARTHEST or not vertical.windows * horizontal.windows:
        raise ValueError("the windows are too large, or there are none")
    if vertical.kernel * horizontal.kernel > _MOST_TAPS:
        raise ValueError("a window is too large for a table")
    return vertical, horizontal


def window_grid(axes: Sequence[WindowAxis], pixel_bytes: int, channels: int) -> Grid[int]:
    """From a dense input to a dense result of `channels`."""
    v, h = planar(axes)
    return Grid(
        *(v.size, h.size, v.size * h.size * pixel_bytes, h.size * pixel_bytes, pixel_bytes),
        *(v.windows, h.windows, v.stride, h.stride),
        *(v.windows * h.windows * channels, h.windows * channels, channels),
        taps=v.kernel * h.kernel,
    )


def window_taps(axes: Sequence[WindowAxis]) -> Array:
    """The row and the column of each tap in the first window. Those in the padding are negative."""
    rows, columns = ([at * a.dilation - a.before for at in range(a.kernel)] for a in planar(axes))
    return np.array([(row, column) for row in rows for column in columns], np.int64)


ONE_TAP = np.zeros((1, 2), np.int64)


@Routine
def locate(
    code: Code,
    grid: Grid[Value],
    taps: Ints,
    image: Bytes,
    padding: Bytes,
    first: Int,
    count: Int,
    sources: Ints,
    pitch: Int,
    targets: Ints,
) -> None:
    """Fills `sources[tap * pitch + i]` and `targets[i]` for `count` pixels from number `first`."""
    lanes = code.lanes // 2
    steps = code.vector(range(lanes), np.int64)
    x_steps, target_steps = steps * grid.column_step, steps * grid.column_pitch
    source_steps = x_steps * grid.pixel_bytes
    done = code.variable(0)
    with code.while_(lambda: done < count):  # One row of the result at a time.
        line, column = (first + done) // grid.columns, (first + done) % grid.columns
        batch, row = line // grid.rows, line % grid.rows
        length = code.min(grid.columns - column, count - done)
        target = batch * grid.image_pitch + row * grid.row_pitch
        for at in code.range(0, length, lanes):
            (targets + (done + at)).store(
                target_steps + (target + (column + at) * grid.column_pitch)
            )
        for tap in code.range(grid.taps):
            y = row * grid.row_step + taps[2 * tap]
            start = image.address + batch * grid.image_bytes + y * grid.row_bytes
            width = code.select((y >= 0) & (y < grid.height), grid.width, 0)
            table, left = sources + (tap * pitch + done), taps[2 * tap + 1]
            for at in code.range(0, length, lanes):
                x = (column + at) * grid.column_step + left
                inside = (x_steps + x).view(np.uint64) < width.view(np.uint64)
                addresses = source_steps + (start + x * grid.pixel_bytes)
                (table + at).store(code.select(inside, addresses, padding.address))
        done.set(done + length)
