"""Fusing chains of Relu, Clip, Min and Max."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.passes.operands import (
    FLOATS,
    SHORT_FLOATS,
    constant_operand,
    in_place_of,
    not_constant,
    rank,
    wrong_type,
)
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

BOUNDING = ("Relu", "Clip", "Min", "Max")
SMALL_INTEGERS = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32)
"""Those whose every value a Python float holds."""


@rule(
    op(BOUNDING, op(BOUNDING, as_="first"), ...), op(BOUNDING[2:], "k", op(BOUNDING, as_="first"))
)
def merge_clips(match: Match) -> Patch | Refusal | None:
    """Two of Relu, Clip, and Min or Max with a constant, are one Clip to the bounds of both.

    If the ranges do not meet, everything ends up at the nearer end of the second.
    """
    graph, first, second = match.graph, match["first"], match.root
    if graph.opset < 6:
        return None
    for clip in (node for node in (first, second) if node.op == "Clip"):
        if variable := next((n for n in clip.inputs[1:] if n and not graph.tensor(n)), None):
            return not_constant(graph, variable)
    inner, outer = bounds_of(graph, first), bounds_of(graph, second)
    if not inner or not outer:
        return None
    x = _bounded(graph, first)
    allowed = (*FLOATS, *SMALL_INTEGERS) if graph.opset >= 12 else SHORT_FLOATS
    if refusal := wrong_type(graph, x, "Clip", allowed):
        return refusal
    low, high = (min(max(bound, outer[0]), outer[1]) for bound in inner)
    reason = f'{first} and {second} together keep "{x}" within [{low:.6g}, {high:.6g}].'
    if first.op == second.op == "Relu":
        return Patch(
            reason,
            remove=[first, second],
            add=[Node("Relu", (x,), second.outputs, name=first.name)],
        )
    clip, initializers = Node("Clip", (x,), second.outputs, {"min": low, "max": high}), {}
    if graph.opset >= 11:
        dtype = to_dtype(graph.elem_type(x) or 0)
        if dtype.kind != "f":
            low, high = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
        initializers = {
            graph.fresh(f"{second.label}_{end}"): np.array(bound, dtype)
            for end, bound in (("min", low), ("max", high))
        }
        clip = Node("Clip", (x, *initializers), second.outputs)
    return Patch(
        reason, remove=[first, second], add=[in_place_of(second, clip)], initializers=initializers
    )


def bounds_of(graph: Workspace, node: Node) -> tuple[float, float] | None:
    """The least and the greatest result of a Relu, Clip, Min or Max; None unless constant."""
    if node.op == "Relu":
        return 0.0, math.inf
    if node.op == "Clip" and graph.opset < 11:
        low, high = graph.attribute(node, "min", -math.inf), graph.attribute(node, "max", math.inf)
    elif node.op == "Clip":
        # A bound that is left out is the type's last finite number, so infinity is clipped.
        elem_type = graph.elem_type(node.inputs[0])
        end = float(np.finfo(to_dtype(elem_type)).max) if elem_type in FLOATS else math.inf
        low = _bound(graph, node.inputs[1]) if node.input(1) else -end
        high = _bound(graph, node.inputs[2]) if node.input(2) else end
    else:
        pair = constant_operand(graph, node)
        if not pair or (rank(graph, pair[1]) or 0) > (rank(graph, pair[0]) or 0):
            return None
        bound = _bound(graph, pair[1])
        low, high = (bound, math.inf) if node.op == "Max" else (-math.inf, bound)
    return (low, high) if low <= high else None


def _bound(graph: Workspace, value: str) -> float:
    """NaN, which is in no order with anything, unless `value` is one constant number."""
    values = graph.constant(value)
    return float(values.item()) if values is not None and values.size == 1 else math.nan


def _bounded(graph: Workspace, node: Node) -> str:
    pair = constant_operand(graph, node) if node.op in ("Min", "Max") else None
    return pair[0] if pair else node.inputs[0]
