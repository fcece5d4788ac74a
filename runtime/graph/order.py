"""Topological order."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.model import Node


def sort_nodes(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Producers before their consumers, and otherwise in the given order."""
    producers = {name: node for node in nodes for name in node.outputs}
    placed: dict[int, Node] = {}
    entered: set[int] = set()
    stack = list(reversed(nodes))
    while stack:
        node = stack[-1]
        if node.id not in placed:
            waiting = [
                producer
                for name in node.uses
                if (producer := producers.get(name)) and producer.id not in placed
            ]
            if waiting:
                if node.id in entered:
                    raise ModelError(f"{node} depends on its own result: the graph has a cycle.")
                entered.add(node.id)
                stack += reversed(waiting)
                continue
            placed[node.id] = node
        stack.pop()
    return tuple(placed.values())
