"""The attention operators: the standard's, and three of onnxruntime's.

They arrange their inputs with NumPy, mostly as views, and leave the work to attention_core.py.
Whatever that does not cover goes to the reference, which also words any error.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from passlens.runtime.kernels import attention as reference
from passlens.runtime.kernels.attention import split_heads
from passlens.runtime.kernels.compiled.attention_core import Weighing, attender
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.matmul import prepare_product
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32, compiled
from passlens.runtime.kernels.compiled.rotary import look_up, rotation
from passlens.runtime.kernels.microsoft import attention as microsoft
from passlens.runtime.kernels.microsoft import group_query
from passlens.runtime.kernels.microsoft.attention import HeadAttributes
from passlens.runtime.kernels.microsoft.group_query import Scoring
from passlens.runtime.kernels.registry import Array


@compiled(reference.attention)
def standard_attention(
    site: Site, q: Array, *others: Array | None, opset: int, outputs: int, **attributes: Any
) -> Prepared | None:
    precision = attributes.get("softmax_precision") or TensorProto.FLOAT
    if outputs > 3 or precision != TensorProto.FLOAT or attributes.get("qk_matmul_output_mode"):
        return None
    return partial(attention, site.cpu, opset=opset, outputs=outputs, **attributes)


def attention(cpu: Cpu, *inputs: Any, **attributes: Any) -> Any:
    """The reference's `attention` on compiled kernels, short of the scores as an output."""
    results = _attention(cpu, *inputs, **attributes)
    return reference.attention(*inputs, **attributes) if results is None else results


def _attention(
    cpu: Cpu,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    outputs: int,
    **settled: int,
) -> Array | tuple[Array, ...] | None:
    if (past_key is None) != (past_value is None):
        return None
    heads = split_heads(q, q_num_heads)
    k, v = split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    past = 0
    if past_key is not None and past_value is not None:
        past = past_key.shape[2]
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
    if lengths is None:
        spans = [(past, k.shape[2])] * len(q)
    elif past_key is None and lengths.dtype.kind == "i":
        spans = [(max(length, 0) - heads.shape[2], length) for length in lengths.ravel().tolist()]
    else:
        return None
    weighing = Weighing(scale, softcap, left_window_size, 0 if is_causal else right_window_size)
    arrays = (heads, k, v) if mask is None else (heads, k, v, mask)
    y = attender(cpu, weighing, mask is not None)(np.array(spans, np.int64), *arrays)
    if y is None:
        return None
    y = y.reshape(*q.shape[:2], -1) if q.ndim == 3 else y.swapaxes(1, 2)
    if outputs == 1:
        return y
    return (y, k.copy(), v.copy()) if past_key is None else (y, k, v)


@compiled(microsoft.multi_head_attention)
def multi_head_attention(
    site: Site, q: Array, *others: Array | None, heads: HeadAttributes, outputs: int
) -> Prepared | None:
    if outputs > 3 or len(others) > 7:
        return None
    core = partial(attention, site.cpu)

    def run(
        q: Array,
        k: Array | None = None,
        v: Array | None = None,
        bias: Array | None = None,
        *others: Array | None,
    ) -> tuple[Array, ...]:
        mask, scores_bias, past_key, past_value = (*others, None, None, None, None)[:4]
        q, k, v = microsoft.biased(q, k, v, bias)
        return microsoft.attend(
            q, k, v, mask, scores_bias, past_key, past_value, heads, outputs, core
        )

    return run


@compiled(microsoft.projected_attention)
def projected_attention(
    site: Site,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *others: Array | None,
    heads: HeadAttributes,
    qkv_hidden_sizes: tuple[int, ...] = (),
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    rotary_embedding_dim: int = 0,
    outputs: int,
) -> Prepared | None:
    if do_rotary or past_present_share_buffer or not all_float32(*others[1:2]):
        return None
    project, core = prepare_product(site, x, weights, (bias,)), partial(attention, site.cpu)
    if project is None:
        return None

    def run(x: Array, weights: Array, bias: Array | None = None, *others: Array | None) -> Any:
        mask, past, scores_bias = (*others, None, None, None)[:3]
        qkv = project(x, weights, bias)
        return microsoft.self_attention(
            qkv, qkv_hidden_sizes, mask, past, scores_bias, heads, outputs, core
        )

    return run


@compiled(group_query.group_query_attention)
def group_query_attention(
    site: Site,
    *inputs: Any,
    num_heads: int,
    kv_num_heads: int,
    scoring: Scoring,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> Prepared | None:
    q, k, v, past_key, _, _, _, cos, sin, positions, *rare = [*inputs, None, None, None]
    if any(x is not None for x in rare) or scoring.smooth_softmax == 1:
        return None
    if not all_float32(q, k, v) or scoring.local_window_size == 0:
        return None
    q, k, v = group_query.separated(q, k, v, num_heads, kv_num_heads)
    (batch, _, queries, depth), held = q.shape, 0 if past_key is None else past_key.shape[2]
    if not depth == k.shape[3] == v.shape[3] or (q.shape[1], k.shape[1]) != (
        num_heads,
        kv_num_heads,
    ):
        return None
    if num_heads % kv_num_heads or v.shape != k.shape or inputs[0].ndim != 3:
        return None
    if do_rotary:
        if cos is None or sin is None or cos.ndim != 2 or positions is not None:
            return None
        angles = look_up(cos, sin, np.zeros((batch, queries), np.int64))
        turn_q, turn_k = (
            rotation(site.cpu, x, *angles, rotary_interleaved, 2 * cos.shape[1], like=x)
            for x in (q, k)
        )
    left, right = max(scoring.local_window_size, 0) - 1, 0 if scoring.causal else -1
    attend = attender(
        site.cpu, Weighing(scoring.scale or None, scoring.softcap, left, right), False
    )

    def run(*inputs: Any) -> tuple[Array, ...]:
        past_key, past_value, last_positions, total_length, *tables = inputs[3:9]
        q, k, v = group_query.separated(inputs[0], inputs[1], inputs[2], num_heads, kv_num_heads)
        total = total_length.item()
        spans = group_query.cache_spans(last_positions, total, batch, queries, held)
        starts = [start for start, _ in spans]
        if do_rotary:
            cos, sin = tables
            positions = np.array([range(start, start + queries) for start in starts])
            if max(starts) + queries > len(cos):
                microsoft.check_positions(positions, cos)
            angles = look_up(cos, sin, positions)
            q, k = turn_q(q, *angles), turn_k(k, *angles)
        keys = group_query.appended(past_key, k, starts, max(total, held))
        values = group_query.appended(past_value, v, starts, max(total, held))
        y = attend(np.array(spans, np.int64), q, keys, values)
        if y is None:
            attributes: dict[str, Any] = {
                "do_rotary": do_rotary,
                "rotary_interleaved": rotary_interleaved,
            }
            return group_query.group_query_attention(
                *inputs,
                num_heads=num_heads,
                kv_num_heads=kv_num_heads,
                scoring=scoring,
                **attributes,
            )
        return y.reshape(batch, queries, -1), keys, values

    return run
