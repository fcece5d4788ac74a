"""The loop of every elementwise kernel: a function of several arrays, broadcast against each other.

The axes are taken in the order in which they lie in memory, and neighbours that continue each other
are merged. What is left is a stack of matrices. Along a row, each operand either runs on element by
element or stays at one value. So a scalar, a bias on a channels-last image and a bias on a plain
one are all the same loop, and the result has the memory order of the input.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Generic, NamedTuple

import numpy as np

from passlens.runtime.kernels.compiled.epilogue import activate, activation_arguments
from passlens.runtime.kernels.compiled.formulas import Activation
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import allocator, element_strides
from passlens.runtime.kernels.compiled.jit.routine import Bytes, Float, Floats, Int, Ints, Task
from passlens.runtime.kernels.compiled.jit.values import Pointer, Value
from passlens.runtime.kernels.compiled.layouts import dense
from passlens.runtime.kernels.compiled.packing import matrix_offsets
from passlens.runtime.kernels.compiled.registry import Prepared, Site
from passlens.runtime.kernels.compiled.windows import N
from passlens.runtime.kernels.registry import Array

TASK_SIZE = 4096
"""About how many elements one task of a light kernel takes."""
_MOST_OPERANDS = 5
_MOST_AXES = 32
"""NumPy broadcasts no more."""
_SMALLEST_MATRIX = 32
"""A tall stack of smaller ones would need a table larger than itself."""


def memory_order(x: Array) -> list[int]:
    """Its axes, the outermost first. A broadcast view has no order, and gets the plain one."""
    if x.flags.c_contiguous or any(
        n > 1 and not s for n, s in zip(x.shape, x.strides, strict=True)
    ):
        return list(range(x.ndim))
    return sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))


def is_dense(x: Array, order: Sequence[int]) -> bool:
    return x.transpose(order).flags.c_contiguous


def unchanged(x: Value) -> Value:
    """What to `combine` one operand by, for an activation alone."""
    return x


class Cut(NamedTuple, Generic[N]):
    """How each matrix is cut into tasks."""

    rows: N
    columns: N
    block_rows: N
    block_columns: N
    row_blocks: N
    column_blocks: N


def broadcast(
    site: Site,
    combine: Callable[..., Value],
    *operands: Array,
    activation: Activation | None = None,
) -> Prepared | None:
    """`activation(combine(*operands))`, as a function of arrays like these. It gives float32.

    The activation is by default the site's. The first two operands are the site's first two inputs,
    as far as those are spare and have the result's shape.
    """
    activation = activation or site.activation
    if any(
        x.dtype not in (np.float32, bool) or not x.size or x.ndim > _MOST_AXES for x in operands
    ):
        return None
    shape = np.broadcast(*operands).shape
    whole = [at for at, x in enumerate(operands) if x.shape == shape and x.dtype == np.float32]
    order = memory_order(operands[whole[0]]) if whole else range(len(shape))
    new = allocator(shape, order=order)
    spare = [at for at in whole if at < 2 and site.spare[at] and is_dense(operands[at], order)]

    (*stack, rows, columns), strides = _merged(shape, order, operands)
    matrices = math.prod(stack)
    if strays := [at for at, each in enumerate(strides) if each[-1] not in (0, 1)]:
        copies = {at: _in_order(operands[at], order) for at in strays}

        def reordered(given: Sequence[Array]) -> list[Array]:
            return [copies[at](x) if at in copies else x for at, x in enumerate(given)]

        again = broadcast(site, combine, *reordered(operands), activation=activation)
        return again and (lambda *given: again(*reordered(given)))
    if matrices > TASK_SIZE and rows * columns < _SMALLEST_MATRIX:
        return None
    table = np.empty((matrices, len(operands), 3), np.int64)
    table[:] = [(0, *each[-2:]) for each in strides]
    for at, each in enumerate(strides if stack else ()):
        table[:, at, 0] = matrix_offsets(tuple(stack), each)

    block_rows = max(TASK_SIZE // columns, 1)
    cut = Cut(
        rows, columns, block_rows, TASK_SIZE, -(-rows // block_rows), -(-columns // TASK_SIZE)
    )
    launch = Launch(
        site.cpu,
        _broadcast,
        {"combine": combine, "dtypes": tuple(x.dtype for x in operands)},
        count=matrices * cut.row_blocks * cut.column_blocks,
        cycles=math.prod(shape) * (1 if activation.formula else 0.5),
        scratch=4 * site.cpu.lanes * len(operands),
        table=table,
        cut=cut,
        **activation_arguments(replace(site, activation=activation)),
    )
    unused, reused = (None,) * (_MOST_OPERANDS - len(operands)), spare[0] if spare else None

    def run(*given: Array) -> Array:
        y = new() if reused is None else given[reused]
        launch(y, *given, *unused)
        return y

    return run


def _in_order(x: Array, order: Sequence[int]) -> Callable[[Array], Array]:
    """A function that copies such an array, which may have fewer axes, into that memory order."""
    lacking = len(order) - x.ndim
    return dense(x, order=[axis - lacking for axis in order if axis >= lacking])


def _merged(
    shape: tuple[int, ...], order: Sequence[int], operands: Sequence[Array]
) -> tuple[list[int], list[tuple[int, ...]]]:
    """The sizes of the fewest axes that will do, but at least two, and each operand's strides."""
    padded = []
    for x in operands:
        if (strides := element_strides(x)) is None:
            raise ValueError("its strides are not whole elements")
        padded.append((0,) * (len(shape) - x.ndim) + strides)
    sizes, steps = [1, 1], [[0] * len(operands)] * 2
    for axis in order:
        size, step = shape[axis], [strides[axis] for strides in padded]
        if size == 1:
            continue
        if sizes[-1] == 1 or steps[-1] == [size * each for each in step]:
            sizes[-1], steps[-1] = sizes[-1] * size, step
        else:
            sizes.append(size)
            steps.append(step)
    first = int(len(sizes) > 2)
    return sizes[first:], list(zip(*steps[first:], strict=True))


@Task
def _broadcast(
    code: Code,
    task: Int,
    scratch: Floats,
    y: Floats,
    a: Bytes,
    b: Bytes,
    c: Bytes,
    d: Bytes,
    e: Bytes,
    table: Ints,
    cut: Cut[Value],
    low: Float,
    high: Float,
    formula: Int,
    *,
    combine: Callable[..., Value],
    dtypes: tuple[np.dtype[np.generic], ...],
) -> None:
    """For each matrix and operand, `table` has its start, and its strides down and across."""
    block, left = task // cut.column_blocks, task % cut.column_blocks * cut.block_columns
    matrix, top = block // cut.row_blocks, block % cut.row_blocks * cut.block_rows
    columns = code.min(cut.columns - left, cut.block_columns)
    operands, low, high = [], low.spread(code.lanes), high.spread(code.lanes)
    for at, (x, dtype) in enumerate(zip((a, b, c, d, e), dtypes, strict=False)):
        start, down, across = (table[3 * (matrix * len(dtypes) + at) + i] for i in range(3))
        first = x.view(np.uint8 if dtype.kind == "b" else dtype) + (start + left * across)
        operands.append((first, down, across, (scratch + at * code.lanes).view(first.dtype)))

    bottom = code.min(top + cut.block_rows, cut.rows)
    is_there = formula.differs(0) & a.address.equals(y.address) & int(combine is unchanged)
    for row in code.range(code.select(is_there, bottom, top), bottom):
        sources: list[tuple[Pointer, Value]] = []
        for first, down, across, repeated in operands:
            # An operand that stays at one value is read from a vector of it, again and again.
            source = first + row * down
            with code.when(across.equals(0)):
                repeated.store(source[0].spread(code.lanes))
            sources.append((code.select(across.equals(0), repeated, source), across))
        target = y + ((matrix * cut.rows + row) * cut.columns + left)
        for column, part in code.vectors(columns):
            value = combine(*[(at + column * step).load(count=part) for at, step in sources])
            (target + column).store(code.clamp(value, low, high), count=part)

    with code.when(formula.differs(0)):  # The task's results are one stretch of `y`.
        starts = scratch.view(np.int64)
        starts[0] = (matrix * cut.rows + top) * cut.columns + left
        activate.call(code, formula, y, starts, 1, (bottom - top) * columns)
