"""Where a node came from and what became of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from passlens.runtime.graph.model import Node
from passlens.runtime.passes.trace import Rewrite, Step, Trace

Kind = Literal["added", "changed", "removed"]


@dataclass(frozen=True)
class Event:
    """One rewrite's effect on one node."""

    step_index: int
    kind: Kind
    rewrite: Rewrite
    related: tuple[Node, ...]
    """What an added or changed node took the place of, or what took a removed node's place."""


def node_history(trace: Trace | Sequence[Step], node_id: int) -> list[Event]:
    """Everything that happened to a node, in order. One that was never added is an original."""
    events = []
    for index, step in enumerate(trace.steps if isinstance(trace, Trace) else trace):
        for rewrite in step.rewrites:
            came, changed, went = (
                any(node.id == node_id for node in _through_subgraphs(rewrite.added)),
                any(node.id == node_id for node in rewrite.changed),
                any(node.id == node_id for node in _through_subgraphs(rewrite.removed)),
            )
            # A node that both went and came moved out of a subgraph.
            if changed or (came and went):
                events.append(Event(index, "changed", rewrite, rewrite.removed))
            elif came:
                events.append(Event(index, "added", rewrite, rewrite.removed))
            elif went:
                events.append(Event(index, "removed", rewrite, rewrite.added + rewrite.changed))
    return events


def _through_subgraphs(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for graph in node.subgraphs.values():
            yield from graph.walk()
