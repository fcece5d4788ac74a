"""Matrices of weights as the panels that `multiply_panel` reads."""

from __future__ import annotations

from functools import cache
from typing import Generic, NamedTuple

import numpy as np

from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import aligned, element_strides
from passlens.runtime.kernels.compiled.jit.routine import Bytes, Floats, Int, Ints, Task
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.panel import copy_matrix, multiply_panel, widest_panel
from passlens.runtime.kernels.compiled.windows import N
from passlens.runtime.kernels.registry import Array


class Panels(NamedTuple, Generic[N]):
    """How a matrix's columns are split. Only the last panel may be narrower than `width`."""

    columns: N
    padded: N
    """The columns, rounded up to whole vectors."""
    width: N
    routine: N
    last_routine: N
    """The addresses of `multiply_panel` for the two widths."""


def panel_width(cpu: Cpu, columns: int) -> int:
    vectors, widest = -(-columns // cpu.lanes), widest_panel(cpu)
    if vectors % widest and widest == 4 and (vectors % 3 == 0 or vectors == 5):
        widest = 3  # Better than a last panel of one or two vectors.
    return min(vectors, widest) * cpu.lanes


@cache
def split_columns(cpu: Cpu, columns: int) -> Panels[int]:
    padded, width = -(-columns // cpu.lanes) * cpu.lanes, panel_width(cpu, columns)
    widths = (width, padded % width or width)
    whole, last = (multiply_panel.compile(cpu, vectors=each // cpu.lanes) for each in widths)
    return Panels(columns, padded, width, whole, last)


def panel_at(code: Code, panels: Panels[Value], column: Value) -> tuple[Value, Value, Value]:
    """The width of the panel that starts at `column`, how many columns it has, and its routine."""
    width = code.min(panels.padded - column, panels.width)
    routine = code.select(width < panels.width, panels.last_routine, panels.routine)
    return width, code.min(panels.columns - column, width), routine


def matrix_offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    """Where each matrix of a stack with these leading axes starts."""
    offsets = np.zeros(1, np.int64)
    for size, stride in zip(shape, strides, strict=False):
        if size > 1:
            offsets = np.add.outer(offsets, np.arange(size) * stride).ravel()
    return offsets


def pack(matrices: Array, cpu: Cpu) -> Array:
    """[..., depth, columns] as [matrix, depth x padded columns], panel after panel."""
    if (strides := element_strides(matrices)) is None:
        return pack(matrices.copy(), cpu)
    *stack, depth, columns = matrices.shape
    starts, panels = matrix_offsets(tuple(stack), strides), split_columns(cpu, columns)
    packed = aligned((len(starts), depth * panels.padded))
    Launch(
        cpu,
        _pack,
        count=len(starts) * -(-columns // panels.width),
        cycles=packed.size,
        starts=starts,
        down=strides[-2],
        across=strides[-1],
        depth=depth,
        panels=panels,
        copy=copy_matrix.compile(cpu),
    )(matrices, packed)
    return packed


@Task
def _pack(
    code: Code,
    task: Int,
    scratch: Bytes,
    matrices: Floats,
    packed: Floats,
    starts: Ints,
    down: Int,
    across: Int,
    depth: Int,
    panels: Panels[Value],
    copy: Int,
) -> None:
    each = (panels.padded + panels.width - 1) // panels.width
    matrix, column = task // each, task % each * panels.width
    width, columns, _ = panel_at(code, panels, column)
    source = matrices + (starts[matrix] + column * across)
    target = packed + (matrix * panels.padded + column) * depth
    copy_matrix.call(code, copy, source, down, across, depth, columns, target, width, width)
