"""What the kernels that work along one axis share: finding the rows, and summing one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple

from passlens.runtime.kernels.arguments import axis_index
from passlens.runtime.kernels.compiled.broadcast import TASK_SIZE, is_dense, memory_order
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.memory import element_strides
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.windows import N
from passlens.runtime.kernels.registry import Array

RUN = 256
"""How many vectors are summed before they join the total. One long sum would lose digits."""


class Rows(NamedTuple, Generic[N]):
    """A dense matrix, and how many of its rows one task takes."""

    total: N
    length: N
    block: N


def rows_from(x: Array, axis: int) -> Rows[int]:
    """With all the axes from `axis` on as one row."""
    return rows_of(x.size, math.prod(x.shape[axis_index(axis, x.ndim) :]))


def rows_of(size: int, length: int) -> Rows[int]:
    return Rows(size // length, length, max(TASK_SIZE // length, 1))


def task_count(rows: Rows[int]) -> int:
    return -(-rows.total // rows.block)


def rows_of_task(code: Code, rows: Rows[Value], task: Value) -> Iterator[Value]:
    return code.range(task * rows.block, code.min((task + 1) * rows.block, rows.total))


def order_ending_in(x: Array, axis: int) -> list[int] | None:
    """An order of the axes in which `x` is dense and `axis` is the innermost, if there is one."""
    order = [*(other for other in memory_order(x) if other != axis), axis]
    return order if is_dense(x, order) else None


class Strides(NamedTuple, Generic[N]):
    """Of a stack of rows with three leading axes, in elements."""

    batch: N
    head: N
    row: N


def offset(strides: Strides[Value], batch: Value, head: Value | int, row: Value | int) -> Value:
    return strides.batch * batch + strides.head * head + strides.row * row


def has_rows(x: Array) -> bool:
    """Whether the elements along its last axis follow each other in memory."""
    strides = element_strides(x)
    return strides is not None and strides[-1] == int(x.shape[-1] > 1)


def row_strides(x: Array) -> Strides[int]:
    """As if it were broadcast to four axes."""
    return Strides(*(0, 0, 0, *(element_strides(x) or ()))[-4:-1])


def summed(code: Code, length: Value, term: Callable[[Value, Value | None], Value]) -> Value:
    """The sum along a row of `term(at, count)`, a vector whose lanes past `count` are ignored."""
    total, whole = code.variable(code.floats()), length & -code.lanes
    for start, size in code.pieces(whole, RUN * code.lanes):
        run = code.variable(code.floats())
        for at in code.range(start, start + size, code.lanes):
            run.set(run + term(at, None))
        total.set(total + run)
    with code.when(whole < length):
        rest = length - whole
        total.set(total + code.select(code.first_lanes(rest, code.lanes), term(whole, rest), 0))
    return total.reduce()
