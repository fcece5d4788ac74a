"""Runs two models on the same inputs though their names, sizes or element types differ."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from passlens.runtime.diff.structure import ModelDiff
from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import Dim, Shape, TensorType
from passlens.runtime.inputs.fitting import integer_limits
from passlens.runtime.operators.shapes.facts import is_placeholder


@dataclass(frozen=True)
class Adapter:
    """Lets a second model stand in for a first. Inputs go by the first model's names."""

    names: Mapping[str, str] = field(default_factory=dict)
    """The inputs that the second model calls by another name."""
    types: Mapping[str, TensorType] = field(default_factory=dict)
    """The inputs that it takes with another element type."""
    outputs: Sequence[str] = ()
    """Its outputs in the first model's order. If empty, names and order must be the same."""

    def held_by_both(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The first model's `feeds`, moved to the nearest values that the second type has too."""
        return {
            name: _cast(self._retyped(name, value), value.dtype) if name in self.types else value
            for name, value in feeds.items()
        }

    def for_second(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        return {self.names.get(name, name): self._retyped(name, feeds[name]) for name in feeds}

    def _retyped(self, name: str, values: Any) -> Any:
        if not (wanted := self.types.get(name)):
            return values
        if limits := integer_limits(wanted.elem_type):
            is_whole = values.dtype.kind in "iu"  # float64 would round large ones.
            values = (values if is_whole else np.rint(values.astype(np.float64))).clip(*limits)
        return _cast(values, wanted.dtype)


def interface_mismatch(before: Model, after: Model) -> str:
    """Inputs are given by name, so only the order of the outputs counts."""
    old, new = (sorted(f'"{v.name}"' for v in m.graph.required_inputs) for m in (before, after))
    kind = "inputs"
    if old == new:
        old, new = ([f'"{v.name}"' for v in m.graph.outputs] for m in (before, after))
        kind = "outputs"
    if old == new:
        return ""
    return f"The {kind} are {', '.join(new) or 'none'}, not {', '.join(old) or 'none'}."


def adapt(diff: ModelDiff) -> tuple[Model, Adapter]:
    """The first model with the sizes fixed that the second fixes, and an adapter for the second.

    Raises PasslensError if no values suit both.
    """
    first, second, matching = diff.a, diff.b, diff.matching
    names, outputs = {}, []
    if (
        {value.name for value in first.graph.required_inputs} <= matching.inputs.keys()
        and {value.name for value in second.graph.required_inputs} <= {*matching.inputs.values()}
        and len({value.name for value in second.graph.outputs}) == len(matching.outputs)
        and all(value.name in matching.outputs for value in first.graph.outputs)
    ):
        names = {ours: other for ours, other in matching.inputs.items() if ours != other}
        outputs = [matching.outputs[value.name] for value in first.graph.outputs]
    theirs = {value.name: value.type for value in second.graph.inputs}
    pairs = {
        value.name: (value.type, other)
        for value in first.graph.inputs
        if isinstance(value.type, TensorType)
        and isinstance(other := theirs.get(names.get(value.name, value.name)), TensorType)
    }
    for name, (ours, other) in pairs.items():
        cannot_cast = _is_retyped(ours, other) and {ours.dtype.kind, other.dtype.kind} & {"O", "c"}
        ranks = {len(shape) for shape in (ours.shape, other.shape) if shape is not None}
        if cannot_cast or len(ranks) > 1:
            raise _unsuited(name, ours, other)
    shapes = _common_shapes(pairs)
    inputs = tuple(
        replace(value, type=replace(pairs[value.name][0], shape=shapes[value.name]))
        if value.name in shapes
        else value
        for value in first.graph.inputs
    )
    if inputs != first.graph.inputs:
        first = replace(first, graph=replace(first.graph, inputs=inputs))
    types = {name: b for name, (a, b) in pairs.items() if _is_retyped(a, b)}
    return first, Adapter(names, types, outputs)


def _common_shapes(pairs: Mapping[str, tuple[TensorType, TensorType]]) -> dict[str, Shape]:
    """A size that is fixed spreads to every axis that either model calls by the same name."""
    shapes = {
        name: (list(ours.shape or [None] * len(other.shape)), list(other.shape))
        for name, (ours, other) in pairs.items()
        if other.shape is not None
    }

    def fix(side: int, shape: list[Dim], axis: int, size: int) -> None:
        dim, shape[axis] = shape[axis], size
        if isinstance(dim, str) and not is_placeholder(dim):
            for both in shapes.values():
                both[side][:] = (size if other == dim else other for other in both[side])

    is_spreading = True
    while is_spreading:
        is_spreading = False
        for name, both in shapes.items():
            for axis, dims in enumerate(zip(*both, strict=True)):
                sizes = {dim for dim in dims if isinstance(dim, int)}
                if len(sizes) > 1:
                    raise _unsuited(name, *pairs[name])
                if sizes and dims[0] != dims[1]:
                    free = int(isinstance(dims[0], int))
                    fix(free, both[free], axis, sizes.pop())
                    is_spreading = True
    return {name: tuple(ours) for name, (ours, _) in shapes.items()}


def _unsuited(name: str, ours: TensorType, other: TensorType) -> PasslensError:
    return PasslensError(
        f'No values suit both models: "{name}" is {ours} in one and {other} in the other.'
    )


def _is_retyped(ours: TensorType, other: TensorType) -> bool:
    return bool(ours.elem_type and other.elem_type) and ours.elem_type != other.elem_type


def _cast(values: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):  # What overflows float16 is infinite for both models.
        return np.asarray(values).astype(dtype)
