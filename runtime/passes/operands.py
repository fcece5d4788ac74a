"""The questions that rules keep asking about a node's operands."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.value_types import Dim, Shape, elem_name
from passlens.runtime.operators.shapes.sizes import SizeName, broadcast
from passlens.runtime.passes.forms import read_list
from passlens.runtime.rewriting.patch import Refusal
from passlens.runtime.rewriting.workspace import Workspace

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
SHORT_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
"""For operators that hold their constants as float32 attributes, or that runtimes lack in
float64."""
NODE_BYTES = 32
"""A copy this small takes no more room than the node that a fusion saves by it."""
CHEAP_COPY_BYTES = 1024
"""A larger shared constant may be copied if a copy for each of its readers fits in this."""


def wrong_type(
    graph: Workspace, value: str, op_type: str, allowed: Sequence[int] = SHORT_FLOATS
) -> Refusal | None:
    elem_type = graph.elem_type(value)
    if elem_type is None:
        return Refusal(f'The element type of "{value}" is unknown.')
    if elem_type not in allowed:
        names = " and ".join(map(elem_name, allowed))
        return Refusal(f'"{value}" is {elem_name(elem_type)}; {op_type} is only safe for {names}.')
    return None


def rank(graph: Workspace, value: str) -> int | None:
    shape = graph.shape(value)
    return None if shape is None else len(shape)


def product_rank(graph: Workspace, product: Node) -> int | None:
    """Of a Gemm, or of a MatMul by a matrix. Gemm took only matrices until opset 29."""
    return 2 if product.op == "Gemm" and graph.opset < 29 else rank(graph, product.inputs[0])


def same_dims(first: Sequence[Dim], second: Sequence[Dim]) -> bool:
    """Whether the sizes are certain to be equal. Two unknown ones are not."""
    return tuple(first) == tuple(second) and None not in first


def broadcasts_into(operand: Shape, shape: Shape) -> bool:
    """Whether broadcasting `operand` against `shape` is certain to give `shape`."""
    return len(operand) <= len(shape) and all(
        size == 1
        or same_dims([size], [full])
        or _gives_way(size, full)
        # Against a fixed size, the model only runs at all if an open one is that size or 1.
        or (isinstance(full, int) and full > 1 and not isinstance(size, int))
        for size, full in zip(reversed(operand), reversed(shape), strict=False)
    )


def _gives_way(size: Dim, full: Dim) -> bool:
    named = isinstance(size, SizeName) and isinstance(full, SizeName)
    return named and broadcast(size.size, full.size) == full.size  # type: ignore[union-attr]


def scalar(graph: Workspace, value: str) -> float | None:
    """The number in a constant of one element, of any rank."""
    tensor = graph.tensor(value)
    if tensor is None or tensor.size != 1 or tensor.array.dtype.kind not in "fiu":
        return None
    return float(tensor.array.item())


def constant_operand(graph: Workspace, node: Node) -> tuple[str, str] | None:
    """The names (variable, constant) of an operator of two inputs, if exactly one is constant."""
    if len(node.inputs) != 2 or "axis" in node.attributes:  # Broadcasting from before opset 7.
        return None
    left, right = node.inputs
    if (graph.tensor(left) is None) == (graph.tensor(right) is None):
        return None
    return (right, left) if graph.tensor(left) else (left, right)


def scaling(graph: Workspace, node: Node | None) -> tuple[str, float] | None:
    """(x, factor) if `node` is a float x times, or over, one finite number, and keeps its rank."""
    if not node or node.op not in ("Mul", "Div") or not (pair := constant_operand(graph, node)):
        return None
    x, constant = pair
    number = scalar(graph, constant)
    if not number or not np.isfinite(number) or graph.elem_type(constant) not in FLOATS:
        return None
    if (constant_rank := rank(graph, constant)) and constant_rank > (rank(graph, x) or 0):
        return None
    if node.op == "Mul":
        return x, number
    return (x, 1 / number) if x == node.inputs[0] else None


def made_by(graph: Workspace, value: str, *ops: str) -> Node | None:
    """The producer of `value`, if it is one of `ops`."""
    node = graph.producer(value)
    return node if node and node.op in ops and node.outputs[0] == value else None


def only_reader(graph: Workspace, value: str, *ops: str) -> Node | None:
    """The consumer of `value`, if it is one of `ops` and nothing else needs the value."""
    readers = graph.consumers(value) if graph.reader_count(value) == 1 else []
    return next((reader for reader in readers if reader.op in ops), None)


def reduced_axes(graph: Workspace, reduction: Node, count: int) -> list[int] | None:
    """The axes of a reduction of a value of rank `count`, in order; None unless constant."""
    if reduction.op == "GlobalAveragePool":
        return list(range(2, count))
    axes = read_list(graph, reduction, "axes", 1, [])
    if axes == [] and not graph.attribute(reduction, "noop_with_empty_axes"):
        return list(range(count))
    return axes and sorted(axis % count for axis in axes)


def in_place_of(old: Node, new: Node) -> Node:
    """`new`, named to stay in the layer of the model that `old` was in."""
    return replace(new, name=old.name and f"{old.name}_{new.op_type}", metadata=old.metadata)


def is_private(graph: Workspace, nodes: Iterable[Node], result: str) -> bool:
    """Whether `result` is all that the rest of the graph reads of `nodes`."""
    group = {node.id: node for node in nodes}
    return all(
        name not in graph.outputs and all(reader.id in group for reader in graph.consumers(name))
        for node in group.values()
        for name in node.outputs
        if name and name != result
    )


def would_untie(graph: Workspace, weight: str) -> Refusal | None:
    """Refuses to change a weight that is read in several places, since that takes a copy."""
    home, tensor = graph.home(weight), graph.tensor(weight)
    if home is None or tensor is None or tensor.nbytes <= NODE_BYTES:
        return None
    most = max(1, CHEAP_COPY_BYTES // tensor.nbytes)
    if home.reader_count(weight) <= most and _reads(home, weight) <= most:
        return None
    return Refusal(
        f'The weight "{weight}" is shared: a changed copy would add {tensor.nbytes:,} bytes.'
    )


def _reads(graph: Workspace, value: str) -> int:
    """In how many places `value` is read, counting each one inside a subgraph."""
    reads = int(value in graph.outputs)
    for reader in graph.consumers(value):
        reads += reader.inputs.count(value)
        for _, inner in (pair for sub in reader.subgraphs.values() for pair in sub.scopes()):
            reads += sum(node.inputs.count(value) for node in inner.nodes)
            reads += sum(output.name == value for output in inner.outputs)
    return reads


def folded_name(graph: Workspace, old: str) -> str:
    """A name for `old` once something is folded into it, which does not grow with each fold."""
    return graph.fresh(re.sub(r"_folded(_\d+)?$", "", old) + "_folded")


def not_constant(graph: Workspace, value: str) -> Refusal:
    home = graph.home(value)
    if home and value in home.inputs and value in home.initializers:
        return Refusal(f'"{value}" is only a default: the caller may feed another value.')
    return Refusal(f'"{value}" is not a constant.')
