"""The inferred types and shapes of a whole model, for showing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.model import Graph, Model, Scope
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.value_types import TensorType, ValueType
from passlens.runtime.operators.shapes.facts import UNKNOWN, Facts
from passlens.runtime.operators.shapes.inference import Inference

Types: TypeAlias = dict[Scope, dict[str, ValueType]]


def infer_types(model: Model) -> Types:
    """For each graph, the types of the values that it defines. Unknown ones are left out.

    A dimension is a number, an expression such as `12*batch`, or None. Declared types count only
    for the model's inputs and for the results of operators that the standard does not define.
    """
    inference = Inference(model, model.opsets, trust_declared=True)
    types = dict(_graph_types(inference, model.graph, (), inference.main_inputs(model.graph), {}))
    types[()].update((value.name, value.type) for value in model.graph.inputs if value.type)
    return types


def _graph_types(
    inference: Inference,
    graph: Graph,
    scope: Scope,
    fed: Sequence[Facts],
    outer: Mapping[str, Facts],
) -> Iterator[tuple[Scope, dict[str, ValueType]]]:
    with contextlib.suppress(ModelError):  # In a cycle, what comes first stays unknown.
        graph = replace(graph, nodes=sort_nodes(graph.nodes))
    found = inference.graph(graph, fed, lambda name: outer.get(name, UNKNOWN))
    yield scope, {name: shown for name, facts in found.items() if (shown := _shown(facts.type))}
    for node in graph.nodes:
        for key, inner in node.subgraphs.items():
            seen = {name: found.get(name) or outer.get(name, UNKNOWN) for name in node.uses}
            inputs = inference.subgraph_inputs(node, key, seen.__getitem__)
            yield from _graph_types(inference, inner, (*scope, (node.id, key)), inputs, seen)


def _shown(value_type: ValueType | None) -> ValueType | None:
    """Without the names that inference made up, which mean nothing to a reader."""
    if not isinstance(value_type, TensorType) or value_type.shape is None:
        return value_type
    dims = (None if isinstance(dim, str) and "?" in dim else dim for dim in value_type.shape)
    return TensorType(value_type.elem_type, tuple(dims))
