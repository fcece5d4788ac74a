"""Fusing reductions as JAX and TensorFlow export them: restored axes, and decomposed Softmax."""

from __future__ import annotations

import math
from dataclasses import replace

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.naming import rename_node
from passlens.runtime.graph.value_types import Shape
from passlens.runtime.operators.shapes.rules import ARITHMETIC, REDUCTIONS, UNARY
from passlens.runtime.passes.operands import (
    constant_operand,
    in_place_of,
    made_by,
    reduced_axes,
    scalar,
    wrong_type,
)
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_names, show_sizes
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

MOST_STATISTICS = 32
_REDUCTIONS = tuple(REDUCTIONS.split())
_ELEMENTWISE = frozenset(f"{UNARY} {ARITHMETIC}".split())

_SHIFTED = op("Sub", "x", "peak", as_="shift")
_POWERS = op("Exp", _SHIFTED, as_="exp")
_TOTAL = op("ReduceSum", _POWERS, ..., as_="sum")


@rule(op(_REDUCTIONS))
def keep_reduced_axes(match: Match) -> Patch | None:
    """Reductions keep their axes, if those would only be put back after some arithmetic."""
    graph, start = match.graph, match.root
    if graph.opset < 7 or (kept := _kept_shape(graph, start)) is None:
        return None
    group: dict[int, Node] = {}
    restorers: list[Node] = []
    values = [start.outputs[0]]
    for name in values:
        node = graph.producer(name)
        if not node or name in graph.outputs or len(values) > MOST_STATISTICS:
            return None
        if graph.shape(name) != graph.shape(values[0]):
            return None
        if node.op in _ELEMENTWISE:
            linked = [n for n in node.inputs if not (graph.tensor(n) and graph.shape(n) == ())]
        elif _kept_shape(graph, node) == kept:
            linked, node = [], replace(node, attributes={**node.attributes, "keepdims": 1})
        else:
            return None
        group[node.id] = node
        for reader in graph.consumers(name):
            if reader.op in _ELEMENTWISE:
                linked += reader.outputs
            elif _restores(graph, reader, name, kept):
                restorers.append(reader)
            else:
                return None
        values += (n for n in dict.fromkeys(linked) if n not in values)
    if not restorers:
        return None
    names = {name: graph.fresh(f"{name}_kept") for name in values}
    reductions = show_names(node.label for node in group.values() if node.op in _REDUCTIONS)
    return Patch(
        f"With keepdims=1, {reductions} can give the shape {show_sizes(kept)} without "
        f"{show_names(node.label for node in restorers)}.",
        remove=restorers,
        add=[rename_node(node, names) for node in group.values()],
        rewire={node.outputs[0]: names[node.inputs[0]] for node in restorers},
    )


@rule(op("Div", _POWERS, _TOTAL), op("Sub", _SHIFTED, op("Log", _TOTAL, as_="log")))
def fuse_softmax(match: Match) -> Patch | Refusal | None:
    """`exp(x - max(x))` over its sum is Softmax, and the logarithm of that is LogSoftmax.

    The maximum and the sum must be over the same single axis, and keep it.
    """
    graph, x, total, peak = match.graph, match.value("x"), match["sum"], match.value("peak")
    floor = made_by(graph, peak, "Max")  # JAX starts its search for the maximum at -inf.
    if floor and (pair := constant_operand(graph, floor)) and graph.shape(pair[1]) == ():
        peak = pair[0] if scalar(graph, pair[1]) == -math.inf else peak
    maximum, shape = made_by(graph, peak, "ReduceMax"), graph.shape(x)
    if not maximum or maximum.inputs[0] != x or not shape or graph.opset < 7:
        return None
    axes = reduced_axes(graph, total, len(shape))
    if not axes or len(axes) > 1 or axes != reduced_axes(graph, maximum, len(shape)):
        return Refusal(f"{maximum} and {total} are not over the same single axis.")
    if dropping := [node for node in (maximum, total) if not graph.attribute(node, "keepdims")]:
        return Refusal(f"{dropping[0]} has keepdims=0, so its result lines up with other axes.")
    op_type = "Softmax" if match.root.op == "Div" else "LogSoftmax"
    if graph.opset < 13 and axes != [len(shape) - 1]:
        reason = f"{op_type} over one inner axis needs opset 13: use level all."
        return Refusal(reason, needs_opset=13)
    fused = in_place_of(match["exp"], Node(op_type, (x,), match.root.outputs, {"axis": axes[0]}))
    reason = f'The nodes around {match["exp"]} compute {op_type} of "{x}" over axis {axes[0]}.'
    old = [match.root, total, *([match["log"]] if op_type == "LogSoftmax" else [])]
    return wrong_type(graph, x, op_type) or Patch(reason, remove=old, add=[fused])


def _kept_shape(graph: Workspace, node: Node) -> Shape | None:
    """For a reduction that drops its axes, the shape that it would give if it kept them."""
    if node.op not in _REDUCTIONS or graph.attribute(node, "keepdims"):
        return None
    shape = graph.shape(node.inputs[0])
    if not shape or not (axes := reduced_axes(graph, node, len(shape))):
        return None
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _restores(graph: Workspace, node: Node, name: str, kept: Shape) -> bool:
    reshapes = node.op in ("Reshape", "Unsqueeze") and name not in node.inputs[1:]
    return reshapes and graph.shape(node.outputs[0]) == kept
