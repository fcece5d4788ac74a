"""Pairs of a past input and a present output, which carry a decoder's state from run to run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from passlens.runtime.graph.model import Value
from passlens.runtime.inputs.dimensions import declared_shape, dim_name
from passlens.runtime.inputs.relations import present_of
from passlens.runtime.inputs.sized_graph import (
    KEEPS_VALUES,
    SizedGraph,
    dimension_symbol,
    symbols_in,
)
from passlens.runtime.operators.shapes.facts import Entry

_CARRIES = KEEPS_VALUES | {"QuantizeLinear", "DequantizeLinear"}
_TENSE = re.compile(r"^(past|present)(_key_values?)?", re.IGNORECASE)


@dataclass(frozen=True)
class Cache:
    past: Value
    present: str
    axis: int | None
    """The axis that grows with each token. An encoder's keys and a recurrent state have none."""

    @property
    def length_name(self) -> str | None:
        shape = declared_shape(self.past.type)
        return None if self.axis is None else dim_name(shape[self.axis], self.axis)


def find_caches(graph: SizedGraph) -> list[Cache]:
    """The inputs that are appended to on their way to an output.

    Names pair only what the nodes do not show, such as a cache that a local function extends.
    """
    outputs = {value.name: value for value in graph.graph.outputs}
    by_name = {_TENSE.sub("", n): n for n in outputs if n.lower().startswith("present")}
    caches, unseen = [], []
    for value in graph.graph.required_inputs:
        if len(declared_shape(value.type)) < 3:
            continue
        if reached := dict(_appended_outputs(graph, value.name)):
            [present] = get_close_matches(value.name, reached, n=1, cutoff=0)
            caches.append(Cache(value, present, _axis_of(value, reached[present])))
        elif _TENSE.match(value.name) and (named := by_name.get(_TENSE.sub("", value.name))):
            unseen.append((value, named))
    lengths = {cache.length_name for cache in caches}
    for value, present in unseen:
        cache = Cache(value, present, _axis_of(value, None))
        grows = cache.length_name in lengths if lengths else "encoder" not in value.name
        caches.append(cache if grows else Cache(value, present, None))
    return caches


def _appended_outputs(root: SizedGraph, source: str) -> Iterator[tuple[str, Entry]]:
    """Each output that holds `source` and then more, with the size that was added to."""
    pending: list[tuple[SizedGraph, str, Entry, bool]] = [(root, source, None, False)]
    seen = set()
    while pending:
        graph, name, length, appended = pending.pop()
        if (graph.scope, name, appended) in seen:
            continue
        seen.add((graph.scope, name, appended))
        if name in graph.outputs and graph.parent and graph.owner:
            results = zip(graph.graph.outputs, graph.owner.outputs, strict=False)
            pending += [(graph.parent, n, length, appended) for v, n in results if v.name == name]
        elif name in graph.outputs and appended:
            yield name, length
        for node in graph.consumers(name):
            if node.op == "If":
                pending += [(graph.enter(node, k), name, length, appended) for k in node.subgraphs]
            elif present := present_of(node, name):
                pending.append((graph, present, graph.size(name, -2), True))
            elif node.op == "Concat" and not appended:
                if node.input(0) == name:
                    along = graph.size(name, node.attributes.get("axis", 0))
                    pending.append((graph, node.outputs[0], along, len(node.inputs) > 1))
            elif node.op == "Concat" or (node.op in _CARRIES and node.input(0) == name):
                pending += [(graph, output, length, appended) for output in node.outputs]


def _axis_of(past: Value, length: Entry) -> int | None:
    """The free axis that has `length`. Where that is unknown, the usual one."""
    shape = declared_shape(past.type)
    free = [axis for axis, dim in enumerate(shape) if axis and not isinstance(dim, int)]
    for axis in reversed(free):
        if dimension_symbol(dim_name(shape[axis], axis)) in symbols_in(length):
            return axis
    return len(shape) - 2 if len(shape) - 2 in free and not isinstance(length, int) else None
