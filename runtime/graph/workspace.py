"""One graph, indexed for questions and opened for patches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.limits import MB
from passlens.runtime.graph.model import Graph, Model, Node, Scope
from passlens.runtime.graph.naming import Names, keep_apart
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.schema import attribute_defaults
from passlens.runtime.graph.shapes import Types, infer_types
from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.graph.value_types import Shape, TensorType, ValueType


class Workspace:
    """A graph with a use index that stays current as patches are applied.

    Rules only ask it questions. The methods under "Changes" are for `apply_patch`, which checks
    a patch before it calls them.
    """

    def __init__(self, model: Model, scope: Scope = (), parent: Workspace | None = None) -> None:
        self.model, self.scope, self.parent = model, scope, parent
        self.root: Workspace = parent.root if parent else self
        self.opsets: dict[str, int] = parent.opsets if parent else dict(model.opsets)
        graph = parent.nodes[scope[-1][0]].subgraphs[scope[-1][1]] if parent else model.graph
        self._graph = graph
        self.inputs = frozenset(value.name for value in graph.inputs)
        self.outputs = frozenset(value.name for value in graph.outputs)
        self.initializers = dict(graph.initializers)
        self.sparse_initializers = dict(graph.sparse_initializers)
        self.nodes: dict[int, Node] = {}
        self.positions: dict[int, int] = {}
        self._producers: dict[str, int] = {}
        self._consumers: defaultdict[str, dict[int, None]] = defaultdict(dict)
        self._by_op: defaultdict[str, set[int]] = defaultdict(set)
        self._owners: set[int] = set()
        for position, node in enumerate(graph.nodes):
            self.insert(node, position)
        self.changed = False

    # Questions

    @property
    def opset(self) -> int:
        return self.opsets.get("", 0)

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

    def find(self, ops: Iterable[str] | None = None) -> Iterator[Node]:
        """The nodes of the given operators, or all, in order. Patches may be applied meanwhile."""
        ids = self.nodes if ops is None else [i for op in ops for i in self._by_op.get(op, ())]
        for node_id in sorted(ids, key=self.positions.__getitem__):
            if node := self.nodes.get(node_id):
                yield node

    def owners(self) -> list[Node]:
        """The nodes that have subgraphs, in order."""
        return [self.nodes[i] for i in sorted(self._owners, key=self.positions.__getitem__)]

    def is_used(self, name: str) -> bool:
        return name in self.outputs or bool(self._consumers.get(name))

    def defines(self, name: str) -> bool:
        return (
            name in self._producers
            or name in self.initializers
            or name in self.inputs
            or name in self.sparse_initializers
        )

    def home(self, name: str) -> Workspace | None:
        """The innermost graph, from this one outwards, that defines `name`."""
        if self.defines(name):
            return self
        return self.parent.home(name) if self.parent else None

    def tensor(self, name: str) -> Tensor | None:
        """The constant `name`. A default that the caller may override is not one."""
        home = self.home(name)
        if home is None or name in home.inputs:
            return None
        tensor = home.initializers.get(name)
        if tensor is None and (node := home.producer(name)):
            tensor = constant_tensor(node)
        return None if tensor is None or tensor.unavailable else tensor

    def constant(self, name: str) -> Array | None:
        """The values of `tensor(name)`, read-only."""
        tensor = self.tensor(name)
        return None if tensor is None else tensor.array

    def attribute(self, node: Node, name: str, fallback: Any = None) -> Any:
        """The node's attribute, else the standard's default at this opset, else `fallback`."""
        if name in node.attributes:
            return node.attributes[name]
        version = self.opsets.get(node.domain, 0)
        return attribute_defaults(node.op_type, version, node.domain).get(name, fallback)

    def type_of(self, name: str) -> ValueType | None:
        if tensor := self.tensor(name):
            return tensor.type
        home = self.home(name)
        return self.root._types.get(home.scope, {}).get(name) if home else None

    def shape(self, name: str) -> Shape | None:
        """None if the rank is unknown. Dimensions of the same symbolic name are equal."""
        value_type = self.type_of(name)
        return value_type.shape if isinstance(value_type, TensorType) else None

    def elem_type(self, name: str) -> int | None:
        value_type = self.type_of(name)
        return value_type.elem_type or None if isinstance(value_type, TensorType) else None

    def fresh(self, hint: str) -> str:
        """A value name, like `hint`, that nothing in the model uses."""
        return self.root.names.fresh(hint)

    @cached_property
    def names(self) -> Names:
        return Names(self.model.graph)

    @cached_property
    def spare_bytes(self) -> int:
        """How much larger folding may still make the model. Ask the main graph's workspace."""
        weights = (t for _, graph in self.model.graph.scopes() for t in graph.initializers.values())
        return MB + sum(tensor.nbytes for tensor in weights) // 50

    @cached_property
    def _types(self) -> Types:
        return infer_types(self.model)

    # Changes

    def insert(self, node: Node, position: int) -> None:
        """`position` is a wish: `freeze` puts producers first whatever it says."""
        self.nodes[node.id], self.positions[node.id] = node, position
        for name in node.outputs:
            if name:
                self._producers[name] = node.id
        for name in node.uses:
            self._consumers[name][node.id] = None
        self._by_op[node.op].add(node.id)
        if node.attributes and node.subgraphs:
            self._owners.add(node.id)
        self.changed = True

    def delete(self, node: Node) -> int:
        """Take a node out and return its position."""
        del self.nodes[node.id]
        for name in node.outputs:
            self._producers.pop(name, None)
        for name in node.uses:
            self._consumers[name].pop(node.id, None)
        self._by_op[node.op].discard(node.id)
        self._owners.discard(node.id)
        self.changed = True
        return self.positions.pop(node.id)

    def update(self, node: Node) -> None:
        self.insert(node, self.delete(self.nodes[node.id]))

    def sweep(self, names: Iterable[str]) -> list[Node]:
        """Delete whatever made `names` if nothing uses it any more, and so on upstream."""
        swept, pending = [], list(names)
        while pending:
            name = pending.pop()
            if self.is_used(name) or name in self.inputs:
                continue
            if self.initializers.pop(name, None) or self.sparse_initializers.pop(name, None):
                self.changed = True
            elif (node := self.producer(name)) and not any(map(self.is_used, node.outputs)):
                self.delete(node)
                swept.append(node)
                pending += node.uses
        return swept

    # Subgraphs and snapshots

    def enter(self, node: Node, key: str) -> Workspace:
        """A workspace for a subgraph of `node`. Its `leave` writes the changes back here."""
        return Workspace(self.model, (*self.scope, (node.id, key)), self)

    def leave(self, *, sweep: bool = True) -> list[Node]:
        """Returns the outer nodes that were swept because this subgraph stopped reading them."""
        if self.parent is None:
            return []
        node_id, key = self.scope[-1]
        owner = self.parent.nodes[node_id]
        if self.freeze() is owner.subgraphs[key]:
            return []
        self.parent.update(owner.with_subgraphs({key: self.freeze()}))
        return self.parent.sweep(owner.uses) if sweep else []

    def freeze(self) -> Graph:
        """The graph as it now stands, in topological order. Raises ModelError on a cycle."""
        if not self.changed:
            return self._graph
        wished = sorted(self.nodes.values(), key=lambda node: self.positions[node.id])
        nodes = []
        earlier = {*self.inputs, *self.initializers}
        for position, node in enumerate(sort_nodes(wished)):
            if node.id in self._owners:
                self.nodes[node.id] = node = keep_apart(node, earlier, self.root.names)
            self.positions[node.id] = position
            earlier.update(node.outputs)
            nodes.append(node)
        self._graph = replace(
            self._graph,
            nodes=tuple(nodes),
            initializers=dict(self.initializers),
            sparse_initializers=dict(self.sparse_initializers),
            value_info=tuple(v for v in self._graph.value_info if self.home(v.name)),
        )
        self.changed = False
        return self._graph

    def snapshot(self) -> Model:
        """The model as it now stands. Ask the main graph's workspace, after leaving all others."""
        graph = self.freeze()
        if graph is not self.model.graph or self.opsets != self.model.opsets:
            self.model = replace(self.model, graph=graph, opsets=dict(self.opsets))
        return self.model
