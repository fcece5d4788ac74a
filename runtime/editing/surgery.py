"""Graph surgery: the unchecked primitives that edits are made of. The editor checks the result.

Edits do not go through `apply_patch`, because a staged edit may leave the graph broken for the
next one to mend, and because a patch never changes a graph's inputs and outputs.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from passlens.runtime.editing.references import Place, enclosing
from passlens.runtime.errors import ModelError
from passlens.runtime.graph.model import Graph, Model, Node
from passlens.runtime.graph.order import sort_nodes


@dataclass(frozen=True)
class Edited:
    """What an edit made, and a sentence or two that say what it did."""

    model: Model
    reason: str
    record: Mapping[str, Any] | None = None
    """The arguments for a recipe, where they are not those that the edit was given."""
    warning: str = ""
    """What to tell if the edit came from a recipe, and so may have been made for another model."""


def with_graph(model: Model, place: Place, graph: Graph | None = None, **fields: Any) -> Model:
    """`model` with another `graph` at `place`, or with some `fields` of that graph replaced."""
    graph = _sorted(replace(graph or place.graph, **fields))
    for depth in reversed(range(len(place.scope))):
        node_id, key = place.scope[depth]
        outer = model.graph.at(place.scope[:depth])
        nodes = (n.with_subgraphs({key: graph}) if n.id == node_id else n for n in outer.nodes)
        graph = _sorted(replace(outer, nodes=tuple(nodes)))
    return replace(model, graph=graph)


def with_main(model: Model, **fields: Any) -> Model:
    return with_graph(model, Place((), model.graph), **fields)


def with_node(model: Model, place: Place, node: Node) -> Model:
    """`model` with `node` in place of the one that has its id."""
    nodes = tuple(node if old.id == node.id else old for old in place.graph.nodes)
    return with_graph(model, place, nodes=nodes)


def without(mapping: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    gone = set(names)
    return {name: value for name, value in mapping.items() if name not in gone}


def read_values(graph: Graph) -> set[str]:
    """The values that a node or an output of `graph` reads."""
    return {name for node in graph.nodes for name in node.uses} | {v.name for v in graph.outputs}


def drop_unread_constants(model: Model, place: Place, names: Iterable[str]) -> Model:
    """Remove those of `names`, as seen from `place`, that are constants which nothing reads."""
    pending = set(names)
    for scope in [around.scope for around in enclosing(model, place.scope)]:
        graph = model.graph.at(scope)
        unread = (pending & graph.defined) - read_values(graph) - {v.name for v in graph.inputs}
        pending -= graph.defined
        if unread:
            nodes = (n for n in graph.nodes if n.op != "Constant" or unread.isdisjoint(n.outputs))
            model = with_graph(
                model,
                Place(scope, graph),
                nodes=tuple(nodes),
                initializers=without(graph.initializers, unread),
                sparse_initializers=without(graph.sparse_initializers, unread),
            )
    return model


def constant_names(model: Model, place: Place) -> set[str]:
    """The weights and Constant results that `place` can read."""
    names: set[str] = set()
    for around in enclosing(model, place.scope):
        graph = around.graph
        names.update(graph.initializers, graph.sparse_initializers)
        names.update(name for n in graph.nodes if n.op == "Constant" for name in n.outputs)
    return names


def require_unused(model: Model, place: Place, name: str) -> None:
    """Refuse a name for a new value in `place` that a graph around it or inside it defines."""
    if not name:
        raise ModelError("A value needs a name.")
    graphs = [around.graph for around in enclosing(model, place.scope)]
    graphs += (graph for _, graph in place.graph.scopes())
    for graph in graphs:
        if name in graph.defined:
            owner = next((f"{node}" for node in graph.nodes if name in node.outputs), "")
            raise ModelError(
                f'The value "{name}" would be defined twice: {owner or "an input or a weight"} '
                "has it already. Choose another name."
            )


def _sorted(graph: Graph) -> Graph:
    with suppress(ModelError):  # A cycle is one of the problems that the check reports.
        if (nodes := sort_nodes(graph.nodes)) != graph.nodes:
            return replace(graph, nodes=nodes)
    return graph
