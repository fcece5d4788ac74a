"""What is certain about a value before the model runs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import TensorProto

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.graph.value_types import TensorType, ValueType, format_shape
from passlens.runtime.operators.shapes.sizes import Amount, Size, product, symbol

Entry: TypeAlias = Amount | None
"""A dimension or an element; None where it is unknown."""
Entries: TypeAlias = Sequence[Entry]

MOST_ELEMENTS = 64
"""The elements of larger tensors are not followed: those are data, not shapes."""
INDEX_TYPES = (TensorProto.INT64, TensorProto.INT32)

_PLACEHOLDERS = frozenset({"?", "*", "-1", "none", "null", "unk", "unknown", "dyn", "dynamic"})


class Facts(NamedTuple):
    elem_type: int = 0
    shape: tuple[Entry, ...] | None = None
    """Inference names every dimension that it cannot work out, so it leaves no None here."""
    elements: tuple[Entry, ...] | None = None
    """The flattened contents of a small tensor of whole numbers."""
    tensor: Tensor | None = None
    """Set for a constant."""
    container: ValueType | None = None
    """The type of a value that is not a tensor."""
    unwrapped: tuple[Entry, ...] | None = None
    """Where int32 arithmetic may overflow: what `elements` would be if it did not."""

    @classmethod
    def of_tensor(cls, tensor: Tensor) -> Facts:
        if tensor.unavailable:
            return cls(tensor.elem_type, tensor.shape)
        followed = tensor.elem_type in (*INDEX_TYPES, TensorProto.BOOL)
        elements = None
        if followed and tensor.size <= MOST_ELEMENTS:
            with contextlib.suppress(ModelError):  # A damaged tensor still has a type.
                elements = tuple(map(int, tensor.array.flat))
        return cls(tensor.elem_type, tensor.shape, elements, tensor)

    @classmethod
    def of_type(cls, declared: ValueType | None) -> Facts:
        """Takes dimensions of one name to be equal, unless the name only says "not fixed"."""
        if not isinstance(declared, TensorType):
            return cls(container=declared)
        if declared.shape is None:
            return cls(declared.elem_type)
        return cls(declared.elem_type, tuple(map(_declared_size, declared.shape)))

    @property
    def type(self) -> ValueType | None:
        if self.container or not (self.elem_type or self.shape is not None):
            return self.container
        if self.shape is None:
            return TensorType(self.elem_type)
        dims = (dim.name if isinstance(dim, Size) else dim for dim in self.shape)
        return TensorType(self.elem_type, tuple(dims))

    @property
    def shown_type(self) -> ValueType | None:
        """Without the names that inference made up, which mean nothing to a reader."""
        if self.container or self.shape is None:
            return self.type
        return TensorType(self.elem_type, tuple(map(_shown, self.shape)))

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        fixed = tuple(dim for dim in self.shape or () if isinstance(dim, int))
        return fixed if fixed == self.shape else None

    @property
    def without_overflow(self) -> Facts:
        return self._replace(elements=self.unwrapped, unwrapped=None) if self.unwrapped else self

    @property
    def is_small(self) -> bool:
        shape = self.fixed_shape
        return shape is not None and max((*shape, math.prod(shape))) <= MOST_ELEMENTS


UNKNOWN = Facts()
Inferred: TypeAlias = Entries | Sequence[Facts]


def is_placeholder(name: str) -> bool:
    """Whether exporters give `name` to any unknown size, without meaning that those are equal."""
    return name.strip().lower() in _PLACEHOLDERS


def _declared_size(dim: int | str | None) -> Entry:
    if isinstance(dim, str):
        return None if is_placeholder(dim) else symbol(dim)
    return dim


class UnknownError(Exception):
    """Something that an inference needs is not known."""


# An invalid node trips a rule in one of these ways, and then nothing is known of its results.
FAILURES = (UnknownError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(slots=True)
class Call:
    """A node with the facts about its inputs. Asking for what is unknown raises UnknownError."""

    node: Node
    inputs: Sequence[Facts]
    opset: int
    result: Facts = field(default=UNKNOWN)
    """The type and shape of the first output, for the rules that work out its elements or cost."""
    rejection: str = ""

    def reject(self, reason: str) -> None:
        """Say why no run of the node can succeed, as in "gets 3 channels". The rule carries on."""
        self.rejection = self.rejection or reason

    def check_broadcast(self, position: int, target: Entries | None) -> None:
        """The input, if there is one, must stretch to `target`."""
        shape = self.inputs[position].shape if self.has(position) else None
        if shape and target:
            pairs = zip(reversed(shape), reversed(target), strict=False)
            if any(size != 1 and differ(size, wanted) for size, wanted in pairs):
                given = f'"{self.node.inputs[position]}", {show_shape(shape)}'
                self.reject(f"cannot broadcast {given}, to {show_shape(target)}")

    def has(self, position: int) -> bool:
        return bool(self.node.input(position))

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.node.attributes.get(attribute, default)

    def shape(self, position: int = 0) -> list[Amount]:
        shape = self.inputs[position].shape
        if shape is None:
            raise UnknownError
        return list(shape)  # type: ignore[arg-type]

    def result_size(self) -> Amount:
        if self.result.shape is None:
            raise UnknownError
        return product(list(self.result.shape))  # type: ignore[arg-type]

    def axis(self, default: int, rank: int) -> int:
        return normal_axes([self.get("axis", default)], rank)[0]

    def array(self, position: int = 0) -> Array:
        """The entries of a small input, as an array of objects."""
        facts = self.inputs[position]
        if not facts.is_small:
            raise UnknownError
        shape = facts.fixed_shape or ()
        if facts.elements is None:
            return np.full(shape, None, object)
        return np.array(facts.elements, object).reshape(shape)

    def entries(self, name: str, position: int, omitted: Entries | None = None) -> list[Entry]:
        """A list that is the attribute `name` in old opsets, and an input in new ones."""
        if name in self.node.attributes:
            return list(self.node.attributes[name])
        if self.has(position):
            return list(self.inputs[position].elements or self.array(position).flat)
        if omitted is None:
            raise UnknownError
        return list(omitted)

    def integers(self, name: str, position: int, omitted: Entries | None = None) -> list[int]:
        entries = self.entries(name, position, omitted)
        integers = [entry for entry in entries if isinstance(entry, int)]
        if len(integers) < len(entries):
            raise UnknownError
        return integers


def normal_axes(axes: Sequence[int], rank: int) -> list[int]:
    if any(not -rank <= axis < rank for axis in axes):
        raise ValueError("an axis is out of range")
    return [axis % rank for axis in axes]


def differ(a: Entry, b: Entry) -> bool:
    """Whether two sizes are unequal in every run."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def show_shape(shape: Entries) -> str:
    return format_shape(tuple(map(_shown, shape)))


def _shown(dim: Entry) -> int | str | None:
    if not isinstance(dim, Size):
        return dim
    return None if "?" in (text := str(dim)) else text
