"""Nodes by id, with renames that wait until a node is looked at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, MutableMapping
from dataclasses import replace

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.naming import rename_uses, renamed


class NodeTable(MutableMapping[int, Node]):
    """A node is immutable, so renaming one of its values copies them all. Doing that at once, for
    each input of a wide Concat in turn, would take quadratic time."""

    def __init__(self, nodes: MutableMapping[int, Node]) -> None:
        self._nodes = nodes
        self.use_renames: defaultdict[int, list[tuple[str, str]]] = defaultdict(list)
        self.output_renames: defaultdict[int, list[tuple[str, str]]] = defaultdict(list)

    def outputs(self, node_id: int) -> tuple[str, ...]:
        """Unlike `self[node_id].outputs`, this lets the renames of its uses wait on."""
        return (self if node_id in self.output_renames else self._nodes)[node_id].outputs

    def __getitem__(self, node_id: int) -> Node:
        node = self._nodes[node_id]
        if node_id in self.use_renames:
            names = _composed(self.use_renames.pop(node_id))
            node = self._nodes[node_id] = rename_uses(node, names)
        if node_id in self.output_renames:
            names = _composed(self.output_renames.pop(node_id))
            node = self._nodes[node_id] = replace(node, outputs=renamed(node.outputs, names))
        return node

    def __setitem__(self, node_id: int, node: Node) -> None:
        self._nodes[node_id] = node

    def __delitem__(self, node_id: int) -> None:
        del self._nodes[self[node_id].id]  # Looking at it leaves no renames behind.

    def __contains__(self, node_id: object) -> bool:
        return node_id in self._nodes

    def __iter__(self) -> Iterator[int]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)


def _composed(renames: list[tuple[str, str]]) -> dict[str, str]:
    """One mapping that does what the renames do in turn."""
    names: dict[str, str] = {}
    for old, new in reversed(renames):
        names[old] = names.get(new, new)
    return names
