"""Normalizes arithmetic to a sum of products, so that a rule matches any equivalent form.

`0.5 * x * (1 + e)`, `(e + 1) * x / 2` and `x * (0.5 * e + 0.5)` all give the same terms:
0.5 x + 0.5 x e.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from onnx import TensorProto

from passlens.runtime.graph.model import Node
from passlens.runtime.passes.operands import made_by, rank, scalar
from passlens.runtime.rewriting.workspace import Workspace

Product: TypeAlias = frozenset[tuple[str, int]]
"""Values with their powers. The empty product is the number 1."""
Terms: TypeAlias = dict[Product, float]
"""Products with their coefficients."""

ARITHMETIC = ("Add", "Sum", "Sub", "Mul", "Div", "Neg", "Pow", "Reciprocal")
MAX_NODES = 12
"""No fused formula is longer. It also keeps the work at each node bounded."""
MAX_TERMS = 6


def product(*values: str, over: str = "") -> Product:
    """`product("x", "x", over="s")` stands for x * x / s."""
    return frozenset([*Counter(values).items(), *([(over, -1)] if over else [])])


ONE = product()


@dataclass
class Formula:
    terms: Terms
    nodes: dict[int, Node] = field(default_factory=dict)
    """The nodes that spell it."""
    tolerance: float = 1e-5
    """Exporters write constants such as sqrt(2) to six digits or more."""

    def has_form(self, expected: Mapping[Product, float]) -> bool:
        """Whether it has the expected products, whatever their coefficients."""
        return self.terms.keys() == expected.keys()

    def equals(self, expected: Mapping[Product, float]) -> bool:
        return self.has_form(expected) and all(
            self.close(self.terms[term], wanted) for term, wanted in expected.items()
        )

    def close(self, actual: float, wanted: float) -> bool:
        return math.isclose(actual, wanted, rel_tol=self.tolerance)

    def __str__(self) -> str:
        def spell(term: Product) -> str:
            return "".join(
                f' * "{name}"' + (f"^{power}" if power != 1 else "") for name, power in sorted(term)
            )

        return " + ".join(f"{number:.6g}{spell(term)}" for term, number in self.terms.items())


def read_formula(graph: Workspace, value: str, x: str, *others: str) -> Formula | None:
    """`value` in terms of `x`, of `others`, and of whatever else is not arithmetic.

    None if it is too long, or if terms cancel: `a - a` is not 0 where `a` is NaN. A constant that
    could raise the rank of `x` is not a coefficient, but a value like any other.
    """
    reader = _FormulaReader(graph, {x, *others}, rank(graph, x) or 0)
    try:
        formula = Formula(reader.read(value), reader.nodes)
    except _Unreadable:
        return None
    if graph.elem_type(x) == TensorProto.FLOAT16:
        formula.tolerance = 2e-3
    return formula


def sources(graph: Workspace, value: str) -> Iterator[str]:
    """`value`, then the variables from which arithmetic makes it, nearest first."""
    found = [value]
    for name in found:
        yield name
        if len(found) < MAX_NODES and (node := made_by(graph, name, *ARITHMETIC)):
            fresh = dict.fromkeys(n for n in node.inputs if n not in found and not graph.tensor(n))
            found += fresh


def results(graph: Workspace, value: str) -> list[str]:
    """The values that arithmetic makes from `value`, nearest first."""
    found = [value]
    for name in found:
        for node in graph.consumers(name):
            if len(found) < MAX_NODES and node.op in ARITHMETIC and node.outputs[0] not in found:
                found.append(node.outputs[0])
    return found[1:]


class _Unreadable(Exception):
    pass


class _FormulaReader:
    def __init__(self, graph: Workspace, variables: Collection[str], rank: int) -> None:
        self.graph, self.variables, self.rank = graph, variables, rank
        self.nodes: dict[int, Node] = {}
        self.known: dict[str, Terms] = {}

    def read(self, value: str) -> Terms:
        if value not in self.known:
            self.known[value] = self._read(value)
        return self.known[value]

    def _read(self, value: str) -> Terms:
        if value in self.variables:
            return {product(value): 1.0}
        if (number := self._number(value)) is not None:
            return {ONE: number}
        node = made_by(self.graph, value, *ARITHMETIC)
        if not node or "axis" in node.attributes:
            return {product(value): 1.0}
        self.nodes[node.id] = node
        if len(self.nodes) > MAX_NODES:
            raise _Unreadable
        match node.op, [self.read(name) for name in node.inputs]:
            case "Add" | "Sum", [a, b]:
                return _add(a, b)
            case "Sub", [a, b]:
                return _add(a, _multiply(b, {ONE: -1.0}))
            case "Neg", [a]:
                return _multiply(a, {ONE: -1.0})
            case "Mul", [a, b]:
                return _multiply(a, b)
            case "Div", [a, b]:
                return _multiply(a, _invert(b))
            case "Reciprocal", [a]:
                return _invert(a)
            case "Pow", [a, b] if b == {ONE: -1}:
                return _invert(a)
            case "Pow", [a, b] if b == {ONE: 2}:
                return _multiply(a, a)
            case "Pow", [a, b] if b == {ONE: 3}:
                return _multiply(_multiply(a, a), a)
        raise _Unreadable

    def _number(self, value: str) -> float | None:
        number = scalar(self.graph, value)
        if number is None or (rank(self.graph, value) or 0) > self.rank:
            return None
        if not math.isfinite(number):
            raise _Unreadable
        return number


def _add(a: Terms, b: Terms) -> Terms:
    total = dict(a)
    for term, number in b.items():
        if total.get(term, 0) * number < 0:
            raise _Unreadable
        total[term] = total.get(term, 0) + number
    if len(total) > MAX_TERMS:
        raise _Unreadable
    return total


def _multiply(a: Terms, b: Terms) -> Terms:
    total: Terms = {}
    for left, first in a.items():
        for right, second in b.items():
            powers = dict(left)
            for name, power in right:
                if powers.get(name, 0) * power < 0:
                    raise _Unreadable
                powers[name] = powers.get(name, 0) + power
            total = _add(total, {frozenset(powers.items()): first * second})
    return total


def _invert(terms: Terms) -> Terms:
    if len(terms) != 1 or not all(terms.values()):
        raise _Unreadable
    return {frozenset((n, -p) for n, p in term): 1 / number for term, number in terms.items()}
