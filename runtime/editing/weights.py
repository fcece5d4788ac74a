"""Edits of weights: initializers, and Constant nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from passlens.runtime.editing.references import Place, Ref, find_value
from passlens.runtime.editing.surgery import (
    Edited,
    require_unused,
    with_graph,
    with_main,
    with_node,
    without,
)
from passlens.runtime.errors import ModelError, unknown_name
from passlens.runtime.graph.constants import weights_of
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import TensorType, conflict, to_elem_type
from passlens.runtime.inputs.fitting import TensorError, fit


def add_weight(model: Model, name: str, values: Tensor) -> Edited:
    require_unused(model, Place((), model.graph), name)
    model = with_main(model, initializers={**model.graph.initializers, name: values})
    return Edited(model, f'Added the weight "{name}", {values.type}.')


def set_weight(model: Model, name: Ref, values: Tensor, type: str | None) -> Edited:
    place, name, old = _find_weight(model, name)
    values = converted(values, to_elem_type(type) if type else old.elem_type, name)
    graph = place.graph
    if node := next((node for node in graph.nodes if name in node.outputs), None):
        model = with_node(model, place, replace(node, attributes={"value": values}))
    else:
        model = with_graph(
            model,
            place,
            initializers={**graph.initializers, name: values},
            sparse_initializers=without(graph.sparse_initializers, [name]),
        )
    shown = f"{values.array.tolist()}" if values.size <= 6 else f"new values, {values.type}"
    return Edited(model, f'The weight "{name}" now holds {shown}.')


def weight_to_input(model: Model, name: Ref) -> Edited:
    place, name, tensor = _find_weight(model, name)
    graph = place.graph
    model = with_graph(
        model,
        place,
        nodes=tuple(node for node in graph.nodes if name not in node.outputs),
        initializers=without(graph.initializers, [name]),
        sparse_initializers=without(graph.sparse_initializers, [name]),
        listed_inputs=tuple(value for value in graph.listed_inputs if value.name != name),
    )
    if place.scope:
        require_unused(model, Place((), model.graph), name)
    if all(value.name != name for value in model.graph.inputs):
        model = with_main(model, inputs=(*model.graph.inputs, Value(name, tensor.type)))
    return Edited(model, f'The weight "{name}" is now an input, {tensor.type}.')


def input_to_weight(
    model: Model, name: str, values: Tensor | None, *, earlier: Sequence[Model]
) -> Edited:
    """Without `values`, the input gets its default, or what it held in an `earlier` model."""
    inputs = {value.name: value.type for value in model.graph.inputs}
    if name not in inputs:
        raise unknown_name("input", name, inputs)
    if not isinstance(declared := inputs[name], TensorType):
        raise ModelError(f'The input "{name}" is a {declared}. Only a tensor can be a weight.')
    values = values or earlier_values(name, [*earlier, model])
    if values is None:
        raise ModelError(f'The input "{name}" has never been a weight. Give its values.')
    values = converted(values, declared.elem_type, name)
    if conflict(declared, values.type):
        raise ModelError(f'The input "{name}" is {declared}, but the values are {values.type}.')
    model = with_main(
        model,
        inputs=tuple(value for value in model.graph.inputs if value.name != name),
        initializers={**model.graph.initializers, name: values},
        sparse_initializers=without(model.graph.sparse_initializers, [name]),
    )
    return Edited(model, f'The input "{name}" is now a weight, {values.type}.')


def earlier_values(name: str, history: Sequence[Model]) -> Tensor | None:
    """What `name` held when it was last a weight or had a default."""
    graphs = (graph for model in reversed(history) for _, graph in model.graph.scopes())
    held = (weights_of(graph).get(name) for graph in graphs if name in graph.defined)
    return next(filter(None, held), None)


def converted(values: Tensor, elem_type: int, name: str) -> Tensor:
    """`values` as `elem_type`. Floats may round; anything else that changes a value is refused."""
    if values.elem_type == elem_type:
        return values
    try:
        return Tensor.of(fit(values.array, Value(name, TensorType(elem_type, values.shape))))
    except TensorError as error:
        raise ModelError(f'Those values do not suit "{name}". {error}') from error


def _find_weight(model: Model, ref: Ref) -> tuple[Place, str, Tensor]:
    place, name = find_value(model, ref)
    if (tensor := weights_of(place.graph).get(name)) is None:
        raise ModelError(f'"{name}" is not a weight: it is an input, or a node computes it.')
    return place, name, tensor
