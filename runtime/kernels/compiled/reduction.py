"""Sums and means over axes that are neighbours in memory: ReduceSum, ReduceMean, global pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from passlens.runtime.kernels import pooling
from passlens.runtime.kernels.arguments import Integers, axis_index, integers
from passlens.runtime.kernels.compiled.broadcast import is_dense, memory_order
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import allocator
from passlens.runtime.kernels.compiled.jit.routine import Float, Floats, Int, Task
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.registry import (
    Prepared,
    Site,
    all_float32,
    compiled,
    references,
)
from passlens.runtime.kernels.compiled.rows import (
    RUN,
    Rows,
    rows_of,
    rows_of_task,
    summed,
    task_count,
)
from passlens.runtime.kernels.registry import Array

_ABREAST = 4
"""Vectors of columns that one task sums."""


def sum_over(
    site: Site, x: Array, axes: Collection[int], *, mean: bool, squares: bool = False
) -> Callable[..., Array]:
    """A function that sums such an array, and keeps the axes. Raises ValueError if it cannot.

    For `squares` it also takes centers, laid out as its result is, and sums (x - center)².
    """
    order = memory_order(x)
    long = [axis for axis in order if x.shape[axis] > 1]
    places = [at for at, axis in enumerate(long) if axis in axes]
    if not (all_float32(x) and is_dense(x, order) and places):
        raise ValueError("there is nothing dense to sum")
    if places[-1] - places[0] >= len(places):
        raise ValueError("the axes are not neighbours in memory")
    length = math.prod(x.shape[axis] for axis in axes)
    columns = math.prod(x.shape[axis] for axis in long[places[-1] + 1 :])
    new = allocator([1 if axis in axes else n for axis, n in enumerate(x.shape)], order=order)
    prepare = partial(Launch, site.cpu, variant={"squares": squares}, cycles=x.size / 4)
    divisor = length if mean else 1
    if columns == 1:
        rows = rows_of(x.size, length)
        launch = prepare(_sum_rows, count=task_count(rows), rows=rows, divisor=divisor)
    else:
        count = x.size // (length * columns) * -(-columns // (_ABREAST * site.cpu.lanes))
        launch = prepare(_sum_columns, count=count, rows=length, columns=columns, divisor=divisor)

    def run(x: Array, centers: Array | None = None) -> Array:
        y = new()
        launch(x, centers, y)
        return y

    return run


@compiled(pooling.global_average_pool)
def global_average_pool(site: Site, x: Array) -> Prepared | None:
    return sum_over(site, x, range(2, x.ndim), mean=True)


def _reduce(
    mean: bool,
    site: Site,
    x: Array,
    given: Array | None = None,
    *,
    axes: Integers = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Prepared | None:
    """The axes are an attribute in old opsets, and `given` in new ones."""
    chosen = tuple({axis_index(a, x.ndim) for a in integers(axes if given is None else given)})
    run = sum_over(site, x, chosen, mean=mean)
    return lambda x, _=None: run(x) if keepdims else run(x).squeeze(chosen)


compiled(*references("ReduceSum"), by_value=(1,))(partial(_reduce, False))
compiled(*references("ReduceMean"), by_value=(1,))(partial(_reduce, True))


def _term(value: Value, center: Value | None) -> Value:
    return value if center is None else (value - center) * (value - center)


@Task
def _sum_rows(
    code: Code,
    task: Int,
    scratch: Floats,
    x: Floats,
    centers: Floats,
    y: Floats,
    rows: Rows[Value],
    divisor: Float,
    *,
    squares: bool,
) -> None:
    def total(row: Value) -> Value:
        start, center = x + row * rows.length, centers[row] if squares else None
        return summed(code, rows.length, lambda at, n: _term((start + at).load(count=n), center))

    for row in rows_of_task(code, rows, task):
        y[row] = total(row) / divisor


@Task
def _sum_columns(
    code: Code,
    task: Int,
    scratch: Floats,
    x: Floats,
    centers: Floats,
    y: Floats,
    rows: Int,
    columns: Int,
    divisor: Float,
    *,
    squares: bool,
) -> None:
    lanes = _ABREAST * code.lanes
    blocks, zero = (columns + lanes - 1) // lanes, code.constant(0, np.float32, lanes)
    matrix, left = task // blocks, task % blocks * lanes
    first, place, count = (
        x + (matrix * rows * columns + left),
        matrix * columns + left,
        columns - left,
    )
    center = (centers + place).load(lanes, count=count) if squares else None
    total = code.variable(zero)
    for top, height in code.pieces(rows, RUN):
        run = code.variable(zero)
        for row in code.range(top, top + height):
            run.set(run + _term((first + row * columns).load(lanes, count=count), center))
        total.set(total + run)
    (y + place).store(total / divisor, count=count)
