"""Generating random inputs that are valid for a model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import (
    Dim,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
)
from passlens.runtime.inputs.roles import Role, input_roles
from passlens.runtime.inputs.sizes import settled_sizes
from passlens.runtime.limits import MB, TENSOR_MB
from passlens.runtime.operators.shapes.facts import is_placeholder
from passlens.runtime.operators.shapes.sizes import Size
from passlens.runtime.rewriting.workspace import Workspace

IMAGE_SIDE, SEQUENCE_LENGTH = 64, 16


def dim_name(dim: Dim, axis: int) -> str:
    """Sizes that have no name are called by their axis, so those of several inputs agree."""
    return str(dim) if dim and not is_placeholder(str(dim)) else f"axis{axis}"


def symbolic_axes(model: Model) -> dict[str, tuple[int, int]]:
    """Each free size of the inputs, with the axis and the rank at which it first appears."""
    found: dict[str, tuple[int, int]] = {}
    for value in model.graph.required_inputs:
        shape = _declared_shape(value.type)
        for axis, dim in enumerate(shape):
            if not isinstance(dim, int):
                for term in _terms(dim_name(dim, axis)):
                    if not term.isdecimal():
                        found.setdefault(term, (axis, len(shape)))
    return found


def is_batch(name: str, axis: int) -> bool:
    return "batch" in name.lower() or (axis == 0 and "seq" not in name.lower())


@derived
def required_sizes(model: Model) -> dict[str, int]:
    """The free dimensions that the model's weights settle, with the size that each must have."""
    if not (free := symbolic_axes(model)):
        return {}
    graph = Workspace(model)
    names = {
        size.atom: dim_name(dim, axis)
        for value in model.graph.required_inputs
        for axis, (dim, size) in enumerate(
            zip(_declared_shape(value.type), graph.facts(value.name).shape or (), strict=False)
        )
        if isinstance(size, Size) and size.atom and dim_name(dim, axis) in free
    }
    return settled_sizes(graph, names)


def symbolic_dims(model: Model) -> dict[str, int]:
    """A default size for each free dimension of the inputs."""
    return {
        name: 1 if is_batch(name, axis) else IMAGE_SIDE if rank >= 4 else SEQUENCE_LENGTH
        for name, (axis, rank) in symbolic_axes(model).items()
    } | required_sizes(model)


def input_shape(value: Value, dims: Mapping[str, int]) -> tuple[int, ...]:
    """The declared shape with `dims` filled in; a size that `dims` lacks is 1."""

    def size(name: str) -> int:
        if name in dims:
            return dims[name]
        return sum(int(term) if term.isdecimal() else dims.get(term, 1) for term in _terms(name))

    return tuple(
        dim if isinstance(dim, int) else size(dim_name(dim, axis))
        for axis, dim in enumerate(_declared_shape(value.type))
    )


def dims_of(model: Model, feeds: Mapping[str, Any]) -> dict[str, int]:
    """The free sizes that the arrays in `feeds` settle."""
    free = symbolic_axes(model)
    return {
        dim_name(dim, axis): size
        for value in model.graph.inputs
        if isinstance(array := feeds.get(value.name), np.ndarray)
        for axis, (dim, size) in enumerate(
            zip(_declared_shape(value.type), array.shape, strict=False)
        )
        if not isinstance(dim, int) and dim_name(dim, axis) in free
    }


def integer_range(model: Model, name: str) -> tuple[int, int]:
    """The lowest valid value of an integer input, and one past the highest."""
    role = input_roles(model).get(name)
    return (role.low, role.high) if role else (0, 2)


def generate_inputs(
    model: Model,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    *,
    given: Mapping[str, Any] | None = None,
    positive: bool = False,
    empty_row: bool = False,
) -> dict[str, Any]:
    """The `given` inputs, and a seeded value for every other one that has no default.

    Floats are standard normal, or between 0.1 and 1 if `positive`. A mask's rows after the first
    end in padding, and with `empty_row` its last row is all padding.
    """
    feeds, sizes = dict(given or {}), symbolic_dims(model)
    for name, size in (dims or {}).items():
        if name not in sizes:
            raise unknown_name("symbolic dimension", name, sizes)
        if size < 0:
            raise PasslensError(f'The dimension "{name}" cannot have the size {size}.')
    sizes |= {**(dims or {}), **dims_of(model, feeds)}
    rng, roles = np.random.default_rng(seed), input_roles(model)
    for value in model.graph.required_inputs:
        if value.name in feeds:
            continue
        tensor_type, shape = _tensor_type(value.type), input_shape(value, sizes)
        if tensor_type is None or not tensor_type.elem_type:
            raise PasslensError(f'Values cannot be made up for "{value.name}", a {value.type}.')
        TENSOR_MB.check(8 * math.prod(shape) / MB, f'The input "{value.name}" {list(shape)}')
        role, dtype = roles.get(value.name), tensor_type.dtype
        if role is None:
            values = _free_values(rng, shape, dtype, positive)
        elif role.kind == "mask":
            values = _mask(rng, shape, empty_row)
        elif role.kind == "length":
            values = _lengths(rng, shape, _longest(model, sizes, role))
        elif role.kind == "switch":
            values = np.full(shape, role.low + seed % 2)
        else:
            values = rng.integers(role.low, role.high, shape)
        feeds[value.name] = _wrap(np.asarray(values).astype(dtype), value.type)
    return feeds


def _free_values(
    rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any], positive: bool
) -> Array:
    if dtype.kind == "O":
        return np.asarray(rng.choice(["the", "graph", "of", "a", "model"], shape))
    if dtype.kind in "iub":
        return rng.integers(0, 2, shape)
    return rng.uniform(0.1, 1, shape) if positive else rng.normal(size=shape)


def _lengths(rng: np.random.Generator, shape: tuple[int, ...], longest: int) -> Array:
    """The first row is full, as in a batch that is padded to its longest member."""
    lengths = rng.integers(1, max(longest, 2), math.prod(shape))
    lengths[:1] = longest
    return lengths.reshape(shape)


def _mask(rng: np.random.Generator, shape: tuple[int, ...], empty_row: bool) -> Array:
    lengths = _lengths(rng, shape[:-1], shape[-1]).reshape(-1, 1)
    if empty_row:
        lengths[-1:] = 0
    return np.reshape(np.arange(shape[-1]) < lengths, shape)


def _longest(model: Model, sizes: Mapping[str, int], role: Role) -> int:
    """A length must fit the sequences that it measures."""
    free = [sizes[n] for n, (axis, _) in symbolic_axes(model).items() if not is_batch(n, axis)]
    shapes = [input_shape(value, sizes) for value in model.graph.required_inputs]
    return min(free or [shape[1] for shape in shapes if len(shape) > 1] or [role.high - 1])


def _terms(name: str) -> list[str]:
    """Exporters name some sizes as sums, such as "past + sequence"."""
    return [term.strip() for term in name.split("+")] if "+" in name else [name]


def _tensor_type(value_type: ValueType | None) -> TensorType | None:
    while isinstance(value_type, SequenceType | OptionalType):
        value_type = value_type.element
    return value_type if isinstance(value_type, TensorType) else None


def _declared_shape(value_type: ValueType | None) -> tuple[Dim, ...]:
    tensor_type = _tensor_type(value_type)
    if tensor_type is None:
        return ()
    return (None, None) if tensor_type.shape is None else tensor_type.shape


def _wrap(array: Array, value_type: ValueType | None) -> Any:
    if isinstance(value_type, SequenceType):
        return [_wrap(array, value_type.element), _wrap(np.flip(array), value_type.element)]
    return _wrap(array, value_type.element) if isinstance(value_type, OptionalType) else array
