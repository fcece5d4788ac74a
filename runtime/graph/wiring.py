"""The wiring index: who makes each value of a graph, and who reads it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import MutableMapping
from typing import Self

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Graph, Model, Node, Scope
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.tensor import Tensor

FUNCTION_BODY = "()"
"""In a scope, takes the place of an attribute's name to mean the body of the called function."""


def bodies(model: Model, node: Node) -> dict[str, Graph]:
    """The graphs that open from `node`: its subgraphs, or the function that it calls."""
    found = node.subgraphs if node.attributes else {}
    if model.functions and (function := model.function(node)):
        found[FUNCTION_BODY] = function.body
    return found


class Wiring:
    """One graph of a model, within the graphs around it.

    It takes invalid graphs as they come: a value may be undefined, or made twice, when its first
    producer counts. `graph` is empty where the model has no such scope.
    """

    def __init__(self, model: Model, scope: Scope = (), parent: Self | None = None) -> None:
        self.model, self.scope, self.graph = model, scope, model.graph
        self.parent: Self | None = parent
        if parent:
            found = bodies(model, self.owner) if self.owner else {}
            self.graph = found.get(scope[-1][1]) or Graph()
        self.inputs = frozenset(value.name for value in self.graph.inputs)
        self.outputs = frozenset(value.name for value in self.graph.outputs)
        self.initializers = dict(self.graph.initializers)
        self.sparse_initializers = dict(self.graph.sparse_initializers)
        self.nodes: MutableMapping[int, Node] = {}
        self._producers: dict[str, int] = {}
        self._consumers: defaultdict[str, dict[int, None]] = defaultdict(dict)
        for node in self.graph.nodes:
            self._connect(node)

    @property
    def owner(self) -> Node | None:
        """The node that has this graph as a body."""
        return self.parent.nodes.get(self.scope[-1][0]) if self.parent else None

    def in_order(self) -> tuple[Node, ...]:
        """The nodes of `graph`, producers first, or as they come if there is a cycle."""
        try:
            return sort_nodes(self.graph.nodes)
        except ModelError:
            return self.graph.nodes

    def producer(self, name: str) -> Node | None:
        """The node of this graph that makes `name`. A captured value has none."""
        node_id = self._producers.get(name)
        return None if node_id is None else self.nodes[node_id]

    def consumers(self, name: str) -> list[Node]:
        """The nodes that read `name`, as an input or from inside a subgraph."""
        return [self.nodes[node_id] for node_id in self._consumers.get(name, ())]

    def reader_count(self, name: str) -> int:
        """How many nodes read `name`, with one more if it is a graph output."""
        return len(self._consumers.get(name, ())) + (name in self.outputs)

    def is_read(self, name: str) -> bool:
        return bool(self._consumers.get(name))

    def is_used(self, name: str) -> bool:
        return name in self.outputs or self.is_read(name)

    def is_produced(self, name: str) -> bool:
        return name in self._producers

    def defines(self, name: str) -> bool:
        return (
            name in self._producers
            or name in self.initializers
            or name in self.inputs
            or name in self.sparse_initializers
        )

    def home(self, name: str) -> Self | None:
        """The innermost graph, from this one outwards, that defines `name`."""
        if self.defines(name):
            return self
        if self.parent is None or self.scope[-1][1] == FUNCTION_BODY:
            return None
        return self.parent.home(name)

    def weight(self, name: str) -> Tensor | None:
        """This graph's initializer `name`, dense or sparse."""
        sparse = self.sparse_initializers.get(name)
        return sparse.dense if sparse else self.initializers.get(name)

    def stored(self, name: str) -> Tensor | None:
        """The weight or Constant node's value called `name`. An input's default is not one."""
        home = self.home(name)
        if home is None or name in home.inputs:
            return None
        node = home.producer(name)
        return constant_tensor(node) if node else home.weight(name)

    def _connect(self, node: Node) -> None:
        self.nodes[node.id] = node
        for name in node.outputs:
            if name:
                self._producers.setdefault(name, node.id)
        for name in node.uses:
            self._consumers[name][node.id] = None

    def _disconnect(self, node: Node) -> None:
        del self.nodes[node.id]
        for name in node.outputs:
            self._producers.pop(name, None)
        for name in node.uses:
            self._consumers[name].pop(node.id, None)
