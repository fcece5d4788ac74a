"""Inferring the role of an integer input from its uses, so that generated values are valid."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from onnx import TensorProto

from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model, Node, Value
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.rewriting.workspace import Workspace

_KEEPS_VALUES = frozenset(
    {"Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Slice"}
    | {"Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
_RECURRENT = ("RNN", "GRU", "LSTM")


@dataclass(frozen=True)
class Role:
    kind: Literal["index", "mask", "length", "switch", "number"]
    low: int
    high: int
    """One past the largest valid value."""


@derived
def input_roles(model: Model) -> dict[str, Role]:
    """The role of each integer or Boolean input, and of each float one that is a mask."""
    graph = Workspace(model)
    return {value.name: role for value in model.graph.inputs if (role := _role(graph, value))}


def _role(graph: Workspace, value: Value) -> Role | None:
    if not isinstance(value.type, TensorType) or not value.type.elem_type:
        return None
    dtype, rank, name = value.type.dtype, len(value.type.shape or ()), value.name.lower()
    if dtype.kind not in "iub":
        return Role("mask", 0, 2) if "mask" in name and rank == 2 and dtype.kind == "f" else None
    if dtype.kind == "b":
        return Role("mask" if "mask" in name and rank else "number", 0, 2)

    uses = list(_uses(graph, value.name))
    largest = 2 ** (8 * dtype.itemsize - (dtype.kind == "i"))
    if rows := [size for use in uses if (size := _table_size(*use))]:
        return Role("index", 0, min(*rows, largest))
    if rank and ("mask" in name or (rank > 1 and any(_is_flag(*use) for use in uses))):
        return Role("mask", 0, 2)
    recurrent = any(node.op in _RECURRENT and at == 4 for _, node, at in uses)
    if rank <= 1 and (recurrent or re.search(r"len(s|gths?)?$", name)):
        return Role("length", 1, 5)
    if any(node.op.startswith("Gather") and at == 1 for _, node, at in uses):
        return Role("index", 0, 2)  # The table's size is not known, so stay at its start.
    cases = [case for use in uses if (case := _compared_with(*use)) is not None]
    if cases and value.type.shape in ((), (1,)):  # Such as a sample rate that picks a branch.
        return Role("switch", cases[0], min(cases[0] + 2, largest))
    if dtype.itemsize == 1:  # Pixels or quantized values.
        return Role("number", largest - 256, largest)
    return Role("number", 1, 5)  # Safe as a divisor, a trip count or a size.


def _uses(root: Workspace, name: str) -> Iterator[tuple[Workspace, Node, int]]:
    """Each node and input position that the values of `name` reach unchanged."""
    pending, seen = [(root, name)], set()
    while pending:
        graph, name = pending.pop()
        if (graph.scope, name) in seen:
            continue
        seen.add((graph.scope, name))
        for node in graph.consumers(name):
            for key, inner in node.subgraphs.items():
                if name in inner.captures:
                    pending.append((graph.enter(node, key), name))
            for at in (at for at, read in enumerate(node.inputs) if read == name):
                yield graph, node, at
                carried = at == 0 or node.op == "Concat"
                if (carried and node.op in _KEEPS_VALUES) or (at and node.op == "Where"):
                    pending += [(graph, output) for output in node.outputs]


def _table_size(graph: Workspace, node: Node, position: int) -> int | None:
    if node.op == "OneHot" and position == 0:
        depth = graph.constant(node.input(1))
        return None if depth is None or depth.size != 1 else int(depth.item())
    if position != 1 or node.op not in ("Gather", "GatherElements", "ScatterElements"):
        return None
    shape, axis = graph.shape(node.input(0)) or (), node.attributes.get("axis", 0)
    size = shape[axis] if isinstance(axis, int) and -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) else None


def _compared_with(graph: Workspace, node: Node, position: int) -> int | None:
    other = graph.constant(node.input(1 - position)) if node.op == "Equal" else None
    if other is None or other.size != 1 or other.dtype.kind not in "iu":
        return None
    return int(other.item())


def _is_flag(graph: Workspace, node: Node, position: int) -> bool:
    """Cast to Boolean, or subtracted from one: the two ways in which masks are read."""
    if node.op == "Sub" and position == 1:
        minuend = graph.constant(node.input(0))
        return minuend is not None and minuend.size == 1 and bool(minuend.item() == 1)
    return node.op == "Cast" and node.attributes.get("to") == TensorProto.BOOL
