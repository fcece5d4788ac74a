"""Folding a constant scale and shift of each channel into the weights of a layer."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.passes.extended.gemm import as_gemm
from passlens.runtime.passes.extended.rounding import would_jump, would_swamp
from passlens.runtime.passes.forms import permutation
from passlens.runtime.passes.operands import (
    FLOATS,
    constant_operand,
    folded_name,
    made_by,
    not_constant,
    product_rank,
    rank,
    same_dims,
    would_untie,
)
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_range, show_shape
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

ARITHMETIC = ("Add", "Sub", "Mul", "Div")
LAYERS = ("Conv", "ConvTranspose", "Gemm", "BatchNormalization", "InstanceNormalization")
"""Their inputs are data, weight and bias, and their results have the channels on axis 1."""


@dataclass(frozen=True)
class _Source:
    """A layer, and the node that rearranges its result, if any, after which the channels are on
    `axis` of `rank`."""

    layer: Node
    between: Node | None
    axis: int
    rank: int | None


@dataclass(frozen=True)
class Affine:
    """`x * scale + shift`, in float64 so that the folded weights are rounded only once."""

    scale: Array
    shift: Array

    def __str__(self) -> str:
        parts = [f"scale ({show_range(self.scale)})"] if (self.scale != 1).any() else []
        if self.shift.any() or not parts:
            parts.append(f"shift ({show_range(self.shift)})")
        return " and ".join(parts)


@rule(op("BatchNormalization", "x", ...))
def fold_batch_norm(match: Match) -> Patch | Refusal | None:
    """At inference, BatchNormalization only scales and shifts each channel by constants.

    The Conv, ConvTranspose or Gemm before it can do that for free, with other weights.
    """
    graph, norm = match.graph, match.root
    source = _source_of(graph, match.value("x"))
    if not source or source.axis != 1:
        return None
    if refusal := _not_per_channel_inference(graph, norm):
        return refusal
    parameters = []
    for name in norm.inputs[1:]:
        if (values := graph.constant(name)) is None:
            return not_constant(graph, name)
        parameters.append(values.astype(np.float64))
    if len(parameters) != 4 or any(p.shape != (parameters[0].size,) for p in parameters):
        return None
    gamma, beta, mean, variance = parameters
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + graph.attribute(norm, "epsilon"))
        affine = Affine(scale, beta - mean * scale)
    return _fold_after(graph, source, norm, affine)


@rule(op(ARITHMETIC))
def fold_channel_arithmetic(match: Match) -> Patch | Refusal | None:
    """A constant added to each channel is a bias, and a factor on each is a scale of the weights.

    The constant must run along the channel axis alone: a plain vector runs along the last one.
    A Transpose or Squeeze may come between, as in models converted from channels-last.
    """
    graph, follower = match.graph, match.root
    pair = constant_operand(graph, follower)
    source = pair and _source_of(graph, pair[0])
    if not pair or not source or source.layer.op == "MatMul" or not source.rank:
        return None
    if not (affine := affine_of(graph, follower)):
        return None
    if not (flat := along_axis(affine, source.axis, source.rank)):
        shape = show_shape(affine.scale.shape)
        return Refusal(f'"{pair[1]}" {shape} does not run along the channels of {source.layer}.')
    if refusal := would_jump(graph, follower.outputs[0], flat.scale, shift=flat.shift):
        return refusal
    bias, itemsize = (
        graph.constant(source.layer.input(2)),
        to_dtype(graph.elem_type(pair[1]) or 0).itemsize,
    )
    if flat.shift.any() and (refusal := would_swamp(flat.shift, bias, itemsize=itemsize)):
        return refusal
    return _fold_after(graph, source, follower, flat)


@rule(op("Neg", "x"))
def fold_negation(match: Match) -> Patch | Refusal | None:
    """The negative of a layer's result is that layer with the signs of its weights turned."""
    source = _source_of(match.graph, match.value("x"))
    if not source or source.layer.op == "MatMul":
        return None
    return _fold_after(match.graph, source, match.root, Affine(-np.ones(1), np.zeros(1)))


def affine_of(graph: Workspace, node: Node) -> Affine | None:
    """What a float Add, Sub, Mul or Div with one constant does to its other operand."""
    if not (pair := constant_operand(graph, node)) or graph.elem_type(pair[1]) not in FLOATS:
        return None
    constant = np.asarray(graph.constant(pair[1]), np.float64)
    ones, zeros = np.ones_like(constant), np.zeros_like(constant)
    match node.op, node.inputs[0] == pair[0]:
        case "Add", _:
            return Affine(ones, constant)
        case "Sub", True:
            return Affine(ones, -constant)
        case "Sub", False:
            return Affine(-ones, constant)
        case "Mul", _:
            return Affine(constant, zeros)
        case "Div", True if constant.all():
            return Affine(1 / constant, zeros)
    return None


def along_axis(affine: Affine, axis: int, count: int) -> Affine | None:
    """`affine` as vectors, if against a value of rank `count` it varies along `axis` alone."""
    shape = (1,) * (count - affine.scale.ndim) + affine.scale.shape
    if len(shape) > count or axis >= count or shape[axis] != affine.scale.size:
        return None
    return Affine(affine.scale.reshape(-1), affine.shift.reshape(-1))


def scale_weight(weight: Array, scale: Array, dtype: np.dtype[np.generic]) -> Array | None:
    """`weight * scale` as `dtype`, or None if that overflows, or underflows a whole channel."""
    limits = np.finfo(dtype.name)
    with np.errstate(all="ignore"):
        scaled = np.empty(np.broadcast_shapes(weight.shape, scale.shape), dtype)
        np.multiply(weight, scale, out=scaled, dtype=np.float64, casting="unsafe")
        if not np.isfinite(scaled).all():
            return None
        if limits.bits == 16:  # Wider types only underflow where the result is lost anyway.
            sizes = (1,) * (scaled.ndim - scale.ndim) + scale.shape
            within = tuple(axis for axis, size in enumerate(sizes) if size == 1)
            peaks = np.abs(weight * scale).max(within, initial=0)
            if ((peaks > 0) & (peaks < limits.tiny)).any():
                return None
    return scaled


def out_of_range(layer: Node, weight: Array) -> Refusal:
    return Refusal(f"The folded weights of {layer} would not fit in {weight.dtype}.")


def _source_of(graph: Workspace, value: str) -> _Source | None:
    between = made_by(graph, value, "Transpose", "Squeeze", "Unsqueeze", "Reshape", "Flatten")
    layer = made_by(graph, between.input(0) if between else value, *LAYERS, "MatMul")
    if not layer:
        return None
    if layer.op == "MatMul" and [rank(graph, name) for name in layer.inputs] != [2, 2]:
        return None
    if layer.op == "Gemm" and product_rank(graph, layer) != 2:
        return None
    count = rank(graph, value)
    if not between:
        weight = layer.input(1) if layer.op in ("Conv", "ConvTranspose", "Gemm") else value
        return _Source(layer, None, 1, count or rank(graph, weight))
    if between.op == "Transpose":
        perm = permutation(graph, between) or []
        return _Source(layer, between, perm.index(1), len(perm)) if 1 in perm else None
    # Values stay in their channels as long as the first two sizes stay.
    before, after = graph.shape(layer.outputs[0]) or (), graph.shape(value) or ()
    kept = len(after) > 1 and same_dims(before[:2], after[:2])
    return _Source(layer, between, 1, count) if kept else None


def _not_per_channel_inference(graph: Workspace, norm: Node) -> Refusal | None:
    training = graph.attribute(norm, "training_mode") or not graph.attribute(norm, "is_test", 1)
    if training or any(norm.outputs[1:]):
        return Refusal(f"{norm} is in training mode, where it uses each batch's own statistics.")
    if not graph.attribute(norm, "spatial", 1):
        return Refusal(f"{norm} has spatial=0: its parameters are not one to a channel.")
    return None


def _fold_after(
    graph: Workspace, source: _Source, follower: Node, affine: Affine
) -> Patch | Refusal | None:
    """Make the layer compute `affine` of its result, which is what `follower` did."""
    layer = as_gemm(source.layer) if source.layer.op == "MatMul" else source.layer
    if layer.op == "BatchNormalization" and (refusal := _not_per_channel_inference(graph, layer)):
        return refusal
    for name in filter(None, layer.inputs[1:3]):
        if graph.tensor(name) is None:
            return not_constant(graph, name)
    weight, bias = graph.constant(layer.input(1)), graph.constant(layer.input(2))
    if weight is None or graph.elem_type(layer.inputs[1]) not in FLOATS:
        return None
    if (layer.op == "Gemm" and graph.opset < 7) or not (rows := _channel_of(graph, layer, weight)):
        return None
    channels, grouped, channel_of = rows
    if affine.scale.size not in (1, channels):
        return Refusal(f"{follower} has {affine.scale.size} channels, but {layer} has {channels}.")
    if bias is not None and bias.shape[-1:] not in ((), (1,), (channels,)):
        return None
    if bias is not None and bias.size > 1 and bias.shape[-1] != channels:
        return Refusal(f"The bias of {layer} runs along its rows, not its channels.")

    if (
        bias is not None
        and bias.size > channels
        and (refusal := would_untie(graph, layer.inputs[2]))
    ):
        return refusal

    scale = np.broadcast_to(affine.scale, channels)
    inputs, attributes = [*layer.inputs, ""][: max(3, len(layer.inputs))], dict(layer.attributes)
    initializers: dict[str, Array] = {}
    if (scale != 1).any():
        if refusal := would_untie(graph, inputs[1]):
            return refusal
        if (scaled := scale_weight(grouped, scale[channel_of], weight.dtype)) is None:
            return out_of_range(layer, weight)
        inputs[1] = folded_name(graph, inputs[1])
        initializers[inputs[1]] = scaled.reshape(weight.shape)
    if bias is not None or affine.shift.any() or source.layer.op == "MatMul":
        with np.errstate(all="ignore"):
            old = 0.0 if bias is None else bias.astype(np.float64) * attributes.pop("beta", 1.0)
            shifted = (old * scale + affine.shift).astype(weight.dtype)
        if not np.isfinite(shifted).all():
            return out_of_range(layer, weight)
        attributes.pop("beta", None)
        inputs[2] = folded_name(graph, inputs[2] or f"{layer.label}_bias")
        initializers[inputs[2]] = shifted
    old = [source.layer, follower]
    new = [replace(layer, inputs=(*filter(None, inputs),), attributes=attributes)]
    if between := source.between:
        new[0] = replace(new[0], outputs=(folded_name(graph, layer.outputs[0]),))
        new.append(replace(between, inputs=(*new[0].outputs, *between.inputs[1:])))
    new[-1] = replace(new[-1], outputs=follower.outputs[:1])
    reason = f"The {affine} of {follower} moved into the weights of {source.layer}."
    return Patch(reason, remove=old, add=new, initializers=initializers)


def _channel_of(graph: Workspace, layer: Node, weight: Array) -> tuple[int, Array, Array] | None:
    """The number of output channels, a view of the weight, and the channel of each of its values.

    None for a weight of a shape that the layer cannot have.
    """
    if not weight.size or not weight.ndim or (layer.op == "Gemm" and weight.ndim != 2):
        return None
    if layer.op == "ConvTranspose":  # [inputs, outputs of one group, ...]
        groups = graph.attribute(layer, "group")
        if weight.ndim < 3 or groups < 1 or weight.shape[0] % groups:
            return None
        channels = groups * weight.shape[1]
        view = weight.reshape(groups, weight.shape[0] // groups, weight.shape[1], -1)
        return channels, view, np.arange(channels).reshape(groups, 1, -1, 1)
    if layer.op == "Gemm" and not graph.attribute(layer, "transB"):
        return weight.shape[1], weight, np.arange(weight.shape[1])
    return len(weight), weight.reshape(len(weight), -1), np.arange(len(weight))[:, None]
