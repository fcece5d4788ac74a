"""Scaled dot-product attention, and the rotary embedding of its queries and keys."""

from __future__ import annotations

import math

import numpy as np

from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.narrow import widened
from passlens.runtime.kernels.registry import Array, kernel
from passlens.runtime.kernels.softmax import softmax


@kernel("Attention", since=23, fresh=True)
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    nonpad_kv_seqlen: Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    opset: int,
    outputs: int = 1,
) -> Array | tuple[Array, ...]:
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must be given together")
    check_choice("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    packed = q.ndim == 3
    q = split_heads(q, q_num_heads)
    k, v = split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    batch, heads, queries, depth = q.shape
    offset: Array | int = 0
    lengths = None if nonpad_kv_seqlen is None else nonpad_kv_seqlen.reshape(-1, 1, 1, 1)
    if past_key is not None and past_value is not None:
        offset = past_key.shape[2]
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
    elif lengths is not None:
        offset = lengths - queries
    shared, keys = k.shape[1:3]
    if heads % shared:
        raise ValueError(f"its {heads} query heads cannot share {shared} key heads")

    # Query heads that share a key head get an axis of their own, over which the keys broadcast.
    grouped = (batch, shared, heads // shared, queries)
    scaled = widened(q) * (1 / math.sqrt(depth) if scale is None else scale)
    check_allocation((batch, heads, queries, keys), scaled.dtype)
    scores = scaled.reshape(*grouped, depth) @ widened(k)[:, :, None].mT
    scores = scores.reshape(batch, heads, queries, keys)
    stages = {}

    def keep(stage: int) -> None:
        if outputs > 3 and stage == qk_matmul_output_mode:
            stages[stage] = scores.astype(q.dtype)

    keep(0)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    keep(1)
    right = 0 if is_causal else right_window_size
    if mask is not None and opset >= 24:
        mask = _padded(mask, keys)
    bias = _bias(scores, mask, lengths, offset, left_window_size, right)
    if bias is not None and bias.any():
        scores += bias
    keep(2)
    if softmax_precision:
        precise = softmax(scores.astype(to_dtype(softmax_precision)), overwrite=True)
        scores = precise.astype(scores.dtype)
    else:
        scores = softmax(scores, overwrite=True)
    blind = False if bias is None else (bias == -np.inf).all(-1, keepdims=True)
    if np.any(blind):
        np.copyto(scores, 0, where=blind)  # A query that may see no key gives zeros, not NaN.
    keep(3)

    y = scores.reshape(*grouped, keys) @ widened(v)[:, :, None].astype(scores.dtype, copy=False)
    y = y.reshape(batch, heads, queries, v.shape[3]).astype(q.dtype, copy=False)
    if packed:
        y = y.transpose(0, 2, 1, 3).reshape(batch, queries, heads * v.shape[3])
    if outputs == 1:
        return y
    present = (k, v) if past_key is not None else (k.copy(), v.copy())
    return y, *present, *stages.values()


def split_heads(x: Array, count: int) -> Array:
    """As [batch, head, position, depth]."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or count < 1 or x.shape[2] % count:
        raise ValueError(f"cannot split {list(x.shape)} into {count} heads")
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).transpose(0, 2, 1, 3)


def _padded(mask: Array, keys: int) -> Array:
    """From opset 24 a short mask hides the keys past its end. Before, it must broadcast."""
    if not mask.ndim or mask.shape[-1] >= keys:
        return mask
    margins = [(0, 0)] * (mask.ndim - 1) + [(0, keys - mask.shape[-1])]
    return np.pad(widened(mask), margins, constant_values=False if mask.dtype == bool else -np.inf)


def _bias(
    scores: Array,
    mask: Array | None,
    lengths: Array | None,
    offset: Array | int,
    left: int,
    right: int,
) -> Array | None:
    """What to add to the scores: the mask, and minus infinity for the keys that are hidden."""
    queries, keys = scores.shape[2:]
    zero, hidden = scores.dtype.type(0), scores.dtype.type(-np.inf)
    bias = None
    if mask is not None:
        bias = np.atleast_1d(np.where(mask, zero, hidden) if mask.dtype == bool else widened(mask))
    key, query = np.arange(keys), np.arange(queries)[:, None] + offset
    visible = [key < lengths] if lengths is not None else []
    visible += [key >= query - left] if left >= 0 else []
    visible += [key <= query + right] if right >= 0 else []
    for allowed in visible:
        bias = np.where(allowed, zero if bias is None else bias, hidden)
    return bias


@kernel("RotaryEmbedding", since=23, fresh=True)
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    """Turn pairs of features by an angle that depends on the token's position."""
    if x.ndim == 3 and not num_heads:
        raise ValueError("an input of rank 3 needs num_heads")
    heads = x if x.ndim == 4 else x.reshape(*x.shape[:2], num_heads, x.shape[2] // num_heads)
    width = rotary_embedding_dim or heads.shape[3]
    half = width // 2
    if positions is not None:
        cos, sin = cos[positions], sin[positions]
    head_axis = 1 if x.ndim == 4 else 2
    cos, sin = (np.expand_dims(widened(table[..., :half]), head_axis) for table in (cos, sin))
    first = slice(0, width, 2) if interleaved else slice(half)
    second = slice(1, width, 2) if interleaved else slice(half, width)
    real, imaginary = widened(heads[..., first]), widened(heads[..., second])
    y = heads.copy()
    y[..., first] = real * cos - imaginary * sin
    y[..., second] = real * sin + imaginary * cos
    return y.reshape(x.shape)
