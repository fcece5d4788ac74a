"""Moving a constant factor forwards, into the weights of the next layers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.naming import rename_node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.passes.extended.affine import out_of_range, scale_weight
from passlens.runtime.passes.extended.rounding import would_jump
from passlens.runtime.passes.operands import folded_name, scaling, would_untie
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_names
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
LINEAR = (
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "DepthToSpace", "SpaceToDepth"),
    *("Slice", "Split", "Gather", "Expand", "Tile", "Neg", "Div"),
    *("AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum"),
)
"""f(k * x) is k * f(x), for x the first input."""
MONOTONIC = ("Relu", "LeakyRelu", "PRelu", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin")
"""The same, as long as k is positive."""
MOST_CROSSED = 12


@rule(op(("Mul", "Div")))
def fold_factor_forwards(match: Match) -> Patch | Refusal | None:
    """A constant factor moves through what commutes with it, into the next Conv or MatMul.

    Reshapes, pools, a Mul by something else and, for a positive factor, Relu all commute. Every
    path from the factor must end in constant weights. So goes the 0.5 of a Gelu that is not fused.
    """
    graph, mul = match.graph, match.root
    if not (scaled := scaling(graph, mul)):
        return None
    x, factor = scaled
    if not (found := _reach(graph, mul.outputs[0], factor)):
        return None
    crossed, layers = found
    names = {n: graph.fresh(f"{n}_unscaled") for node in crossed for n in node.outputs if n}
    names[mul.outputs[0]] = x
    nodes, initializers = [rename_node(node, names) for node in crossed], dict[str, Array]()
    for layer in layers:
        at = 1 if layer.inputs[0] in names else 0
        name = layer.inputs[at]
        if (weight := graph.constant(name)) is None:
            return None
        limit = float(np.finfo(weight.dtype).max) ** 0.25
        if not 1 / limit < abs(factor) < limit:
            return Refusal(f"With a factor of {factor:.6g}, the order matters in {weight.dtype}.")
        scale = np.array(factor)
        if refusal := would_jump(graph, layer.outputs[0], scale) or would_untie(graph, name):
            return refusal
        if (values := scale_weight(weight, scale, weight.dtype)) is None:
            return out_of_range(layer, weight)
        inputs = [names.get(given, given) for given in layer.inputs]
        inputs[at] = folded_name(graph, name)
        initializers[inputs[at]] = values
        nodes.append(replace(layer, inputs=(*inputs,)))
    way = f" through {show_names(node.label for node in crossed)}" if crossed else ""
    reason = (
        f"The factor {factor:.6g} of {mul} moved{way} into the weights of "
        f"{show_names(layer.label for layer in layers)}."
    )
    return Patch(reason, remove=[mul], add=nodes, initializers=initializers)


def _reach(graph: Workspace, value: str, factor: float) -> tuple[list[Node], list[Node]] | None:
    """The nodes that a factor on `value` passes through, and the layers at which it ends."""
    values, crossed, layers = [value], list[Node](), list[Node]()
    for name in values:
        if name in graph.outputs or len(crossed) > MOST_CROSSED:
            return None
        for node in graph.consumers(name):
            if node.op in LAYERS and name in node.inputs[:2]:
                layers.append(node)
            elif _commutes(node, name, factor):
                crossed.append(node)
                values += filter(None, node.outputs)
            else:
                return None
    # Where two paths meet, the factor would count twice.
    once = all(sum(name in values for name in node.inputs) == 1 for node in (*crossed, *layers))
    return (crossed, layers) if layers and once else None


def _commutes(node: Node, operand: str, factor: float) -> bool:
    if node.op == "Mul":
        return True
    if node.op in MONOTONIC:  # The indices that MaxPool may also give are not scaled.
        return operand == node.inputs[0] and factor > 0 and not any(node.outputs[1:])
    return node.op in LINEAR and operand == node.inputs[0]
