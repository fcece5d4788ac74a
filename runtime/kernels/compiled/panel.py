"""The innermost loops of every float product: rows of the input times one panel of weights.

A panel is a few vectors wide, and is packed so that it is read from start to end. A tile of the
result, a few rows by that width, stays in registers while the panel goes by. Each step loads one
row of the panel and, for each row of the tile, one input value, which is spread over a vector.

The input's rows are found through a table of addresses, with one for each row and *tap*. A matrix
has one tap. A convolution has one for each element of its window, so it needs no copy of its
patches: see windows.py.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.routine import Float, Floats, Int, Ints, Routine
from passlens.runtime.kernels.compiled.jit.values import Value

LINE = 16
"""Floats in a cache line."""


def widest_panel(cpu: Cpu) -> int:
    """In vectors. Six rows of it, a row of the panel and one input value must fit in registers."""
    return 4 if cpu.registers == 32 else 2


def tile_rows(cpu: Cpu, vectors: int) -> int:
    """More than eight would not leave a general register for each row's address."""
    return min(8, (cpu.registers - vectors - 1) // vectors)


class Depth(NamedTuple):
    """The part of the sum that one call computes: `length` values of each of `taps` taps."""

    taps: Value | int
    pitch: Value | int
    """From one tap to the next in the table of sources."""
    start: Value | int
    length: Value | int


class Upcoming(NamedTuple):
    """Memory that is needed next. It is fetched bit by bit meanwhile, so that nothing waits."""

    address: Value | int = 0
    size: Value | int = 0
    """In floats, if it is one stretch."""
    pitch: Value | int = 0
    """Or else from one row to the next, of weights that are not packed."""


@Routine
def multiply_panel(
    code: Code,
    sources: Ints,
    depth: Depth,
    weights: Floats,
    y: Floats,
    targets: Ints,
    rows: Int,
    columns: Int,
    scale: Float,
    bias: Floats,
    addend: Floats,
    low: Float,
    high: Float,
    upcoming: Upcoming,
    *,
    vectors: int,
) -> None:
    """y = clamp(input @ weights * scale + bias + addend, low, high), on `rows` by `columns`.

    Row r of `y`, and of `addend` if there is one, starts at `targets[r]`. `bias` has whole vectors.
    `columns` reaches into the last vector.
    """
    lanes, width = code.lanes, vectors * code.lanes
    tallest = tile_rows(code.cpu, vectors)
    # A stretch is fetched evenly over all the tiles. Of rows that lie apart, each of the first
    # tiles fetches one line.
    ahead, apart = code.pointer(upcoming.address, np.float32), upcoming.pitch
    steps = code.max(rows // tallest * depth.taps * depth.length, 1)
    even_step = code.min((steps - 1 + upcoming.size) // steps, LINE)
    is_apart, fetched = code.max(apart, 0) > 0, code.variable(0)

    def tile(top: Value, height: int) -> None:
        sums = [[code.variable(code.floats()) for _ in range(vectors)] for _ in range(height)]
        line = top // tallest * LINE
        is_fetching = ahead.given & (~is_apart | (line <= width))
        fetch_from = code.select(is_fetching, ahead, weights)
        fetch_step = code.select(is_fetching, code.select(is_apart, apart, even_step), 0)
        fetched.set(code.select(is_apart, code.select(is_fetching, line, 0), fetched))
        for tap in code.range(depth.taps):
            table = sources + (tap * depth.pitch + top)
            inputs = [code.pointer(table[r], np.float32) + depth.start for r in range(height)]
            panel = weights + tap * depth.length * width
            for k in code.range(depth.length):
                row = [(panel + (k * width + v * lanes)).load() for v in range(vectors)]
                (fetch_from + fetched).prefetch(level=2)
                fetched.set(fetched + fetch_step)
                for r in range(height):
                    value = inputs[r][k].spread(lanes)
                    for v in range(vectors):
                        sums[r][v].set(code.fma(value, row[v], sums[r][v]))

        counts = [None] * (vectors - 1) + [columns - (width - lanes)]
        starts = [targets[top + r] for r in range(height)]
        cells = [(r, v, sums[r][v]) for r in range(height) for v in range(vectors)]
        biases = [(bias + v * lanes).load() for v in range(vectors)]
        for _, v, total in cells:
            total.set(code.fma(total, scale, biases[v]))
        with code.when(addend.given):
            for r, v, total in cells:
                total.set(total + (addend + starts[r] + v * lanes).load(count=counts[v]))
        for r, v, total in cells:
            (y + starts[r] + v * lanes).store(code.clamp(total, low, high), count=counts[v])

    done = code.variable(0)
    for height in (tallest, 2, 1):
        with code.while_(lambda: done + height <= rows):  # noqa: B023
            tile(done.get(), height)
            done.set(done + height)


@Routine
def copy_matrix(
    code: Code,
    matrix: Floats,
    down: Int,
    across: Int,
    rows: Int,
    columns: Int,
    copy: Floats,
    pitch: Int,
    filled: Int,
) -> None:
    """From any strides to rows `pitch` apart, which get zeros from `columns` up to `filled`."""
    lanes = code.lanes
    with code.branch(down.equals(1) & across.differs(1)) as (by_columns, by_rows):
        with by_columns:
            few = code.select(filled.equals(columns) & (columns < lanes // 2), columns, 0)
            for at in code.range(few):
                for k in code.range(rows):
                    copy[k * pitch + at] = matrix[at * across + k]
            for at, width in code.pieces(filled - few, lanes):
                for k, height in code.pieces(rows, lanes):
                    source, block = matrix + (at * across + k), []
                    for c in range(lanes):
                        count = code.select(at + c < columns, height, 0)
                        block.append((source + across * c).load(count=count))
                        (source + across * (c + lanes)).prefetch(level=2)
                    for r, row in enumerate(code.transpose(block)):
                        count = code.select(height > r, width, 0)
                        (copy + ((k + r) * pitch + at)).store(row, count=count)
        with by_rows:
            adjacent = code.select(across.equals(1), columns, 0)
            for k in code.range(rows):
                source, target = matrix + k * down, copy + k * pitch
                whole = adjacent & -lanes
                for at in code.range(0, whole, lanes):
                    (target + at).store((source + at).load())
                for at in code.range(whole, filled, lanes):
                    (target + at).store((source + at).load(count=adjacent - at), count=filled - at)
                for at in code.range(adjacent, columns):
                    target[at] = source[at * across]
