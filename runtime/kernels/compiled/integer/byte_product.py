"""The outer loops of a product of bytes. Tasks are cut as in product.py, but not the depth.

A task goes down each panel in strips of rows, whose sums are finished while they are in the
first-level cache. Weights with a zero point need a correction, which is one more product:
sum(x * (w - zero)) = sum(x * w) - zero * sum(x * 1).
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from passlens.runtime.kernels.compiled.integer.byte_panel import (
    HEADER,
    byte_panels,
    multiply_bytes,
    pack_bytes,
    steps_for,
)
from passlens.runtime.kernels.compiled.integer.dot import input_type, products_per_lane
from passlens.runtime.kernels.compiled.integer.finish import Finish, Levels, finish_sums
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import allocator
from passlens.runtime.kernels.compiled.jit.routine import Bytes, Floats, Int, Int32s, Ints, Task
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.packing import Panels, panel_at
from passlens.runtime.kernels.compiled.panel import Depth, tile_rows, widest_panel
from passlens.runtime.kernels.compiled.product import Blocks, cut
from passlens.runtime.kernels.compiled.registry import Site
from passlens.runtime.kernels.compiled.windows import SLACK, Grid, locate
from passlens.runtime.kernels.registry import Array

_STRIP = 24
"""Rows: a whole number of tiles of every height."""
_LINE = 64


def as_input(cpu: Cpu, x: Array, groups: int = 1) -> Callable[[Array], Array] | None:
    """A function that copies such an array to dense rows of `input_type`. None if it has those.

    Each group of the last axis is padded to whole steps, with anything: its weights are zero.
    """
    kind, depth = input_type(cpu), x.shape[-1] // groups
    padded = steps_for(cpu, depth) * products_per_lane(cpu)
    if x.dtype == kind and padded == depth and x.flags.c_contiguous:
        return None
    new = allocator((*x.shape[:-1], groups, padded), kind)
    is_shifted = x.dtype != kind and kind.itemsize == 1
    # NumPy is slow along a short last axis, such as the colours of an image.
    parts = range(depth) if depth < 4 else [slice(depth)]

    def convert(given: Array) -> Array:
        copy, split = new(), given.reshape(*given.shape[:-1], groups, depth)
        for part in parts:
            if is_shifted:
                np.bitwise_xor(split[..., part].view(np.uint8), 128, copy[..., part].view(np.uint8))
            else:
                copy[..., part] = split[..., part]
        return copy

    return convert


def input_shift(cpu: Cpu, x: Array) -> int:
    """What `as_input` adds to the values, and so to their zero point."""
    return int(np.iinfo(input_type(cpu)).min - np.iinfo(x.dtype).min) if cpu.dot else 0


def byte_product(
    site: Site,
    grid: Grid[int],
    taps: Array,
    finish: Finish,
    zero_points: Array,
    *,
    depth: int,
    images: int = 1,
    groups: int = 1,
    group_steps: int = 0,
    group_pitch: int = 0,
    has_padding: bool = False,
) -> Launch:
    """A launch that takes the input, its zero point, the weights, and the arrays of `finish_sums`.

    `zero_points` are those of the packed weights, for the columns of all the groups. From one group
    to the next are `group_steps` in the input, and `group_pitch` elements in the result.
    """
    cpu, rows, steps = site.cpu, images * grid.rows * grid.columns, steps_for(site.cpu, depth)
    panels = byte_panels(cpu, len(zero_points) // groups)
    blocks = cut(rows, grid.taps, steps, panels)
    is_symmetric = not zero_points.any()
    ones = np.broadcast_to(np.int8(1), (1, grid.taps, depth, 1))
    padding = (groups - 1) * group_steps + steps if has_padding else 0
    sums = _STRIP * panels.width + (blocks.block_rows + 1) * cpu.lanes
    tables = (grid.taps + 1) * (blocks.block_rows + SLACK)
    return Launch(
        cpu,
        _byte_product,
        count=groups * blocks.row_blocks * blocks.column_blocks,
        cycles=groups * (rows + 8) * (grid.taps * steps + 16) * panels.padded / (2 * cpu.lanes),
        scratch=4 * (sums + padding + cpu.lanes) + 8 * tables,
        grid=grid,
        taps=taps,
        blocks=blocks,
        panels=panels,
        padding_steps=padding,
        group_steps=group_steps,
        group_pitch=group_pitch,
        zero_points=np.pad(zero_points.astype(np.int32), (0, cpu.lanes)),
        ones=None if is_symmetric else pack_bytes(ones, cpu),
        add_up=0 if is_symmetric else byte_panels(cpu, 1).routine,
        find=locate.compile(cpu),
        **finish.arguments(site, len(zero_points)),
    )


@Task
def _byte_product(
    code: Code,
    task: Int,
    scratch: Int32s,
    x: Bytes,
    x_zero_point: Int32s,
    weights: Bytes,
    scales: Floats,
    bias: Floats,
    second_bias: Floats,
    residual: Floats,
    y: Bytes,
    grid: Grid[Value],
    taps: Ints,
    blocks: Blocks[Value],
    panels: Panels[Value],
    padding_steps: Int,
    group_steps: Int,
    group_pitch: Int,
    zero_points: Int32s,
    ones: Bytes,
    add_up: Int,
    find: Int,
    offsets: Int32s,
    levels: Levels[Value],
    finish: Int,
) -> None:
    block, left = task // blocks.column_blocks, task % blocks.column_blocks * blocks.block_columns
    group, top = block // blocks.row_blocks, block % blocks.row_blocks * blocks.block_rows
    rows = code.min(blocks.rows - top, blocks.block_rows)
    right = code.min(left + blocks.block_columns, panels.padded)
    lanes, pitch, zero = code.lanes, blocks.block_rows + SLACK, x_zero_point[0].to(np.int64)

    sums = scratch
    no_offsets = sums + _STRIP * panels.width
    row_sums = no_offsets + lanes
    targets = (row_sums + blocks.block_rows * lanes).view(np.int64)
    sources = targets + pitch
    padding = (sources + grid.taps * pitch).view(np.int32)
    zeros = zero.to(input_type(code.cpu)).spread(lanes * products_per_lane(code.cpu))
    for at in code.range(0, padding_steps, lanes):
        (padding + at).store(zeros.view(np.int32))
    locate.call(code, find, grid, taps, x, padding, top, rows, sources, pitch, targets)

    depth = Depth(grid.taps, pitch, group * group_steps, blocks.depth)
    with code.when(ones.given):
        no_offsets.store(code.constant(0, np.int32, lanes))
        arguments = (sources, depth, zero, ones, no_offsets, row_sums, rows, ones, 0)
        multiply_bytes.call(code, add_up, *arguments)

    steps = grid.taps * blocks.depth
    column_bytes = HEADER + steps * products_per_lane(code.cpu)
    for column in code.range(left, right, panels.width):
        width, columns, routine = panel_at(code, panels, column)
        panel = weights + (group * panels.padded + column) * column_bytes
        channel = group * panels.columns + column
        # The tiles share the work of fetching the next panel.
        tall = tile_rows(code.cpu, widest_panel(code.cpu))
        fetch_step = width * products_per_lane(code.cpu) // code.max(rows // tall, 1) + 1
        fetch_step = code.select(blocks.column_blocks > 1, code.min(fetch_step, _LINE), 0)
        for row, height in code.pieces(rows, _STRIP):
            upcoming = panel + width * column_bytes + row // tall * steps * fetch_step
            multiply_bytes.call(
                code,
                routine,
                *(sources + row, depth, zero, panel, offsets + channel),
                *(sums, height, upcoming, fetch_step),
            )
            with code.when(ones.given):
                for r in code.range(height):
                    for at in code.range(0, width, lanes):
                        excess = (zero_points + (channel + at)).load() * row_sums[(row + r) * lanes]
                        cell = sums + (r * width + at)
                        cell.store(cell.load() - excess)
            finish_sums.call(
                code,
                finish,
                *(sums, width, height, columns, channel, scales, bias, second_bias, residual),
                *(y, group * group_pitch + column, targets + row, levels),
            )
