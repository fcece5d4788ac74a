"""The symbolic dimensions of a model's inputs, by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.value_types import (
    Dim,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
)
from passlens.runtime.operators.shapes.facts import is_placeholder

Dims: TypeAlias = Mapping[str, int]
Kind: TypeAlias = Literal["batch", "length", "side"]


class Axis(NamedTuple):
    """One axis of an input."""

    input: str
    position: int
    rank: int


def dim_name(dim: Dim, axis: int) -> str:
    """Sizes that have no name are called by their axis, so those of several inputs agree."""
    return str(dim) if dim and not is_placeholder(str(dim)) else f"axis{axis}"


def dim_terms(dim: Dim, axis: int) -> list[int | str]:
    """What a dimension is the sum of. Exporters write some as "past + sequence"."""
    if isinstance(dim, int):
        return [dim]
    name = dim_name(dim, axis)
    terms = [term.strip() for term in name.split("+")] if "+" in name else [name]
    return [int(term) if term.isdecimal() else term for term in terms]


@derived
def symbolic_axes(model: Model) -> dict[str, list[Axis]]:
    """Each free dimension of the inputs, with the axes that have it."""
    found: dict[str, list[Axis]] = {}
    for value in model.graph.required_inputs:
        shape = declared_shape(value.type)
        for axis, dim in enumerate(shape):
            for term in dim_terms(dim, axis):
                if isinstance(term, str):
                    found.setdefault(term, []).append(Axis(value.name, axis, len(shape)))
    return found


def dim_kinds(model: Model) -> dict[str, Kind]:
    """What each free dimension seems to be, which only decides how large it is made."""

    def kind(name: str, first: Axis) -> Kind:
        if "batch" in name or (first.position == 0 and "seq" not in name):
            return "batch"
        return "side" if first.rank >= 4 and "seq" not in name else "length"

    return {name: kind(name.lower(), axes[0]) for name, axes in symbolic_axes(model).items()}


def input_shape(value: Value, dims: Dims) -> tuple[int, ...]:
    """The declared shape with `dims` filled in; a size that `dims` lacks is 1."""

    def size(dim: Dim, axis: int) -> int:
        if not isinstance(dim, int) and dim_name(dim, axis) in dims:
            return dims[dim_name(dim, axis)]
        return sum(t if isinstance(t, int) else dims.get(t, 1) for t in dim_terms(dim, axis))

    return tuple(size(dim, axis) for axis, dim in enumerate(declared_shape(value.type)))


def sizes_of(model: Model, feeds: Mapping[str, Any]) -> list[tuple[str, int]]:
    """The name and size of each free axis of the arrays in `feeds`."""
    free = symbolic_axes(model)
    return [
        (dim_name(dim, axis), size)
        for value in model.graph.inputs
        if isinstance(array := feeds.get(value.name), np.ndarray)
        for axis, (dim, size) in enumerate(
            zip(declared_shape(value.type), array.shape, strict=False)
        )
        if not isinstance(dim, int) and dim_name(dim, axis) in free
    ]


def dims_of(model: Model, feeds: Mapping[str, Any]) -> dict[str, int]:
    """The free sizes that the arrays in `feeds` settle."""
    return dict(sizes_of(model, feeds))


def with_dim_split(model: Model, name: str, group: Callable[[Axis], object]) -> Model:
    """`model` with a dimension of its own for each group of the axes that are called `name`."""
    numbers: dict[object, int] = {}

    def renamed(axis: Axis) -> str:
        return f"{name} {numbers.setdefault(group(axis), len(numbers))}"

    def split(value: Value) -> Value:
        if not isinstance(value.type, TensorType) or not (shape := value.type.shape):
            return value
        dims = tuple(
            renamed(Axis(value.name, axis, len(shape)))
            if not isinstance(dim, int) and dim_name(dim, axis) == name
            else dim
            for axis, dim in enumerate(shape)
        )
        return replace(value, type=replace(value.type, shape=dims))

    return replace(model, graph=replace(model.graph, inputs=tuple(map(split, model.graph.inputs))))


def element_type(value_type: ValueType | None) -> ValueType | None:
    """What is inside any sequences and optionals."""
    while isinstance(value_type, SequenceType | OptionalType):
        value_type = value_type.element
    return value_type


def declared_shape(value_type: ValueType | None) -> tuple[Dim, ...]:
    """A tensor of unknown rank is taken to be a matrix."""
    if not isinstance(tensor_type := element_type(value_type), TensorType):
        return ()
    return (None, None) if tensor_type.shape is None else tensor_type.shape
