"""Asks onnx's own inference about one node, for the operators that have no rule of ours."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.encoding import encode_node
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.value_types import (
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
    type_from_proto,
    type_to_proto,
)
from passlens.runtime.operators.schema import schema_of
from passlens.runtime.operators.shapes.facts import MOST_ELEMENTS, UNKNOWN, Facts
from passlens.runtime.operators.shapes.sizes import Size

_DISPUTED = frozenset({"MaxUnpool", "SplitToSequence", "StringSplit", "SequenceInsert"})
"""Operators for which onnx can infer sizes that a run does not give."""


def infer_by_standard(
    node: Node, inputs: Sequence[Facts], opsets: Mapping[str, int]
) -> list[Facts]:
    schema = schema_of(node, opsets)
    given = {name: facts for name, facts in zip(node.inputs, inputs, strict=True) if name}
    if (
        schema is None
        or node.subgraphs
        or not all(f.elem_type or f.container for f in given.values())
    ):
        return []
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema,
            encode_node(node),
            {name: type_to_proto(facts.type) for name, facts in given.items()},
            {
                name: onnx.numpy_helper.from_array(facts.tensor.array, name)
                for name, facts in given.items()
                if facts.tensor and facts.tensor.size <= MOST_ELEMENTS
            },
            opset_imports=[onnx.helper.make_opsetid(*entry) for entry in opsets.items()],
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ModelError):
        return []
    except (RuntimeError, TypeError, ValueError, IndexError):
        return []  # What onnx's C++ raises for some invalid nodes.
    sizes = {
        str(dim): dim for facts in inputs for dim in facts.shape or () if isinstance(dim, Size)
    }
    types = [type_from_proto(found[name]) if name in found else None for name in node.outputs]
    if node.op in _DISPUTED:
        types = [without_sizes(value_type) for value_type in types]
    return [_facts(value_type, sizes) for value_type in types]


def without_sizes(value_type: ValueType | None) -> ValueType | None:
    """The type with no claim about shapes, in its elements either."""
    if isinstance(value_type, SequenceType | OptionalType):
        return replace(value_type, element=without_sizes(value_type.element))
    return TensorType(value_type.elem_type) if isinstance(value_type, TensorType) else value_type


def _facts(value_type: ValueType | None, sizes: Mapping[str, Size]) -> Facts:
    if value_type is None:
        return UNKNOWN
    if not isinstance(value_type, TensorType) or value_type.shape is None:
        return Facts.of_type(value_type)
    shape = (sizes.get(dim) if isinstance(dim, str) else dim for dim in value_type.shape)
    return Facts(value_type.elem_type, tuple(shape))
