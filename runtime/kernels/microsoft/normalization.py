"""Layer and RMS normalization, alone or fused with the sum before them."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import axis_index
from passlens.runtime.kernels.microsoft.domain import microsoft_kernel
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.normalization import layer_normalization, rms_normalization
from passlens.runtime.kernels.quantization import dequantize
from passlens.runtime.kernels.registry import Array, kernel


@kernel("LayerNormalization", fresh=True)
def early_layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int = 1,
    **unchecked: Any,
) -> tuple[Array, ...]:
    """Before opset 17. The result has the scale's type, and other attributes are ignored."""
    y, *statistics = layer_normalization(
        widened(x), scale, bias, axis=axis, epsilon=epsilon, stash_type=stash_type, outputs=3
    )
    return (like(y, scale), *statistics)[:outputs]


@kernel("SimplifiedLayerNormalization", fresh=True)
def simplified_layer_normalization(
    x: Array,
    scale: Array,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int = 1,
    **unchecked: Any,
) -> Array | tuple[Array, ...]:
    y = rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    if outputs == 1:
        return y
    return y, _inverse_rms(x, axis, epsilon).astype(to_dtype(stash_type))


def _inverse_rms(x: Array, axis: int, epsilon: float) -> Array:
    axes = tuple(range(axis_index(axis, x.ndim), x.ndim))
    return np.asarray(1 / np.sqrt(np.square(widened(x)).mean(axes, keepdims=True) + epsilon))


@microsoft_kernel("SkipLayerNormalization")
def skip_layer_normalization(
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    total = _sum(x, skip, bias)
    y, mean, inverse = layer_normalization(total, gamma, beta, epsilon=epsilon, outputs=3)
    return like(y, x), mean, inverse, like(total, x)


@microsoft_kernel("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Array, skip: Array, gamma: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    total = _sum(x, skip, bias)
    y = rms_normalization(total, gamma, epsilon=epsilon)
    inverse = _inverse_rms(total, -1, epsilon).astype(np.float32)
    return like(y, x), np.zeros_like(inverse), inverse, like(total, x)


def _sum(x: Array, skip: Array, bias: Array | None) -> Array:
    if skip.shape[-2:] != x.shape[-2:] or skip.shape[:-2] not in ((), (1,), x.shape[:-2]):
        raise ValueError("its skip must have the input's shape, or that of one of its batch")
    total: Array = (widened(x) + widened(skip)).reshape(x.shape)
    if bias is not None:
        total += widened(bias)
    return total


@microsoft_kernel("EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Array,
    segment_ids: Array | None,
    words: Array,
    positions: Array,
    segments: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Array, ...]:
    """The normalized sum of three embeddings, the length of each row of the mask, and the sum."""
    if ids.ndim != 2:
        raise ValueError("its input_ids must have rank 2")
    if (segment_ids is None) != (segments is None):
        raise ValueError("segment_ids and segment_embedding must be given together")
    check_allocation((*ids.shape, words.shape[1]), np.float32)
    total = _embedded(words, ids)
    total += _embedded(positions, np.arange(ids.shape[1]) if position_ids is None else position_ids)
    if segments is not None and segment_ids is not None:
        total += _embedded(segments, segment_ids)
    y = layer_normalization(total, gamma, beta, epsilon=epsilon)
    lengths = np.zeros(len(ids)) if mask is None else (mask == 1).sum(1)
    return like(y, words), lengths.astype(np.int32), like(total, words)


def _embedded(table: Array, ids: Array) -> Array:
    if ((ids < 0) | (ids >= len(table))).any():
        raise ValueError(f"an index is outside its embedding table of {len(table)} rows")
    return widened(table[ids])


@microsoft_kernel("QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    ids: Array, segment_ids: Array | None, *inputs: Any, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    """`inputs` are the three tables, gamma and beta; the mask; five scales; five zero points."""
    stored = zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    floats: list[Any] = [None if x is None else dequantize(x, s, zero) for x, s, zero in stored]
    return embed_layer_normalization(ids, segment_ids, *floats, *inputs[5:6], epsilon=epsilon)[:2]
