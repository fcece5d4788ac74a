"""The values that steer a model, where a large or negative one would ask for the impossible."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.graph.wiring import bodies
from passlens.runtime.inputs.relations import COMPARISONS

_SIZED_BY_OPERANDS = ("Expand", "Tile", "Pad", "Resize", "Upsample", "CenterCropPad", "AffineGrid")
_TAKE_ANY_INTEGER = frozenset(
    {"Add", "Sub", "Mul", "Min", "Max", "Sum", "Where", "Clip", "Concat", "MatMul", "Gemm"}
    | {"Einsum", "PRelu", "CastLike", "BitwiseAnd", "BitwiseOr", "BitwiseXor", *COMPARISONS}
)
"""In the other operators, an integer after the first is an index, an axis or a divisor."""


@derived
def sizing_values(model: Model) -> set[str]:
    """Those from which the size of a tensor or the length of a loop is computed."""

    def sizing(node: Node) -> Sequence[str]:
        if node.op in ("Range", "ConstantOfShape") or node.op.endswith("Window"):
            return node.inputs
        if node.op == "Loop":  # A body's first output is the condition to go on.
            return [
                *node.inputs[:1],
                *(g.outputs[0].name for g in node.subgraphs.values() if g.outputs),
            ]
        if node.op == "Pad":
            return node.inputs[1:2]
        return node.inputs[1:] if node.op in _SIZED_BY_OPERANDS else ()

    return _sources(model, sizing)


@derived
def indexing_values(model: Model) -> set[str]:
    """Those from which an index, an axis or a divisor may be computed."""

    def indexing(node: Node) -> Sequence[str]:
        return () if node.op in _TAKE_ANY_INTEGER else node.inputs[not node.domain :]

    return _sources(model, indexing)


def _sources(model: Model, operands: Callable[[Node], Sequence[str]]) -> set[str]:
    """All that the `operands` of any node are computed from. Names count across all graphs."""
    graphs = [model.graph, *(function.body for function in model.functions)]
    made_from: defaultdict[str, list[str]] = defaultdict(list)
    pending: list[str] = []
    for node in (node for graph in graphs for node in graph.walk()):
        pending += operands(node)
        read = [] if node.op in ("Shape", "Size", "NonMaxSuppression") else list(node.inputs)
        for body in bodies(model, node).values():
            read += (value.name for value in body.outputs)
            for at, value in enumerate(body.inputs):
                # A Loop carries each value by itself: its condition is not made from the others.
                own = [node.input(at), *(v.name for v in body.outputs[max(at - 1, 0) : at])]
                made_from[value.name] += own if node.op == "Loop" else read
        for name in node.outputs:
            made_from[name] += read
    found = {""}
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += made_from[name]
    return found
