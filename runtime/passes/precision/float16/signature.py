"""Which of a node's inputs and outputs can be float16, by its operator's type constraints."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import TensorProto
from onnx.defs import OpSchema

from passlens.runtime.checking.quantized.forms import NARROW_FLOATS, form_of
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.operators.schema import schema_of
from passlens.runtime.rewriting.known_graph import KnownGraph

_NO_ARITHMETIC = frozenset({"Constant", "Shape", "Size", "Cast", "BitCast"})
_COORDINATES = {"Resize": (1, 2), "Upsample": (1,)}
"""Inputs that say where to read, and keep their type whatever the data has."""


@dataclass(frozen=True)
class Signature:
    """The positions that change from float32 to float16."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def is_float32(graph: KnownGraph, name: str) -> bool:
    known = graph.type_of(name) if name else None
    return isinstance(known, TensorType) and known.elem_type == TensorProto.FLOAT


def signature_of(graph: KnownGraph, node: Node) -> Signature | str | None:
    """A sentence if the node must stay as it is, and None if it does no float32 arithmetic."""
    floats = [at for at, name in enumerate(node.inputs) if is_float32(graph, name)]
    if graph.elem_type(node.input(0)) in NARROW_FLOATS:
        return None  # Its other inputs were left in float32 on purpose.
    if not floats or node.op in _NO_ARITHMETIC or node.subgraphs:
        return None
    schema = schema_of(node, graph.opsets)
    if schema is None and graph.model.function(node):
        return "It calls a function that was not inlined."
    if schema is None:
        return f"It is not known which types {node.op} takes."
    makers = filter(None, map(graph.producer, node.inputs))
    if form_of(node) or any(maker.op_type == "DequantizeLinear" for maker in makers):
        return "It belongs to a part of the model that is already quantized."
    values = [name for name in (*node.inputs, *node.outputs) if name]
    if not all(isinstance(graph.type_of(n), TensorType) and graph.elem_type(n) for n in values):
        return "It reads or makes a sequence, or a value of unknown type."
    takes, gives = _formals(schema.inputs, node.inputs), _formals(schema.outputs, node.outputs)
    kept = _COORDINATES.get(node.op, ())
    inputs = [at for at in floats if "tensor(float16)" in takes[at].types and at not in kept]
    if floats[0] not in inputs:
        return f"{node.op} does not take float16 at opset {graph.opsets.get(node.domain, 0)}."
    bound = {takes[at].type_str for at in inputs}
    outputs = [at for at, name in enumerate(node.outputs) if name and gives[at].type_str in bound]
    if not outputs and any(is_float32(graph, name) for name in node.outputs):
        return f"The type of {node.op}'s result does not follow from its input's."
    return Signature(tuple(inputs), tuple(outputs))


def _formals(
    declared: Sequence[OpSchema.FormalParameter], names: Sequence[str]
) -> list[OpSchema.FormalParameter]:
    """The last one may stand for many."""
    return [declared[min(at, len(declared) - 1)] for at in range(len(names))]
