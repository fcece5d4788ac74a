"""The wiring of all of a model's graphs as one, port by port, across the borders of subgraphs."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from passlens.runtime.graph.constants import constant_tensor, dense_initializers
from passlens.runtime.graph.model import Graph, Model, Node, Scope
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.wiring import Wiring
from passlens.runtime.operators.same_attribute import holds_graphs
from passlens.runtime.operators.schema import attributes_with_defaults

Port: TypeAlias = int | tuple[str, int]
"""A position among a node's inputs or outputs, or (attribute, position) among a subgraph's."""


@dataclass(frozen=True, slots=True)
class Source:
    """Where a value comes from. A subgraph's inputs come from the node that holds it."""

    name: str
    scope: Scope = ()
    node: int | None = None
    port: Port = 0
    constant: Tensor | None = field(default=None, compare=False)


class Dataflow:
    """Every node of a model, with what it reads and who reads it.

    A subgraph's outputs count as inputs of the node that holds it, which makes one graph of all.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.nodes: dict[int, Node] = {}
        """Producers before consumers, and a subgraph's nodes before the node that holds it."""
        self.scopes: dict[int, Scope] = {}
        self.sources: dict[int, dict[Port, Source]] = {}
        self.defined: dict[Scope, dict[str, Source]] = {}
        self.outputs = self._add(Wiring(model))
        self.consumers: dict[Source, list[tuple[int, Port]]] = defaultdict(list)
        for node_id, sources in self.sources.items():
            for port, source in sources.items():
                self.consumers[source].append((node_id, port))

    def _add(self, wiring: Wiring) -> list[Source]:
        scope = wiring.scope
        self.defined[scope] = _definitions(wiring.graph, scope)
        for node in wiring.in_order():
            sources: dict[Port, Source] = {
                at: self._source(wiring, name) for at, name in enumerate(node.inputs) if name
            }
            for key in node.subgraphs:
                results = self._add(Wiring(self.model, (*scope, (node.id, key)), wiring))
                sources.update({(key, at): source for at, source in enumerate(results)})
            self.nodes[node.id], self.scopes[node.id], self.sources[node.id] = node, scope, sources
        return [self._source(wiring, value.name) for value in wiring.graph.outputs]

    def _source(self, wiring: Wiring, name: str) -> Source:
        home = wiring.home(name)
        return self.defined[home.scope][name] if home else Source(name)

    def results(self, node_id: int) -> dict[int, Source]:
        """What a node produces, by position."""
        own = self.defined[self.scopes[node_id]]
        return {at: own[name] for at, name in enumerate(self.nodes[node_id].outputs) if name}

    def producer(self, source: Source) -> Node | None:
        """None for an input, of the model or of a subgraph, and for an initializer."""
        if source.node is None or not isinstance(source.port, int):
            return None
        return self.nodes[source.node]

    def settings(self, node: Node) -> dict[str, Any]:
        """A node's attributes, defaults included, without its subgraphs or a Constant's value."""
        if constant_tensor(node) is not None:
            return {}
        attributes = attributes_with_defaults(node, self.model.opsets)
        return {name: value for name, value in attributes.items() if not holds_graphs(value)}


def _definitions(graph: Graph, scope: Scope) -> dict[str, Source]:
    own = {name: Source(name, scope, constant=t) for name, t in dense_initializers(graph).items()}
    for at, value in enumerate(graph.inputs):
        holder = (scope[-1][0], (scope[-1][1], at)) if scope else ()
        own[value.name] = Source(value.name, scope, *holder)
    for node in graph.nodes:
        for at, name in enumerate(node.outputs):
            if name:
                own[name] = Source(name, scope, node.id, at, constant_tensor(node))
    return own
