"""Asks onnx's own inference about one node: where we have no rule, and to check any node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from passlens.runtime.graph.encoding import encode_node, encode_outline
from passlens.runtime.graph.model import Graph, Model, Node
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
    """What onnx says of the node's results, as far as every run bears it out."""
    given = {name: facts for name, facts in zip(node.inputs, inputs, strict=True) if name}
    try:
        found = [] if node.subgraphs else standard_types(node, given, opsets)
    except Exception:  # The node is invalid, which `contradictions` reports.
        return []
    return [Facts.of_type(without_sizes(f.type)) for f in found] if node.op in _DISPUTED else found


def standard_types(
    node: Node, given: Mapping[str, Facts], opsets: Mapping[str, int]
) -> list[Facts]:
    """Empty if the operator or a type in `given` is unknown. Raises what onnx raises."""
    schema = schema_of(node, opsets)
    if schema is None or not all(f.elem_type or f.container for f in given.values()):
        return []
    if node.op == "Constant" or node.subgraphs:  # These may hold weights.
        alone = Model(Graph(nodes=(node,)), opsets, onnx.IR_VERSION)
        encoded = encode_outline(alone).graph.node[0]
    else:
        encoded = encode_node(node)
    found = onnx.shape_inference.infer_node_outputs(
        schema,
        encoded,
        {name: type_to_proto(facts.type) for name, facts in given.items()},
        {
            name: onnx.numpy_helper.from_array(facts.tensor.array, name)
            for name, facts in given.items()
            if facts.tensor and facts.tensor.size <= MOST_ELEMENTS
        },
        opset_imports=[onnx.helper.make_opsetid(*entry) for entry in opsets.items()],
    )
    sizes = {str(d): d for f in given.values() for d in f.shape or () if isinstance(d, Size)}
    return [
        _facts(type_from_proto(found[n]), sizes) if n in found else UNKNOWN for n in node.outputs
    ]


def without_sizes(value_type: ValueType | None) -> ValueType | None:
    """The type with no claim about shapes, in its elements either."""
    if isinstance(value_type, SequenceType | OptionalType):
        return replace(value_type, element=without_sizes(value_type.element))
    return TensorType(value_type.elem_type) if isinstance(value_type, TensorType) else value_type


def _facts(value_type: ValueType | None, sizes: Mapping[str, Size]) -> Facts:
    if not isinstance(value_type, TensorType) or value_type.shape is None:
        return Facts.of_type(value_type)
    shape = (sizes.get(dim) if isinstance(dim, str) else dim for dim in value_type.shape)
    return Facts(value_type.elem_type, tuple(shape))
