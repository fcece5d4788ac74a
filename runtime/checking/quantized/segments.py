"""Cuts a graph at chosen tensors, so that each layer can be run alone."""

from __future__ import annotations

import threading
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from passlens.runtime.execution.builtin.kernel_choice import REFERENCE
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.constants import dense_initializers
from passlens.runtime.graph.functions import without_calls
from passlens.runtime.graph.model import Graph, Node, Value
from passlens.runtime.graph.naming import Names, rename_values
from passlens.runtime.graph.wiring import Wiring


class Segments:
    """The parts of one model's main graph. They run on the built-in runtime."""

    def __init__(self, run: Run) -> None:
        self.model, self.feeds = run.model, run.feeds
        self._cancel: threading.Event | None = run.cancel
        self.wiring = Wiring(self.model)
        self.position = {node.id: at for at, node in enumerate(self.wiring.in_order())}
        self._weights = dense_initializers(self.model.graph)

    def moment(self, name: str) -> int:
        """When `name` is computed; -1 for an input or a weight."""
        node = self.wiring.producer(name)
        return self.position[node.id] if node else -1

    def leading_to(self, name: str, cuts: Container[str]) -> Graph:
        """The graph that computes `name` from the nearest `cuts` and the model's inputs."""
        nodes: dict[int, Node] = {}
        inputs, weights, seen, waiting = [], {}, {name}, [name]
        while waiting:
            value = waiting.pop()
            node = self.wiring.producer(value)
            if (value in cuts and value != name) or value in self.feeds:
                inputs.append(Value(value))
            elif node:
                nodes[node.id] = node
                waiting += (used for used in dict.fromkeys(node.uses) if used not in seen)
                seen.update(node.uses)
            elif value in self._weights:
                weights[value] = self._weights[value]
            else:  # An optional input that was left out.
                inputs.append(Value(value))
        # A node with several results makes those itself, cut or not.
        made = {result for node in nodes.values() for result in node.outputs}
        ordered = sorted(nodes.values(), key=lambda node: self.position[node.id])
        fed = tuple(value for value in inputs if value.name not in made)
        return Graph("layer", tuple(ordered), fed, (Value(name),), weights)

    def run(self, graph: Graph, values: Mapping[str, Any]) -> Any:
        feeds = {v.name: values.get(v.name, self.feeds.get(v.name)) for v in graph.inputs}
        model = replace(self.model, graph=graph)
        [result] = Run(model, feeds, options=REFERENCE, cancel=self._cancel).outputs().values()
        return result


def flattened(run: Run) -> Run:
    """The run with its calls, and the branches that it takes, as nodes of the main graph.

    A decoder that was merged with its cached form has all of its layers inside one If.
    """
    run = replace(run, model=without_calls(run.model))
    while choices := [node for node in run.model.graph.nodes if node.op == "If"]:
        graph, conditions = run.model.graph, _conditions(run, choices)
        names, taken = Names(graph), set(graph.defined)
        nodes: list[Node] = []
        weights = dict(graph.initializers)
        for node in graph.nodes:
            if node.op != "If":
                nodes.append(node)
                continue
            branch = node.subgraphs["then_branch" if conditions[node.id] else "else_branch"]
            branch = rename_values(branch, {n: names.fresh(n) for n in branch.defined & taken})
            taken |= branch.defined
            weights |= dense_initializers(branch)
            results = zip(branch.outputs, node.outputs, strict=True)
            nodes += (*branch.nodes, *(Node("Identity", (v.name,), (y,)) for v, y in results if y))
        graph = replace(graph, nodes=tuple(nodes), initializers=weights)
        run = replace(run, model=replace(run.model, graph=graph))
    return run


def _conditions(run: Run, choices: list[Node]) -> dict[int, bool]:
    graph, names = run.model.graph, Names(run.model.graph)
    probes = [Node("Identity", node.inputs[:1], (names.fresh("taken"),)) for node in choices]
    outputs = tuple(Value(probe.outputs[0]) for probe in probes)
    graph = replace(graph, nodes=(*graph.nodes, *probes), outputs=outputs)
    values = replace(run, model=replace(run.model, graph=graph)).outputs().values()
    return {node.id: bool(value.item()) for node, value in zip(choices, values, strict=True)}
