"""Folding constant factors: in a chain, after a MatMul, or before a Conv."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.passes.extended.activations import ends_gelu
from passlens.runtime.passes.extended.affine import (
    ARITHMETIC,
    affine_of,
    along_axis,
    out_of_range,
    scale_weight,
)
from passlens.runtime.passes.extended.rounding import LARGEST_SHIFT, would_jump, would_swamp
from passlens.runtime.passes.operands import (
    constant_operand,
    folded_name,
    in_place_of,
    made_by,
    only_reader,
    rank,
    would_untie,
)
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_range
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

SCALING = ("Mul", "Div")


@rule(op(SCALING, op(SCALING, as_="first"), "k"))
def merge_scales(match: Match) -> Patch | Refusal | None:
    """Two multiplications or divisions of floats by constants are one multiplication.

    Not for integers, whose Div truncates, nor for factors so extreme that the value in between
    could overflow, nor where a Floor or a comparison would magnify the change in rounding.
    """
    graph, first, second = match.graph, match["first"], match.root
    inner, outer = affine_of(graph, first), affine_of(graph, second)
    pair = constant_operand(graph, first)
    if not inner or not outer or not pair or not only_reader(graph, first.outputs[0], *SCALING):
        return None
    try:
        shape = np.broadcast_shapes(inner.scale.shape, outer.scale.shape)
    except ValueError:
        return None
    if math.prod(shape) > max(inner.scale.size, outer.scale.size) or ends_gelu(graph, first):
        return None
    dtype = to_dtype(graph.elem_type(pair[1]) or 0)
    limit = float(np.finfo(dtype).max) ** 0.25
    for scale in (inner.scale, outer.scale):
        if not ((abs(scale) < limit) & (abs(scale) > 1 / limit)).all():
            return Refusal(f"With a factor of {show_range(scale)}, the order matters in {dtype}.")
    if refusal := would_jump(graph, second.outputs[0], inner.scale, outer.scale):
        return refusal
    for constant in (pair[1], match.value("k")):
        if refusal := would_untie(graph, constant):
            return refusal
    name, factor = graph.fresh(f"{second.label}_factor"), np.asarray(inner.scale * outer.scale)
    merged = in_place_of(second, Node("Mul", (pair[0], name), second.outputs))
    reason = f'{first} and {second} became one Mul of "{pair[0]}" by {show_range(factor)}.'
    return Patch(
        reason, remove=[first, second], add=[merged], initializers={name: factor.astype(dtype)}
    )


@rule(op(ARITHMETIC, op(("MatMul", "Add"), as_="last"), "k"))
def fold_arithmetic_into_matmul(match: Match) -> Patch | Refusal | None:
    """A constant factor on the columns of `x @ W + b` moves into W and b, and an offset into b."""
    graph, last = match.graph, match["last"]
    product, bias = last.outputs[0], ""
    if last.op == "Add":
        product, bias = constant_operand(graph, last) or ("", "")
    matmul = made_by(graph, product, "MatMul")
    if not matmul or not (affine := affine_of(graph, match.root)):
        return None
    weight, offsets = graph.constant(matmul.input(1)), graph.constant(bias)
    if weight is None or weight.ndim != 2 or graph.reader_count(last.outputs[0]) > 1:
        return None
    count, width = rank(graph, product) or 1, weight.shape[1]
    flat = along_axis(affine, count - 1, count)
    if not flat or flat.scale.size not in (1, width) or (offsets is None and flat.shift.any()):
        return None
    if offsets is not None and offsets.size > 1 and not offsets.size == offsets.shape[-1] == width:
        return None
    if refusal := would_jump(graph, match.root.outputs[0], flat.scale, shift=flat.shift):
        return refusal
    if flat.shift.any() and (refusal := would_swamp(flat.shift, offsets, itemsize=weight.itemsize)):
        return refusal
    nodes, initializers = [matmul], dict[str, Array]()
    if (flat.scale != 1).any():
        if refusal := would_untie(graph, matmul.inputs[1]):
            return refusal
        if (scaled := scale_weight(weight, flat.scale, weight.dtype)) is None:
            return out_of_range(matmul, weight)
        initializers[name := folded_name(graph, matmul.inputs[1])] = scaled
        nodes = [
            replace(matmul, inputs=(matmul.inputs[0], name), outputs=(folded_name(graph, product),))
        ]
    if offsets is not None:
        shifted = offsets * flat.scale + flat.shift
        if not (abs(shifted) <= np.finfo(weight.dtype).max).all():
            return out_of_range(matmul, weight)
        initializers[name := folded_name(graph, bias)] = shifted.astype(weight.dtype)
        nodes.append(replace(last, inputs=(nodes[0].outputs[0], name)))
    nodes[-1] = replace(nodes[-1], outputs=match.root.outputs)
    reason = f"The {flat} of {match.root} moved into the weights of {matmul}."
    return Patch(reason, remove=[match.root], add=nodes, initializers=initializers)


@rule(op("Conv", op(ARITHMETIC, as_="first"), ...))
def fold_arithmetic_before_conv(match: Match) -> Patch | Refusal | None:
    """A constant factor on each input channel of a Conv moves into its weights.

    So does a constant added to each, into the bias, unless the Conv pads: padding is not shifted.
    """
    graph, first, conv = match.graph, match["first"], match.root
    affine, pair = affine_of(graph, first), constant_operand(graph, first)
    weight, bias = graph.constant(conv.input(1)), graph.constant(conv.input(2))
    if not affine or not pair or weight is None or (conv.input(2) and bias is None):
        return None
    if not only_reader(graph, first.outputs[0], "Conv") or ends_gelu(graph, first):
        return None
    groups, shape = graph.attribute(conv, "group"), graph.shape(pair[0])
    if weight.ndim < 3 or not weight.size or groups < 1 or len(weight) % groups:
        return None
    channels, flat = groups * weight.shape[1], along_axis(affine, 1, weight.ndim)
    if not flat or not shape or len(shape) != weight.ndim or flat.scale.size not in (1, channels):
        return None
    if flat.scale.size > 1 and shape[1] != channels:
        return None  # The constant may be what gives the input its channels.
    if flat.shift.any() and _pads(graph, conv, weight):
        return Refusal(f"{conv} pads with zeros, to which {first} adds nothing.")
    if not abs(flat.shift).max() <= (LARGEST_SHIFT if weight.itemsize > 2 else 1):
        return Refusal(f"Shifting by {show_range(flat.shift)} after {conv} would lose precision.")
    if refusal := would_jump(graph, conv.outputs[0], flat.scale, shift=flat.shift):
        return refusal

    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    scale, shift = (
        np.broadcast_to(part, channels).reshape(groups, 1, -1, 1)
        for part in (flat.scale, flat.shift)
    )
    inputs, initializers = [pair[0], conv.inputs[1], conv.input(2)], dict[str, Array]()
    if (scale != 1).any():
        if refusal := would_untie(graph, inputs[1]):
            return refusal
        if (scaled := scale_weight(grouped, scale, weight.dtype)) is None:
            return out_of_range(conv, weight)
        inputs[1] = folded_name(graph, inputs[1])
        initializers[inputs[1]] = scaled.reshape(weight.shape)
    if shift.any():
        if bias is not None and bias.shape != weight.shape[:1]:
            return None
        total = (grouped * shift).sum((2, 3)).reshape(-1) + (0 if bias is None else bias)
        if not abs(total).max() <= np.finfo(weight.dtype).max:
            return out_of_range(conv, weight)
        inputs[2] = folded_name(graph, inputs[2] or f"{conv.label}_bias")
        initializers[inputs[2]] = total.astype(weight.dtype)
    fused = replace(conv, inputs=(*filter(None, inputs),))
    reason = f"The {flat} of {first} moved into the weights of {conv}, which follows it."
    return Patch(reason, remove=[first], add=[fused], initializers=initializers)


def _pads(graph: Workspace, conv: Node, weight: Array) -> bool:
    automatic = graph.attribute(conv, "auto_pad") not in ("NOTSET", "VALID")
    return any(conv.attributes.get("pads", ())) or (automatic and max(weight.shape[2:]) > 1)
