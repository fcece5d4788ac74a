"""Removes what no output depends on."""

from __future__ import annotations

from collections.abc import Iterator

from passlens.runtime.passes.rule import graph_rule
from passlens.runtime.passes.wording import show_names
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace


@graph_rule
def remove_dead_node(graph: Workspace) -> Iterator[Patch]:
    """A node whose results nothing reads can go, and with it whatever only it needed.

    A value that a subgraph reads, however deeply nested, is in use. A node that has no outputs at
    all can only be there for a side effect, and stays.
    """
    unread = [node for node in graph.nodes.values() if not any(map(graph.is_used, node.outputs))]
    for node in unread:
        if node.id in graph.nodes and node.outputs:
            yield Patch(f"No output depends on {node}.", remove=[node])


@graph_rule
def remove_dead_initializer(graph: Workspace) -> Iterator[Patch]:
    """An initializer that nothing reads can go, unless it is the default of an input."""
    stored = (*graph.initializers, *graph.sparse_initializers)
    if dead := [name for name in stored if not graph.is_used(name) and name not in graph.inputs]:
        kind = "initializer" if len(dead) == 1 else "initializers"
        yield Patch(f"Nothing reads the {kind} {show_names(dead)}.", remove_initializers=dead)
