"""The built-in passes, in the order in which they run."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.runtime.passes.basic import (
    broadcasts,
    chains,
    cse,
    dead_code,
    declarations,
    folding,
    indexing,
    initializers,
    inlining,
    neutral,
    no_ops,
    reshapes,
    shape_folding,
    transposes,
)
from passlens.runtime.passes.driver import Pass
from passlens.runtime.passes.extended import (
    activations,
    affine,
    attention,
    attention_cache,
    attention_heads,
    clip,
    factors,
    gemm,
    norm_operands,
    normalization,
    pad,
    reductions,
    rotary,
    scales,
    siblings,
)
from passlens.runtime.passes.opset import upgrade
from passlens.runtime.passes.opset.catalog import TARGET_PASSES
from passlens.runtime.passes.rule import Rule

LEVELS = ("none", "basic", "extended", "all")


def _basic(name: str, summary: str, *rules: Rule) -> Pass:
    return Pass(name, "basic", summary, rules)


def _extended(name: str, summary: str, *rules: Rule) -> Pass:
    return Pass(name, "extended", summary, rules)


PASSES = (
    _basic(
        "inline_functions",
        "Replaces calls to local functions by their bodies.",
        inlining.inline_function,
    ),
    _basic(
        "lift_constants",
        "Turns Constant nodes into initializers.",
        initializers.constant_to_initializer,
    ),
    _basic(
        "remove_dead_code",
        "Removes nodes and initializers that no output depends on.",
        dead_code.remove_dead_node,
        dead_code.remove_dead_initializer,
        declarations.drop_stale_declarations,
    ),
    _basic(
        "merge_initializers",
        "Stores equal initializers once.",
        initializers.merge_equal_initializers,
    ),
    _basic(
        "remove_no_ops",
        "Removes nodes whose result is their input.",
        no_ops.remove_identity,
        no_ops.remove_dropout,
        no_ops.remove_cast,
        no_ops.remove_same_shape,
        no_ops.remove_transpose,
        no_ops.remove_full_slice,
        no_ops.remove_empty_pad,
        no_ops.remove_single_part,
        no_ops.drop_empty_parts,
        neutral.remove_neutral_operand,
        neutral.remove_one_sided_where,
        neutral.remove_double_negation,
    ),
    _basic(
        "cse",
        "Computes once what several nodes compute alike (common subexpression elimination).",
        cse.merge_common_subexpression,
        cse.keep_random_draws_apart,
    ),
    _basic(
        "fold_constants",
        "Computes ahead of time whatever depends on no input.",
        folding.fold_constant_node,
    ),
    _basic(
        "fold_shapes",
        "Turns shape arithmetic into constants while symbolic dimensions stay dynamic.",
        shape_folding.fold_known_sizes,
        shape_folding.fix_reshape_target,
        shape_folding.fix_expand_target,
        shape_folding.shorten_expand_target,
        shape_folding.reuse_computed_sizes,
        shape_folding.resolve_cast_like,
    ),
    _basic(
        "fold_branches",
        "Replaces an If whose condition is known by the branch that runs.",
        inlining.inline_taken_branch,
    ),
    _basic(
        "merge_chains",
        "Merges runs of Transpose, Reshape, Squeeze, Cast, Slice, Concat and broadcasts.",
        chains.merge_transposes,
        reshapes.merge_reshapes,
        reshapes.merge_reshapes_across,
        reshapes.reshape_in_reduction,
        indexing.gather_rows_in_order,
        chains.merge_casts,
        chains.merge_slices,
        chains.slices_to_split,
        chains.merge_concats,
        chains.cancel_split_concat,
        broadcasts.leave_to_broadcasting,
        broadcasts.fill_by_broadcasting,
    ),
    _basic(
        "cancel_transposes",
        "Cancels Transposes across elementwise operators.",
        transposes.cancel_transposes_around,
    ),
    # The long patterns come first, because folding a factor into a weight could hide one of them.
    _extended(
        "fuse_reductions",
        "Lets reductions keep the axes that are put back later, and recognizes Softmax.",
        reductions.keep_reduced_axes,
        reductions.fuse_softmax,
    ),
    _extended(
        "fuse_normalization",
        "Recognizes layer, RMS and instance normalization in spelled-out arithmetic.",
        normalization.fuse_layer_norm,
        normalization.fuse_rms_norm,
        normalization.fuse_instance_norm,
        norm_operands.absorb_normalization_casts,
        norm_operands.fold_scale_into_rms_norm,
    ),
    _extended(
        "fuse_activations",
        "Recognizes Gelu, HardSigmoid and HardSwish, and merges Relu and Clip.",
        activations.fuse_gelu,
        activations.fuse_gelu_tanh,
        clip.merge_clips,
        activations.fuse_hard_sigmoid,
        activations.fuse_hard_swish,
    ),
    _extended(
        "fuse_rotary",
        "Recognizes rotary position embeddings: half-split, interleaved and partial.",
        rotary.fuse_rotary_embedding,
    ),
    _extended(
        "fuse_attention",
        "Recognizes Attention, with its scale, its mask, its cache and the splitting of its heads.",
        attention_heads.transpose_without_flattening,
        attention.fuse_attention,
        attention_heads.absorb_repeated_heads,
        attention_cache.absorb_cache,
        attention_heads.split_packed_heads,
        attention_heads.absorb_attention_heads,
    ),
    _extended(
        "fuse_pad",
        "Lets Conv and the pools do the padding that comes before them.",
        pad.fold_pad_into_conv,
        pad.move_pad_to_conv,
        pad.fold_pad_into_average_pool,
        pad.fold_pad_into_max_pool,
    ),
    _extended(
        "fuse_gemm",
        "Makes MatMul, Add and Transpose one Gemm, and drops the Reshapes around a Gemm.",
        gemm.unflatten_gemm,
        gemm.fuse_matmul_add,
        gemm.fold_transpose_into_gemm,
        gemm.fold_transpose_after_gemm,
    ),
    _extended(
        "fuse_batch_norm",
        "Folds BatchNormalization into the Conv, ConvTranspose or Gemm before it.",
        affine.fold_batch_norm,
    ),
    _extended(
        "fuse_scales",
        "Folds constant factors and offsets into weights, and into each other.",
        affine.fold_channel_arithmetic,
        affine.fold_negation,
        scales.fold_arithmetic_into_matmul,
        scales.merge_scales,
        scales.fold_arithmetic_before_conv,
    ),
    _extended(
        "merge_matmuls",
        "Merges the projections of one value, such as Q, K and V, into one product.",
        siblings.merge_sibling_matmuls,
    ),
    Pass(
        "merge_gates",
        "all",
        "Merges the gate and up projections of a gated feed-forward layer into one product.",
        (siblings.merge_gate_and_up,),
    ),
    upgrade.RaiseOpset(
        upgrade.NAME,
        "all",
        "Raises the opset as far as a waiting fusion needs, keeping what every operator means.",
        waits=True,  # Only then is it known which fusions lack nothing but a newer opset.
    ),
    Pass(
        "fold_factors",
        "extended",
        "Moves constant factors forwards, into the weights of the next Conv or MatMul.",
        (factors.fold_factor_forwards,),
        waits=True,  # A factor may be part of a fusion that comes with a higher opset.
    ),
)


def find_rule(name: str, rules: Sequence[Rule] = ()) -> Rule | None:
    """The rule of that name, among the user's `rules` and the built-in ones. An edit has none."""
    built_in = (rule for definition in (*PASSES, *TARGET_PASSES) for rule in definition.rules)
    return next((rule for rule in (*rules, *built_in) if rule.name == name), None)
