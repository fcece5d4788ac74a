"""Drops nodes that only enlarge an operand, which its readers would do by themselves."""

from __future__ import annotations

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.operators.shapes.rules import BROADCASTING, broadcast_shapes
from passlens.runtime.operators.shapes.sizes import Amount
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_names, show_tensor
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace


@rule(op(("Expand", "Unsqueeze", "Reshape"), "x", ...))
def leave_to_broadcasting(match: Match) -> Patch | None:
    """Elementwise operators repeat an operand, or add leading axes to it, as the others need."""
    graph, node, x = match.graph, match.root, match.value("x")
    (result,) = node.outputs
    before, after = _shape(graph, x), _shape(graph, result)
    if before is None or after is None:
        return None
    if node.op != "Expand" and after != [1] * (len(after) - len(before)) + before:
        return None
    if not (readers := _broadcasting_readers(graph, result, before)):
        return None
    reason = f'{readers} can broadcast "{x}" without {node}.'
    return Patch(reason, remove=[node], rewire={result: x})


@rule(op("ConstantOfShape"))
def fill_by_broadcasting(match: Match) -> Patch | None:
    """Beside an operand that has the shape already, one number does for a tensor full of it."""
    graph, node = match.graph, match.root
    (result,), fill = node.outputs, node.attributes.get("value")
    if not (readers := _broadcasting_readers(graph, result, [])):
        return None
    number = np.zeros((), np.float32) if fill is None else fill.array.reshape(())
    reason = f"{readers} can broadcast {show_tensor(number)} without {node}."
    return Patch(reason, remove=[node], initializers={result: number})


def _broadcasting_readers(graph: Workspace, name: str, smaller: list[Amount]) -> str:
    """Names the readers of a value, if each gives the same shape from a `smaller` one."""
    if graph.opset < 8 or name in graph.outputs:
        return ""
    readers = graph.consumers(name)
    if not all(_keeps_its_shape(graph, reader, name, smaller) for reader in readers):
        return ""
    return show_names(reader.label for reader in readers)


def _keeps_its_shape(graph: Workspace, reader: Node, name: str, smaller: list[Amount]) -> bool:
    if reader.op not in BROADCASTING or (result := _shape(graph, reader.outputs[0])) is None:
        return False
    shapes = [smaller if given == name else _shape(graph, given) for given in reader.inputs]
    known = [shape for shape in shapes if shape is not None]
    return len(known) == len(shapes) and broadcast_shapes(known) == result


def _shape(graph: Workspace, name: str) -> list[Amount] | None:
    shape = graph.facts(name).shape
    sizes = [size for size in shape or () if size is not None]
    return sizes if shape == (*sizes,) else None
