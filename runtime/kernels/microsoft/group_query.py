"""GroupQueryAttention: a decoder's attention, with its rotary embedding and its KV cache.

Each row of the batch has a length of its own. Its new keys go into the cache straight after its
past ones, so the cache may be a buffer that is longer than what it holds.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.attention import attention, split_heads
from passlens.runtime.kernels.microsoft.attention import rotate
from passlens.runtime.kernels.microsoft.domain import microsoft_kernel, refuse
from passlens.runtime.kernels.narrow import widened
from passlens.runtime.kernels.registry import Array


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """The attributes that say how a query weighs the keys."""

    causal: int = 1
    local_window_size: int = -1
    scale: float = 0.0
    smooth_softmax: int = -1
    softcap: float = 0.0


@microsoft_kernel("GroupQueryAttention")
def group_query_attention(
    q: Array,
    k: Array | None,
    v: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    last_positions: Array,
    total_length: Array,
    cos: Array | None = None,
    sin: Array | None = None,
    positions: Array | None = None,
    bias: Array | None = None,
    sinks: Array | None = None,
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    query_seqlens: Array | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scoring: Scoring,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
) -> tuple[Array, ...]:
    refuse(
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
        q_norm_weight=q_norm_weight is not None,
        k_norm_weight=k_norm_weight is not None,
        qk_output=bool(qk_output),
        query_seqlens=query_seqlens is not None,
        sliding_window_cache=bool(sliding_window_cache),
    )
    q, k, v = separated(q, k, v, num_heads, kv_num_heads)
    batch, _, queries, depth = q.shape
    total, held = total_length.item(), 0 if past_key is None else past_key.shape[2]
    spans = cache_spans(last_positions, total, batch, queries, held)
    starts = [start for start, _ in spans]
    if do_rotary:
        if cos is None or sin is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        if positions is None:
            positions = np.array(starts, np.int64)[:, None] + np.arange(queries)
        elif total == queries:
            positions = positions.flat[0] + np.arange(queries)[None]
        q, k = (
            rotate(x, positions, cos, sin, rotary_interleaved, 2 * cos.shape[1]) for x in (q, k)
        )
    keys = appended(past_key, k, starts, max(total, held))
    values = appended(past_value, v, starts, max(total, held))
    if sinks is None and scoring.smooth_softmax == 1:
        sinks = np.zeros(num_heads, np.float32)
    y = np.empty((batch, queries, num_heads, depth), q.dtype)
    for row, (start, end) in enumerate(spans):
        mask = _mask(start + np.arange(queries), end, scoring)
        if bias is not None:
            mask = mask + widened(bias[row if len(bias) > 1 else 0, :, :, :end])
        seen = keys[row, :, :end], values[row, :, :end]
        y[row] = _attend(q[row], *seen, mask, sinks, scoring).swapaxes(0, 1)
    return y.reshape(batch, queries, num_heads * depth), keys, values


def cache_spans(
    last_positions: Array, total: int, batch: int, queries: int, held: int
) -> list[tuple[int, int]]:
    """For each row of the batch, where its new keys start in the cache, and where its keys end."""
    ends = [int(last) + 1 for last in last_positions.reshape(batch).tolist()]
    is_prompt = total == queries  # Then short rows are padded on the right.
    spans = [(0 if is_prompt else end - queries, end) for end in ends]
    if not all(0 <= start <= held and 1 <= end <= max(total, held) for start, end in spans):
        raise ValueError(
            f"seqlens_k, {[end - 1 for end in ends]}, does not fit {queries} new tokens, "
            f"a past of {held} and a total of {total}"
        )
    return spans


def separated(
    q: Array, k: Array | None, v: Array | None, heads: int, shared: int
) -> tuple[Array, Array, Array]:
    """Each as [batch, head, position, depth]. Without keys and values, `q` holds all three."""
    if k is None and v is None:
        qkv = split_heads(q, heads + 2 * shared)
        return qkv[:, :heads], qkv[:, heads : heads + shared], qkv[:, heads + shared :]
    if k is None or v is None or not q.shape[:2] == k.shape[:2] == v.shape[:2]:
        raise ValueError("it needs one key and one value for each query")
    return split_heads(q, heads), split_heads(k, shared), split_heads(v, shared)


def appended(past: Array | None, new: Array, starts: list[int], length: int) -> Array:
    shape = (*new.shape[:2], length, new.shape[3])
    if past is not None and past.shape != (*shape[:2], past.shape[2], shape[3]):
        raise ValueError(f"its past must have {shape[1]} heads of {shape[3]} features in each row")
    check_allocation(shape, new.dtype)
    cache = np.zeros(shape, new.dtype)
    for row, start in enumerate(starts):
        if past is not None:
            cache[row, :, :start] = past[row, :, :start]
        cache[row, :, start : start + new.shape[2]] = new[row]
    return cache


def _mask(positions: Array, keys: int, scoring: Scoring) -> Array:
    """Minus infinity where the query at each of `positions` may not see a key."""
    check_allocation((len(positions), keys), np.int64)
    behind = positions[:, None] - np.arange(keys)
    hidden = (behind < 0) & bool(scoring.causal)
    if scoring.local_window_size >= 0:
        hidden |= behind >= scoring.local_window_size
    return np.where(hidden, np.float32(-np.inf), 0)


def _attend(
    q: Array, k: Array, v: Array, mask: Array, sinks: Array | None, scoring: Scoring
) -> Array:
    if sinks is not None:  # A sink takes a share of the weight, as one more key whose value is 0.
        k, v = (np.pad(x, [(0, 0), (0, 1), (0, 0)]) for x in (k, v))
        scores = np.broadcast_to(widened(sinks)[:, None, None], (*q.shape[:2], 1))
        mask = np.concatenate([np.broadcast_to(mask, (*q.shape[:2], mask.shape[-1])), scores], 2)
    scale, softcap = scoring.scale or None, scoring.softcap
    return attention(q[None], k[None], v[None], mask, scale=scale, softcap=softcap, opset=23)[0]
