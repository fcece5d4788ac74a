"""Matches `sqrt(variance + epsilon)`, the divisor of every normalization, in any form."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from passlens.runtime.graph.model import Node
from passlens.runtime.passes.extended.formula import (
    ONE,
    Formula,
    Product,
    product,
    read_formula,
    results,
    sources,
)
from passlens.runtime.passes.operands import (
    constant_operand,
    made_by,
    only_reader,
    scalar,
)
from passlens.runtime.rewriting.workspace import Workspace

REDUCTIONS = ("ReduceMean", "ReduceSum", "GlobalAveragePool")


@dataclass(frozen=True)
class Variance:
    """`value` is `weight` times the reduction `squares` of (x - centre * mean)^2.

    `centre` is 1, or 1/N if `mean` is a sum. RMS has no `mean`.
    """

    x: str
    value: str
    squares: Node
    nodes: list[Node]
    mean: Node | None = None
    centre: float = 0.0
    weight: float = 1.0


@dataclass(frozen=True)
class StdDev:
    """`root` is sqrt(variance + epsilon), or its inverse."""

    variance: Variance
    root: Node
    inverse: bool
    radicand: Formula

    @property
    def nodes(self) -> list[Node]:
        return [*self.variance.nodes, *self.radicand.nodes.values(), self.root]

    @property
    def epsilon(self) -> float:
        return self.radicand.terms.get(ONE, 0.0)

    def normalized(self, *factors: str) -> Product:
        root = self.root.outputs[0]
        return product(*factors, root) if self.inverse else product(*factors, over=root)


def read_stddev(graph: Workspace, squares: Node) -> StdDev | None:
    for variance in _read_variances(graph, squares):
        for value in (variance.value, *results(graph, variance.value)):
            for root in graph.consumers(value):
                power = {"Sqrt": 0.5, "Pow": scalar(graph, root.input(1))}.get(root.op)
                if power not in (0.5, -0.5):
                    continue
                radicand = read_formula(graph, value, variance.x, variance.value)
                if radicand and radicand.terms.keys() - {ONE} == {product(variance.value)}:
                    return StdDev(variance, root, power == -0.5, radicand)
    return None


def _read_variances(graph: Workspace, squares: Node) -> Iterator[Variance]:
    """The ways to read `squares`: as reducing (x - mean)^2, or failing that x^2."""
    (squared, *_), (total,) = squares.inputs, squares.outputs
    for m in sources(graph, squared):
        if mean := made_by(graph, m, *REDUCTIONS):
            x = mean.inputs[0]
            square = read_formula(graph, squared, x, m)
            k = -square.terms.get(product(x, m), 0) / 2 if square else 0
            wanted = {product(x, x): 1, product(x, m): -2 * k, product(m, m): k * k}
            if square and square.equals(wanted):
                yield Variance(x, total, squares, [mean, *square.nodes.values(), squares], mean, k)
                return
    for x in sources(graph, squared):
        if (square := read_formula(graph, squared, x)) and square.equals({product(x, x): 1}):
            yield (plain := Variance(x, total, squares, [*square.nodes.values(), squares]))
            yield from _less_squared_mean(graph, plain)
            return


def _less_squared_mean(graph: Workspace, plain: Variance) -> Iterator[Variance]:
    """`mean(x^2) - mean(x)^2`, which a Max may keep from rounding to less than 0."""
    x, total = plain.x, plain.value
    for value in results(graph, total):
        for m in sources(graph, value):
            mean = made_by(graph, m, *REDUCTIONS)
            formula = read_formula(graph, value, x, total, m) if mean else None
            if not mean or not formula or mean.inputs[0] != x:
                continue
            terms = formula.terms
            if not formula.has_form({product(total): 1, product(m, m): 1}):
                continue
            nodes = [*plain.nodes, mean, *formula.nodes.values()]
            floor = only_reader(graph, value, "Max")
            pair = floor and constant_operand(graph, floor)
            result = value
            if floor and pair and scalar(graph, pair[1]) == 0 and graph.shape(pair[1]) == ():
                result, nodes = floor.outputs[0], [*nodes, floor]
            if terms[product(m, m)] < 0:
                centre, weight = math.sqrt(-terms[product(m, m)]), terms[product(total)]
                yield Variance(x, result, plain.squares, nodes, mean, centre, weight)
