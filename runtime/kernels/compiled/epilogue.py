"""The addends and the activation that a kernel applies to its results while they are at hand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from passlens.runtime.kernels.compiled.formulas import Activation
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.routine import Floats, Int, Ints, Routine
from passlens.runtime.kernels.compiled.jit.values import Pointer, Value
from passlens.runtime.kernels.compiled.layouts import dense_channels_last
from passlens.runtime.kernels.compiled.registry import Site, all_float32
from passlens.runtime.kernels.registry import Array

Addends: TypeAlias = list[Array | None]


def sort_addends(
    addends: Sequence[Array | None], shape: tuple[int, ...], *, channels_last: bool = False
) -> Callable[..., Addends]:
    """A function from the addends to two biases and a residual, each dense or None.

    A bias has one value for each channel, and a residual has `shape` and the result's layout.
    Raises ValueError for addends of any other kind, or too many.
    """
    axis = 1 if channels_last else len(shape) - 1
    bias_shape = tuple(size if at == axis else 1 for at, size in enumerate(shape))
    free, places = [0, 1, 2], []
    for at, addend in enumerate(addends):
        if addend is None:
            continue
        padded = (1,) * (len(shape) - addend.ndim) + addend.shape
        fitting = [slot for slot in free if padded == (bias_shape, bias_shape, shape)[slot]]
        if not (fitting and all_float32(addend)):
            raise ValueError("an addend is neither a bias nor a residual")
        free.remove(slot := fitting[0])
        if slot == 2 and channels_last:
            if addend.ndim != len(shape):
                raise ValueError("the residual has a lower rank")
            places.append((slot, at, dense_channels_last(addend)))
        else:
            places.append((slot, at, None if addend.flags.c_contiguous else np.ascontiguousarray))

    def arrange(*given: Any) -> Addends:
        arranged: Addends = [None, None, None]
        for slot, at, convert in places:
            arranged[slot] = convert(given[at]) if convert else given[at]
        return arranged

    return arrange


def summed_biases(code: Code, biases: Sequence[Pointer], at: Value, count: Value | None) -> Value:
    """A vector of the sum of those that are given, of which `count` lanes exist."""
    total = code.variable(code.floats())
    for bias in biases:
        with code.when(bias.given):
            total.set(total + (bias + at).load(count=count))
    return total.get()


def activation_arguments(site: Site) -> dict[str, Any]:
    """For a task's `low`, `high` and `formula`: bounds cost nothing, and a formula is a call."""
    activation = site.activation
    address = activate.compile(site.cpu, activation=activation) if activation.formula else 0
    return {"low": activation.low, "high": activation.high, "formula": address}


@Routine
def activate(
    code: Code, y: Floats, targets: Ints, rows: Int, columns: Int, *, activation: Activation
) -> None:
    """In place, on the rows that start at `y + targets[row]`."""
    for row in code.range(rows):
        start = y + targets[row]
        for at, count in code.vectors(columns):
            (start + at).store(activation((start + at).load(count=count)), count=count)
