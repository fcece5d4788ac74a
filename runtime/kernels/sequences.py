"""Sequences, which are lists of arrays, and optionals, which are None when empty."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import axis_index, integers
from passlens.runtime.kernels.layout import concat, split_into
from passlens.runtime.kernels.registry import Array, kernel


def _position(sequence: list[Array], position: Array, *, or_end: bool = False) -> int:
    at = int(position.item())
    if not -len(sequence) <= at < len(sequence) + or_end:
        raise ValueError(f"position {at} is outside a sequence of {len(sequence)}")
    return at + len(sequence) if at < 0 else at


@kernel("SequenceEmpty", since=11)
def sequence_empty(*, dtype: int = 1) -> list[Array]:
    """`dtype` only declares the type: a list without elements is the same for all."""
    return []


@kernel("SequenceConstruct", since=11)
def sequence_construct(*tensors: Array) -> list[Array]:
    return list(tensors)


@kernel("SequenceLength", since=11)
def sequence_length(sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


@kernel("SequenceAt", since=11)
def sequence_at(sequence: list[Array], position: Array) -> Array:
    return sequence[_position(sequence, position)]


@kernel("SequenceInsert", since=11)
def sequence_insert(
    sequence: list[Array], tensor: Array, position: Array | None = None
) -> list[Array]:
    at = len(sequence) if position is None else _position(sequence, position, or_end=True)
    return [*sequence[:at], tensor, *sequence[at:]]


@kernel("SequenceErase", since=11)
def sequence_erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    at = _position(sequence, np.array(-1) if position is None else position)
    return sequence[:at] + sequence[at + 1 :]


@kernel("SplitToSequence", since=11)
def split_to_sequence(
    x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Array]:
    if split is not None and split.ndim:
        return split_into(x, integers(split), axis)
    length, each = x.shape[axis_index(axis, x.ndim)], 1 if split is None else split.item()
    if each < 1:
        raise ValueError(f"cannot split into parts of size {each}")
    parts = split_into(x, [min(each, length - start) for start in range(0, length, each)], axis)
    return [part.squeeze(axis) for part in parts] if split is None and not keepdims else parts


@kernel("ConcatFromSequence", since=11, fresh=True)
def concat_from_sequence(sequence: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    if not sequence:
        raise ValueError("the sequence is empty")
    if not new_axis:
        return concat(*sequence, axis=axis)
    check_allocation((len(sequence), *sequence[0].shape), sequence[0].dtype)
    return np.stack(sequence, axis)


@kernel("Optional", since=15)
def optional(value: Any = None, *, type: Any = None) -> Any:
    """`type` only declares what an empty optional would hold."""
    return value


@kernel("OptionalHasElement", since=15)
def optional_has_element(value: Any = None) -> Array:
    return np.array(value is not None)


@kernel("OptionalGetElement", since=15)
def optional_get_element(value: Any) -> Any:
    if value is None:
        raise ValueError("the optional is empty")
    return value
