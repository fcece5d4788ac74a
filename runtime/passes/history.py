"""Where a node came from and what became of it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from passlens.runtime.graph.model import Graph, Node
from passlens.runtime.passes.trace import Trace


@dataclass(frozen=True)
class Event:
    """One rewrite's effect on one node."""

    step_index: int
    rewrite_index: int
    kind: Literal["added", "changed", "removed"]
    related: tuple[Node, ...]
    """What an added or changed node took the place of, or what took a removed node's place."""


def node_histories(trace: Trace) -> defaultdict[int, list[Event]]:
    """All that happened to each node, by its id. One that was never added is an original."""
    events = defaultdict[int, list[Event]](list)
    for at, step in enumerate(trace.steps):
        for number, rewrite in enumerate(step.rewrites):
            came = {node.id for node in Graph(nodes=rewrite.added).walk()}
            went = {node.id for node in Graph(nodes=rewrite.removed).walk()}
            # A node that both went and came moved out of a subgraph.
            changed = {node.id for node in rewrite.changed} | (came & went)
            for ids, event in (
                (changed, Event(at, number, "changed", rewrite.removed)),
                (came - changed, Event(at, number, "added", rewrite.removed)),
                (went - changed, Event(at, number, "removed", rewrite.added + rewrite.changed)),
            ):
                for node_id in ids:
                    events[node_id].append(event)
    return events
