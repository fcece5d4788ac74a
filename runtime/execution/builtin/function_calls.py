"""Running a call to a function, the model's own or the standard's, as the nodes of its body."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from passlens.runtime.graph.decoding import ProtoDecoder
from passlens.runtime.graph.encoding import encode_node
from passlens.runtime.graph.functions import expand_call
from passlens.runtime.graph.model import Function, Graph, Node, Value
from passlens.runtime.graph.naming import Names
from passlens.runtime.graph.value_types import (
    SequenceType,
    TensorType,
    ValueType,
    to_elem_type,
    type_to_proto,
)
from passlens.runtime.operators.schema import attribute_defaults, schema_of


def has_standard_body(node: Node, opsets: Mapping[str, int]) -> bool:
    schema: Any = schema_of(node, opsets)
    return schema is not None and bool(schema.has_function or schema.has_context_dependent_function)


def standard_body(
    node: Node, opsets: Mapping[str, int], types: Sequence[ValueType | None]
) -> Function:
    """The function that defines `node`'s operator. Some depend on the `types` of the inputs."""
    schema: Any = schema_of(node, opsets)
    opset = opsets[node.domain]
    dependent = schema.has_context_dependent_function
    versions = (
        schema.context_dependent_function_opset_versions
        if dependent
        else schema.function_opset_versions
    )
    version = max((v for v in versions if v <= opset), default=min(versions))
    defaults = attribute_defaults(node.op_type, opset, node.domain)
    if dependent:
        serialized = schema.get_context_dependent_function_with_opset_version(
            version,
            encode_node(node).SerializeToString(),
            [type_to_proto(value_type).SerializeToString() for value_type in types],
        )
    else:
        serialized = schema.get_function_with_opset_version(version)
    function = ProtoDecoder().function(onnx.FunctionProto.FromString(serialized))
    if not function.body.nodes:
        raise ValueError("the standard defines no function body for these inputs and attributes")
    return replace(function, defaults=defaults, opsets={node.domain: version, **function.opsets})


def inlined(call: Node, function: Function) -> Graph:
    """A graph that captures the values that `call` uses, and returns its named outputs."""
    names = Names(Graph(nodes=(call,)))
    nodes = tuple(expand_call(call, function, names.fresh))
    return Graph(function.name, nodes, outputs=tuple(Value(n) for n in call.outputs if n))


def type_of(value: Any) -> ValueType | None:
    if isinstance(value, np.ndarray):
        return TensorType(to_elem_type(value.dtype), value.shape)
    if isinstance(value, list):
        return SequenceType(TensorType(to_elem_type(value[0].dtype)) if value else None)
    return None
