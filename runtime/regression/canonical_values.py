"""Names, attributes and constants as single words of the canonical form.

A large float tensor is written as its norm and four fixed random projections. Rounding its values
and hashing them would not do: among millions, some value always lies on a rounding boundary.
"""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Reference
from passlens.runtime.graph.tensor import Array, SparseTensor, Tensor
from passlens.runtime.graph.type_text import parse_type
from passlens.runtime.graph.value_types import (
    MapType,
    OptionalType,
    SequenceType,
    SparseType,
    TensorType,
    ValueType,
    elem_name,
)

CONSTANT = re.compile(r"\b([a-z0-9]{3,20})\[([-\d,]*)\]\{([^{} ]*)\}", re.ASCII)
"""The element type, the shape, and values, ~sketch, #digest, or ? where they are missing."""

REFERENCE = re.compile(r"%(\w+)", re.ASCII)
"""The label of another line."""

SPELLED_OUT = 8
"""A constant of at most this many values is written in full."""

TOLERANCES = {"float32": 2**-18, "float64": 2**-40, "float16": 2**-9, "bfloat16": 2**-6}
"""Relative to a value, or to a tensor's norm. All other types are compared exactly."""

_ORDINARY = 100.0
"""Huge values, as in masks, would drown the rest, so a second sketch clips them to this."""
_BLOCK = 2**16
_ESCAPE = re.compile(r"\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\U000[0-9a-f]{5}|\\U0010[0-9a-f]{4}")
_DIM_NAME = re.compile(r"(?<=[\[,])(?!\.\.\.\])[^\d?\[\](),][^\[\](),]*(?=[\],])")
_known_contents: WeakKeyDictionary[Tensor, str] = WeakKeyDictionary()


def escape(text: str, keep: str = "") -> str:
    """`text` without any character that means something in the form, a terminal or a diff."""

    def code(match: re.Match[str]) -> str:
        n = ord(match[0])
        return f"\\x{n:02x}" if n < 256 else f"\\u{n:04x}" if n < 65536 else f"\\U{n:08x}"

    return re.sub(rf"[^\w./:+*{re.escape(keep)}-]", code, text, flags=re.ASCII)


def unescape(word: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[0][2:], 16)), word)


def attribute_word(value: Any) -> str:
    match value:
        case Tensor():
            return constant_word(value)
        case SparseTensor():
            parts = (value.shape, value.indices, value.values)
            return f"sparse{attribute_word(parts)}"
        case tuple():
            return f"[{','.join(map(attribute_word, value))}]"
        case Reference():
            return f"@{escape(value.name)}"
        case float():
            with np.errstate(over="ignore"):
                return str(np.float32(value))
        case int():
            return str(int(value))
        case bytes():
            return attribute_word(value.decode(errors="surrogateescape"))
    text = str(value)
    return f'"{escape(text)}"' if len(text) <= 200 else f"#{_digest(ascii(text).encode())}"


def type_word(value_type: ValueType | None) -> str:
    return escape(str(_with_dims(value_type, _dim_word) or "?"), keep="[](),?\\")


def word_type(word: str) -> ValueType | None:
    """The type that `type_word` spells so. None for one that is untyped, opaque or damaged."""
    names: list[str] = []

    def set_aside(name: re.Match[str]) -> str:
        names.append(unescape(name[0]))
        return f"d{len(names) - 1}"

    try:
        parsed = parse_type(unescape(_DIM_NAME.sub(set_aside, word)))
        return _with_dims(parsed, lambda dim: names[int(dim[1:])])
    except (PasslensError, IndexError, ValueError):
        return None


def _dim_word(name: str) -> str:
    """A name does not start with a digit or a dot, so that none passes for a size or for `...`."""
    word = escape(name)
    return f"\\x{ord(word[0]):02x}{word[1:]}" if re.match(r"[\d.]", word) else word


def _with_dims(value_type: ValueType | None, rename: Callable[[str], str]) -> ValueType | None:
    match value_type:
        case TensorType(shape=tuple(shape)) | SparseType(shape=tuple(shape)):
            dims = tuple(rename(dim) if isinstance(dim, str) else dim for dim in shape)
            return replace(value_type, shape=dims)
        case SequenceType() | OptionalType() | MapType():
            return replace(value_type, element=_with_dims(value_type.element, rename))
    return value_type


def is_coarse(tensor: Tensor) -> bool:
    """Whether the sketch of `tensor` allows for so much rounding that it would hide a change."""
    is_half = elem_name(tensor.elem_type) in ("float16", "bfloat16")
    return is_half and tensor.size > SPELLED_OUT and not tensor.unavailable


def constant_word(tensor: Tensor, *, exact: bool = False) -> str:
    """If `exact`, the word is that of no tensor with other bits."""
    if not exact and tensor not in _known_contents:
        _known_contents[tensor] = _contents(tensor)
    contents = f"#{tensor.digest[:16]}" if exact else _known_contents[tensor]
    return f"{elem_name(tensor.elem_type)}[{','.join(map(str, tensor.shape))}]{{{contents}}}"


def _contents(tensor: Tensor) -> str:
    if tensor.unavailable:
        return "?"
    values, name = tensor.array.reshape(-1), elem_name(tensor.elem_type)
    if values.size <= SPELLED_OUT and values.dtype.kind in "iub":
        return ",".join(str(int(value)) for value in values)
    if name not in TOLERANCES:
        if values.dtype == object:
            return f"#{_digest(ascii(values.tolist()).encode())}"
        return f"#{_digest(np.ascontiguousarray(values).view(np.uint8).data)}"
    if values.size <= SPELLED_OUT:
        shortest = np.float64 if name == "float64" else np.float32
        return ",".join(str(shortest(value)) for value in values)
    return _sketch(values, digits=16 if name == "float64" else 8)


def _digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _sketch(values: Array, digits: int) -> str:
    bits = np.random.PCG64(0)  # NumPy promises that this stream never changes.
    sums, norms = np.zeros((2, 4)), [0.0, 0.0]
    odd, any_odd, any_huge = hashlib.sha256(), False, False
    with np.errstate(all="ignore"):
        for start in range(0, values.size, _BLOCK):
            block = values[start : start + _BLOCK].astype(np.float64)
            if (places := np.flatnonzero(~np.isfinite(block))).size:
                kinds = np.nan_to_num(block[places], nan=0, posinf=1, neginf=2).astype(int)
                odd.update((3 * (start + places) + kinds).astype("<i8").tobytes())
                block[places], any_odd = 0, True
            factors = bits.random_raw(block.size).astype("<u8").view("<i2").reshape(-1, 4)
            largest = float(np.abs(block).max())
            any_huge |= largest > _ORDINARY
            both = np.stack([block, block.clip(-_ORDINARY, _ORDINARY)])
            sums += both @ (factors / 2.0**15)
            for at, scale in enumerate((largest or 1, min(largest, _ORDINARY) or 1)):
                norms[at] = math.hypot(norms[at], scale * float(np.linalg.norm(both[at] / scale)))
    groups = [",".join(f"{x:.{digits}g}" for x in (norms[at], *sums[at])) for at in (0, 1)]
    return "~" + ";".join(groups[: 1 + any_huge]) + f"#{odd.hexdigest()[:16]}" * any_odd


def constants(line: str) -> list[str]:
    return [match[0] for match in CONSTANT.finditer(line)]


def skeleton(line: str) -> str:
    """A line without its labels and its float values."""
    line = CONSTANT.sub(lambda c: f"{c[1]}[{c[2]}]" if c[1] in TOLERANCES else c[0], line)
    return REFERENCE.sub("%", line)


def same_constant(one: str, other: str) -> bool:
    """Whether two constants' words differ by no more than rounding."""
    if one == other:
        return True
    (kind, _, ours), (other_kind, _, theirs) = one[:-1].partition("{"), other[:-1].partition("{")
    tolerance = TOLERANCES.get(kind.partition("[")[0])
    if kind != other_kind or tolerance is None or (ours[:1] == "~") != (theirs[:1] == "~"):
        return False
    try:
        if ours[:1] == "~":
            return _same_sketch(ours[1:], theirs[1:], tolerance)
        pairs = list(zip(_numbers(ours), _numbers(theirs), strict=True))
    except ValueError:
        return False  # One of them is missing or damaged.
    # A value that is nearly zero may be what is left after its neighbours' size cancelled.
    scale = max((abs(a) for a, _ in pairs if abs(a) <= _ORDINARY), default=0)
    slack = scale * min(tolerance, TOLERANCES["float32"]) / 32
    return all(
        math.isclose(a, b, rel_tol=tolerance, abs_tol=slack) or (a != a and b != b)
        for a, b in pairs
    )


def _same_sketch(ours: str, theirs: str, tolerance: float) -> bool:
    (ours, _, our_odd), (theirs, _, their_odd) = ours.partition("#"), theirs.partition("#")
    for at in (0, -1):  # Without huge values, the clipped sketch is the plain one.
        left, right = _numbers(ours.split(";")[at]), _numbers(theirs.split(";")[at])
        slack = tolerance * min(left[0], right[0])
        if not all(a == b or abs(a - b) <= slack for a, b in zip(left, right, strict=True)):
            return False
    return our_odd == their_odd


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def magnitude(word: str) -> float:
    """A number that follows a float constant's values smoothly, to put like ones in order."""
    numbers = re.findall(r"-?\d+(?:\.\d+)?(?:e[+-]\d+)?", word.partition("{")[2].partition("#")[0])
    return sum(math.atan(float(x)) / math.sqrt(at) for at, x in enumerate(numbers, 2))
