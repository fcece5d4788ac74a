"""Nodes whose types and shapes do not fit together, according to inference.

onnx's checker stops at the first, falls silent after an operator that it does not know, and misses
what our own rules reject. An editor that lets a model be mended step by step needs them all.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping

from passlens.runtime.errors import ModelError, one_line
from passlens.runtime.graph.model import Graph, Model, Node, Scope
from passlens.runtime.graph.value_types import ValueType, conflict
from passlens.runtime.operators.declarations import inferred_facts
from passlens.runtime.operators.registry import find_operator
from passlens.runtime.operators.shapes.facts import FAILURES, UNKNOWN, Call, Facts
from passlens.runtime.operators.shapes.model_types import visible_in
from passlens.runtime.operators.shapes.standard import standard_types


def contradictions(model: Model, graph: Graph, scope: Scope = ()) -> Iterator[tuple[Node, str]]:
    facts = visible_in(inferred_facts(model), scope)
    declared = {v.name: v.type for v in (*graph.value_info, *graph.outputs) if v.type}
    for node in graph.nodes:
        given = {name: facts.get(name, UNKNOWN) for name in node.uses}
        inner = [
            found
            for key, subgraph in node.subgraphs.items()
            if not _never_runs(node, key, given)
            for found in contradictions(model, subgraph, (*scope, (node.id, key)))
        ]
        if inner:
            yield from inner
        elif text := _by_standard(model, node, given, declared) or _by_rule(model, node, given):
            yield node, text


def _never_runs(node: Node, key: str, given: Mapping[str, Facts]) -> bool:
    """Exporters guard a branch with a test of the very sizes that would not fit it."""
    condition = given.get(node.input(0), UNKNOWN).elements if node.op == "If" else None
    return condition == (int(key == "else_branch"),)


def _by_rule(model: Model, node: Node, given: Mapping[str, Facts]) -> str:
    inputs = [given.get(name, UNKNOWN) for name in node.inputs]
    call = Call(node, inputs, model.opsets.get(node.domain, 0))
    operator = find_operator(node.domain, node.op_type)
    for rule in filter(None, (*operator.checks, operator.shape_rule)):
        with contextlib.suppress(*FAILURES, ModelError):
            rule(call)
    return call.rejection and f"{node} {call.rejection}."


def _by_standard(
    model: Model, node: Node, given: Mapping[str, Facts], declared: Mapping[str, ValueType]
) -> str:
    try:
        found = standard_types(node, given, model.opsets)
    except ModelError:
        return ""  # A damaged tensor is no fault of the node that reads it.
    except Exception as error:  # onnx's C++ raises ValueError, RuntimeError and more besides.
        types = ", ".join(str(given[name].shown_type) for name in node.inputs if name)
        cause = re.sub(r"\[\w+Error\] ", "", one_line(error)).rstrip(".")
        return f"{node}, given {types or 'no inputs'}: {cause}."
    for name, facts in zip(node.outputs, found, strict=False):
        if conflict(facts.type, stated := declared.get(name)):
            return f'{node} makes "{name}" a {facts.shown_type}, but it is declared {stated}.'
    return ""
