"""Depthwise convolution and MaxPool on bytes. As in depthwise.py, vectors run along channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.runtime.kernels.compiled.integer.dot import dot_pairs
from passlens.runtime.kernels.compiled.integer.finish import BYTE_TYPES, Finish, Levels, finish_sums
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import aligned, allocator
from passlens.runtime.kernels.compiled.jit.routine import Bytes, Floats, Int, Int32s, Ints, Task
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.layouts import dense_channels_last
from passlens.runtime.kernels.compiled.registry import Prepared, Site
from passlens.runtime.kernels.compiled.windows import SLACK, Grid, locate, window_grid, window_taps
from passlens.runtime.kernels.pooling import PoolWindow
from passlens.runtime.kernels.registry import Array
from passlens.runtime.kernels.sliding_windows import WindowAxis, slide

_ABREAST = 4
_BLOCK = 64
"""Pixels of a task."""
_PITCH = _BLOCK + SLACK
_MOST_TAPS = 1024


def _over_windows(
    cpu: Cpu, task: Task, x: Array, axes: Sequence[WindowAxis], scratch: int, **arguments: Any
) -> Launch:
    channels = x.shape[1]
    grid = window_grid(axes, channels, channels)
    if grid.taps > _MOST_TAPS:
        raise ValueError("the window is too large for a table")
    pixels = len(x) * grid.rows * grid.columns
    block = min(_BLOCK, -(-pixels // (4 * _ABREAST)) * _ABREAST)
    return Launch(
        cpu,
        task,
        {"dtype": x.dtype},
        count=-(-pixels // block),
        cycles=pixels * -(-channels // cpu.lanes) * (grid.taps + 8),
        scratch=scratch + 8 * (grid.taps + 1) * _PITCH,
        grid=grid,
        taps=window_taps(axes),
        pixels=pixels,
        block=block,
        channels=channels,
        find=locate.compile(cpu),
        **arguments,
    )


def byte_depthwise(site: Site, x: Array, axes: Sequence[WindowAxis], finish: Finish) -> Launch:
    """A launch that takes what that of `byte_product` does. The input may be of either type."""
    padded = -(-x.shape[1] // site.cpu.lanes) * site.cpu.lanes
    scratch = 4 * (_ABREAST + 1) * padded + padded
    arguments = finish.arguments(site, x.shape[1])
    return _over_windows(site.cpu, _depthwise, x, axes, scratch, **arguments)


def pack_taps(w: Array, zero_points: Array, lanes: int) -> Array:
    """[1 + tap, channel] in whole vectors, less the zero points. The first row has the totals."""
    centered = w.reshape(len(w), -1).T.astype(np.int32) - zero_points
    packed = aligned((1 + len(centered), -(-len(w) // lanes) * lanes), np.int32)
    packed[...] = 0
    packed[0, : len(w)] = centered.sum(0)
    packed[1:, : len(w)] = centered & 0xFFFF  # As the first int16 of a pair. The second is zero.
    return packed


@Task
def _depthwise(
    code: Code,
    task: Int,
    scratch: Int32s,
    x: Bytes,
    x_zero_point: Int32s,
    weights: Int32s,
    scales: Floats,
    bias: Floats,
    second_bias: Floats,
    residual: Floats,
    y: Bytes,
    grid: Grid[Value],
    taps: Ints,
    pixels: Int,
    block: Int,
    channels: Int,
    find: Int,
    offsets: Int32s,
    levels: Levels[Value],
    finish: Int,
    *,
    dtype: np.dtype[Any],
) -> None:
    lanes, zero = code.lanes, x_zero_point[0]
    first, padded = task * block, (channels + (lanes - 1)) & -lanes
    count = code.min(pixels - first, block)
    initial, sums = scratch, scratch + padded
    targets = (sums + _ABREAST * padded).view(np.int64)
    sources = targets + _PITCH
    padding = (sources + grid.taps * _PITCH).view(np.uint8)
    for at in code.range(0, channels, lanes):
        (initial + at).store((offsets + at).load() - (weights + at).load() * zero)
        (padding + at).store(zero.to(np.uint8).spread(lanes))
    locate.call(code, find, grid, taps, x, padding, first, count, sources, _PITCH, targets)

    def tile(rows: list[Value], channel: Value, vectors: int, part: Value | None) -> None:
        columns = [channel + v * lanes for v in range(vectors)]
        totals = [[code.variable((initial + c).load()) for c in columns] for _ in rows]
        for tap in code.range(grid.taps):
            factors = [(weights + ((tap + 1) * padded + c)).load() for c in columns]
            for row, of_row in zip(rows, totals, strict=True):
                pixel = code.pointer((sources + tap * _PITCH)[row], dtype)
                for c, factor, total in zip(columns, factors, of_row, strict=True):
                    total.set(dot_pairs(total, (pixel + c).load(count=part).to(np.int32), factor))
        for r, of_row in enumerate(totals):
            for c, total in zip(columns, of_row, strict=True):
                (sums + (r * padded + c)).store(total)

    pairs = channels & (-2 * lanes)
    for top, height in code.pieces(count, _ABREAST):
        rows = [code.min(top + r, count - 1) for r in range(_ABREAST)]  # The last may repeat.
        for channel in code.range(0, pairs, 2 * lanes):
            tile(rows, channel, 2, None)
        for at, part in code.vectors(channels - pairs):
            tile(rows, pairs + at, 1, part)
        finish_sums.call(
            code,
            finish,
            *(sums, padded, height, channels, 0, scales, bias, second_bias, residual),
            *(y, 0, targets + top, levels),
        )


def byte_max_pool(
    site: Site, x: Array, *, window: PoolWindow, storage_order: int = 0
) -> Prepared | None:
    if x.dtype not in BYTE_TYPES or not x.size:
        return None
    axes = slide(x.shape[2:], window.kernel_shape, window, window.ceil_mode)
    new = allocator((*x.shape[:2], *[axis.windows for axis in axes]), x.dtype, channels_last=True)
    padding = np.full(x.shape[1], np.iinfo(x.dtype).min, x.dtype)
    launch = _over_windows(site.cpu, _max_pool, x, axes, 0, padding=padding)
    convert = dense_channels_last(x)

    def run(x: Array, *_: Array) -> Array:
        y = new()
        launch(convert(x) if convert else x, y)
        return y

    return run


@Task
def _max_pool(
    code: Code,
    task: Int,
    scratch: Ints,
    x: Bytes,
    y: Bytes,
    grid: Grid[Value],
    taps: Ints,
    pixels: Int,
    block: Int,
    channels: Int,
    find: Int,
    padding: Bytes,
    *,
    dtype: np.dtype[Any],
) -> None:
    lanes, first = 4 * code.lanes, task * block
    count, targets, sources = code.min(pixels - first, block), scratch, scratch + _PITCH
    locate.call(code, find, grid, taps, x, padding, first, count, sources, _PITCH, targets)
    for row in code.range(count):
        for at, part in code.vectors(channels, lanes):
            best = code.variable(code.constant(np.iinfo(dtype).min, dtype, lanes))
            for tap in code.range(grid.taps):
                pixel = code.pointer(sources[tap * _PITCH + row], dtype)
                best.set(code.max(best, (pixel + at).load(lanes, count=part)))
            (y.view(dtype) + (targets[row] + at)).store(best, count=part)
