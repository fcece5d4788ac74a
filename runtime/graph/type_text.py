"""Reading types and shapes from the text that passlens shows them as."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable
from typing import Any

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.value_types import (
    Dim,
    MapType,
    OptionalType,
    SequenceType,
    Shape,
    SparseType,
    TensorType,
    ValueType,
    to_elem_type,
)
from passlens.runtime.limits import NESTING

_TENSOR = re.compile(r"(\w+)\s*(\[.*\])?", re.DOTALL)
_WRAPPED = re.compile(r"(sequence|seq|optional|sparse|map)\s*\((.*)\)", re.DOTALL)
_COMMA = re.compile(r",(?![^()]*\))")
"""One between dimensions, and not inside a name such as `Min(512, n)`."""
_FORMULA = re.compile(r"(?:\(|\d+\s*[-+*/]+\s*)+[^\W\d]")
"""Exporters name sizes `2*n` or `(n + 1)//2`. But `3x224` is a slip of the hand."""


def to_type(spec: Any, shape: Iterable[Any] | str | None = None) -> ValueType:
    """A type from its text, or from an element type and a shape."""
    if spec is None:
        raise ModelError('The element type is missing. Give one such as "float32".')
    if shape is not None:
        return TensorType(to_elem_type(spec), to_shape(shape))
    if isinstance(spec, ValueType):
        return spec
    return parse_type(spec) if isinstance(spec, str) else TensorType(to_elem_type(spec))


def parse_type(text: str, depth: int = 0) -> ValueType:
    """The type that `str` shows as `text`, such as `sequence(float32[batch,3])`."""
    NESTING.check(depth, "The nesting of a type")
    if match := _TENSOR.fullmatch(text.strip()):
        shape = None if match[2] in (None, "[...]") else to_shape(match[2])
        return TensorType(to_elem_type(match[1]), shape)
    if match := _WRAPPED.fullmatch(text.strip()):
        kind, inside = match.groups()
        if kind == "map":
            key, _, inside = inside.partition(",")
            return MapType(to_elem_type(key.strip()), parse_type(inside, depth + 1))
        element = parse_type(inside, depth + 1)
        if kind != "sparse":
            return OptionalType(element) if kind == "optional" else SequenceType(element)
        if isinstance(element, TensorType):
            return SparseType(element.elem_type, element.shape)
    raise ModelError(
        f'"{text}" is not a type. Write one as float32[batch,3], sequence(int64[?]), '
        "optional(float32[2]), sparse(float32[9,9]) or map(string, float32[])."
    )


def to_shape(shape: Iterable[Any] | str) -> Shape:
    """A shape from its dimensions, or from text such as `[batch, 3, ?]`."""
    if isinstance(shape, str):
        inside = shape.strip().removeprefix("[").removesuffix("]").strip().removesuffix(",")
        shape = _COMMA.split(inside) if inside else ()
    if not isinstance(shape, Iterable):
        raise ModelError(f'{shape!r} is not a shape. Give a list such as ["batch", 3].')
    return tuple(map(to_dim, shape))


def to_dim(dim: Any) -> Dim:
    """A size, a symbolic name, or None for -1 and "?"."""
    if isinstance(dim, str):
        dim = dim.strip()
        is_formula = _FORMULA.match(dim) and "," not in dim and dim.count("(") == dim.count(")")
        if is_formula or re.match(r"[^\W\d]", dim):
            return str(dim)
    if dim is None or dim == "?":
        return None
    try:
        size = int(dim) if isinstance(dim, str) else operator.index(dim)
    except (TypeError, ValueError):
        raise ModelError(f'"{dim}" is not a dimension. Give a whole number, a name or ?.') from None
    if size < -1:
        raise ModelError(f"A dimension is -1 (symbolic) or larger, not {size}.")
    if size >= 2**63:
        raise ModelError(f"The dimension {size} is larger than ONNX can store.")
    return None if size == -1 else size
