"""Reading and declaring the shapes of a model's tensor inputs, the optional ones included."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from passlens.runtime.editing.surgery import with_main
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.value_types import Dim, OptionalType, Shape, TensorType

InputAxes: TypeAlias = Sequence[tuple[str, int]]
"""Input names, each with one of its axes."""


def input_shapes(model: Model) -> dict[str, Shape | None]:
    return {value.name: held.shape for value in model.graph.inputs if (held := _tensor(value))}


def with_shapes(model: Model, shapes: Mapping[str, Shape]) -> Model:
    """`model` with `shapes` declared, and nothing else changed."""

    def declared(value: Value) -> Value:
        if value.name not in shapes or not (held := _tensor(value)):
            return value
        held = replace(held, shape=shapes[value.name])
        is_optional = isinstance(value.type, OptionalType)
        return replace(value, type=OptionalType(held) if is_optional else held)

    return with_main(model, inputs=tuple(map(declared, model.graph.inputs)))


def with_size(model: Model, axes: InputAxes, size: Dim) -> Model:
    shapes = {
        name: tuple(size if (name, at) in axes else dim for at, dim in enumerate(shape))
        for name, shape in input_shapes(model).items()
        if shape
    }
    return with_shapes(model, shapes)


def _tensor(value: Value) -> TensorType | None:
    held = value.type.element if isinstance(value.type, OptionalType) else value.type
    return held if isinstance(held, TensorType) else None
