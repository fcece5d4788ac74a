"""What the rules for com.microsoft share."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from passlens.runtime.operators.families import family
from passlens.runtime.operators.registry import MICROSOFT, shape_rule
from passlens.runtime.operators.shapes.facts import (
    Call,
    Entries,
    Entry,
    Facts,
    Inferred,
    UnknownError,
)
from passlens.runtime.operators.shapes.rules import typed

ExtensionRule = Callable[[Call], Inferred]


def microsoft(names: str) -> str:
    return " ".join(f"{MICROSOFT}.{name}" for name in names.split())


def operator(names: str, colour: str) -> Callable[[ExtensionRule], ExtensionRule]:
    """Register the shape rule of these operators, and their family."""
    family(colour, microsoft(names))
    return shape_rule(microsoft(names))


def sizes(call: Call, position: int, rank: int) -> list[Entry]:
    """The shape of an input that can only have `rank`, known or not."""
    shape = call.inputs[position].shape
    if shape is not None and len(shape) != rank:
        call.reject(f'needs "{call.node.inputs[position]}" to have rank {rank}')
    return [None] * rank if shape is None else list(shape)


def typed_at_least(elem_type: int, shape_of: Callable[[Call], Entries], call: Call) -> Inferred:
    """The element type holds even where the shape is unknown."""
    with suppress(UnknownError):
        return typed(elem_type, shape_of(call))
    return [Facts(elem_type)]
