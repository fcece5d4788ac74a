"""One graph, indexed for questions and opened for patches."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.limits import MB
from passlens.runtime.graph.model import Function, Graph, Model, Node, Scope, Value
from passlens.runtime.graph.naming import Names, keep_apart
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.schema import attribute_defaults
from passlens.runtime.graph.shapes.facts import UNKNOWN, Facts
from passlens.runtime.graph.shapes.inference import Inference
from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.graph.value_types import Shape, TensorType, ValueType


class Workspace:
    """A graph with a use index that stays current as patches are applied.

    Rules only ask it questions. The methods under "Changes" are for `apply_patch`, which checks
    a patch before it calls them.
    """

    def __init__(self, model: Model, scope: Scope = (), parent: Workspace | None = None) -> None:
        self.model, self.scope, self.parent = model, scope, parent
        self.opsets: dict[str, int] = parent.opsets if parent else dict(model.opsets)
        graph = parent.nodes[scope[-1][0]].subgraphs[scope[-1][1]] if parent else model.graph
        self._graph = graph
        self.inputs = frozenset(value.name for value in graph.inputs)
        self.declared_outputs = {value.name: value for value in graph.outputs}
        self.outputs = frozenset(self.declared_outputs)
        self.declared = {value.name: value for value in graph.value_info}
        self._inference: Inference = parent._inference if parent else Inference(model, self.opsets)
        self._facts: dict[str, Facts] = {}
        self.initializers = dict(graph.initializers)
        self.sparse_initializers = dict(graph.sparse_initializers)
        self.nodes: dict[int, Node] = {}
        self.positions: dict[int, int] = {}
        self._producers: dict[str, int] = {}
        self._consumers: defaultdict[str, dict[int, None]] = defaultdict(dict)
        self._by_op: defaultdict[str, set[int]] = defaultdict(set)
        self._owners: set[int] = set()
        self._node_names: Counter[str] = Counter()
        for position, node in enumerate(graph.nodes):
            self.insert(node, position)
        self.changed = False

    # Questions

    @property
    def root(self) -> Workspace:
        return self.parent.root if self.parent else self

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

    def facts(self, name: str) -> Facts:
        """What is certain about `name` in the graph as it now stands. Worked out on demand."""
        if (facts := self._facts.get(name)) is not None:
            return facts
        if not self.defines(name):
            return self.parent.facts(name) if self.parent else UNKNOWN
        pending, entered = [name], set()
        while pending:
            current = pending[-1]
            node = self.producer(current)
            if current in self._facts:
                pending.pop()
            elif node is None:
                self._facts[current] = self._source_facts(current)
            elif node.id not in entered:
                entered.add(node.id)
                pending += (n for n in node.uses if n not in self._facts and self.defines(n))
            else:
                self._infer(node)
        return self._facts[name]

    def type_of(self, name: str) -> ValueType | None:
        return self.facts(name).type

    def shape(self, name: str) -> Shape | None:
        """None if the rank is unknown. Each dimension is a number or a name; equal names are equal
        sizes. A size that is not known gets a name that starts with "?"."""
        value_type = self.type_of(name)
        return value_type.shape if isinstance(value_type, TensorType) else None

    def elem_type(self, name: str) -> int | None:
        return self.facts(name).elem_type or None

    def fresh(self, hint: str) -> str:
        """A value name, like `hint`, that nothing in the model uses."""
        return self.root.names.fresh(hint)

    def with_free_name(self, node: Node) -> Node:
        """`node`, renamed if another has its name: onnxruntime refuses such a graph."""
        name, number = node.name, len(self.nodes)
        while name and self._node_names[name]:
            name, number = f"{node.name}_{number}", number + 1
        return node if name == node.name else replace(node, name=name)

    @cached_property
    def names(self) -> Names:
        return Names(self.model.graph)

    @cached_property
    def spare_bytes(self) -> int:
        """How much larger folding may still make the model. Ask the main graph's workspace."""
        weights = (t for _, graph in self.model.graph.scopes() for t in graph.initializers.values())
        return MB + sum(tensor.nbytes for tensor in weights) // 50

    # Inference

    def _infer(self, node: Node) -> None:
        def lookup(name: str) -> Facts:
            # Only in a cycle is an input of this graph still missing here.
            return self._facts.get(name) or (UNKNOWN if self.defines(name) else self.facts(name))

        for at, facts in enumerate(self._inference.node(node, lookup)):
            if name := node.outputs[at]:
                declared = self.declared.get(name) or self.declared_outputs.get(name)
                self._facts[name] = self._inference.completed(facts, node, at, declared)

    def _source_facts(self, name: str) -> Facts:
        if name in self.inputs:
            return self._input_facts[name]
        if name in self.initializers:
            return Facts.of_tensor(self.initializers[name])
        sparse = self.sparse_initializers[name]
        return Facts(sparse.values.elem_type, sparse.shape)

    @cached_property
    def _input_facts(self) -> dict[str, Facts]:
        if self.parent:
            owner, key = self.parent.nodes[self.scope[-1][0]], self.scope[-1][1]
            facts = self._inference.subgraph_inputs(owner, key, self.parent.facts)
        else:
            facts = self._inference.main_inputs(self._graph)
        return dict(zip((value.name for value in self._graph.inputs), facts, strict=True))

    def _forget(self, names: Iterable[str]) -> None:
        """Drop the facts about `names`, and all that were derived from them."""
        pending = list(names)
        while pending:
            if self._facts.pop(name := pending.pop(), None) is not None:
                for node_id in self._consumers.get(name, ()):
                    pending += self.nodes[node_id].outputs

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
        self._node_names[node.name] += 1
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
        self._node_names[node.name] -= 1
        self._owners.discard(node.id)
        self._forget(node.outputs)
        self.changed = True
        return self.positions.pop(node.id)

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
