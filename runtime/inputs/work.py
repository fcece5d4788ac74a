"""An estimate of how long a run takes, from the graph alone, so that choices by it repeat."""

from __future__ import annotations

import contextlib
import math
from collections import Counter

from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.inputs.dimensions import Dims
from passlens.runtime.inputs.sized_graph import SizedGraph, dimension_symbol, evaluate
from passlens.runtime.operators.registry import find_operator
from passlens.runtime.operators.shapes.facts import FAILURES, Call, Entry

# Nanoseconds, roughly those of the built-in runtime on one core.
NODE, MULTIPLY_ADD, WEIGHT, ELEMENT = 10_000, 0.03, 0.4, 0.7
KEPT_ELEMENT = 25
"""An input is drawn, and an output is kept and compared."""

_VIEWS = frozenset({"Reshape", "Squeeze", "Unsqueeze", "Identity", "Flatten", "Constant"})


class Work:
    """A sum of products of sizes, each with its weight."""

    def __init__(self, model: Model) -> None:
        self._terms: Counter[tuple[Entry, ...]] = Counter()
        main = SizedGraph(model)
        for value in (*model.graph.required_inputs, *model.graph.outputs):
            self._add(main.shape(value.name), KEPT_ELEMENT)
        for graph in main.graphs():
            for node in graph.graph.nodes:
                self._add((), NODE * (node.op != "Constant"))
                if node.outputs and node.op not in _VIEWS:
                    self._add_node(graph, node)

    def seconds(self, dims: Dims) -> float:
        """A size that depends on values is taken to be as large as the largest of `dims`."""
        values = {dimension_symbol(name): size for name, size in dims.items()}
        unknown = max(dims.values(), default=1)
        total = 0.0
        for sizes, weight in self._terms.items():
            total += weight * math.prod(float(evaluate(s or 1, values, unknown)) for s in sizes)
        return total / 1e9

    def _add(self, sizes: tuple[Entry, ...], weight: float) -> None:
        self._terms[sizes] += weight  # type: ignore[assignment]

    def _add_node(self, graph: SizedGraph, node: Node) -> None:
        result = graph.facts(node.outputs[0])
        self._add(result.shape or (), ELEMENT)
        if "Gather" in node.op:
            return
        inputs = [graph.facts(name) for name in node.inputs]
        weights = sum(facts.tensor.size for facts in inputs if facts.tensor)
        self._add((), WEIGHT * weights)
        if rule := find_operator(node.domain, node.op_type).cost_rule:
            with contextlib.suppress(*FAILURES):
                call = Call(node, inputs, graph.model.opsets.get(node.domain, 0), result)
                self._add((rule(call),), MULTIPLY_ADD)
        elif node.domain:  # Each weight meets each row, and a quantized byte holds two.
            self._add((result.shape or ())[:-1], 2 * MULTIPLY_ADD * weights)


work_of = derived(Work)
