"""The attention operators: the standard's, and onnxruntime's Attention and MultiHeadAttention.

They arrange their inputs with NumPy, mostly as views, and leave the work to attention_core.py.
Whatever that does not cover goes to the reference, which also words any error.
"""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

import numpy as np
from onnx import TensorProto

from passlens.runtime.kernels import attention as reference
from passlens.runtime.kernels.attention import split_heads
from passlens.runtime.kernels.compiled.attention_core import Weighing, attender
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.matmul import prepare_product
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32, compiled
from passlens.runtime.kernels.microsoft import attention as microsoft
from passlens.runtime.kernels.microsoft.attention import HeadAttributes
from passlens.runtime.kernels.registry import Array


@compiled(reference.attention)
def standard_attention(
    site: Site, q: Array, *others: Array | None, opset: int, outputs: int, **attributes: Any
) -> Prepared | None:
    precision = attributes.get("softmax_precision") or TensorProto.FLOAT
    if outputs > 3 or precision != TensorProto.FLOAT or attributes.get("qk_matmul_output_mode"):
        return None
    if not all_float32(q):
        return None
    return _with_attributes(site.cpu, opset=opset, outputs=outputs, **attributes)


def attention(cpu: Cpu, *inputs: Array | None, **attributes: Any) -> Any:
    """The reference's `attention` on compiled kernels, short of the scores as an output."""
    return _with_attributes(cpu, **attributes)(*inputs)


@lru_cache(maxsize=64)
def _with_attributes(cpu: Cpu, **attributes: Any) -> Prepared:
    given = attributes.get
    heads, shared, outputs = given("q_num_heads", 0), given("kv_num_heads", 0), given("outputs")
    right = 0 if given("is_causal") else given("right_window_size", -1)
    weighing = Weighing(given("scale"), given("softcap", 0), given("left_window_size", -1), right)
    attend, attend_masked = attender(cpu, weighing, False), attender(cpu, weighing, True)

    def attempt(
        q: Array,
        k: Array,
        v: Array,
        mask: Array | None = None,
        past_key: Array | None = None,
        past_value: Array | None = None,
        lengths: Array | None = None,
    ) -> tuple[Array, ...] | None:
        if (past_key is None) != (past_value is None):
            return None
        is_packed, past = q.ndim == 3, 0
        q, k, v = split_heads(q, heads), split_heads(k, shared), split_heads(v, shared)
        if past_key is not None and past_value is not None:
            past = past_key.shape[2]
            k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
        if lengths is None:
            spans = np.array([(past, k.shape[2])] * len(q), np.int64)
        elif past_key is None and lengths.dtype == np.int64:
            spans = np.stack([lengths.ravel() - q.shape[2], lengths.ravel()], 1)
        else:
            return None
        y = attend(spans, q, k, v) if mask is None else attend_masked(spans, q, k, v, mask)
        if y is None:
            return None
        y = y.reshape(*y.shape[:2], -1) if is_packed else y.swapaxes(1, 2)
        if outputs == 1:
            return (y,)
        return (y, k.copy(), v.copy()) if past_key is None else (y, k, v)

    return lambda *inputs: attempt(*inputs) or reference.attention(*inputs, **attributes)


@compiled(microsoft.multi_head_attention)
def multi_head_attention(
    site: Site, q: Array, *others: Array | None, heads: HeadAttributes, outputs: int
) -> Prepared | None:
    if outputs > 3 or len(others) > 7 or not all_float32(q):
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
