"""A model as nodes and wires, with the names of values and the borders of subgraphs resolved."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.constants import constant_tensor, dense_initializers
from passlens.runtime.graph.model import Graph, Model, Node, Scope
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.tensor import SparseTensor, Tensor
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


class Wiring:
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
        self.outputs = self._add(model.graph, (), ChainMap())
        self.consumers: dict[Source, list[tuple[int, Port]]] = defaultdict(list)
        for node_id, sources in self.sources.items():
            for port, source in sources.items():
                self.consumers[source].append((node_id, port))

    def _add(self, graph: Graph, scope: Scope, outer: ChainMap[str, Source]) -> list[Source]:
        own = self.defined[scope] = _definitions(graph, scope)
        visible = outer.new_child(own)
        try:
            nodes = sort_nodes(graph.nodes)
        except ModelError:
            nodes = graph.nodes  # A graph with a cycle can still be compared, in its own order.
        for node in nodes:
            sources: dict[Port, Source] = {
                at: visible.get(name) or Source(name) for at, name in enumerate(node.inputs) if name
            }
            for key, body in node.subgraphs.items():
                results = self._add(body, (*scope, (node.id, key)), visible)
                sources.update({(key, at): source for at, source in enumerate(results)})
            self.nodes[node.id], self.scopes[node.id], self.sources[node.id] = node, scope, sources
        return [visible.get(value.name) or Source(value.name) for value in graph.outputs]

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
        return {
            name: value
            for name, value in attributes_with_defaults(node, self.model.opsets).items()
            if not isinstance(value[0] if isinstance(value, tuple) and value else value, Graph)
        }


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


def fingerprint(value: Any) -> Hashable:
    """Equal for equal attributes or tensors. A tensor without its data has only its type."""
    match value:
        case SparseTensor():
            return fingerprint(value.dense)
        case Tensor():
            return str(value.type) if value.unavailable else value.digest
        case tuple():
            return tuple(map(fingerprint, value))
        case bytes():
            return repr(value.decode(errors="surrogateescape"))
    return repr(value)  # Unlike the number itself, this makes NaN equal to NaN and -1 hash apart.
