"""The innermost loops of every product of bytes. They are those of panel.py, with other lanes.

Each step spreads 32 bits of an input row over a vector. They hold two or four neighbours along the
depth, so the panel has as many weights side by side for each column.

The input's zero point costs nothing here, since sum((x - zero) * w) = sum(x * w) - zero * sum(w).
A panel starts with sum(w) for each of its columns, as int32.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from passlens.runtime.kernels.compiled.integer.dot import dot_bytes, dot_pairs, products_per_lane
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.memory import aligned
from passlens.runtime.kernels.compiled.jit.routine import Bytes, Int, Int32s, Ints, Routine
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.packing import Panels, panel_width
from passlens.runtime.kernels.compiled.panel import Depth, tile_rows
from passlens.runtime.kernels.registry import Array

HEADER = 4
"""Bytes before the weights of a panel, for each column."""


@Routine
def multiply_bytes(
    code: Code,
    sources: Ints,
    depth: Depth,
    zero_point: Int,
    panel: Bytes,
    offsets: Int32s,
    sums: Int32s,
    rows: Int,
    upcoming: Bytes,
    fetch_step: Int,
    *,
    vectors: int,
) -> None:
    """sums = (input - zero_point) @ panel + offsets, as `rows` dense rows of the panel's width.

    `depth` counts steps. At each one, `fetch_step` more bytes of `upcoming` are fetched.
    """
    lanes, width, side_by_side = code.lanes, vectors * code.lanes, products_per_lane(code.cpu)
    dot, fetched = dot_bytes if code.cpu.dot else dot_pairs, code.variable(0)
    columns = range(0, width, lanes)
    weights, totals = panel.view(np.int8) + HEADER * width, panel.view(np.int32)
    initial = [
        (offsets + c).load() - (totals + c).load() * zero_point.to(np.int32) for c in columns
    ]

    def tile(top: Value, height: int) -> None:
        cells = [[code.variable(first) for first in initial] for _ in range(height)]
        for tap in code.range(depth.taps):
            table = sources + (tap * depth.pitch + top)
            inputs = [code.pointer(table[r], np.int32) + depth.start for r in range(height)]
            of_tap = weights + tap * depth.length * (width * side_by_side)
            for k in code.range(depth.length):
                step = of_tap + k * (width * side_by_side)
                row = [(step + c * side_by_side).load(lanes * side_by_side) for c in columns]
                row = row if code.cpu.dot else [vector.to(np.int16) for vector in row]
                (upcoming + fetched).prefetch(level=2)
                fetched.set(fetched + fetch_step)
                for r in range(height):
                    values = inputs[r][k].spread(lanes)
                    for total, vector in zip(cells[r], row, strict=True):
                        total.set(dot(total, values, vector))
        for r in range(height):
            for c, total in zip(columns, cells[r], strict=True):
                (sums + top * width + (r * width + c)).store(total)

    done = code.variable(0)
    for height in (tile_rows(code.cpu, vectors), 2, 1):
        with code.while_(lambda: done + height <= rows):  # noqa: B023
            tile(done.get(), height)
            done.set(done + height)


@cache
def byte_panels(cpu: Cpu, columns: int) -> Panels[int]:
    padded, width = -(-columns // cpu.lanes) * cpu.lanes, panel_width(cpu, columns)
    widths = (width, padded % width or width)
    whole, last = (multiply_bytes.compile(cpu, vectors=each // cpu.lanes) for each in widths)
    return Panels(columns, padded, width, whole, last)


def steps_for(cpu: Cpu, depth: int) -> int:
    return -(-depth // products_per_lane(cpu))


def signed(x: Array) -> Array:
    """As int8. Taking 128 from uint8 weights and from their zero point changes no product."""
    return x if x.dtype == np.int8 else np.asarray(x ^ 128).view(np.int8)


def pack_bytes(matrices: Array, cpu: Cpu) -> Array:
    """[matrix, tap, depth, column] as [matrix, byte], panel after panel."""
    count, taps, depth, columns = matrices.shape
    panels, steps = byte_panels(cpu, columns), steps_for(cpu, depth)
    side_by_side = products_per_lane(cpu)
    column_bytes = HEADER + taps * steps * side_by_side
    packed = aligned((count, panels.padded * column_bytes), np.int8)
    packed[...] = 0
    for left in range(0, columns, panels.width):
        part = signed(matrices[..., left : left + panels.width])
        width, used = min(panels.width, panels.padded - left), part.shape[-1]
        panel = packed[:, left * column_bytes : (left + width) * column_bytes]
        panel[:, : HEADER * used].view(np.int32)[...] = part.sum((1, 2), np.int32)
        weights = panel[:, HEADER * width :].reshape(count, taps, steps, width, side_by_side)
        for place in range(side_by_side):
            rows = part[:, :, place::side_by_side]
            weights[:, :, : rows.shape[2], :used, place] = rows
    return packed
