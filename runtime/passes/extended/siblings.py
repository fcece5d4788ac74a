"""Merging MatMuls that share an input, such as attention's Q, K and V, into one."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.passes.operands import (
    FLOATS,
    constant_operand,
    in_place_of,
    made_by,
    not_constant,
    only_reader,
    product_rank,
    would_untie,
)
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_names
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

_LAYER = 200
"""The most nodes to search for the product that reads a result next."""


@dataclass(frozen=True)
class _Projection:
    """`x @ weight + bias`, as a Gemm, a MatMul, or a MatMul and an Add."""

    nodes: tuple[Node, ...]
    weight: Array
    """With one column for each output, whichever way it is stored."""
    bias: Array | None


@rule(op(("MatMul", "Gemm"), "x", "weight", ...))
def merge_sibling_matmuls(match: Match) -> Patch | Refusal | None:
    """Products of one value with constant matrices are one product with them side by side.

    A Split then hands each reader its part. The biases merge too. It is done only where it saves
    nodes, and never to a weight that something else reads. Products for successive layers, such as
    a decoder's cross-attention keys, stay apart.
    """
    return _merge(match.graph, match.root, least_saved=1)


@rule(op("Mul", "gate", op(("MatMul", "Gemm"), "x", "weight", ..., as_="up")))
def merge_gate_and_up(match: Match) -> Patch | Refusal | None:
    """In `activation(x @ G) * (x @ U)`, the gate and up projections are one product and a Split.

    That saves no node, but reads x once and starts one large product in place of two.
    """
    graph, up, x = match.graph, match["up"], match.value("x")
    activation = graph.producer(match.value("gate"))
    for name in activation.inputs if activation else ():
        gate = made_by(graph, name, up.op)
        if gate and gate.id != up.id and gate.inputs[0] == x:
            if variable := next(
                (n.inputs[1] for n in (gate, up) if not graph.tensor(n.inputs[1])), ""
            ):
                return not_constant(graph, variable)
            return _merge(graph, up, least_saved=0)
    return None


def _merge(graph: Workspace, root: Node, least_saved: int) -> Patch | Refusal | None:
    """Merges `root` with the other products of its first input."""
    x, own_weight = root.inputs[:2]
    if graph.reader_count(x) < 2 or graph.opset < 7:
        return None
    if not (own := _projection(graph, root, x)):
        return None
    if refusal := would_untie(graph, own_weight):
        return refusal if graph.reader_count(x) > 2 else None
    readers = [node for node in graph.consumers(x) if node.op == root.op]
    siblings = [
        sibling
        for node in sorted(readers, key=lambda node: graph.positions[node.id])
        if (sibling := _projection(graph, node, x))
        and len(sibling.weight) == len(own.weight)
        and not would_untie(graph, node.inputs[1])
    ]
    if _nodes_saved(siblings) < least_saved:
        return None
    if _nodes_saved(siblings := _of_one_layer(graph, own, siblings)) < least_saved:
        return Refusal(
            f'Other layers also multiply "{x}". One product would keep all their results in memory '
            "at once, and be slower."
        )
    count = product_rank(graph, root)
    if not count and graph.opset < 11:
        return Refusal(f'Before opset 11, Split needs the rank of "{x}", which is unknown.')

    widths = [sibling.weight.shape[1] for sibling in siblings]
    weight, merged = graph.fresh(f"{own_weight}_merged"), graph.fresh(f"{x}_projected")
    initializers: dict[str, Tensor | Array] = {weight: _side_by_side([s.weight for s in siblings])}
    biases = []
    if biased := any(sibling.bias is not None for sibling in siblings):
        biases.append(graph.fresh(f"{weight}_bias"))
        zeros = [np.zeros(width, own.weight.dtype) for width in widths]
        parts = [z if s.bias is None else s.bias for s, z in zip(siblings, zeros, strict=True)]
        initializers[biases[0]] = np.concatenate(parts)
    if biased and root.op == "MatMul":
        partial = graph.fresh(f"{x}_product")
        new = [Node("MatMul", (x, weight), (partial,)), Node("Add", (partial, *biases), (merged,))]
    else:
        new = [Node(root.op, (x, weight, *biases), (merged,))]
    outputs = tuple(sibling.nodes[-1].outputs[0] for sibling in siblings)
    axis = (count or 0) - 1
    if graph.opset < 13:
        new.append(Node("Split", (merged,), outputs, {"axis": axis, "split": widths}))
    else:
        initializers[sizes := graph.fresh(f"{merged}_widths")] = np.array(widths, np.int64)
        new.append(Node("Split", (merged, sizes), outputs, {"axis": axis}))
    names = show_names(sibling.nodes[0].label for sibling in siblings)
    reason = f'{names} all multiply "{x}", so they became one product, split into {widths} columns.'
    return Patch(
        reason,
        remove=[node for sibling in siblings for node in sibling.nodes],
        add=[in_place_of(root, node) for node in new],
        initializers=initializers,
    )


def _nodes_saved(siblings: Sequence[_Projection]) -> int:
    """The merged form is a product and a Split, and an Add if any of them has one."""
    counts = [len(sibling.nodes) for sibling in siblings]
    return sum(counts) - max(counts) - 1


def _of_one_layer(
    graph: Workspace, own: _Projection, siblings: list[_Projection]
) -> list[_Projection]:
    """Those that lead to the same product as `own`, if such products follow each other. Or all."""

    def next_product(projection: _Projection) -> Node | None:
        later = islice(_downstream(graph, projection.nodes[-1:]), _LAYER)
        products = (node for node in later if node.op in ("MatMul", "Gemm"))
        return next((node for node in products if graph.tensor(node.input(1))), None)

    ends = [next_product(sibling) for sibling in siblings]
    layers = {end.id: end for end in ends if end}
    if len(layers) < 2 or all(n.id not in layers for n in _downstream(graph, [*layers.values()])):
        return siblings
    own_end = next_product(own)
    return [sibling for sibling, end in zip(siblings, ends, strict=True) if end is own_end]


def _downstream(graph: Workspace, starts: Sequence[Node]) -> Iterator[Node]:
    """The nodes that depend on the values of `starts`, not just on their sizes, nearest first."""
    queue, seen = deque(starts), set[int]()
    while queue:
        for name in queue.popleft().outputs:
            for node in graph.consumers(name):
                if node.id not in seen and node.op not in ("Shape", "Size"):
                    seen.add(node.id)
                    queue.append(node)
                    yield node


def _projection(graph: Workspace, node: Node, x: str) -> _Projection | None:
    weight = graph.constant(node.input(1))
    if node.inputs[0] != x or weight is None or weight.ndim != 2 or not weight.size:
        return None
    if graph.elem_type(node.inputs[1]) not in FLOATS:
        return None
    count = product_rank(graph, node) or 1
    if node.op == "Gemm":
        if [graph.attribute(node, key) for key in ("alpha", "beta", "transA")] != [1, 1, 0]:
            return None
        weight = weight.T if graph.attribute(node, "transB") else weight
        bias = _bias(graph, node.input(2), weight, count)
        return None if node.input(2) and bias is None else _Projection((node,), weight, bias)
    add = only_reader(graph, node.outputs[0], "Add")
    if add and (pair := constant_operand(graph, add)):
        bias = _bias(graph, pair[1], weight, count)
        if bias is not None:
            return _Projection((node, add), weight, bias)
    return _Projection((node,), weight, None)


def _bias(graph: Workspace, name: str, weight: Array, count: int) -> Array | None:
    """The constant `name` as a vector, if it has one value for each column."""
    bias, width = graph.constant(name), weight.shape[1]
    if bias is None or bias.ndim > count or bias.shape[-1:] != (width,) or bias.size != width:
        return None
    return bias.reshape(-1)


def _side_by_side(weights: Sequence[Array]) -> Tensor:
    """Joined only when asked for, so that a trace that is only looked at holds no copy."""
    shape = (len(weights[0]), sum(weight.shape[1] for weight in weights))
    elem_type = Tensor.of(weights[0]).elem_type
    return Tensor(elem_type, shape, lambda: np.concatenate(weights, axis=1))
