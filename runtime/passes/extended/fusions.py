"""The passes of level extended, in the order in which they run.

The long patterns come first, because folding a factor into a weight could hide one of them.
"""

from __future__ import annotations

from passlens.runtime.passes.extended import (
    activations,
    affine,
    attention,
    attention_heads,
    clip,
    gemm,
    normalization,
    pad,
    reductions,
    scales,
    siblings,
)
from passlens.runtime.passes.rule import Pass, Rule


def _extended(name: str, summary: str, *rules: Rule) -> Pass:
    return Pass(name, "extended", summary, rules)


FUSIONS = (
    _extended(
        "fuse_reductions",
        "Let reductions keep the axes that are put back later, and recognize Softmax.",
        reductions.keep_reduced_axes,
        reductions.fuse_softmax,
    ),
    _extended(
        "fuse_normalization",
        "Recognize layer, RMS and instance normalization in spelled-out arithmetic.",
        normalization.fuse_layer_norm,
        normalization.fuse_rms_norm,
        normalization.fuse_instance_norm,
    ),
    _extended(
        "fuse_activations",
        "Recognize Gelu, HardSigmoid and HardSwish, and merge Relu and Clip.",
        activations.fuse_gelu,
        activations.fuse_gelu_tanh,
        clip.merge_clips,
        activations.fuse_hard_sigmoid,
        activations.fuse_hard_swish,
    ),
    _extended(
        "fuse_attention",
        "Recognize Attention, with its scale, its mask and the splitting of its heads.",
        attention_heads.transpose_without_flattening,
        attention.fuse_attention,
        attention_heads.absorb_repeated_heads,
        attention_heads.split_packed_heads,
        attention_heads.absorb_attention_heads,
    ),
    _extended(
        "fuse_pad",
        "Let Conv and the pools do the padding that comes before them.",
        pad.fold_pad_into_conv,
        pad.move_pad_to_conv,
        pad.fold_pad_into_average_pool,
        pad.fold_pad_into_max_pool,
    ),
    _extended(
        "fuse_gemm",
        "Make MatMul, Add and Transpose one Gemm, and drop the Reshapes around a Gemm.",
        gemm.unflatten_gemm,
        gemm.fuse_matmul_add,
        gemm.fold_transpose_into_gemm,
        gemm.fold_transpose_after_gemm,
    ),
    _extended(
        "fuse_batch_norm",
        "Fold BatchNormalization into the Conv, ConvTranspose or Gemm before it.",
        affine.fold_batch_norm,
    ),
    _extended(
        "fuse_scales",
        "Fold constant factors and offsets into weights, and into each other.",
        affine.fold_channel_arithmetic,
        affine.fold_negation,
        scales.fold_arithmetic_into_matmul,
        scales.merge_scales,
        scales.fold_arithmetic_before_conv,
    ),
    _extended(
        "merge_matmuls",
        "Merge the projections of one value, such as Q, K and V, into one product.",
        siblings.merge_sibling_matmuls,
    ),
)
