"""Inferred types and shapes."""

from __future__ import annotations

from typing import TypeAlias

import onnx

from passlens.runtime.graph.encoding import encode_outline
from passlens.runtime.graph.model import Graph, Model, Scope
from passlens.runtime.graph.value_types import ValueType, type_from_proto

Types: TypeAlias = dict[Scope, dict[str, ValueType]]


def infer_types(model: Model) -> Types:
    """For each graph, the types of the values that it defines. Unknown ones are left out."""
    proto = encode_outline(model)
    try:
        proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        pass  # An invalid model keeps the types that it declares.
    types: Types = {}
    _collect(model.graph, proto.graph, (), types)
    return types


def _collect(graph: Graph, proto: onnx.GraphProto, scope: Scope, types: Types) -> None:
    found: dict[str, ValueType] = {name: t.type for name, t in graph.initializers.items()}
    for value in (*proto.value_info, *proto.output, *proto.input):
        if value_type := type_from_proto(value.type):
            found[value.name] = value_type
    types[scope] = found
    for node, message in zip(graph.nodes, proto.node, strict=True):
        for attribute in message.attribute:
            if attribute.HasField("g"):
                inner = (*scope, (node.id, attribute.name))
                _collect(node.attributes[attribute.name], attribute.g, inner, types)
