"""What becomes of a layer's int32 sums: they stay, or turn into floats, or into bytes again."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

import numpy as np

from passlens.runtime.kernels.compiled.epilogue import summed_biases
from passlens.runtime.kernels.compiled.formulas import Activation
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.routine import Bytes, Floats, Int, Int32s, Ints, Routine
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.registry import Site
from passlens.runtime.kernels.compiled.windows import N
from passlens.runtime.kernels.registry import Array

BYTE_TYPES = (np.dtype(np.uint8), np.dtype(np.int8))
ROUNDER = 1.5 * 2**23
"""Adding it rounds a small float to the nearest integer, which is then the low bits of the sum."""


class Levels(NamedTuple, Generic[N]):
    """The bytes that a result may take: `zero_point`, plus a number from `low` to `high`."""

    zero_point: N
    low: N
    high: N


def all_levels(dtype: np.dtype[Any], zero_point: int) -> Levels[int]:
    limits = np.iinfo(dtype)
    return Levels(zero_point, limits.min - zero_point, limits.max - zero_point)


def bounded(steps: Value, levels: Levels[Value]) -> Value:
    """A NaN becomes the lowest."""
    code, low, high = steps.code, levels.low.to(np.float32), levels.high.to(np.float32)
    return code.min(high, code.max(low, steps))


def as_bytes(steps: Value, levels: Levels[Value]) -> Value:
    """Of floats that are `bounded`. The bits are right for int8 too."""
    return ((steps + ROUNDER).view(np.int32) + levels.zero_point.to(np.int32)).to(np.uint8)


@dataclass(frozen=True)
class Finish:
    """For float32, the site's activation applies. For bytes, `levels` do."""

    dtype: np.dtype[Any]
    levels: Levels[int] = Levels(0, 0, 0)  # noqa: RUF009
    offsets: Array | None = None
    """An int32 for each column, to add to the sums first."""

    @classmethod
    def to_bytes(cls, zero_point: Array, offsets: Array | None = None) -> Finish:
        if zero_point.dtype not in BYTE_TYPES or zero_point.shape not in ((), (1,)):
            raise ValueError("the result's zero point is not one byte")
        return cls(zero_point.dtype, all_levels(zero_point.dtype, zero_point.item()), offsets)

    def arguments(self, site: Site, columns: int) -> dict[str, Any]:
        """For a task's `offsets`, `levels` and `finish`."""
        offsets = np.zeros(columns + site.cpu.lanes, np.int32)
        if self.offsets is not None:
            offsets[:columns] = for_each_column(self.offsets, columns, np.dtype(np.int32))
        kind = np.dtype(np.uint8) if self.dtype in BYTE_TYPES else self.dtype
        activation = site.activation if kind == np.float32 else None
        address = finish_sums.compile(site.cpu, dtype=kind, activation=activation)
        return {"offsets": offsets, "levels": self.levels, "finish": address}


INTEGERS, FLOATS = Finish(np.dtype(np.int32)), Finish(np.dtype(np.float32))


def for_each_column(parameter: Array, columns: int, dtype: np.dtype[Any]) -> Array:
    """A copy of what is given once, or for each column. Raises ValueError for anything else."""
    if parameter.dtype != dtype or parameter.shape not in ((), (1,), (columns,)):
        raise ValueError(f"a parameter is not one {dtype}, nor one for each column")
    return np.full(columns, parameter)


@Routine
def finish_sums(
    code: Code,
    sums: Int32s,
    pitch: Int,
    rows: Int,
    columns: Int,
    first_column: Int,
    scales: Floats,
    bias: Floats,
    second_bias: Floats,
    residual: Floats,
    y: Bytes,
    start: Int,
    targets: Ints,
    levels: Levels[Value],
    *,
    dtype: np.dtype[Any],
    activation: Activation | None,
) -> None:
    """Row r of the sums goes to `y[start + targets[r]]`.

    Floats are `sums * scales` plus the addends that are given. Bytes take just the first bias.
    """
    # Narrow vectors turn into bytes sooner when several do so together.
    lanes = max(code.lanes, 16) if dtype == np.uint8 else code.lanes
    for at, part in code.vectors(columns, lanes):
        if dtype != np.int32:
            scale = (scales + (first_column + at)).load(lanes, count=part)
        if activation:
            addend = summed_biases(code, (bias, second_bias), first_column + at, part)
        elif dtype == np.uint8:
            addend = (bias + (first_column + at)).load(lanes, count=part)
        for row in code.range(rows):
            value = (sums + at + row * pitch).load(lanes, count=part)
            target = targets[row] + (start + at)
            if activation:
                total = code.variable(value.to(np.float32) * scale + addend)
                with code.when(residual.given):
                    total.set(total + (residual + target).load(count=part))
                value = activation(total.get())
            elif dtype == np.uint8:
                steps = code.fma(value.to(np.float32), scale, addend)
                value = as_bytes(bounded(steps, levels), levels)
            (y.view(dtype) + target).store(value, count=part)
