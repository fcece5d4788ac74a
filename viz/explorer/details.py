"""Details of a node, an input, an output or a weight, for the inspector."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.value_types import ValueType
from passlens.runtime.graph.wiring import bodies
from passlens.runtime.operators.registry import find_operator
from passlens.runtime.operators.schema import defaults_of, schema_named
from passlens.runtime.passes.history import Event, node_histories
from passlens.runtime.passes.trace import Trace
from passlens.viz.drawing.keys import KeyedGraph, node_key
from passlens.viz.drawing.node_labels import input_name, node_family, own_name
from passlens.viz.explorer.timeline import only_waits
from passlens.viz.explorer.weights import weight_statistics
from passlens.viz.labels import LONGEST_REASON, attribute_text, clip, tensor_text, type_text
from passlens.viz.tables import step_label

Json = dict[str, Any]

_MAX_LINKS, _MAX_VALUES, _MAX_HISTOGRAMS = 40, 200, 8
_LISTED_ELEMENTS = 16
_KINDS = {"i": "Input", "o": "Output", "w": "Weight"}


def describe(
    side: KeyedGraph, key: str, types: Mapping[str, ValueType], *, statistics: bool
) -> Json:
    """Without `statistics`, nothing is told of a weight beyond its type, unless it is tiny."""
    values = _Values(side, types, _MAX_HISTOGRAMS if statistics else 0)
    if node := side.by_key.get(key):
        return _describe_node(side, node, values, long_lists=statistics)
    name = key[2:]
    declared = side.declared.get(key)
    entry = values.read(name, "") if key[0] == "o" else values.made(name, "")
    entry["type"] = type_text(declared.type if declared else None) or entry["type"]
    return {
        "title": _KINDS[key[0]],
        "name": own_name(side, key),
        "family": "shape",
        "doc": declared.doc if declared else "",
        "inputs" if key[0] == "o" else "outputs": [entry],
    }


@dataclass
class _Values:
    """Describes the values of one box. Only so many of its weights get `histograms`."""

    side: KeyedGraph
    types: Mapping[str, ValueType]
    histograms: int

    def read(self, name: str, role: str) -> Json:
        home = self.side.home(name)
        links = [_link(home, home.source(name))] if home and home.source(name) else []
        return self._entry(name, role) | {"links": links}

    def made(self, name: str, role: str) -> Json:
        readers = self.side.readers(name)
        links = [_link(self.side, reader) for reader in readers[:_MAX_LINKS]]
        return self._entry(name, role) | {"links": links, "more": len(readers) - len(links)}

    def _entry(self, name: str, role: str) -> Json:
        entry: Json = {"role": role, "name": name, "type": type_text(self.types.get(name))}
        home = self.side.home(name) if name else None
        if tensor := home and (home.stored(name) or home.weight(name)):
            entry["type"] = type_text(tensor.type)
            if tensor.size <= _LISTED_ELEMENTS and len(tensor.shape) < 2 and not tensor.unavailable:
                entry["values"] = tensor_text(tensor, _LISTED_ELEMENTS)
            elif self.histograms:
                self.histograms -= 1
                entry["statistics"] = weight_statistics(tensor)
        elif name and not home:
            entry["problem"] = "Nothing defines this value."
        return entry


def _describe_node(side: KeyedGraph, node: Node, values: _Values, *, long_lists: bool) -> Json:
    schema = schema_named(node.op, side.model.opsets)
    roles = [formal.name for formal in schema.outputs] if schema else []
    inputs = [(name, input_name(side, node, at)) for at, name in enumerate(node.inputs)]
    inputs += ((name, "captured") for name in dict.fromkeys(node.uses) if name not in node.inputs)
    return {
        "title": node.op,
        "name": node.label,
        "family": node_family(side, node_key(node)),
        "doc": node.doc[:4000],
        "operator": [node.op_type, side.model.opsets.get(node.domain, 0), node.domain],
        "attributes": _attributes(side, node, long_lists=long_lists),
        "bodies": [[*side.scope, (node.id, name)] for name in bodies(side.model, node)],
        "inputs": [values.read(name, role) for name, role in inputs[:_MAX_VALUES]],
        "outputs": [
            values.made(name, roles[at] if at < len(roles) else str(at))
            for at, name in enumerate(node.outputs[:_MAX_VALUES])
        ],
        "unlisted": sum(max(len(names) - _MAX_VALUES, 0) for names in (inputs, node.outputs)),
        "metadata": [(name, text[:300]) for name, text in node.metadata[:12]],
    }


def _link(side: KeyedGraph, key: str) -> Json:
    if node := side.by_key.get(key):
        return _node_link(node)
    return {"key": key, "op": _KINDS[key[0]], "name": key[2:], "scope": side.scope}


def _node_link(node: Node) -> Json:
    return {"key": node_key(node), "op": node.op, "name": clip(node.label, 120)}


def _attributes(side: KeyedGraph, node: Node, *, long_lists: bool) -> list[Json]:
    defaults = defaults_of(schema_named(node.op, side.model.opsets))
    return [
        {
            "name": name,
            "text": attribute_text(node, name, value, long_lists=long_lists),
            "set": name in node.attributes,
            "default": attribute_text(node, name, defaults[name]) if name in defaults else None,
        }
        for name, value in sorted({**defaults, **node.attributes}.items())
    ]


def operator_documentation(op_type: str, version: int, domain: str) -> Json:
    """The standard's own text at the model's opset, or onnxruntime's for one of its operators."""
    if not (schema := find_operator(domain, op_type).documentation(version)):
        return {}
    parts: tuple[Any, ...] = (*schema.inputs, *schema.attributes.values(), *schema.outputs)
    return {
        "since": schema.since_version,
        "text": inspect.cleandoc(schema.doc or ""),
        "parts": [(part.name, " ".join(part.description.split())) for part in parts],
    }


class Histories:
    """What each step did to a node, and why rules left it alone."""

    def __init__(self, trace: Trace) -> None:
        self._steps, self._events = trace.steps, node_histories(trace)
        self._misses: defaultdict[int, dict[str, str]] = defaultdict(dict)
        for step in trace.steps:
            for miss in step.refusals:
                if miss.node and not only_waits(miss, trace):
                    self._misses[miss.node.id][miss.rule] = miss.reason[:LONGEST_REASON]
            for rewrite in step.rewrites:  # The rule did what it had refused.
                for node in rewrite.removed:
                    self._misses.get(node.id, {}).pop(rewrite.rule, None)

    def of(self, node_id: int) -> Json:
        events = list(map(self._describe, self._events.get(node_id, ())))
        return {"events": events, "misses": list(self._misses.get(node_id, {}).items())}

    def _describe(self, event: Event) -> Json:
        step = self._steps[event.step_index]
        return {
            "step": step_label(step),
            "rewrite": [event.step_index, event.rewrite_index],
            "change": event.kind,
            "reason": step.rewrites[event.rewrite_index].reason[:LONGEST_REASON],
            "related": list(map(_node_link, event.related[:_MAX_LINKS])),
        }
