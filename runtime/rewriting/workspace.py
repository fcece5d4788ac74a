"""One graph, opened for patches."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self

from passlens.runtime.graph.model import Function, Graph, Model, Node, Scope, Value
from passlens.runtime.graph.naming import keep_apart, would_shadow
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import ValueType
from passlens.runtime.limits import MB
from passlens.runtime.operators.shapes.input_sizes import share_input_facts
from passlens.runtime.rewriting.known_graph import KnownGraph
from passlens.runtime.rewriting.node_table import NodeTable


class Workspace(KnownGraph):
    """A graph whose index and facts stay current as it changes, and its frozen snapshots.

    Rules only ask it questions. The methods under "Changes" are for `apply_patch`, which checks
    a patch before it calls them.
    """

    nodes: NodeTable

    def __init__(self, model: Model, scope: Scope = (), parent: Self | None = None) -> None:
        super().__init__(model, scope, parent)
        self.nodes = NodeTable(self.nodes)
        self.changed = False
        """Whether it differs from what `freeze` last returned."""
        self.kept: dict[int, str] = {}
        """Nodes that no patch may touch, by id, with the reason."""
        self.positions: dict[int, int] = {}
        # Ordered, so that the values of ids never break a tie between positions.
        self._by_op: defaultdict[str, dict[int, None]] = defaultdict(dict)
        self._owners: dict[int, None] = {}
        self._node_names: Counter[str] = Counter()
        self._used_outputs: dict[int, list[str]] = {}
        for position, node in enumerate(self.graph.nodes):
            self._place(node, position)

    @cached_property
    def spare_bytes(self) -> int:
        """How much larger folding may still make the model. Ask the main graph's workspace."""
        weights = (t for _, graph in self.model.graph.scopes() for t in graph.initializers.values())
        return MB + sum(tensor.nbytes for tensor in weights) // 50

    def find(self, ops: Iterable[str] | None = None) -> Iterator[Node]:
        """The nodes of the given operators, or all, in order. Patches may be applied meanwhile."""
        ids = self.nodes if ops is None else [i for op in ops for i in self._by_op.get(op, ())]
        for node_id in sorted(ids, key=self.positions.__getitem__):
            if node_id in self.positions:
                yield self.nodes[node_id]

    def owners(self) -> list[Node]:
        """The nodes that have subgraphs, in order."""
        return [self.nodes[i] for i in sorted(self._owners, key=self.positions.__getitem__)]

    def shadowing(self, old: str, new: str) -> Iterator[Node]:
        """The readers of `old` in whose subgraphs `new` would mean another value."""
        owners = (self.nodes[i] for i in self._consumers.get(old, ()) if i in self._owners)
        return (node for node in owners if would_shadow(node, old, new))

    def with_free_name(self, node: Node) -> Node:
        """`node`, renamed if another has its name: onnxruntime refuses such a graph."""
        name, number = node.name, len(self.nodes)
        while name and self._node_names[name]:
            name, number = f"{node.name}_{number}", number + 1
        return node if name == node.name else replace(node, name=name)

    # Changes

    def insert(self, node: Node, position: int) -> None:
        """`position` is a wish: `freeze` puts producers first whatever it says."""
        self._connect(node)
        self._place(node, position)
        self.changed = True

    def delete(self, node: Node) -> int:
        """Take a node out and return its position."""
        self._forget(node.outputs)
        self._disconnect(node)
        del self._by_op[node.op][node.id]
        self._node_names[node.name] -= 1
        self._owners.pop(node.id, None)
        self._used_outputs.pop(node.id, None)
        self.changed = True
        return self.positions.pop(node.id)

    def rewire(self, old: str, new: str) -> None:
        """Make the consumers of `old` read `new`."""
        for node_id in self._consumers.pop(old, ()):
            self._forget(self.nodes.outputs(node_id))
            self.nodes.use_renames[node_id].append((old, new))
            self._consumers[new][node_id] = None
            self.changed = True

    def rename(self, old: str, new: str) -> None:
        """Give an initializer or a node's result another name."""
        self._forget([old])
        self.rewire(old, new)
        if old in self.initializers:
            self.store(new, self.initializers.pop(old))
        else:
            self._producers[new] = node_id = self._producers.pop(old)
            self.nodes.output_renames[node_id].append((old, new))
            self.changed = True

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
            declarations = self.declared_outputs if name in self.declared_outputs else self.declared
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
            if (node := self.producer(name)) and not self._is_needed(node):
                self.delete(node)
                swept.append(node)
                pending += node.uses
        return swept

    def _is_needed(self, node: Node) -> bool:
        """Resumes where it last stopped, since the parts of a wide Split fall unused one by one."""
        used = self._used_outputs.setdefault(node.id, [])
        while used and not (self.is_used(used[-1]) and self._producers.get(used[-1]) == node.id):
            used.pop()
        if not used:
            used += filter(self.is_used, node.outputs)
        return bool(used)

    def _place(self, node: Node, position: int) -> None:
        self.positions[node.id] = position
        self._by_op[node.op][node.id] = None
        self._node_names[node.name] += 1
        if node.attributes and node.subgraphs:
            self._owners[node.id] = None

    def _forget(self, names: Iterable[str]) -> None:
        """Drop the facts about `names`, and all that were derived from them."""
        pending = list(names)
        while pending:
            if self._facts.pop(name := pending.pop(), None) is not None:
                for node_id in self._consumers.get(name, ()):
                    pending += self.nodes.outputs(node_id)

    # Subgraphs and snapshots

    def enter(self, node: Node, key: str) -> Workspace:
        """A workspace for a subgraph of `node`. Its `leave` writes the changes back here."""
        return Workspace(self.model, (*self.scope, (node.id, key)), self)

    def leave(self) -> list[Node]:
        """Returns the outer nodes that were swept because this subgraph stopped reading them."""
        if self.parent is None or (owner := self.owner) is None:
            return []
        key = self.scope[-1][1]
        if self.freeze() is owner.subgraphs[key]:
            return []
        self.parent.insert(owner.with_subgraphs({key: self.freeze()}), self.parent.delete(owner))
        return self.parent.sweep(owner.uses)

    def freeze(self) -> Graph:
        """The graph as it now stands, in topological order. Raises ModelError on a cycle."""
        if not self.changed:
            return self.graph
        nodes = list(sort_nodes(list(self.find())))
        # Runtimes choose their own order, so only a node's own results surely come after it.
        taken = {*self.inputs, *self.initializers, *self._producers} if self._owners else set()
        for position, node in enumerate(nodes):
            self.positions[node.id] = position
            if node.id in self._owners:
                taken.difference_update(node.outputs)
                self.nodes[node.id] = nodes[position] = keep_apart(node, taken, self.root.names)
                taken.update(node.outputs)
        self.graph = replace(
            self.graph,
            nodes=tuple(nodes),
            outputs=tuple(self._output(value.name) for value in self.graph.outputs),
            initializers=dict(self.initializers),
            sparse_initializers=dict(self.sparse_initializers),
            value_info=tuple(v for v in self.declared.values() if self.home(v.name)),
        )
        self.changed = False
        return self.graph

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
            share_input_facts(before, self.model)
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
