"""A model's types with its declarations hidden, since those may be stale."""

from __future__ import annotations

from dataclasses import replace

from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.value_types import TensorType, ValueType
from passlens.runtime.operators.registry import find_operator
from passlens.runtime.operators.schema import is_extension, schema_of
from passlens.runtime.operators.shapes.model_types import ModelFacts, Types, infer_facts, types_from


@derived
def inferred_facts(model: Model) -> ModelFacts:
    return infer_facts(undeclared(model))


@derived
def inferred_types(model: Model) -> Types:
    """The types that follow from the inputs, weights and nodes alone."""
    # Only the inputs' own symbols are fit to be declared, not expressions such as `12*batch`.
    tensors = [v.type for v in model.graph.inputs if isinstance(v.type, TensorType)]
    symbols = {dim for tensor in tensors for dim in tensor.shape or ()}

    def plain(found: ValueType) -> ValueType:
        if isinstance(found, TensorType) and found.shape:
            shape = (d if isinstance(d, int) or d in symbols else None for d in found.shape)
            return TensorType(found.elem_type, tuple(shape))
        return found

    return {
        scope: {name: plain(found) for name, found in types.items()}
        for scope, types in types_from(model, inferred_facts(model)).items()
    }


def share_types(model: Model, twin: Model) -> None:
    """Spare `twin` an inference of its own: it differs from `model` only in its declarations."""
    inferred_facts.known[twin] = inferred_facts(model)


def undeclared(model: Model) -> Model:
    """`model` less the declarations that inference can do without."""

    def strip(graph: Graph, *, nested: bool) -> Graph:
        opaque = {name for node in graph.nodes if is_opaque(model, node) for name in node.outputs}
        nodes = (
            node.with_subgraphs(
                {key: strip(inner, nested=True) for key, inner in subgraphs.items()}
            )
            if node.attributes and (subgraphs := node.subgraphs)
            else node
            for node in graph.nodes
        )
        return replace(
            graph,
            nodes=tuple(nodes),
            inputs=tuple(map(loosened, graph.inputs)) if nested else graph.inputs,
            outputs=tuple(v if v.name in opaque else Value(v.name) for v in graph.outputs),
            value_info=tuple(value for value in graph.value_info if value.name in opaque),
        )

    return replace(model, graph=strip(model.graph, nested=False))


def is_opaque(model: Model, node: Node) -> bool:
    """Whether nothing can be inferred about the node's results."""
    ruled = node.domain and find_operator(node.domain, node.op_type).shape_rule
    if ruled or is_extension(node, model.opsets):
        return False
    schema = schema_of(node, model.opsets)
    if schema is None:
        return model.function(node) is None
    return not (schema.has_type_and_shape_inference_function or schema.has_function)  # type: ignore[attr-defined]


def loose_shape(declared: TensorType) -> tuple[None, ...] | None:
    return None if declared.shape is None else (None,) * len(declared.shape)


def loosened(value: Value) -> Value:
    """`value` with its element type and rank, but no sizes."""
    if not isinstance(value.type, TensorType):
        return value
    return replace(value, type=TensorType(value.type.elem_type, loose_shape(value.type)))
