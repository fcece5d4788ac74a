"""Generating random inputs that are valid for a model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import (
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
    to_dtype,
)
from passlens.runtime.inputs.dimensions import (
    Dims,
    declared_shape,
    dim_kinds,
    dims_of,
    input_shape,
    symbolic_axes,
)
from passlens.runtime.inputs.roles import Role, input_roles
from passlens.runtime.inputs.sized_graph import dimension_symbol, evaluate
from passlens.runtime.inputs.sizes import size_relations
from passlens.runtime.inputs.values import WORDS, Style, draw, in_order
from passlens.runtime.limits import MB, TENSOR_MB

PLAIN = Style()


def symbolic_dims(model: Model) -> dict[str, int]:
    """A default size for each free dimension of the inputs."""
    return dict(size_relations(model).defaults)


def integer_range(model: Model, name: str) -> tuple[int, int]:
    """The lowest valid value of an integer input, and one past the highest."""
    return _bounds(input_roles(model)[name], symbolic_dims(model))


def generate_inputs(
    model: Model,
    dims: Dims | None = None,
    seed: int = 0,
    *,
    given: Mapping[str, Any] | None = None,
    style: Style = PLAIN,
    choices: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The `given` inputs, and a seeded value for every other one that has no default.

    Sizes that neither `dims` nor `given` settle follow from those that they do. An optional input
    that is given as None is left out. `choices` is one of `switch_settings`.
    """
    feeds, relations = dict(given or {}), size_relations(model)
    if not isinstance(dims, Mapping | None):
        raise PasslensError("Give the sizes as a mapping from each dimension's name to its size.")
    for name, size in (dims or {}).items():
        if name not in relations.defaults:
            raise unknown_name("symbolic dimension", name, relations.defaults)
        if not isinstance(size, Integral) or size < 0:
            raise PasslensError(f'The dimension "{name}" cannot have the size {size!r}.')
    sizes = relations.complete({**(dims or {}), **dims_of(model, feeds)})
    rng, required = np.random.default_rng(seed), model.graph.required_inputs
    for value in model.graph.inputs:
        if value in required and value.name not in feeds:
            cases = input_roles(model)[value.name].cases
            choice = (choices or {}).get(value.name, cases[seed % 2] if cases else ...)
            maker = _Maker(model, value, rng, sizes, style, choice)
            feeds[value.name] = maker.make(value.type, input_shape(value, sizes))
        elif value not in required and feeds.get(value.name, ...) is None:
            del feeds[value.name]
    return feeds


@dataclass
class _Maker:
    """Makes the value of one input."""

    model: Model
    value: Value
    rng: np.random.Generator
    sizes: Dims
    style: Style
    choice: Any

    def make(self, value_type: ValueType | None, shape: tuple[int, ...]) -> Any:
        name = self.value.name
        role = input_roles(self.model)[name]
        match value_type:
            case OptionalType(element):
                return None if self.choice is None else self.make(element, shape)
            case SequenceType(element):
                return [self.make(element, member) for member in self._member_shapes(shape)]
            case MapType(key_type, TensorType(elem_type)) if elem_type:
                plain = WORDS if to_dtype(key_type).kind == "O" else range(len(WORDS))
                keys = role.categories.get(None, plain)
                values = draw(
                    self.rng, (len(keys),), to_dtype(elem_type), Role("data"), self.style, (1, 5)
                )
                return dict(zip(keys, values.tolist(), strict=True))
            case TensorType(elem_type) if elem_type:
                TENSOR_MB.check(8 * math.prod(shape) / MB, f'The input "{name}" {list(shape)}')
                if role.kind == "switch":
                    return np.full(shape, self.choice, value_type.dtype)
                bounds = (
                    (1, self._longest() + 1) if role.kind == "length" else _bounds(role, self.sizes)
                )
                values = draw(self.rng, shape, value_type.dtype, role, self.style, bounds)
                return self._sorted(values) if role.kind in ("data", "index") else values
        raise PasslensError(f'Values cannot be made up for "{name}", a {self.value.type}.')

    def _sorted(self, values: Array) -> Array:
        for axis in symbolic_axes(self.model).get(self.style.sorted_along, ()):
            if axis.input == self.value.name:
                values = in_order(values, axis.position, falling=self.style.falling)
        return values

    def _member_shapes(self, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        if self.style.ragged is None:
            return [shape, shape]
        declared = declared_shape(self.value.type)
        free = [axis for axis, dim in enumerate(declared) if not isinstance(dim, int)]
        return [
            tuple(
                size + more * (axis in free[self.style.ragged]) for axis, size in enumerate(shape)
            )
            for more in (1, 0, 2)
        ]

    def _longest(self) -> int:
        """A length must fit the sequences that it measures."""
        lengths = [name for name, kind in dim_kinds(self.model).items() if kind != "batch"]
        shapes = [input_shape(value, self.sizes) for value in self.model.graph.required_inputs]
        second_axes = [shape[1] for shape in shapes if len(shape) > 1]
        return min([self.sizes[name] for name in lengths] or second_axes or [4])


def _bounds(role: Role, sizes: Dims) -> tuple[int, int]:
    values = {dimension_symbol(name): size for name, size in sizes.items()}
    low, high = (int(evaluate(bound, values)) for bound in (role.low, role.high))
    return low, max(high, low + 1)
