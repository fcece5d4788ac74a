"""Expanding a call to a function into the nodes of its body."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from passlens.runtime.graph.model import Function, Graph, Node, Reference
from passlens.runtime.graph.naming import rename_values


def expand_call(call: Node, function: Function, fresh: Callable[[str], str]) -> list[Node]:
    """New nodes that compute `call.outputs`. `fresh` names the values between them."""
    prefix = call.name or function.name
    body = _instantiate(function.body, {**function.defaults, **call.attributes}, prefix, fresh)
    names = {value.name: call.input(at) for at, value in enumerate(body.inputs)}
    copies = []
    for value, output in zip(body.outputs, call.outputs, strict=False):
        if output and value.name in names:  # The function returns an input, or one value twice.
            copies.append(Node("Identity", (names[value.name],), (output,)))
        elif output:
            names[value.name] = output
    return [*rename_values(body, names).nodes, *copies]


def _instantiate(
    graph: Graph, arguments: Mapping[str, Any], prefix: str, fresh: Callable[[str], str]
) -> Graph:
    """A copy with attribute references bound, and with node ids and value names of its own."""
    nodes = []
    for node in graph.nodes:
        bound = {
            name: arguments[value.name] if isinstance(value, Reference) else value
            for name, value in node.attributes.items()
            if not isinstance(value, Reference) or value.name in arguments
        }
        copy = replace(node, attributes=bound, name=node.name and f"{prefix}/{node.name}")
        inner = {k: _instantiate(g, arguments, prefix, fresh) for k, g in node.subgraphs.items()}
        passed = {
            k: _instantiate(g, {}, prefix, fresh)
            for k, g in copy.subgraphs.items()
            if k not in inner
        }
        nodes.append(copy.with_subgraphs(inner | passed).with_new_id())
    names = {name: fresh(f"{prefix}/{name}") for name in sorted(graph.defined)}
    return rename_values(replace(graph, nodes=tuple(nodes)), names)
