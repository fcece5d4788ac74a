"""Folding into a normalization the Casts around it and the scale after it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.tensor import Array
from passlens.runtime.passes.extended.affine import out_of_range, scale_weight
from passlens.runtime.passes.extended.rounding import would_jump, would_swamp
from passlens.runtime.passes.operands import folded_name, made_by, not_constant, rank, would_untie
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.rewriting.patch import Patch, Refusal

NORMALIZATIONS = ("RMSNormalization", "LayerNormalization")


@rule(op("Cast", op(NORMALIZATIONS, op("Cast", "x", as_="widen"), ..., as_="norm")))
def absorb_normalization_casts(match: Match) -> Patch | Refusal | None:
    """A normalization of float16 sums in float32 by itself, so it needs no Casts around it.

    Its scale and bias become float16, like the result that they go into.
    """
    graph, norm, x = match.graph, match["norm"], match.value("x")
    types = [graph.elem_type(name) for name in (x, norm.inputs[0], match.root.outputs[0])]
    if types != [TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.FLOAT16]:
        return None
    if any(norm.outputs[1:]) or graph.attribute(norm, "stash_type") != TensorProto.FLOAT:
        return None
    if refusal := would_swamp(graph.constant(norm.input(2)), itemsize=2):
        return refusal
    inputs, initializers = [x], dict[str, Array]()
    for name in filter(None, norm.inputs[1:]):
        cast = made_by(graph, name, "Cast")
        if cast and graph.elem_type(cast.inputs[0]) == TensorProto.FLOAT16:
            inputs.append(cast.inputs[0])
            continue
        if (values := graph.constant(name)) is None:
            return not_constant(graph, name)
        if (narrow := scale_weight(values, np.ones(()), np.dtype(np.float16))) is None:
            return Refusal(f'"{name}" would not fit in float16.')
        if (narrow != values).any() and (
            refusal := would_jump(graph, match.root.outputs[0], values)
        ):
            return refusal
        inputs.append(graph.fresh(f"{name}_float16"))
        initializers[inputs[-1]] = narrow
    fused = replace(norm, inputs=(*inputs,), outputs=match.root.outputs)
    reason = f'{norm} takes "{x}" in float16, without {match["widen"]} and {match.root}.'
    return Patch(reason, remove=[match.root], add=[fused], initializers=initializers)


@rule(op("Mul", op("RMSNormalization", "x", "scale", as_="norm"), "weight"))
def fold_scale_into_rms_norm(match: Match) -> Patch | Refusal | None:
    """A constant factor on each feature after RMSNormalization is part of its scale."""
    graph, norm, name = match.graph, match["norm"], match.value("scale")
    scale, weight = graph.constant(name), graph.constant(match.value("weight"))
    if scale is None or weight is None or graph.reader_count(norm.outputs[0]) > 1:
        return None
    if weight.ndim > (rank(graph, match.value("x")) or 0):
        return None
    if weight.size > 1 and (weight.size, weight.shape[-scale.ndim :]) != (scale.size, scale.shape):
        return None
    weight = weight.reshape(scale.shape if weight.size > 1 else ())
    # Layers share a scale of ones, and each one's weight simply takes the place of that.
    if (scale != 1).any() and (
        refusal := would_untie(graph, name) or would_jump(graph, match.root.outputs[0], weight)
    ):
        return refusal
    if (scaled := scale_weight(weight, scale, scale.dtype)) is None:
        return out_of_range(norm, scale)
    folded = folded_name(graph, match.value("weight"))
    fused = replace(norm, inputs=(norm.inputs[0], folded), outputs=match.root.outputs)
    reason = f"The factor of {match.root} moved into the scale of {norm}."
    return Patch(reason, remove=[match.root], add=[fused], initializers={folded: scaled})
