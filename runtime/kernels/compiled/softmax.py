"""Softmax and LogSoftmax, along an axis that is innermost in memory."""

from __future__ import annotations

import math

import numpy as np

from passlens.runtime.kernels import softmax as reference
from passlens.runtime.kernels.arguments import axis_index
from passlens.runtime.kernels.compiled.formulas import bounded_exp, log1p
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import allocator
from passlens.runtime.kernels.compiled.jit.routine import Floats, Int, Routine, Task
from passlens.runtime.kernels.compiled.jit.values import Pointer, Value
from passlens.runtime.kernels.compiled.layouts import dense
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32, compiled
from passlens.runtime.kernels.compiled.rows import (
    Rows,
    order_ending_in,
    rows_from,
    rows_of,
    summed,
    task_count,
)
from passlens.runtime.kernels.registry import Array

_TOGETHER = 16
_CACHED = 4096
"""Floats that stay in the first-level cache from one pass to the next."""


@compiled(reference.softmax)
def softmax(site: Site, x: Array, *, axis: int = -1) -> Prepared | None:
    return _along(site, softmax_rows, x, axis)


@compiled(reference.log_softmax)
def log_softmax(site: Site, x: Array, *, axis: int = -1) -> Prepared | None:
    return _along(site, _log_softmax_rows, x, axis)


@compiled(reference.softmax_flattened)
def softmax_flattened(site: Site, x: Array, *, axis: int = 1) -> Prepared | None:
    return _from(site, softmax_rows, x, axis)


@compiled(reference.log_softmax_flattened)
def log_softmax_flattened(site: Site, x: Array, *, axis: int = 1) -> Prepared | None:
    return _from(site, _log_softmax_rows, x, axis)


def _along(site: Site, routine: Routine, x: Array, axis: int) -> Prepared | None:
    axis = axis_index(axis, x.ndim)
    if order := order_ending_in(x, axis):
        return _prepare(site, routine, x, rows_of(x.size, x.shape[axis]), order)
    return _from(site, routine, x, axis) if axis == x.ndim - 1 else None


def _from(site: Site, routine: Routine, x: Array, axis: int) -> Prepared | None:
    run = _prepare(site, routine, x, rows_from(x, axis), [])
    if run is None or x.flags.c_contiguous:
        return run
    copy = dense(x)
    return lambda x: run(copy(x))


def _prepare(
    site: Site, routine: Routine, x: Array, rows: Rows[int], order: list[int]
) -> Prepared | None:
    if not all_float32(x):
        return None
    new, in_place = allocator(x.shape, order=order), site.spare[0]
    launch = Launch(
        site.cpu,
        _each_block,
        count=task_count(rows),
        cycles=x.size + 50 * rows.total,
        rows=rows,
        routine=routine.compile(site.cpu),
    )

    def run(x: Array) -> Array:
        y = x if in_place else new()
        launch(x, y)
        return y

    return run


@Task
def _each_block(
    code: Code, task: Int, scratch: Floats, x: Floats, y: Floats, rows: Rows[Value], routine: Int
) -> None:
    top = task * rows.block
    count, start = code.min(rows.total - top, rows.block), top * rows.length
    softmax_rows.call(code, routine, x + start, y + start, count, rows.length, rows.length)


@Routine
def softmax_rows(code: Code, x: Floats, y: Floats, rows: Int, length: Int, pitch: Int) -> None:
    """`y` may be `x`.

    Each of the three passes over a row must wait for the one before. Short rows go through each
    pass together, so that the core has other rows to work on meanwhile.
    """
    kept = code.array(np.float32, _TOGETHER)
    for top, count in code.pieces(rows, code.clamp(_CACHED // (length + 1), 1, _TOGETHER)):
        for row in code.range(count):
            kept[row] = _largest(code, x + (top + row) * pitch, length)
        for row in code.range(count):
            start = (top + row) * pitch
            kept[row] = 1 / _weigh(code, x + start, y + start, length, kept[row])
        for row in code.range(count):
            weights, share = y + (top + row) * pitch, kept[row].spread(code.lanes)
            for at, part in code.vectors(length):
                (weights + at).store((weights + at).load(count=part) * share, count=part)


def _weigh(code: Code, x: Pointer, y: Pointer, length: Value, largest: Value) -> Value:
    """y = exp(x - largest), which cannot overflow. Gives its sum."""
    largest = largest.spread(code.lanes)

    def weight(at: Value, part: Value | None) -> Value:
        value = bounded_exp((x + at).load(count=part, fill=-math.inf) - largest)
        (y + at).store(value, count=part)
        return value

    return summed(code, length, weight)


@Routine
def _log_softmax_rows(code: Code, x: Floats, y: Floats, rows: Int, length: Int, pitch: Int) -> None:
    for row in code.range(rows):
        _log_softmax(code, x + row * pitch, y + row * pitch, length)


def _log_softmax(code: Code, x: Pointer, y: Pointer, length: Value) -> None:
    """The largest weight is exactly 1. Summed with it, the digits of tiny ones would be lost."""
    largest, ones = _largest(code, x, length), code.variable(code.floats())

    def other_weight(at: Value, part: Value | None) -> Value:
        shifted = (x + at).load(count=part, fill=-math.inf) - largest
        ones.set(code.select(shifted.equals(0), ones + 1, ones))
        return code.select(shifted.equals(0), 0, bounded_exp(shifted))

    others = summed(code, length, other_weight)
    log_total = log1p(others + (ones.reduce() - 1))
    for at, part in code.vectors(length):
        (y + at).store((x + at).load(count=part) - largest - log_total, count=part)


def _largest(code: Code, x: Pointer, length: Value) -> Value:
    """NaN is ignored here, and spoils the sum later. Two vectors abreast hide the latency."""
    lanes = 2 * code.lanes
    largest = code.variable(code.constant(-math.inf, np.float32, lanes))
    for at, part in code.vectors(length, lanes):
        largest.set(code.max(largest, (x + at).load(lanes, count=part, fill=-math.inf)))
    return largest.reduce(code.max)
