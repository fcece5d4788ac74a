"""Windows in which each channel keeps to itself: depthwise convolution, and pooling.

Vectors run along the channels. A task takes a block of pixels, a few at a time, so that each
vector of weights serves several and their sums do not wait for each other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from passlens.runtime.kernels import pooling
from passlens.runtime.kernels.compiled.epilogue import activate, activation_arguments, summed_biases
from passlens.runtime.kernels.compiled.integer.byte_windows import byte_max_pool
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import aligned, allocator
from passlens.runtime.kernels.compiled.jit.routine import Float, Floats, Int, Ints, Task
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.layouts import dense_channels_last
from passlens.runtime.kernels.compiled.panel import LINE
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32, compiled
from passlens.runtime.kernels.compiled.windows import SLACK, Grid, locate, window_grid, window_taps
from passlens.runtime.kernels.pooling import PoolWindow
from passlens.runtime.kernels.registry import Array
from passlens.runtime.kernels.sliding_windows import WindowAxis, slide

Combine = Literal["weigh", "max", "sum"]

_ABREAST = 4
_BLOCK = 64
"""Pixels of a task."""


def depthwise(site: Site, x: Array, w: Array, axes: Sequence[WindowAxis]) -> Callable[..., None]:
    launch = _launch(site, x, axes, "weigh")
    weights = site.packed(_pack, w, site.cpu.lanes)
    return lambda x, w, *others: launch(x, weights(w), *others)


def _pack(w: Array, lanes: int) -> Array:
    """[tap, channel], in whole vectors."""
    packed = aligned((w[0].size, -(-len(w) // lanes) * lanes))
    packed[:, : len(w)], packed[:, len(w) :] = w.reshape(len(w), -1).T, 0
    return packed


@compiled(pooling.max_pool)
def max_pool(
    site: Site, x: Array, *, window: PoolWindow, storage_order: int = 0, outputs: int = 1
) -> Prepared | None:
    if outputs != 1:
        return None
    return byte_max_pool(site, x, window=window) or _pool(site, x, window, "max")


@compiled(pooling.average_pool)
def average_pool(
    site: Site, x: Array, *, window: PoolWindow, count_include_pad: int = 0
) -> Prepared | None:
    return _pool(site, x, window, "sum", count_include_pad)


def _pool(
    site: Site, x: Array, window: PoolWindow, combine: Combine, count_include_pad: int = 0
) -> Prepared | None:
    if not all_float32(x):
        return None
    axes = slide(x.shape[2:], window.kernel_shape, window, window.ceil_mode)
    new = allocator((*x.shape[:2], *[axis.windows for axis in axes]), channels_last=True)
    launch, convert = _launch(site, x, axes, combine), dense_channels_last(x)
    sizes = None
    if combine == "sum":
        sizes = np.ascontiguousarray(pooling.window_sizes(axes, count_include_pad, x.dtype))

    def run(x: Array) -> Array:
        y = new()
        launch(convert(x) if convert else x, sizes, None, None, None, y)
        return y

    return run


def _launch(site: Site, x: Array, axes: Sequence[WindowAxis], combine: Combine) -> Launch:
    cpu, channels = site.cpu, x.shape[1]
    grid = window_grid(axes, 4 * channels, channels)
    pixels, vectors = len(x) * grid.rows * grid.columns, -(-channels // cpu.lanes)
    block = min(_BLOCK, -(-pixels // (4 * _ABREAST)) * _ABREAST)
    padding = aligned((channels,))
    padding[:] = -math.inf if combine == "max" else 0
    return Launch(
        cpu,
        _slide,
        {"combine": combine},
        count=-(-pixels // block),
        cycles=pixels * vectors * (grid.taps + 8),
        scratch=4 * vectors * cpu.lanes + 8 * (grid.taps + 1) * (_BLOCK + SLACK),
        grid=grid,
        taps=window_taps(axes),
        padding=padding,
        pixels=pixels,
        block=block,
        channels=channels,
        find=locate.compile(cpu),
        **activation_arguments(site),
    )


@Task
def _slide(
    code: Code,
    task: Int,
    scratch: Floats,
    x: Floats,
    weights: Floats,
    bias: Floats,
    second_bias: Floats,
    residual: Floats,
    y: Floats,
    grid: Grid[Value],
    taps: Ints,
    padding: Floats,
    pixels: Int,
    block: Int,
    channels: Int,
    find: Int,
    low: Float,
    high: Float,
    formula: Int,
    *,
    combine: Combine,
) -> None:
    """For "sum", `weights` has the number to divide by, for each pixel of an image."""
    lanes, pitch = code.lanes, _BLOCK + SLACK
    first, padded = task * block, (channels + (lanes - 1)) & -lanes
    count = code.min(pixels - first, block)
    initial, targets = scratch, (scratch + padded).view(np.int64)
    sources = targets + pitch
    locate.call(code, find, grid, taps, x, padding, first, count, sources, pitch, targets)
    for at in code.range(0, channels, lanes):
        biases = summed_biases(code, (bias, second_bias), at, channels - at)
        (initial + at).store(code.floats(-math.inf) if combine == "max" else biases)

    # The next block of the result is fetched meanwhile, at about the pace of the writing.
    ahead = code.variable(targets[0] + count * channels)
    step = code.min((_ABREAST * 2 * lanes) // grid.taps + 1, LINE)

    def tile(top: Value, height: int, channel: Value, vectors: int, part: Value | None) -> None:
        columns = [channel + v * lanes for v in range(vectors)]
        totals = [[code.variable((initial + c).load()) for c in columns] for _ in range(height)]
        for tap in code.range(grid.taps):
            (y + ahead).prefetch(level=2)
            ahead.set(ahead + step)
            if combine == "weigh":
                factors = [(weights + (tap * padded + c)).load() for c in columns]
            for r in range(height):
                pixel = code.pointer(sources[tap * pitch + top + r], np.float32)
                for v, total in enumerate(totals[r]):
                    value = (pixel + columns[v]).load(count=part)
                    if combine == "weigh":
                        total.set(code.fma(value, factors[v], total))
                    elif combine == "sum":
                        total.set(total + value)
                    else:
                        total.set(code.select(value.differs(value), value, code.max(total, value)))
        starts = [targets[top + r] for r in range(height)]
        cells = [(r, c, totals[r][v]) for r in range(height) for v, c in enumerate(columns)]
        if combine == "weigh":
            with code.when(residual.given):
                for r, c, total in cells:
                    total.set(total + (residual + starts[r] + c).load(count=part))
        for r, c, total in cells:
            if combine == "sum":
                total.set(total / weights[(first + top + r) % (grid.rows * grid.columns)])
            result = code.clamp(total, low, high) if combine == "weigh" else total
            (y + starts[r] + c).store(result, count=part)

    whole, pairs = count & -_ABREAST, channels & (-2 * lanes)
    for channel in code.range(0, pairs, 2 * lanes):
        for top in code.range(0, whole, _ABREAST):
            tile(top, _ABREAST, channel, 2, None)
    for channel in code.range(pairs, channels, lanes):
        for top in code.range(0, whole, _ABREAST):
            tile(top, _ABREAST, channel, 1, channels - channel)
    for top in code.range(whole, count):
        for channel in code.range(0, channels, lanes):
            tile(top, 1, channel, 1, channels - channel)
    with code.when(formula.differs(0)):
        activate.call(code, formula, y, targets, count, channels)
