"""The outer loops of a float product, which MatMul, Gemm, Conv and ConvTranspose all are.

A task computes a block of rows by a few panels. It goes through the depth in chunks, small enough
that a panel's chunk stays in the cache while all the rows use it.
"""

from __future__ import annotations

import math
from typing import Generic, NamedTuple

import numpy as np

from passlens.runtime.kernels.compiled.epilogue import activate, activation_arguments, summed_biases
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.routine import Float, Floats, Int, Ints, Task
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.packing import Panels, panel_at, split_columns
from passlens.runtime.kernels.compiled.panel import Depth, Upcoming, copy_matrix, multiply_panel
from passlens.runtime.kernels.compiled.registry import Site
from passlens.runtime.kernels.compiled.windows import SLACK, Grid, N, locate
from passlens.runtime.kernels.registry import Array

_CHUNK = 384
"""Of the depth."""
_ROW_UNIT = 24
"""A whole number of tiles of every height."""
_MOST_ROWS = 264
_CACHED_WEIGHTS = 2**16
"""Up to this many stay in the second-level cache from one block of rows to the next."""
_BIAS = 64
"""Floats of scratch for a panel's bias."""


class Blocks(NamedTuple, Generic[N]):
    """How a product is cut up."""

    rows: N
    block_rows: N
    row_blocks: N
    block_columns: N
    column_blocks: N
    depth: N
    """Of each tap."""
    chunk_taps: N
    chunk_depth: N


class Operands(NamedTuple):
    """Where each of several independent products starts: the groups of a Conv, or a batch."""

    inputs: Array
    """In bytes, from the input's address."""
    channels: Array
    """In floats, from each address in the table of sources."""
    weights: Array
    results: Array
    biases: Array


def even_pieces(total: int, most: int, unit: int = 1) -> int:
    """The size that cuts `total` into the fewest pieces of at most `most`, all much alike."""
    pieces = -(-total // most)
    return -(-total // (pieces * unit)) * unit


def cut(rows: int, taps: int, depth: int, panels: Panels[int]) -> Blocks[int]:
    chunk_depth = even_pieces(depth, _CHUNK)
    chunk_taps = even_pieces(taps, max(_CHUNK // depth, 1)) if taps else 1
    if taps * depth * panels.padded <= _CACHED_WEIGHTS:
        block_rows, block_columns = even_pieces(rows, 2 * _ROW_UNIT, _ROW_UNIT), panels.padded
    else:
        block_rows = even_pieces(rows, _MOST_ROWS, _ROW_UNIT)
        block_columns = panels.width * (1 if panels.padded < 8 * panels.width else 2)
    row_blocks, column_blocks = -(-rows // block_rows), -(-panels.padded // block_columns)
    return Blocks(
        rows, block_rows, row_blocks, block_columns, column_blocks, depth, chunk_taps, chunk_depth
    )


def product(
    site: Site,
    grid: Grid[int],
    taps: Array,
    operands: Operands,
    *,
    images: int = 1,
    depth: int,
    columns: int,
    scale: float = 1.0,
    strides: tuple[int, int] | None = None,
) -> Launch:
    """A launch that takes the input, the weights, two biases, a residual and the result.

    The weights are packed, unless their `strides` are given: then each task packs what it needs.
    """
    cpu, rows = site.cpu, images * grid.rows * grid.columns
    panels = split_columns(cpu, columns)
    blocks = cut(rows, grid.taps, depth, panels)
    groups = len(operands.weights)
    tables = (grid.taps + 1) * (blocks.block_rows + SLACK)
    return Launch(
        cpu,
        _product,
        count=groups * blocks.row_blocks * blocks.column_blocks,
        cycles=groups * (rows + 8) * (grid.taps * depth + 16) * panels.padded / (2 * cpu.lanes),
        scratch=4 * (_BIAS + (_CHUNK * panels.width if strides else 0)) + 8 * tables,
        grid=grid,
        taps=taps,
        padding=np.zeros(int(operands.channels[-1]) + depth, np.float32),
        operands=np.stack(operands, axis=1),
        blocks=blocks,
        panels=panels,
        scale=scale,
        find=locate.compile(cpu),
        copy=copy_matrix.compile(cpu) if strides else 0,
        down=strides[0] if strides else 0,
        across=strides[1] if strides else 0,
        **activation_arguments(site),
    )


@Task
def _product(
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
    operands: Ints,
    blocks: Blocks[Value],
    panels: Panels[Value],
    scale: Float,
    find: Int,
    copy: Int,
    down: Int,
    across: Int,
    low: Float,
    high: Float,
    formula: Int,
) -> None:
    block, left = task // blocks.column_blocks, task % blocks.column_blocks * blocks.block_columns
    group, top = block // blocks.row_blocks, block % blocks.row_blocks * blocks.block_rows
    rows = code.min(blocks.rows - top, blocks.block_rows)
    right = code.min(left + blocks.block_columns, panels.padded)
    x_at, channel, weights_at, y_at, bias_at = (operands[5 * group + at] for at in range(5))
    weights += weights_at

    is_packed, pitch = copy.equals(0), blocks.block_rows + SLACK
    panel_bias, own_panel = scratch, scratch + _BIAS
    targets = (own_panel + code.select(is_packed, 0, panels.width * _CHUNK)).view(np.int64)
    sources, image = targets + pitch, x.view(np.uint8) + x_at
    locate.call(code, find, grid, taps, image, padding, top, rows, sources, pitch, targets)

    whole_depth = grid.taps * blocks.depth
    next_results = y + (y_at + targets[rows - 1] + panels.columns)

    def upcoming(column: Value, start: Value, size: Value, results: Upcoming) -> Upcoming:
        """The weights from that column and depth on, unless the block before left all in the
        cache. Then what is not there yet is the memory for the next block's `results`."""
        packed, unpacked = (
            column * whole_depth + start * panels.width,
            column * across + start * down,
        )
        address = (weights + code.select(is_packed, packed, unpacked)).address
        own = Upcoming(code.select(is_packed | across.equals(1), address, 0), size, down)
        is_cached = blocks.column_blocks.equals(1) & (top > 0)
        return Upcoming(*[code.select(is_cached, *pair) for pair in zip(results, own, strict=True)])

    for tap in code.range(0, code.max(grid.taps, 1), blocks.chunk_taps):
        tap_count = code.min(grid.taps - tap, blocks.chunk_taps)
        for k, length in code.pieces(blocks.depth, blocks.chunk_depth):
            start = tap * blocks.depth + k
            end = start + tap_count * length
            is_first, is_last = start.equals(0), end.equals(whole_depth)
            for column in code.range(left, right, panels.width):
                width, columns, routine = panel_at(code, panels, column)
                panel = weights + (column * whole_depth + start * width)
                with code.when(~is_packed):
                    source = weights + (k * down + column * across)
                    copy_matrix.call(
                        code, copy, source, down, across, length, columns, own_panel, width, width
                    )

                # Next comes the panel beside this one, the next chunk, or the next task's first.
                is_beside = column + width < right
                ahead = upcoming(
                    code.select(is_beside | is_last, column + width, left),
                    code.select(is_beside, start, code.select(is_last, 0, end)),
                    tap_count * length * width,
                    Upcoming(next_results.address + 4 * column * rows, rows * width),
                )
                given = [code.select(is_first, b, None) for b in (bias, second_bias)]
                for at in code.range(0, width, code.lanes):
                    total = summed_biases(code, given, bias_at + column + at, columns - at)
                    (panel_bias + at).store(total)
                result = y + (y_at + column)
                addend = code.select(residual.given, residual + (y_at + column), None)
                multiply_panel.call(
                    code,
                    routine,
                    sources + tap * pitch,
                    Depth(tap_count, pitch, channel + k, length),
                    code.select(is_packed, panel, own_panel),
                    *(result, targets, rows, columns, scale, panel_bias),
                    code.select(is_first, addend, result),  # Later chunks add to the first.
                    code.select(is_last, low, -math.inf),
                    code.select(is_last, high, math.inf),
                    ahead,
                )
                with code.when(is_last & formula.differs(0)):
                    activate.call(code, formula, result, targets, rows, columns)
