"""Attention with its projection, its quantized form, MultiHeadAttention and RotaryEmbedding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlens.runtime.kernels.attention import attention, rotary_embedding, split_heads
from passlens.runtime.kernels.linear_algebra import product
from passlens.runtime.kernels.microsoft.domain import microsoft_kernel, refuse
from passlens.runtime.kernels.microsoft.integer_products import matmul_integer_to_float
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import EVERY_TIME, Array, Once


@dataclass(frozen=True, kw_only=True)
class HeadAttributes:
    """The attributes that the three attention operators share."""

    num_heads: int
    mask_filter_value: float = -10000.0
    scale: float = 0.0
    unidirectional: int = 0


@microsoft_kernel("Attention")
def projected_attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    past_sequence_length: Array | None = None,
    *,
    heads: HeadAttributes,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    outputs: int = 1,
) -> tuple[Array, ...]:
    refuse(do_rotary=bool(do_rotary), past_present_share_buffer=bool(past_present_share_buffer))
    qkv = product(widened(x), widened(weights))
    if bias is not None:
        qkv += widened(bias)
    results = self_attention(qkv, qkv_hidden_sizes, mask, past, attention_bias, heads, outputs)
    return tuple(like(result, x) for result in results)


@microsoft_kernel("QAttention")
def quantized_attention(
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask: Array | None = None,
    x_zero_point: Array | None = None,
    weight_zero_point: Array | None = None,
    past: Array | None = None,
    *,
    heads: HeadAttributes,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    outputs: int = 1,
    once: Once = EVERY_TIME,
) -> tuple[Array, ...]:
    refuse(do_rotary=bool(do_rotary), past_present_share_buffer=bool(past_present_share_buffer))
    qkv = matmul_integer_to_float(
        x, weights, x_scale, weight_scale, x_zero_point, weight_zero_point, bias, once=once
    )
    return self_attention(qkv, (), mask, past, None, heads, outputs)


def self_attention(
    qkv: Array,
    widths: Sequence[int],
    mask: Array | None,
    past: Array | None,
    bias: Array | None,
    heads: HeadAttributes,
    outputs: int,
    core: Callable[..., Any] = attention,
) -> tuple[Array, ...]:
    """The past and the present each hold the keys and the values, stacked."""
    if widths and (len(widths) != 3 or sum(widths) != qkv.shape[-1]):
        raise ValueError(f"qkv_hidden_sizes must be three sizes that add up to {qkv.shape[-1]}")
    q, k, v = np.split(qkv, [widths[0], widths[0] + widths[1]] if widths else 3, -1)
    past_key, past_value = (None, None) if past is None else past
    wanted = 3 if outputs > 1 else 1
    y, *present = attend(q, k, v, mask, bias, past_key, past_value, heads, wanted, core)
    return (y, np.stack(present)) if present else (y,)


@microsoft_kernel("MultiHeadAttention")
def multi_head_attention(
    q: Array,
    k: Array | None = None,
    v: Array | None = None,
    bias: Array | None = None,
    mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_sequence_length: Array | None = None,
    cache_indirection: Array | None = None,
    *,
    heads: HeadAttributes,
    outputs: int = 1,
) -> tuple[Array, ...]:
    refuse(
        past_sequence_length=past_sequence_length is not None,
        cache_indirection=cache_indirection is not None,
        qk=outputs > 3,
    )
    q, k, v = biased(q, k, v, bias)
    return attend(q, k, v, mask, attention_bias, past_key, past_value, heads, outputs)


def biased(
    q: Array, k: Array | None, v: Array | None, bias: Array | None
) -> tuple[Array, Array, Array]:
    if k is None or v is None or q.ndim != 3:
        raise ValueError("the built-in runtime does not support packed keys and values")
    if bias is not None:
        q_bias, k_bias, v_bias = np.split(bias, [q.shape[2], 2 * q.shape[2]])
        q = q + q_bias
        if k.ndim == 3:  # Keys that are already split into heads come from a cache, with the bias.
            k, v = k + k_bias, v + v_bias
    return q, k, v


def attend(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    bias: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    heads: HeadAttributes,
    outputs: int,
    core: Callable[..., Any] = attention,
) -> tuple[Array, ...]:
    """The result, and then as many as are wanted of the keys and the values.

    `core` is the standard Attention, or its compiled form.
    """
    causal = bool(heads.unidirectional) and q.shape[1] > 1
    if causal and k.shape[-2] != q.shape[1]:
        raise ValueError("to be unidirectional, it needs one new key for each query")
    if mask is not None:
        keys = k.shape[-2] + (0 if past_key is None else past_key.shape[2])
        penalty = np.where(_visible(mask, len(q), keys), 0, np.float32(heads.mask_filter_value))
        bias = penalty if bias is None else penalty + widened(bias)
    results = core(
        *(q, k, v, bias, past_key, past_value),
        is_causal=causal,
        kv_num_heads=heads.num_heads,
        q_num_heads=heads.num_heads,
        scale=heads.scale or None,
        opset=23,
        outputs=outputs,
    )
    return results if isinstance(results, tuple) else (results,)


def _visible(mask: Array, batch: int, keys: int) -> Array:
    """Which keys count, as [batch, 1, query, key]. A vector holds ends, or ends and then starts."""
    if mask.shape in ((batch,), (2 * batch,), (3 * batch + 2,)):
        ends = mask[:batch, None]
        starts = mask[batch:, None] if len(mask) == 2 * batch else 0
        mask = (starts <= np.arange(keys)) & (np.arange(keys) < ends)
    elif mask.shape in ((batch, 1), (1, 1)) and keys > 1:
        mask = np.ones((batch, keys))  # Adding one number to all of a row's scores changes nothing.
    if mask.ndim not in (2, 3) or (len(mask), mask.shape[-1]) != (batch, keys):
        raise ValueError(f"a mask of {list(mask.shape)} does not fit {batch} rows of {keys} keys")
    return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0


@microsoft_kernel("RotaryEmbedding")
def rotary_embedding_by_position(
    x: Array,
    positions: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    """`positions` has each token's position, or else is one number: that of the first token."""
    refuse(is_packed_batching=bool(is_packed_batching), scale=scale != 1)
    if rotary_embedding_dim and not num_heads:
        raise ValueError("rotary_embedding_dim needs num_heads")
    positions = token_positions(positions, x)
    count = num_heads if rotary_embedding_dim else x.shape[-1] // (2 * cos.shape[1])
    heads = split_heads(x, count)
    y = rotate(heads, positions, cos, sin, interleaved, rotary_embedding_dim or heads.shape[3])
    return y if x.ndim == 4 else y.swapaxes(1, 2).reshape(x.shape)


def token_positions(positions: Array, x: Array) -> Array:
    return positions if positions.ndim >= 2 else positions.item() + np.arange(x.shape[-2])[None]


def check_positions(positions: Array, cos: Array) -> None:
    if ((positions < 0) | (positions >= len(cos))).any():
        raise ValueError(f"a position is outside its cos_cache of {len(cos)} rows")


def rotate(
    heads: Array, positions: Array, cos: Array, sin: Array, interleaved: int, width: int
) -> Array:
    """Turn the first `width` features of each head."""
    check_positions(positions, cos)
    if not width <= min(heads.shape[3], 2 * cos.shape[1]):
        raise ValueError(f"its cos_cache does not fit heads of {heads.shape[3]} features")
    return rotary_embedding(
        heads, cos, sin, positions, interleaved=interleaved, rotary_embedding_dim=width
    )
