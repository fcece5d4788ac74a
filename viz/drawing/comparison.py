"""The union of one graph before and after a change, with what happened to each part."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.wiring import bodies
from passlens.runtime.operators.same_attribute import changed_attributes, same_value
from passlens.viz.drawing.keys import KeyedGraph
from passlens.viz.drawing.qdq import QdqMark, qdq_marks

_SMALL_GRAPH = 30


class Comparison:
    """Nodes are matched by id; inputs, outputs and weights by name.

    `rewritten` holds the ids of nodes that are known to have changed. Without `qdq_nodes`,
    QuantizeLinear and DequantizeLinear are drawn as marks wherever they can be.
    """

    def __init__(
        self,
        before: KeyedGraph,
        after: KeyedGraph,
        rewritten: Collection[int],
        qdq_nodes: bool = False,
    ) -> None:
        self.qdq_nodes = qdq_nodes
        self.before, self.after, self.rewritten = before, after, rewritten
        self.sides = (before,) if before is after else (before, after)
        self._inner: dict[tuple[int, str], Comparison] = {}
        self._order = self._union()
        self.changes: dict[str, str] = {}
        """By key, "removed", "added" or "changed". What was kept is left out."""
        if before is not after:
            verdicts = ((key, self._change(key)) for key in self._order)
            self.changes = {key: change for key, change in verdicts if change != "kept"}
        self.marks = {side: {} if qdq_nodes else qdq_marks(side) for side in self.sides}
        """On each side, by the key of the DequantizeLinear."""
        self._drop_unmatched_marks()
        self._folded = dict(self._folded_nodes())
        for key in self._folded.keys() & self.changes.keys():
            self.changes.setdefault(self._folded[key], "changed")

    def inner(self, node_id: int, name: str) -> Comparison:
        """The comparison of a body of one of these nodes."""
        if (node_id, name) not in self._inner:
            scope = (*self.before.scope, (node_id, name))
            sides = [KeyedGraph(side.model, scope, side) for side in self.sides]
            self._inner[node_id, name] = Comparison(
                sides[0], sides[-1], self.rewritten, self.qdq_nodes
            )
        return self._inner[node_id, name]

    def node(self, key: str) -> Node | None:
        return self.after.by_key.get(key) or self.before.by_key.get(key)

    def body_names(self, key: str) -> list[str]:
        found = [bodies(side.model, side.by_key[key]) for side in self.sides if key in side.by_key]
        return list(dict.fromkeys(name for names in found for name in names))

    @cached_property
    def hosts(self) -> dict[str, str]:
        """For each node that is drawn inside its readers or as part of a mark, the first such box.

        A Constant that was removed gets a box only in a small graph, or if nothing else happened.
        """
        changed = (self.node(key) for key in self.changes)
        busy = any(node and node.op_type != "Constant" for node in changed)
        hidden = ("kept", "removed") if busy and len(self._order) > _SMALL_GRAPH else ("kept",)
        hosts = dict(self._folded)
        for side in self.sides:
            for key, node in side.by_key.items():
                if node.op_type == "Constant" and self.changes.get(key, "kept") in hidden:
                    readers = side.readers("".join(node.outputs[:1]))
                    if readers and readers[0] in side.by_key and constant_tensor(node):
                        hosts[key] = self._folded.get(readers[0], readers[0])
        return hosts

    @cached_property
    def keys(self) -> list[str]:
        """Everything that gets a box of its own, producers first."""
        return [key for key in self._order if key not in self.hosts]

    def box_of(self, key: str) -> str:
        """The box that shows a change of this node, which is another if it is part of a mark."""
        return self._folded.get(key, key)

    def reads(self, side: KeyedGraph, key: str) -> list[str]:
        """The values whose edges end at a box."""
        if mark := self.marks[side].get(key):
            return [mark.source]
        return [name for name in side.reads(key) if side.source(name) not in self._folded]

    def readers(self, side: KeyedGraph, name: str) -> list[str]:
        """The boxes at which the edges of a value end."""
        found = []
        for key in side.readers(name):
            found += self.readers(side, *side.makes(key)) if key in self._folded else [key]
        return found

    def neighbours(self, key: str) -> list[str]:
        found: list[str] = []
        for side in self.sides:
            found += filter(None, map(side.source, self.reads(side, key)))
            found += (reader for name in side.makes(key) for reader in self.readers(side, name))
        return [other for other in dict.fromkeys(found) if other not in self.hosts]

    def _drop_unmatched_marks(self) -> None:
        """Both sides share one layout, so a node that one of them draws whole is whole in both."""

        def roles(marks: Mapping[str, QdqMark]) -> dict[str, str]:
            found = {key: "edge" if m.weight is None else "weight" for key, m in marks.items()}
            return found | {m.quantize: "part" for m in marks.values() if m.quantize}

        while True:
            old, new = roles(self.marks[self.before]), roles(self.marks[self.after])
            shared = (key for key in old | new if self.before.has(key) and self.after.has(key))
            unmatched = {key for key in shared if old.get(key) != new.get(key)}
            if not unmatched:
                return
            for side, marks in self.marks.items():
                whole = unmatched | {marks[key].quantize or "" for key in unmatched & marks.keys()}
                kept = ((k, m) for k, m in marks.items() if whole.isdisjoint((k, m.quantize)))
                self.marks[side] = dict(kept)

    def _folded_nodes(self) -> Iterator[tuple[str, str]]:
        """Each node of a mark that has no box, with the box that stands for it."""
        for side, marks in self.marks.items():
            for key, mark in reversed(marks.items()):
                host = key
                if mark.weight is not None:
                    host = side.readers(*side.makes(key))[0]
                    yield key, host
                if mark.quantize:
                    yield mark.quantize, host

    def _union(self) -> list[str]:
        following: defaultdict[str, list[str]] = defaultdict(list)
        if self.before is not self.after:
            anchor = ""
            for key in self.after.by_key:
                if key in self.before.by_key:
                    anchor = key
                else:
                    following[anchor].append(key)
        keys = [f"i:{value.name}" for side in self.sides for value in side.graph.inputs]
        for side in self.sides:  # A weight that nothing reads has no node to sit in.
            weights = (*side.graph.initializers, *side.graph.sparse_initializers)
            keys += (f"w:{n}" for n in weights if not side.is_used(n) and n not in side.inputs)
        keys += following[""]
        for key in self.before.by_key:
            keys.append(key)
            keys += following.get(key, ())
        keys += (f"o:{value.name}" for side in self.sides for value in side.graph.outputs)
        return list(dict.fromkeys(keys))

    def _change(self, key: str) -> str:
        before, after, name = self.before, self.after, key[2:]
        if not after.has(key):
            return "removed"
        if not before.has(key):
            return "added"
        if key[0] == "n":
            differs = self._node_differs(before.by_key[key], after.by_key[key])
        elif key[0] == "o":
            retyped = before.declared[key].type != after.declared[key].type
            differs = retyped or self._value_differs(name, name)
        else:
            retyped = key[0] == "i" and before.declared[key].type != after.declared[key].type
            differs = retyped or not same_value(before.weight(name), after.weight(name))
        return "changed" if differs else "kept"

    def _node_differs(self, old: Node, new: Node) -> bool:
        if new.id in self.rewritten:
            return True
        if old is not new:
            if (old.op, len(old.inputs)) != (new.op, len(new.inputs)):
                return True
            if changed_attributes(old, self.before.model.opsets, new, self.after.model.opsets):
                return True
            if any(self.inner(new.id, name).changes for name in new.subgraphs):
                return True
        return any(map(self._value_differs, old.inputs, new.inputs))

    def _value_differs(self, old: str, new: str) -> bool:
        """Reading the replacement of a node that has gone is that node's change, not ours."""
        source = self.before.source(old)
        if source and source != self.after.source(new) and self.after.has(source):
            return not self.before.stored(old) or not self._same_constant(old, new)
        if bool(old) != bool(new):
            return True
        if source and source == self.after.source(new):
            return False
        return bool(self.before.stored(old)) and not self._same_constant(old, new)

    def _same_constant(self, old: str, new: str) -> bool:
        return same_value(self.before.stored(old), self.after.stored(new))
