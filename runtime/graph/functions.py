"""Expanding a call to a function into the nodes of its body."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Function, Graph, Model, Node, Reference
from passlens.runtime.graph.naming import Names, rename_values

MOST_INLINED_NODES = 100_000
DEEPEST_CALL = 64


def without_calls(model: Model) -> Model:
    """`model` with its local functions inlined, for analyses that follow only graphs.

    A recursive or vast expansion stops part way.
    """
    return _without_calls(model) if model.functions else model


@derived
def _without_calls(model: Model) -> Model:
    names, room = Names(model.graph), MOST_INLINED_NODES

    def expanded(node: Node, callers: tuple[Function, ...]) -> Iterator[Node]:
        nonlocal room
        function = model.function(node)
        if function is None or function in callers or room < 0 or len(callers) > DEEPEST_CALL:
            yield node.with_subgraphs({k: visit(g, callers) for k, g in node.subgraphs.items()})
            return
        room -= len(function.body.nodes)
        for inner in expand_call(node, function, names.fresh):
            yield from expanded(inner, (*callers, function))

    def visit(graph: Graph, callers: tuple[Function, ...]) -> Graph:
        return replace(graph, nodes=tuple(n for old in graph.nodes for n in expanded(old, callers)))

    imported = {domain: version for f in model.functions for domain, version in f.opsets.items()}
    return replace(model, graph=visit(model.graph, ()), opsets={**imported, **model.opsets})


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
