"""One row times a matrix, as in a decoding step.

Each weight is used once, so all the time goes into reading them from memory. They are read where
they lie, several rows abreast, and no packed copy is made.
"""

from __future__ import annotations

import numpy as np

from passlens.runtime.kernels.compiled.epilogue import activate, activation_arguments, summed_biases
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.routine import Float, Floats, Int, Task
from passlens.runtime.kernels.compiled.jit.team import TEAM
from passlens.runtime.kernels.compiled.jit.values import Pointer, Value
from passlens.runtime.kernels.compiled.registry import Site

_ABREAST = 8
_MOST_COLUMNS = 4096
"""Of a task. Their sums stay in the first-level cache."""
_HEADER = 16
"""Floats of scratch before the sums."""


def single_row(
    site: Site, depth: int, columns: int, strides: tuple[int, ...], scale: float
) -> Launch:
    """A launch that takes what that of `product` does. One of the matrix's `strides` is 1."""
    by_rows = strides[1] == 1
    # Long stretches of each row are the fastest to read, so there are as few tasks as will do.
    tasks = max(-(-columns // _MOST_COLUMNS), TEAM.get().threads * (1 if by_rows else 4))
    block = -(-columns // (16 * tasks)) * 16
    return Launch(
        site.cpu,
        _single_row,
        {"by_rows": by_rows},
        count=-(-columns // block),
        cycles=depth * columns / 2,
        scratch=4 * (_HEADER + block),
        depth=depth,
        columns=columns,
        block=block,
        pitch=strides[0 if by_rows else 1],
        scale=scale,
        **activation_arguments(site),
    )


@Task
def _single_row(
    code: Code,
    task: Int,
    scratch: Floats,
    x: Floats,
    weights: Floats,
    bias: Floats,
    second_bias: Floats,
    residual: Floats,
    y: Floats,
    depth: Int,
    columns: Int,
    block: Int,
    pitch: Int,
    scale: Float,
    low: Float,
    high: Float,
    formula: Int,
    *,
    by_rows: bool,
) -> None:
    left, sums = task * block, scratch + _HEADER
    count = code.min(columns - left, block)
    if by_rows:
        _add_rows(code, x, weights + left, pitch, depth, count, sums)
    else:
        _dot_columns(code, x, weights + left * pitch, pitch, depth, count, sums)
    for at, part in code.pieces(count, code.lanes):
        addend = summed_biases(code, (bias, second_bias, residual), left + at, part)
        total = code.fma((sums + at).load(count=part), scale, addend)
        (y + (left + at)).store(code.clamp(total, low, high), count=part)
    with code.when(formula.differs(0)):
        targets = scratch.view(np.int64)
        targets[0] = left
        activate.call(code, formula, y, targets, 1, count)


def _add_rows(
    code: Code, x: Pointer, matrix: Pointer, pitch: Value, depth: Value, count: Value, sums: Pointer
) -> None:
    for at in code.range(0, count, code.lanes):
        (sums + at).store(code.floats())
    whole = depth & -_ABREAST
    for height, start, stop in ((_ABREAST, 0, whole), (1, whole, depth)):
        for k in code.range(start, stop, height):
            factors = [x[k + r].spread(code.lanes) for r in range(height)]
            rows = [matrix + (k + r) * pitch for r in range(height)]
            for at, part in code.vectors(count):
                total = code.floats()
                for factor, row in zip(factors, rows, strict=True):
                    (row + (at + pitch * height)).prefetch(level=2)
                    total = code.fma(factor, (row + at).load(count=part), total)
                (sums + at).store((sums + at).load() + total)


def _dot_columns(
    code: Code, x: Pointer, matrix: Pointer, pitch: Value, depth: Value, count: Value, sums: Pointer
) -> None:
    whole = count & -_ABREAST
    for width, start, stop in ((_ABREAST, 0, whole), (1, whole, count)):
        for first in code.range(start, stop, width):
            totals = [code.variable(code.floats()) for _ in range(width)]
            columns = [matrix + (first + c) * pitch for c in range(width)]
            for k, part in code.vectors(depth):
                values = (x + k).load(count=part)
                for total, column in zip(totals, columns, strict=True):
                    (column + (k + pitch * width)).prefetch(level=2)
                    total.set(code.fma(values, (column + k).load(count=part), total))
            for c, total in enumerate(totals):
                sums[first + c] = total.reduce()
