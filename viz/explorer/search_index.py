"""The search index: the nodes and values of every step of a trace. search.js searches it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from passlens.runtime.graph.model import Model, Scope
from passlens.viz.drawing.keys import all_graphs, node_key


@dataclass
class SearchEntry:
    key: str
    name: str
    op: str
    tensors: tuple[str, ...]
    """What it makes, and the weights that it reads."""
    scope: Scope
    first: int
    last: int
    """The first and the last snapshot that have it."""
    instance: str
    """The layer or other instance of a block that it is in, if any."""


def search_index(models: Sequence[Model], instances: Mapping[str, str]) -> list[SearchEntry]:
    entries: dict[tuple[str, Scope], SearchEntry] = {}
    alive: list[SearchEntry] = []
    for at, model in enumerate(models):
        if at == 0 or model is not models[at - 1]:
            alive = []
            for key, name, op, tensors, scope in _contents(model):
                entry = SearchEntry(key, name, op, tensors, scope, at, at, instances.get(key, ""))
                entry = entries.setdefault((key, () if key[0] == "n" else scope), entry)
                if entry.tensors != tensors:
                    entry.tensors = tuple(dict.fromkeys(entry.tensors + tensors))
                entry.op = op
                alive.append(entry)
        if at + 1 == len(models) or models[at + 1] is not model:
            for entry in alive:
                entry.last = at
    return list(entries.values())


def _contents(model: Model) -> Iterator[tuple[str, str, str, tuple[str, ...], Scope]]:
    weights: set[str] = set()
    for scope, graph in all_graphs(model):
        own = dict.fromkeys([*graph.initializers, *graph.sparse_initializers])
        weights.update(own)
        unread = own.copy()
        for value in graph.inputs:
            unread.pop(value.name, None)
            yield f"i:{value.name}", value.name, "input", (), scope
        for node in graph.nodes:
            read = [name for name in node.uses if name in weights] if weights else []
            for name in read:
                unread.pop(name, None)
            yield node_key(node), node.label, node.op, (*node.outputs, *read), scope
        for value in graph.outputs:
            unread.pop(value.name, None)
            yield f"o:{value.name}", value.name, "output", (), scope
        for name in unread:
            yield f"w:{name}", name, "weight", (), scope
