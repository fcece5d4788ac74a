"""Finding values whose rounding error later nodes would amplify."""

from __future__ import annotations

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.passes.operands import FLOATS
from passlens.runtime.rewriting.patch import Refusal
from passlens.runtime.rewriting.workspace import Workspace

STEPS = ("Floor", "Ceil", "Round", "Mod", "Range")
COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
CASTS = ("Cast", "CastLike")
CARRYING = (
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Min", "Max", "Clip", "Relu", *CASTS),
    *("Concat", "Reshape", "Unsqueeze", "Squeeze", "Transpose"),
)
SEARCHED_VALUES = 16


def would_jump(graph: Workspace, value: str, *factors: Array) -> Refusal | None:
    """Refuses to apply `factors` in another order if a step function soon reads the result.

    `41 / 41` is 1, but `41 * (1 / 41)` is just less, and Floor makes that 0.
    """
    if all((abs(np.frexp(factor)[0]) == 0.5).all() for factor in factors):
        return None  # Powers of two do not round.
    found = [value]
    for name in found:
        for node in graph.consumers(name):
            if _is_step(graph, node, name):
                return Refusal(f"A factor would round differently, and {node} would magnify that.")
            if node.op in CARRYING and len(found) < SEARCHED_VALUES:
                found.append(node.outputs[0])
    return None


def _is_step(graph: Workspace, node: Node, value: str) -> bool:
    if node.op in CASTS:
        return graph.elem_type(node.outputs[0]) not in FLOATS
    if node.op in ("Resize", "Upsample"):
        return value in node.inputs[1:]  # Scales are rounded down to sizes.
    return node.op in STEPS or node.op in COMPARISONS
