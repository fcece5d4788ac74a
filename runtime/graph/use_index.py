"""Who makes each value of a graph, and who reads it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from passlens.runtime.graph.model import Node


class UseIndex:
    """Nodes that can come and go one at a time, without a search through the others."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes: dict[int, Node] = {}
        self.positions: dict[int, int] = {}
        self._producers: dict[str, int] = {}
        self._consumers: defaultdict[str, dict[int, None]] = defaultdict(dict)
        self._by_op: defaultdict[str, set[int]] = defaultdict(set)
        self._owners: set[int] = set()
        self._node_names: Counter[str] = Counter()
        for position, node in enumerate(nodes):
            self._index(node, position)

    def producer(self, name: str) -> Node | None:
        """The node of this graph that makes `name`. A captured value has none."""
        node_id = self._producers.get(name)
        return None if node_id is None else self.nodes[node_id]

    def consumers(self, name: str) -> list[Node]:
        """The nodes that read `name`, as an input or from inside a subgraph."""
        return [self.nodes[node_id] for node_id in self._consumers.get(name, ())]

    def find(self, ops: Iterable[str] | None = None) -> Iterator[Node]:
        """The nodes of the given operators, or all, in order. Patches may be applied meanwhile."""
        ids = self.nodes if ops is None else [i for op in ops for i in self._by_op.get(op, ())]
        for node_id in sorted(ids, key=self.positions.__getitem__):
            if node := self.nodes.get(node_id):
                yield node

    def owners(self) -> list[Node]:
        """The nodes that have subgraphs, in order."""
        return [self.nodes[i] for i in sorted(self._owners, key=self.positions.__getitem__)]

    def with_free_name(self, node: Node) -> Node:
        """`node`, renamed if another has its name: onnxruntime refuses such a graph."""
        name, number = node.name, len(self.nodes)
        while name and self._node_names[name]:
            name, number = f"{node.name}_{number}", number + 1
        return node if name == node.name else replace(node, name=name)

    def _index(self, node: Node, position: int) -> None:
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

    def _unindex(self, node: Node) -> int:
        del self.nodes[node.id]
        for name in node.outputs:
            self._producers.pop(name, None)
        for name in node.uses:
            self._consumers[name].pop(node.id, None)
        self._by_op[node.op].discard(node.id)
        self._node_names[node.name] -= 1
        self._owners.discard(node.id)
        return self.positions.pop(node.id)
