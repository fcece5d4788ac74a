"""References to nodes and values by name, so that an edit also applies to a fresh export."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from passlens.runtime.errors import ModelError, unknown_name
from passlens.runtime.graph.model import Graph, Model, Node, Scope

Ref: TypeAlias = str | list[str]
"""A name, or the way to it through subgraphs: [node, attribute, ..., name]."""

_T = TypeVar("_T")


@dataclass(frozen=True)
class Place:
    """One graph of a model."""

    scope: Scope
    graph: Graph


def find_node(model: Model, ref: Ref) -> tuple[Place, Node]:
    """The node of that name, else the one that makes that value, else "#3" for the fourth."""
    name, places = _candidates(model, ref)
    tests: list[Callable[[int, Node], bool]] = [
        lambda _, node: node.name == name,
        lambda _, node: name in node.outputs,
        lambda position, _: name == f"#{position}",
    ]
    for test in tests if name else ():
        found = [(p, n) for p in places for at, n in enumerate(p.graph.nodes) if test(at, n)]
        if found:
            return _only(found, f'Several nodes are called "{name}". Name one by its output')
    raise unknown_name("node", name, (node.label for p in places for node in p.graph.nodes))


def find_value(model: Model, ref: Ref) -> tuple[Place, str]:
    """The graph that defines a value, and the value's name."""
    name, places = _candidates(model, ref)
    if found := [(place, name) for place in places if name in place.graph.defined]:
        return _only(found, f'Several subgraphs define "{name}". Rename one')
    raise unknown_name("value", name, sorted(n for place in places for n in place.graph.defined))


def find_graph(model: Model, path: list[str]) -> Place:
    """The graph at [node, attribute, node, attribute, ...]; [] is the main graph."""
    if len(path) % 2:
        raise ModelError(f"{path} does not lead to a subgraph. Give pairs of node and attribute.")
    place = Place((), model.graph)
    for label, key in zip(path[::2], path[1::2], strict=True):
        inner, node = find_node(Model(place.graph, {}, 0), label)
        if key not in node.subgraphs:
            raise unknown_name(f"subgraph of {node} called", key, node.subgraphs)
        place = Place((*place.scope, *inner.scope, (node.id, key)), node.subgraphs[key])
    return place


def node_ref(model: Model, node_id: int) -> Ref:
    """The plainest reference that finds the node."""
    for scope, graph in model.graph.scopes():
        if any(node.id == node_id for node in graph.nodes):
            label = _label(graph, node_id)
            if _finds(model, label, node_id) and not label.startswith("#"):
                return label
            return [*graph_path(model, scope), label] if scope else label
    raise ModelError("That node is not in the model any more.")


def value_ref(model: Model, scope: Scope, name: str) -> Ref:
    """A reference to the value that the graph at `scope` sees under `name`."""
    while scope and name not in model.graph.at(scope).defined:
        scope = scope[:-1]
    homes = sum(name in graph.defined for _, graph in model.graph.scopes()) if scope else 0
    return [*graph_path(model, scope), name] if homes > 1 else name


def graph_path(model: Model, scope: Scope) -> list[str]:
    path, graph = [], model.graph
    for node_id, key in scope:
        path += [_label(graph, node_id), key]
        graph = graph.at(((node_id, key),))
    return path


def enclosing(model: Model, scope: Scope) -> Iterator[Place]:
    """The graph at `scope`, then those around it."""
    for depth in range(len(scope), -1, -1):
        yield Place(scope[:depth], model.graph.at(scope[:depth]))


def _label(graph: Graph, node_id: int) -> str:
    position, node = next((at, n) for at, n in enumerate(graph.nodes) if n.id == node_id)
    alone = Model(graph, {}, 0)
    unique = (label for label in (node.name, *node.outputs) if _finds(alone, label, node_id))
    return next(unique, f"#{position}")


def _finds(model: Model, label: str, node_id: int) -> bool:
    try:
        return bool(label) and find_node(model, label)[1].id == node_id
    except ModelError:
        return False


def _candidates(model: Model, ref: Ref) -> tuple[str, list[Place]]:
    if isinstance(ref, str):
        return ref, [Place(*entry) for entry in model.graph.scopes()]
    if not ref:
        raise ModelError("An empty list names nothing.")
    return ref[-1], [find_graph(model, ref[:-1])]


def _only(found: list[tuple[Place, _T]], complaint: str) -> tuple[Place, _T]:
    """A name in the main graph wins over the same name in a subgraph."""
    found = [entry for entry in found if not entry[0].scope] or found
    if len(found) > 1:
        raise ModelError(f"{complaint}, or give the way to it: [node, attribute, name].")
    return found[0]
