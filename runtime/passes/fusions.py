"""The passes of level extended, in the order in which they run.

The long patterns come first, because folding a factor into a weight could hide one of them.
"""

from __future__ import annotations

from passlens.runtime.passes import (
    fuse_activations,
    fuse_affine,
    fuse_attention,
    fuse_attention_heads,
    fuse_clip,
    fuse_gemm,
    fuse_normalization,
    fuse_pad,
    fuse_reductions,
    fuse_scales,
    fuse_siblings,
)
from passlens.runtime.passes.rule import Pass, Rule


def _extended(name: str, summary: str, *rules: Rule) -> Pass:
    return Pass(name, "extended", summary, rules)


FUSIONS = (
    _extended(
        "fuse_reductions",
        "Let reductions keep the axes that are put back later, and recognize Softmax.",
        fuse_reductions.keep_reduced_axes,
        fuse_reductions.fuse_softmax,
    ),
    _extended(
        "fuse_normalization",
        "Recognize layer, RMS and instance normalization in spelled-out arithmetic.",
        fuse_normalization.fuse_layer_norm,
        fuse_normalization.fuse_rms_norm,
        fuse_normalization.fuse_instance_norm,
    ),
    _extended(
        "fuse_activations",
        "Recognize Gelu, HardSigmoid and HardSwish, and merge Relu and Clip.",
        fuse_activations.fuse_gelu,
        fuse_activations.fuse_gelu_tanh,
        fuse_clip.merge_clips,
        fuse_activations.fuse_hard_sigmoid,
        fuse_activations.fuse_hard_swish,
    ),
    _extended(
        "fuse_attention",
        "Recognize Attention, with its scale, its mask and the splitting of its heads.",
        fuse_attention_heads.transpose_without_flattening,
        fuse_attention.fuse_attention,
        fuse_attention_heads.absorb_repeated_heads,
        fuse_attention_heads.split_packed_heads,
        fuse_attention_heads.absorb_attention_heads,
    ),
    _extended(
        "fuse_pad",
        "Let Conv and the pools do the padding that comes before them.",
        fuse_pad.fold_pad_into_conv,
        fuse_pad.move_pad_to_conv,
        fuse_pad.fold_pad_into_average_pool,
        fuse_pad.fold_pad_into_max_pool,
    ),
    _extended(
        "fuse_gemm",
        "Make MatMul, Add and Transpose one Gemm, and drop the Reshapes around a Gemm.",
        fuse_gemm.unflatten_gemm,
        fuse_gemm.fuse_matmul_add,
        fuse_gemm.fold_transpose_into_gemm,
        fuse_gemm.fold_transpose_after_gemm,
    ),
    _extended(
        "fuse_batch_norm",
        "Fold BatchNormalization into the Conv, ConvTranspose or Gemm before it.",
        fuse_affine.fold_batch_norm,
    ),
    _extended(
        "fuse_scales",
        "Fold constant factors and offsets into weights, and into each other.",
        fuse_affine.fold_channel_arithmetic,
        fuse_affine.fold_negation,
        fuse_scales.fold_arithmetic_into_matmul,
        fuse_scales.merge_scales,
        fuse_scales.fold_arithmetic_before_conv,
    ),
    _extended(
        "merge_matmuls",
        "Merge the projections of one value, such as Q, K and V, into one product.",
        fuse_siblings.merge_sibling_matmuls,
    ),
)
