"""Making up value names, and renaming values through subgraphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace

from passlens.runtime.graph.model import Graph, Node, Value
from passlens.runtime.graph.references import rename_annotated


class Names:
    """Hands out value names that no graph of a model uses."""

    def __init__(self, graph: Graph) -> None:
        self._taken = {name for _, inner in graph.scopes() for name in inner.defined}
        self._taken.update(graph.captures)
        self._tried: Counter[str] = Counter()

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def fresh(self, hint: str) -> str:
        name = hint = hint or "value"
        while name in self._taken:
            self._tried[hint] += 1
            name = f"{hint}_{self._tried[hint]}"
        self._taken.add(name)
        return name


def renamed(values: tuple[str, ...], names: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(map(names.get, values, values))


def rename_uses(node: Node, names: Mapping[str, str]) -> Node:
    """`node` reading `names[old]` in place of each `old`, inside its subgraphs too."""
    node = replace(node, inputs=renamed(node.inputs, names))
    graphs = {
        key: rename_values(graph, captured)
        for key, graph in node.subgraphs.items()
        if (captured := {name: names[name] for name in graph.captures if name in names})
    }
    return node.with_subgraphs(graphs) if graphs else node


def rename_node(node: Node, names: Mapping[str, str]) -> Node:
    """`node` with both its uses and its outputs renamed; the same object if none is."""
    if not any(name in names for name in (*node.uses, *node.outputs)):
        return node
    return replace(rename_uses(node, names), outputs=renamed(node.outputs, names))


def rename_values(graph: Graph, names: Mapping[str, str]) -> Graph:
    """`graph` with values renamed wherever they are defined, declared or read."""

    def values(declared: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(replace(v, name=names[v.name]) if v.name in names else v for v in declared)

    return replace(
        rename_annotated(graph, names),
        nodes=tuple(rename_node(node, names) for node in graph.nodes),
        inputs=values(graph.inputs),
        outputs=values(graph.outputs),
        value_info=values(graph.value_info),
        listed_inputs=values(graph.listed_inputs),
        initializers={names.get(n, n): t for n, t in graph.initializers.items()},
        sparse_initializers={names.get(n, n): t for n, t in graph.sparse_initializers.items()},
    )


def would_shadow(node: Node, old: str, new: str) -> bool:
    """Whether a subgraph that captures `old` would find a value of its own under `new`."""
    return any(
        old in graph.captures
        and (new in graph.defined or any(would_shadow(inner, old, new) for inner in graph.nodes))
        for graph in node.subgraphs.values()
    )


def keep_apart(node: Node, outer: Container[str], names: Names) -> Node:
    """`node` with the results inside its subgraphs renamed where they repeat an `outer` name.

    ONNX lets a subgraph reuse a name that the outer graph defines later, so moving a definition
    up can make a clash.
    """
    graphs = {}
    for key, graph in node.subgraphs.items():
        nodes = tuple(keep_apart(inner, outer, names) for inner in graph.nodes)
        clashes = {n: names.fresh(n) for inner in nodes for n in inner.outputs if n and n in outer}
        if clashes or nodes != graph.nodes:
            graphs[key] = rename_values(replace(graph, nodes=nodes), clashes)
    return node.with_subgraphs(graphs) if graphs else node
