"""GroupQueryAttention in two launches: one rotates and extends the cache, and one attends.

A decoding step is so short that the Python around it counts, and its sizes are new at each step.
So all the layers of a model share one preparation.
"""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any, Generic, NamedTuple

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.compiled.attention_core import Weighing, prepare_attention
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import allocator
from passlens.runtime.kernels.compiled.jit.routine import Floats, Int, Ints, Task
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.registry import (
    Prepared,
    Site,
    all_float32,
    compiled,
    specialize,
)
from passlens.runtime.kernels.compiled.rotary import rotate_head
from passlens.runtime.kernels.compiled.rows import Strides, has_rows, offset, row_strides
from passlens.runtime.kernels.compiled.windows import N
from passlens.runtime.kernels.microsoft import group_query as reference
from passlens.runtime.kernels.microsoft.group_query import Scoring, cache_spans, separated
from passlens.runtime.kernels.registry import Array

_TOTAL, _COVERED = 6, 9
"""The position of the input `total_length`, and how many inputs are covered: up to `sin`."""


class CacheSizes(NamedTuple, Generic[N]):
    shared: N
    """How many heads the cache has."""
    group: N
    queries: N
    length: N
    depth: N
    pairs: N
    """How many are rotated."""
    k_start: N
    v_start: N
    """Where the keys and the values start in their arrays, which may be that of the queries."""


@compiled(reference.group_query_attention)
def group_query_attention(
    site: Site,
    *inputs: Array | None,
    num_heads: int,
    kv_num_heads: int,
    scoring: Scoring,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    qk_norm_epsilon: float = 1e-6,
    **switches: int,
) -> Prepared | None:
    if any(switches.values()) or {k_quant_type, v_quant_type} != {"NONE"}:
        return None
    if not all_float32(inputs[0]):
        return None
    given = tuple(at for at, x in enumerate(inputs) if x is not None)
    if given[-1] >= _COVERED or scoring.smooth_softmax == 1 or scoring.local_window_size == 0:
        return None
    return _for_all_layers(
        site.cpu,
        given,
        num_heads=num_heads,
        kv_num_heads=kv_num_heads,
        scoring=scoring,
        do_rotary=do_rotary,
        rotary_interleaved=rotary_interleaved,
    )


@lru_cache(maxsize=64)
def _for_all_layers(cpu: Cpu, given: tuple[int, ...], **attributes: Any) -> Prepared:
    fallback = partial(reference.group_query_attention, **attributes)
    return specialize(partial(_prepare, cpu, fallback, **attributes), fallback, given, [_TOTAL])


def _prepare(
    cpu: Cpu,
    fallback: Prepared,
    *inputs: Any,
    num_heads: int,
    kv_num_heads: int,
    scoring: Scoring,
    do_rotary: int,
    rotary_interleaved: int,
) -> Prepared | None:
    past, tables, is_packed = inputs[3:5], inputs[7:9] if do_rotary else (), inputs[1] is None
    q, k, v = separated(inputs[0], inputs[1], inputs[2], num_heads, kv_num_heads)
    (batch, _, queries, depth), total = q.shape, inputs[_TOTAL].item()
    if inputs[0].ndim != 3 or type(total) is not int or num_heads % kv_num_heads:
        return None
    if not k.shape == v.shape == (batch, kv_num_heads, queries, depth) or not all_float32(q, k, v):
        return None
    held = 0 if past[0] is None else past[0].shape[2]
    if past[0] is past[1] is None:
        past = (k[:, :, :0], v[:, :, :0])
    if not all(_has_float_rows(x, (batch, kv_num_heads, held, depth)) for x in past):
        return None
    if do_rotary and (len(tables) < 2 or tables[0] is None):
        return None
    positions, pairs = tables[0].shape if do_rotary else (0, 0)
    if not all(x is not None and x.size and _has_float_rows(x, (positions, pairs)) for x in tables):
        return None
    if 2 * pairs > depth or not all(has_rows(x) for x in inputs[:3] if x is not None):
        return None

    length = max(total, held)
    cache_shape = (batch, kv_num_heads, length, depth)
    new_cache, new_queries = allocator(cache_shape), allocator(q.shape)
    left, right = max(scoring.local_window_size, 0) - 1, 0 if scoring.causal else -1
    weighing = Weighing(scoring.scale or None, scoring.softcap, left, right)
    spans, cache = np.empty((batch, 2), np.int64), new_cache()
    attend = prepare_attention(cpu, weighing, spans, new_queries(), cache, cache)
    if attend is None:
        return None
    head = depth if is_packed else 0
    starts = (num_heads * head, (num_heads + kv_num_heads) * head)
    group = num_heads // kv_num_heads
    extend = Launch(
        cpu,
        _extend_cache,
        count=batch * kv_num_heads,
        cycles=cache.size + q.size,
        sizes=CacheSizes(kv_num_heads, group, queries, length, depth, pairs, *starts),
        q_strides=row_strides(q),
        k_strides=row_strides(k),
        v_strides=row_strides(v),
        past_k_strides=row_strides(past[0]),
        past_v_strides=row_strides(past[1]),
        cos_pitch=row_strides(tables[0]).row if do_rotary else 0,
        sin_pitch=row_strides(tables[1]).row if do_rotary else 0,
        turn=rotate_head.compile(cpu, interleaved=bool(rotary_interleaved)),
    )

    def run(*inputs: Any) -> Any:
        bounds = cache_spans(inputs[5], total, batch, queries, held)
        if do_rotary and max(bounds)[0] + queries > positions:
            return fallback(*inputs)
        check_allocation(cache_shape, np.float32)  # Sessions with other limits share this too.
        spans, turned, keys, values = (
            np.array(bounds, np.int64),
            new_queries(),
            new_cache(),
            new_cache(),
        )
        qkv = inputs[:1] * 3 if is_packed else inputs[:3]
        angles = inputs[7:9] if do_rotary else (None, None)
        extend(spans, *qkv, *inputs[3:5], *angles, turned, keys, values)
        return attend(spans, turned, keys, values).reshape(batch, queries, -1), keys, values

    return run


def _has_float_rows(x: Array | None, shape: tuple[int, ...]) -> bool:
    if x is None or x.shape != shape or x.dtype != np.float32:
        return False
    return not x.size or has_rows(x)


@Task
def _extend_cache(
    code: Code,
    task: Int,
    scratch: Floats,
    spans: Ints,
    q: Floats,
    k: Floats,
    v: Floats,
    past_k: Floats,
    past_v: Floats,
    cos: Floats,
    sin: Floats,
    turned: Floats,
    keys: Floats,
    values: Floats,
    sizes: CacheSizes[Value],
    q_strides: Strides[Value],
    k_strides: Strides[Value],
    v_strides: Strides[Value],
    past_k_strides: Strides[Value],
    past_v_strides: Strides[Value],
    cos_pitch: Int,
    sin_pitch: Int,
    turn: Int,
) -> None:
    """Fills one head of the cache: its past, the new tokens, zeros. Turns its queries too."""
    batch, head, depth = task // sizes.shared, task % sizes.shared, sizes.depth
    start = spans[2 * batch]
    keys, values = (cache + task * sizes.length * depth for cache in (keys, values))
    for past, strides, cache in ((past_k, past_k_strides, keys), (past_v, past_v_strides, values)):
        for row in code.range(start):
            source, target = past + offset(strides, batch, head, row), cache + row * depth
            for at, part in code.vectors(depth):
                (target + at).store((source + at).load(count=part), count=part)
        end = sizes.length * depth
        for at in code.range((start + sizes.queries) * depth, end, code.lanes):
            (cache + at).store(code.floats(), count=end - at)

    for token in code.range(sizes.queries):
        position = start + token
        angles = (cos + position * cos_pitch, sin + position * sin_pitch)
        key = k + (sizes.k_start + offset(k_strides, batch, head, token))
        value = v + (sizes.v_start + offset(v_strides, batch, head, token))
        rotate_head.call(code, turn, key, keys + position * depth, *angles, sizes.pairs, depth)
        rotate_head.call(code, turn, value, values + position * depth, *angles, 0, depth)
        for member in code.range(sizes.group):
            query = q + offset(q_strides, batch, head * sizes.group + member, token)
            target = turned + ((task * sizes.group + member) * sizes.queries + token) * depth
            rotate_head.call(code, turn, query, target, *angles, sizes.pairs, depth)
