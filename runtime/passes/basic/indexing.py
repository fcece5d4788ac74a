"""Indexing that only reads a tensor in order."""

from __future__ import annotations

from onnx import TensorProto

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.operators.shapes.sizes import is_size
from passlens.runtime.passes.forms import successor, with_lists
from passlens.runtime.passes.operands import made_by
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_sizes
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

_FLAT_INDEX = op("Add", op("Mul", "rows", "stride"), "columns")


@rule(op("Gather", op(["Flatten", "Reshape"], "x", ...), _FLAT_INDEX))
def gather_rows_in_order(match: Match) -> Patch | Refusal | None:
    """`x[arange(n)[:, None], arange(width)]` is the first n rows of x.

    PyTorch exports it, as for an attention mask, by flattening x and computing every index.
    """
    graph, gather, x = match.graph, match.root, match.value("x")
    rows, columns = (_range_behind(graph, match.value(name)) for name in ("rows", "columns"))
    matrix, flat, indices = (graph.facts(name).shape for name in (x, *gather.inputs))
    if not (rows and columns and matrix and flat and indices) or len(matrix) != 2:
        return None
    (height, width), (count,) = matrix, graph.facts(rows.outputs[0]).shape or (None,)
    if height is None or width is None or flat[0] != height * width or set(flat[1:]) - {1}:
        return None
    stride = graph.facts(match.value("stride")).elements
    in_order = (
        gather.attributes.get("axis", 0) == 0
        and stride == (width,)
        and graph.facts(match.value("columns")).shape in _vectors(width, len(indices))
        and (graph.facts(match.value("rows")).shape or ())[1:] == (1,) * (len(indices) - 1)
        and indices == (count, *(1,) * (len(indices) - 2), width)
    )
    if not in_order or len(indices) < 2:
        return Refusal(f'The indices do not run through "{x}" row by row.')
    added: list[Node] = []
    stored: dict[str, Array] = {}
    if count != height:  # Unlike a Slice, a Gather is known to give that many rows.
        whole, x = x, graph.fresh(f"{x}_rows")
        added.append(Node("Gather", (whole, rows.outputs[0]), (x,)))
    rank = len(indices) + len(flat) - 1
    ones = [axis for axis in range(1, rank) if axis != len(indices) - 1]
    result = successor(gather, "Unsqueeze" if ones else "Identity", [x])
    if ones:
        result, stored = with_lists(graph, result, x, axes=ones)
    reason = f'{gather} reads {show_sizes([count, width])} values of "{match.value("x")}" in order.'
    return Patch(reason, remove=[gather], add=[*added, result], initializers=stored)


def _vectors(length: object, rank: int) -> list[tuple[object, ...]]:
    """The shapes, up to `rank`, that lay `length` values along the last axis."""
    return [(*(1,) * ones, length) for ones in range(rank)]


def _range_behind(graph: Workspace, value: str) -> Node | None:
    """The Range that makes `value` count 0, 1, 2 up to a size, in whatever shape."""
    while reshape := made_by(graph, value, "Unsqueeze", "Reshape"):
        value = reshape.inputs[0]
    node = made_by(graph, value, "Range")
    if node is None or graph.elem_type(value) != TensorProto.INT64:
        return None
    start, limit, step = map(graph.facts, node.inputs)
    size = limit.elements[0] if limit.elements and limit.shape == () else None
    counts = start.elements == (0,) and step.elements == (1,) and size is not None and is_size(size)
    return node if counts else None
