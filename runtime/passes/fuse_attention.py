"""Attention: first its core on separate heads, then the nodes that split and join the heads."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.patch import Patch, Refusal
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import Shape
from passlens.runtime.graph.workspace import Workspace
from passlens.runtime.passes.forms import permutation
from passlens.runtime.passes.fuse_attention_mask import AttentionMask
from passlens.runtime.passes.operands import (
    in_place_of,
    made_by,
    only_reader,
    rank,
    same_dims,
    scalar,
    scaling,
    show_shape,
    wrong_type,
)
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule

SOFTMAX = op("Softmax", "scores", as_="softmax")
GUARDED = op("Where", op("IsNaN", SOFTMAX, as_="is_nan"), "zero", SOFTMAX, as_="guard")
SWAP_HEADS = [0, 2, 1, 3]
"""Between [batch, sequence, head, size] and [batch, head, sequence, size]."""


@rule(op("MatMul", SOFTMAX, "v"), op("MatMul", GUARDED, "v"))
def fuse_attention(match: Match) -> Patch | Refusal | None:
    """`Softmax(Q @ K.T * scale + mask) @ V` is Attention.

    The scale may be on Q, on K or on the scores, and the mask may be added or chosen by a Where.
    Rows that are wholly masked keep their results. The scores are taken to be finite.
    """
    graph, softmax, v = match.graph, match["softmax"], match.value("v")
    guards = [match["is_nan"], match["guard"]] if "guard" in match.bindings else []
    if not (scores := _read_scores(graph, match.value("scores"))) or graph.opset < 7:
        return None
    shapes = [graph.shape(name) or () for name in (*scores.product.inputs, v)]
    if refusal := _misfit(shapes) or wrong_type(graph, v, "Attention"):
        return refusal
    count = len(shapes[0])
    if (axis := graph.attribute(softmax, "axis")) not in (-1, count - 1):
        return Refusal(f"{softmax} has axis {axis}, and Attention normalizes over the last one.")
    zero = match.value("zero") if guards else ""
    if zero and (scalar(graph, zero) != 0 or (rank(graph, zero) or 0) > count):
        return Refusal(f"{guards[1]} replaces NaN by something other than 0.")

    axes = list(range(count))
    q, q_scale, q_nodes = _unscaled(graph, scores.product.inputs[0], axes)
    k, k_scale, k_nodes = _unscaled(graph, scores.product.inputs[1], [*axes[:-2], *axes[:-3:-1]])
    scale = scores.scale * q_scale * k_scale
    if not 1e-30 < scale < 1e30:
        return Refusal(f"The scores are scaled by {scale:.6g}, and Attention takes its root.")
    inputs, nodes, initializers = [q, k, v], [*q_nodes, *k_nodes], dict[str, Array]()
    if scores.masking:
        mask = AttentionMask(graph, scores.masking, scores.unmasked)
        sizes = (*shapes[0][:-1], shapes[1][-1])
        if refusal := mask.prepare(sizes, scores.product.inputs[0], v, guarded=bool(guards)):
            return refusal
        inputs += [mask.name] if mask.name else []
        nodes, initializers = nodes + mask.nodes, mask.initializers
    heads = {"q_num_heads": 1, "kv_num_heads": 1} if count == 3 else {}
    attention = Node("Attention", (*inputs,), match.root.outputs, {"scale": scale, **heads})
    old = [scores.product, *scores.nodes, softmax, *guards, match.root]
    masked = "a mask" if len(inputs) > 3 else "no mask"
    reason = (
        f"{len(old)} nodes around {softmax} compute Attention on {show_shape(shapes[0])} "
        f"queries, with scale {scale:.6g} and {masked}."
    )
    return Patch(reason, old, [*nodes, in_place_of(softmax, attention)], initializers)


@rule(op("Transpose", op("Attention", as_="attention")))
def absorb_attention_heads(match: Match) -> Patch | Refusal | None:
    """Given [batch, sequence, hidden] inputs, Attention splits and joins the heads itself."""
    graph, attention, join = match.graph, match["attention"], match.root
    splits = [made_by(graph, name, "Transpose") for name in attention.inputs[:3]]
    transposes = [node for node in (*splits, join) if node]
    if len(transposes) < 4 or any(permutation(graph, node) != SWAP_HEADS for node in transposes):
        return None
    inputs, heads, sizes, nodes, initializers = [], [], [], [], {}

    def reshape(value: str, result: str, *last: int) -> None:
        initializers[target := graph.fresh(f"{result}_shape")] = np.array([0, 0, *last], np.int64)
        nodes.append(Node("Reshape", (value, target), (result,)))

    for split in transposes[:3]:
        shape = graph.shape(value := split.inputs[0]) or (None,) * 4
        count, size = shape[2:]
        if not (isinstance(count, int) and isinstance(size, int) and count and size):
            return Refusal(f'The heads of "{value}" {show_shape(shape)} are not of fixed size.')
        source = made_by(graph, value, "Reshape")
        if source and same_dims(graph.shape(source.inputs[0]) or (), (*shape[:2], count * size)):
            inputs.append(source.inputs[0])
        else:
            inputs.append(graph.fresh(f"{value}_joined"))
            reshape(value, inputs[-1], count * size)
        heads.append(count)
        sizes.append(size)

    old, result = [*transposes[:3], join], join.outputs[0]
    last = only_reader(graph, result, "Reshape")
    joined = (*(graph.shape(transposes[0].inputs[0]) or ())[:2], heads[0] * sizes[2])
    if last and same_dims(graph.shape(last.outputs[0]) or (), joined):
        old.append(last)
        result = last.outputs[0]
    else:
        reshape(result := graph.fresh(f"{result}_joined"), join.outputs[0], heads[0], sizes[2])
    fused = replace(
        attention,
        inputs=(*inputs, *attention.inputs[3:]),
        outputs=(result, *attention.outputs[1:]),
        attributes={**attention.attributes, "q_num_heads": heads[0], "kv_num_heads": heads[1]},
    )
    reason = f"{attention} splits and joins its {heads[0]} heads of size {sizes[0]} itself."
    return Patch(reason, old, [fused, *nodes], initializers)


@rule(op("Attention"))
def absorb_repeated_heads(match: Match) -> Patch | None:
    """Where groups of query heads share K and V, Attention needs no copy of them for each."""
    graph, attention = match.graph, match.root
    if len(attention.inputs) < 3 or any(attention.inputs[4:]) or any(attention.outputs[1:]):
        return None
    k, v = (_unrepeated(graph, name) for name in attention.inputs[1:3])
    if not k or not v or k[1] != v[1] or "kv_num_heads" in attention.attributes:
        return None
    fused = replace(attention, inputs=(attention.inputs[0], k[0], v[0], *attention.inputs[3:]))
    reason = f'{attention} reads "{k[0]}" and "{v[0]}" without repeating each head {k[1]} times.'
    return Patch(reason, add=[fused])


@rule(op("Reshape", op("Transpose", op("Reshape", "x", ...), as_="transpose"), ...))
def transpose_without_flattening(match: Match) -> Patch | None:
    """To transpose each matrix of a batch, Transpose does not need the batch flattened."""
    graph, transpose, x = match.graph, match["transpose"], match.value("x")
    before, flat = graph.shape(x), graph.shape(transpose.inputs[0])
    if not before or not flat or len(before) < 3 or permutation(graph, transpose) != [0, 2, 1]:
        return None
    after = graph.shape(match.root.outputs[0]) or ()
    if not same_dims(flat[1:], before[-2:]) or not same_dims(after, (*before[:-2], *flat[:0:-1])):
        return None
    perm = [*range(len(before) - 2), len(before) - 1, len(before) - 2]
    direct = replace(transpose, inputs=(x,), outputs=match.root.outputs, attributes={"perm": perm})
    reason = f'{transpose} swaps the last axes of "{x}" with perm {perm}, and needs no Reshapes.'
    return Patch(reason, [match.root], [direct])


@dataclass(frozen=True)
class _Scores:
    product: Node
    scale: float
    masking: Node | None
    unmasked: str
    nodes: list[Node]
    """Those that scale and mask the product."""


def _read_scores(graph: Workspace, value: str) -> _Scores | None:
    masking = made_by(graph, value, "Add", "Where")
    for unmasked in masking.inputs[-2:] if masking else [value]:
        nodes, scale, name = [masking] if masking else [], 1.0, unmasked
        while (node := graph.producer(name)) and (scaled := scaling(graph, node)):
            name, scale = scaled[0], scale * scaled[1]
            nodes.append(node)
        if product := made_by(graph, name, "MatMul"):
            return _Scores(product, scale, masking, unmasked, nodes)
    return None


def _misfit(shapes: list[Shape]) -> Refusal | None:
    """MatMul broadcasts over batch and heads, and Attention does not."""
    q, k, v = shapes
    fits = len(q) in (3, 4) and same_dims(q[:-2], k[:-2]) and same_dims(q[:-2], v[:-2])
    if fits and 0 not in (*q, *k, *v):
        return None
    listed = ", ".join(show_shape(shape or None) for shape in shapes)
    return Refusal(f"Attention needs Q, K and V of the same batch and heads, not {listed}.")


def _unscaled(graph: Workspace, value: str, axes: list[int]) -> tuple[str, float, list[Node]]:
    """`value` transposed by `axes`, less its constant factors: a name, the factor, new nodes."""
    scale, unchanged = 1.0, axes == sorted(axes)
    name, order = value, axes
    while (node := graph.producer(name)) and graph.reader_count(name) == 1:
        if scaled := scaling(graph, node):
            name, scale = scaled[0], scale * scaled[1]
        elif node.op == "Transpose" and (perm := permutation(graph, node)):
            name, order = node.inputs[0], [perm[axis] for axis in order]
        else:
            break
        if scaled or not unchanged:  # A Transpose with no factor behind it can stay as it is.
            value, axes = name, order
    if axes == sorted(axes):
        return value, scale, []
    result = graph.fresh(f"{value}_heads")
    return result, scale, [Node("Transpose", (value,), (result,), {"perm": axes})]


def _unrepeated(graph: Workspace, value: str) -> tuple[str, int] | None:
    """If `value` is some x with each head repeated n times in a row: (x, n)."""
    reshape = made_by(graph, value, "Reshape")
    expand = reshape and made_by(graph, reshape.inputs[0], "Expand")
    unsqueeze = expand and made_by(graph, expand.inputs[0], "Unsqueeze", "Reshape")
    if not reshape or not expand or not unsqueeze:
        return None
    match graph.shape(expand.outputs[0]):
        case (batch, int(heads), int(repeats), length, size):
            wanted = {
                unsqueeze.inputs[0]: (batch, heads, length, size),
                unsqueeze.outputs[0]: (batch, heads, 1, length, size),
                value: (batch, heads * repeats, length, size),
            }
            if all(same_dims(graph.shape(name) or (), shape) for name, shape in wanted.items()):
                return unsqueeze.inputs[0], repeats
    return None
