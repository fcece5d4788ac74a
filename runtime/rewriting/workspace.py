"""One graph, opened for patches."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from passlens.runtime.graph.model import Function, Graph, Model, Node, Value
from passlens.runtime.graph.naming import keep_apart
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import ValueType
from passlens.runtime.limits import MB
from passlens.runtime.rewriting.known_graph import KnownGraph


class Workspace(KnownGraph):
    """A graph whose index and facts stay current as it changes, and its frozen snapshots.

    Rules only ask it questions. The methods under "Changes" are for `apply_patch`, which checks
    a patch before it calls them.
    """

    changed = False
    """Whether it differs from what `freeze` last returned."""

    @cached_property
    def spare_bytes(self) -> int:
        """How much larger folding may still make the model. Ask the main graph's workspace."""
        weights = (t for _, graph in self.model.graph.scopes() for t in graph.initializers.values())
        return MB + sum(tensor.nbytes for tensor in weights) // 50

    # Changes

    def insert(self, node: Node, position: int) -> None:
        """`position` is a wish: `freeze` puts producers first whatever it says."""
        self._index(node, position)
        self.changed = True

    def delete(self, node: Node) -> int:
        """Take a node out and return its position."""
        self._forget(node.outputs)
        self.changed = True
        return self._unindex(node)

    def update(self, node: Node) -> None:
        self.insert(node, self.delete(self.nodes[node.id]))

    def store(self, name: str, tensor: Tensor) -> None:
        self._forget([name])
        self.initializers[name] = tensor
        self.changed = True

    def discard(self, name: str) -> bool:
        """Remove the initializer `name`. Returns whether there was one."""
        if not (self.initializers.pop(name, None) or self.sparse_initializers.pop(name, None)):
            return False
        self._forget([name])
        self.changed = True
        return True

    def declare(self, name: str, value_type: ValueType | None) -> None:
        self.declared.pop(name, None)
        if value_type is not None:
            declarations = self.declared_outputs if name in self.outputs else self.declared
            declarations[name] = Value(name, value_type, declarations.get(name, Value(name)).doc)
        self._forget([name])
        self.changed = True

    def sweep(self, names: Iterable[str]) -> list[Node]:
        """Delete whatever made `names` if nothing uses it any more, and so on upstream."""
        swept, pending = [], list(names)
        while pending:
            name = pending.pop()
            if self.is_used(name) or name in self.inputs:
                continue
            if self.discard(name):
                continue
            if (node := self.producer(name)) and not any(map(self.is_used, node.outputs)):
                self.delete(node)
                swept.append(node)
                pending += node.uses
        return swept

    # Subgraphs and snapshots

    def enter(self, node: Node, key: str) -> Workspace:
        """A workspace for a subgraph of `node`. Its `leave` writes the changes back here."""
        return Workspace(self.model, (*self.scope, (node.id, key)), self)

    def leave(self) -> list[Node]:
        """Returns the outer nodes that were swept because this subgraph stopped reading them."""
        if self.parent is None:
            return []
        node_id, key = self.scope[-1]
        owner = self.parent.nodes[node_id]
        if self.freeze() is owner.subgraphs[key]:
            return []
        self.parent.update(owner.with_subgraphs({key: self.freeze()}))
        return self.parent.sweep(owner.uses)

    def freeze(self) -> Graph:
        """The graph as it now stands, in topological order. Raises ModelError on a cycle."""
        if not self.changed:
            return self._graph
        wished = sorted(self.nodes.values(), key=lambda node: self.positions[node.id])
        nodes = list(sort_nodes(wished))
        # Runtimes choose their own order, so only a node's own results surely come after it.
        taken = {*self.inputs, *self.initializers, *self._producers} if self._owners else set()
        for position, node in enumerate(nodes):
            self.positions[node.id] = position
            if node.id in self._owners:
                taken.difference_update(node.outputs)
                self.nodes[node.id] = nodes[position] = keep_apart(node, taken, self.root.names)
                taken.update(node.outputs)
        self._graph = replace(
            self._graph,
            nodes=tuple(nodes),
            outputs=tuple(self._output(value.name) for value in self._graph.outputs),
            initializers=dict(self.initializers),
            sparse_initializers=dict(self.sparse_initializers),
            value_info=tuple(v for v in self.declared.values() if self.home(v.name)),
        )
        self.changed = False
        return self._graph

    def _output(self, name: str) -> Value:
        """A subgraph may leave an output untyped, but not one that has become an initializer."""
        value, tensor = self.declared_outputs[name], self.initializers.get(name)
        if tensor is None or name in self.inputs or getattr(value.type, "elem_type", False):
            return value
        return replace(value, type=tensor.type)

    def snapshot(self) -> Model:
        """The model as it now stands. Ask the main graph's workspace, after leaving all others."""
        graph = self.freeze()
        if graph is not self.model.graph or self.opsets != self.model.opsets:
            before = self.model
            self.model = replace(before, graph=graph, opsets=dict(self.opsets))
            if before.functions and _called(before) - (called := _called(self.model)):
                kept = tuple(function for function in before.functions if function in called)
                self.model = replace(self.model, functions=kept)
        return self.model


def _called(model: Model) -> set[Function]:
    """The local functions that a run can reach."""
    found: set[Function] = set()
    pending = [model.graph]
    while pending:
        for node in pending.pop().walk():
            if (function := model.function(node)) and function not in found:
                found.add(function)
                pending.append(function.body)
    return found
