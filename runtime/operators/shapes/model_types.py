"""The one walk that infers the types and shapes of a whole model."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.model import Graph, Model, Scope
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.value_types import ValueType
from passlens.runtime.operators.shapes.facts import UNKNOWN, Facts
from passlens.runtime.operators.shapes.inference import Inference

Types: TypeAlias = dict[Scope, dict[str, ValueType]]
ModelFacts: TypeAlias = dict[Scope, dict[str, Facts]]
T = TypeVar("T")


def infer_types(model: Model) -> Types:
    """For each graph, the types of the values that it defines. Unknown ones are left out.

    A dimension is a number, an expression such as `12*batch`, or None. Declared types count only
    for the model's inputs and for the results of operators that the standard does not define.
    """
    return types_from(model, infer_facts(model))


def types_from(model: Model, facts: ModelFacts) -> Types:
    types = {
        scope: {name: shown for name, known in values.items() if (shown := known.shown_type)}
        for scope, values in facts.items()
    }
    types[()].update((value.name, value.type) for value in model.graph.inputs if value.type)
    return types


def visible_in(known: Mapping[Scope, dict[str, T]], scope: Scope) -> Mapping[str, T]:
    """The types or facts of the graph at `scope` and of the graphs around it."""
    return ChainMap(*(known.get(scope[:depth], {}) for depth in range(len(scope), -1, -1)))


def infer_facts(model: Model) -> ModelFacts:
    inference = Inference(model, model.opsets, trust_declared=True)
    result = {}

    def visit(graph: Graph, scope: Scope, fed: Sequence[Facts], outer: Mapping[str, Facts]) -> None:
        with contextlib.suppress(ModelError):  # In a cycle, what comes first stays unknown.
            graph = replace(graph, nodes=sort_nodes(graph.nodes))
        found = result[scope] = inference.graph(graph, fed, lambda name: outer.get(name, UNKNOWN))
        for node in graph.nodes:
            for key, inner in node.subgraphs.items():
                seen = {name: found.get(name) or outer.get(name, UNKNOWN) for name in node.uses}
                inputs = inference.subgraph_inputs(node, key, seen.__getitem__)
                visit(inner, (*scope, (node.id, key)), inputs, seen)

    visit(model.graph, (), inference.main_inputs(model.graph), {})
    return result
