"""Fusing scaled dot-product attention, on heads that are already split."""

from __future__ import annotations

from dataclasses import dataclass, replace

from onnx import TensorProto

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import Shape
from passlens.runtime.passes.extended.attention_batch import declared_view, stretched
from passlens.runtime.passes.extended.attention_mask import AttentionMask, Masking
from passlens.runtime.passes.extended.rounding import would_round_masks
from passlens.runtime.passes.forms import permutation
from passlens.runtime.passes.operands import (
    in_place_of,
    made_by,
    rank,
    same_dims,
    scalar,
    scaling,
    wrong_type,
)
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_shape
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

MOST_MASKS = 2
SOFTMAX = op("Softmax", "scores", as_="softmax")
GUARDED = op("Where", op("IsNaN", SOFTMAX, as_="is_nan"), "zero", SOFTMAX, as_="guard")
WIDENED = op("Cast", op("Softmax", op("Cast", "scores", as_="widen"), as_="softmax"), as_="narrow")


@rule(*(op("MatMul", weights, "v") for weights in (SOFTMAX, GUARDED, WIDENED)))
def fuse_attention(match: Match) -> Patch | Refusal | None:
    """`Softmax(Q @ K.T * scale + mask) @ V` is Attention.

    The scale may be on Q, on K or on the scores, and up to two masks may be added or chosen by a
    Where. Rows that are wholly masked keep their results. The scores are taken to be finite.
    In float16, the Softmax may be cast to float32 and back.
    """
    graph, softmax, v = match.graph, match["softmax"], match.value("v")
    guards = [match["is_nan"], match["guard"]] if "guard" in match else []
    if not (scores := _read_scores(graph, match.value("scores"))) or graph.opset < 7:
        return None
    shapes = [graph.shape(name) or () for name in (*scores.product.inputs, v)]
    if refusal := _misfit(shapes) or wrong_type(graph, v, "Attention"):
        return refusal
    casts = [match["widen"], match["narrow"]] if "widen" in match else []
    types = [graph.elem_type(name) for name in (match.value("scores"), softmax.inputs[0], v)]
    if casts and types != [TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.FLOAT16]:
        return Refusal(f"The Casts around {softmax} are not from float16 to float32 and back.")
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
    added = [masking.operand for masking in scores.maskings if masking.node.op == "Add"]
    if len(added) > 1 and (refusal := would_round_masks(graph, added)):
        return refusal
    if scores.maskings:
        mask = AttentionMask(graph, scores.maskings)
        sizes = (*shapes[0][:-1], shapes[1][-1])
        if refusal := mask.prepare(sizes, scores.product.inputs[0], v, guarded=bool(guards)):
            return refusal
        inputs += [mask.name] if mask.name else []
        nodes, initializers = nodes + mask.nodes, mask.initializers
    options = {"q_num_heads": 1, "kv_num_heads": 1} if count == 3 else {}
    options |= {"softmax_precision": TensorProto.FLOAT} if casts else {}
    attention = Node("Attention", (*inputs,), match.root.outputs, {"scale": scale, **options})
    old = [scores.product, *scores.nodes, softmax, *guards, *casts, match.root]
    masked = "a mask" if len(inputs) > 3 else "no mask"
    reason = (
        f"{len(old)} nodes around {softmax} compute Attention on {show_shape(shapes[0])} "
        f"queries, with scale {scale:.6g} and {masked}."
    )
    nodes.append(in_place_of(softmax, attention))
    fusion = Patch(reason, remove=old, add=nodes, initializers=initializers)
    masks = [masking.source for masking in scores.maskings]
    return stretched(graph, fusion, [*scores.product.inputs, v], masks)


@dataclass(frozen=True)
class _Scores:
    product: Node
    scale: float
    maskings: list[Masking]
    nodes: list[Node]
    """Those that scale and mask the product."""


def _read_scores(graph: Workspace, value: str, masks: int = MOST_MASKS) -> _Scores | None:
    """The product from which `value` comes through the fewest masks."""
    nodes, scale, name = [], 1.0, value
    while (node := graph.producer(name)) and (scaled := scaling(graph, node)):
        name, scale = scaled[0], scale * scaled[1]
        nodes.append(node)
    if product := made_by(graph, name, "MatMul"):
        return _Scores(product, scale, [], nodes)
    if not masks or not (node := made_by(graph, value, "Add", "Where")):
        return None
    readings = [
        replace(inner, maskings=[*inner.maskings, Masking(node, name)], nodes=[*inner.nodes, node])
        for name in node.inputs[-2:]
        if (inner := _read_scores(graph, name, masks - 1))
    ]
    return min(readings, key=lambda scores: len(scores.maskings), default=None)


def _misfit(shapes: list[Shape]) -> Refusal | None:
    """MatMul broadcasts over batch and heads, and Attention does not."""
    q, k, v = map(declared_view, shapes)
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
