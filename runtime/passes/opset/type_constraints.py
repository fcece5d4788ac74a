"""Whether another version of an operator takes the types that a node has."""

from __future__ import annotations

from onnx.defs import OpSchema

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.value_types import ONNX_NAMES, TensorType, elem_name
from passlens.runtime.rewriting.workspace import Workspace


def type_objection(graph: Workspace, node: Node, schema: OpSchema) -> str:
    """What `schema` has against the node's tensors, to follow the node in a sentence."""
    bound: dict[str, int] = {}
    for names, formals in ((node.inputs, schema.inputs), (node.outputs, schema.outputs)):
        if formals and formals[-1].option == OpSchema.FormalParameterOption.Variadic:
            formals = [*formals, *[formals[-1]] * len(names)]
        for name, formal in zip(names, formals, strict=False):
            value_type = graph.type_of(name) if name else None
            if not isinstance(value_type, TensorType) or not (elem_type := value_type.elem_type):
                continue
            if f"tensor({ONNX_NAMES[elem_type]})" not in formal.types:
                return f"cannot have {elem_name(elem_type)} as {formal.name}"
            first = bound.setdefault(formal.type_str, elem_type)
            if formal.is_homogeneous and first != elem_type:
                return f"cannot mix {elem_name(first)} and {elem_name(elem_type)}"
    return ""
