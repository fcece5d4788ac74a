"""Value analysis: which numbers a mask can hold, inferred from its producers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.passes.operands import FLOATS
from passlens.runtime.rewriting.workspace import Workspace

MOVING = ("Expand", "Reshape", "Unsqueeze", "Squeeze", "Slice", "Transpose", "Gather", "Tile")
OPERATIONS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
DEEPEST = 12
MOST_LISTED = 16


@dataclass(frozen=True)
class ValueSet:
    """The `numbers`, in order, and with `is_range` also everything between them."""

    numbers: Array
    is_range: bool = False

    @classmethod
    def of(cls, numbers: Array, *, is_range: bool = False) -> ValueSet:
        numbers = np.unique(numbers)
        if not numbers.size or numbers.dtype.kind not in "bf" or np.isnan(numbers).any():
            return ANY
        if is_range or len(numbers) > MOST_LISTED:
            return cls(numbers[[0, -1]], is_range=True)
        return cls(numbers)

    @classmethod
    def either(cls, parts: Sequence[ValueSet]) -> ValueSet:
        numbers = np.concatenate([part.numbers for part in parts])
        return cls.of(numbers, is_range=any(part.is_range for part in parts))

    def __contains__(self, number: float | np.floating) -> bool:
        if self.is_range:
            return bool(self.numbers[0] <= number <= self.numbers[-1])
        return number in self.numbers

    def combined(self, op_type: str, other: ValueSet) -> ValueSet:
        with np.errstate(all="ignore"):
            numbers = OPERATIONS[op_type].outer(self.numbers, other.numbers)
        return ValueSet.of(numbers, is_range=self.is_range or other.is_range)

    def largest_finite(self) -> float:
        """A bound on the magnitude of those that are not minus infinity."""
        numbers = self.numbers if self.is_range else self.numbers[self.numbers > -np.inf]
        return float(abs(numbers).max(initial=0))


ANY = ValueSet(np.array([-np.inf, np.inf], np.float16), is_range=True)


def possible_values(graph: Workspace, name: str) -> ValueSet:
    return _values(graph, name, {}, 0)


def _values(graph: Workspace, name: str, known: dict[str, ValueSet], depth: int) -> ValueSet:
    if name not in known:
        known[name] = _derive(graph, name, known, depth) if depth < DEEPEST else ANY
    return known[name]


def _derive(graph: Workspace, name: str, known: dict[str, ValueSet], depth: int) -> ValueSet:
    if (constant := graph.constant(name)) is not None:
        return ValueSet.of(constant)
    graph = graph.home(name) or graph
    if not (node := graph.producer(name)):
        return ANY

    def of(position: int) -> ValueSet:
        return _values(graph, node.inputs[position], known, depth + 1)

    if node.op in MOVING:
        return of(0)
    if node.op == "ConstantOfShape":
        fill = node.attributes.get("value")
        return ValueSet.of(np.zeros(1, np.float32) if fill is None else fill.array)
    if graph.elem_type(name) not in FLOATS:
        return ANY
    if node.op == "Cast":
        return _cast_values(graph.elem_type(node.inputs[0]), node.attributes["to"])
    if node.op == "Where":
        return ValueSet.either([of(1 if truth else 2) for truth in (True, False) if truth in of(0)])
    return of(0).combined(node.op, of(1)) if node.op in OPERATIONS else ANY


def _cast_values(source: int | None, target: int) -> ValueSet:
    """A mask of integers is meant to hold 0 and 1, but nothing stops it from holding others."""
    dtype = to_dtype(source) if source else None
    if dtype is None or dtype.kind not in "biu":
        return ANY
    if dtype.kind == "b":
        return ValueSet.of(np.array([0, 1], to_dtype(target)))
    with np.errstate(over="ignore"):
        ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype).astype(to_dtype(target))
    return ValueSet.of(ends, is_range=True)
