"""The union of one graph before and after a change, with what happened to each part."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import Any

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Graph, Node
from passlens.runtime.graph.tensor import SparseTensor, Tensor
from passlens.viz.drawing.graph_index import GraphIndex, bodies

_SMALL_GRAPH = 30


class Comparison:
    """Nodes are matched by id; inputs, outputs and weights by name.

    `rewritten` holds the ids of nodes that are known to have changed.
    """

    def __init__(self, before: GraphIndex, after: GraphIndex, rewritten: Collection[int]) -> None:
        self.before, self.after, self.rewritten = before, after, rewritten
        self.sides = (before,) if before is after else (before, after)
        self._inner: dict[tuple[int, str], Comparison] = {}
        self._order = self._union()
        self.changes: dict[str, str] = {}
        """By key, "removed", "added" or "changed". What was kept is left out."""
        if before is not after:
            verdicts = ((key, self._change(key)) for key in self._order)
            self.changes = {key: change for key, change in verdicts if change != "kept"}

    def inner(self, node_id: int, name: str) -> Comparison:
        """The comparison of a body of one of these nodes."""
        if (node_id, name) not in self._inner:
            scope = (*self.before.scope, (node_id, name))
            sides = [GraphIndex(side.model, scope, side) for side in self.sides]
            self._inner[node_id, name] = Comparison(sides[0], sides[-1], self.rewritten)
        return self._inner[node_id, name]

    def node(self, key: str) -> Node | None:
        return self.after.nodes.get(key) or self.before.nodes.get(key)

    def body_names(self, key: str) -> list[str]:
        found = [bodies(side.model, side.nodes[key]) for side in self.sides if key in side.nodes]
        return list(dict.fromkeys(name for names in found for name in names))

    @cached_property
    def hosts(self) -> dict[str, str]:
        """For each Constant node that is drawn inside its readers, the first of them.

        One that was removed gets a box only in a small graph, or if nothing else happened.
        """
        changed = (self.node(key) for key in self.changes)
        busy = any(node and node.op_type != "Constant" for node in changed)
        hidden = ("kept", "removed") if busy and len(self._order) > _SMALL_GRAPH else ("kept",)
        hosts = {}
        for side in self.sides:
            for key, node in side.nodes.items():
                if node.op_type == "Constant" and self.changes.get(key, "kept") in hidden:
                    readers = side.readers.get("".join(node.outputs[:1]), ())
                    if readers and readers[0] in side.nodes and constant_tensor(node):
                        hosts[key] = readers[0]
        return hosts

    @cached_property
    def keys(self) -> list[str]:
        """Everything that gets a box of its own, producers first."""
        return [key for key in self._order if key not in self.hosts]

    def neighbours(self, key: str) -> list[str]:
        found: list[str] = []
        for side in self.sides:
            found += (side.sources[name] for name in side.reads(key) if name in side.sources)
            found += (reader for name in side.makes(key) for reader in side.readers.get(name, ()))
        return [other for other in dict.fromkeys(found) if other not in self.hosts]

    def _union(self) -> list[str]:
        following: defaultdict[str, list[str]] = defaultdict(list)
        if self.before is not self.after:
            anchor = ""
            for key in self.after.nodes:
                if key in self.before.nodes:
                    anchor = key
                else:
                    following[anchor].append(key)
        keys = [f"i:{name}" for side in self.sides for name in side.inputs]
        for side in self.sides:  # A weight that nothing reads has no node to sit in.
            weights = (*side.graph.initializers, *side.graph.sparse_initializers)
            keys += (f"w:{n}" for n in weights if n not in side.readers and n not in side.inputs)
        keys += following[""]
        for key in self.before.nodes:
            keys.append(key)
            keys += following.get(key, ())
        keys += (f"o:{name}" for side in self.sides for name in side.outputs)
        return list(dict.fromkeys(keys))

    def _change(self, key: str) -> str:
        before, after, name = self.before, self.after, key[2:]
        if not after.has(key):
            return "removed"
        if not before.has(key):
            return "added"
        if key[0] == "n":
            differs = self._node_differs(before.nodes[key], after.nodes[key])
        elif key[0] == "o":
            retyped = before.outputs[name].type != after.outputs[name].type
            differs = retyped or self._value_differs(name, name)
        else:
            retyped = key[0] == "i" and before.inputs[name].type != after.inputs[name].type
            differs = retyped or not same_value(before.weight(name), after.weight(name))
        return "changed" if differs else "kept"

    def _node_differs(self, old: Node, new: Node) -> bool:
        if new.id in self.rewritten:
            return True
        if old is not new:
            if (old.op, len(old.inputs)) != (new.op, len(new.inputs)):
                return True
            names = old.attributes.keys() | new.attributes.keys()
            if not all(same_value(old.attributes.get(n), new.attributes.get(n)) for n in names):
                return True
            if any(self.inner(new.id, name).changes for name in new.subgraphs):
                return True
        return any(map(self._value_differs, old.inputs, new.inputs))

    def _value_differs(self, old: str, new: str) -> bool:
        """Reading the replacement of a node that has gone is that node's change, not ours."""
        source = self.before.sources.get(old)
        if source and source != self.after.sources.get(new) and self.after.has(source):
            return not self.before.constant(old) or not self._same_constant(old, new)
        if bool(old) != bool(new):
            return True
        if source and source == self.after.sources.get(new):
            return False
        return bool(self.before.constant(old)) and not self._same_constant(old, new)

    def _same_constant(self, old: str, new: str) -> bool:
        return same_value(self.before.constant(old), self.after.constant(new))


def same_value(old: Any, new: Any) -> bool:
    """For attributes and constants. Subgraphs count as the same: they are compared as graphs."""
    if old is new or (isinstance(old, Graph) and isinstance(new, Graph)):
        return True
    if isinstance(old, SparseTensor) and isinstance(new, SparseTensor):
        return same_value(
            (old.values, old.indices, old.shape), (new.values, new.indices, new.shape)
        )
    if isinstance(old, Tensor) and isinstance(new, Tensor):
        try:
            return old.type == new.type and old.digest == new.digest
        except PasslensError:
            return True  # Missing weights of one type cannot be told apart.
    if isinstance(old, tuple) and isinstance(new, tuple):
        return len(old) == len(new) and all(map(same_value, old, new))
    return bool(old == new or (old != old and new != new))  # NaN is the same as NaN.
