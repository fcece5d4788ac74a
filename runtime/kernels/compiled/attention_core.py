"""softmax(q kᵀ + mask) v for each head: what all the attention operators come down to.

A task takes one head. It packs the keys and the values, and then goes through the queries a block
at a time. Only that block's scores exist at once, so they stay in the cache, however long the
sequence is. The few queries of a decoding step would not repay the packing, and read the keys and
the values where they lie.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Generic, NamedTuple

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.compiled.attention_products import (
    BLOCK,
    HEADER,
    Direct,
    Head,
    Matrix,
    Packed,
)
from passlens.runtime.kernels.compiled.formulas import tanh
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import aligned
from passlens.runtime.kernels.compiled.jit.routine import Bytes, Float, Floats, Int, Ints, Task
from passlens.runtime.kernels.compiled.jit.values import Pointer, Value
from passlens.runtime.kernels.compiled.packing import Panels, split_columns
from passlens.runtime.kernels.compiled.panel import LINE, copy_matrix
from passlens.runtime.kernels.compiled.registry import Prepared, all_float32, specialize
from passlens.runtime.kernels.compiled.rows import Strides, has_rows, offset, row_strides
from passlens.runtime.kernels.compiled.softmax import softmax_rows
from passlens.runtime.kernels.compiled.windows import N
from passlens.runtime.kernels.registry import Array

_FEW_QUERIES = 4
_MOST_QUERIES = 32 * BLOCK
"""Of a task."""
_LONGEST = 2**29
"""Positions are 32-bit lanes."""
_NO_PANELS = Panels(0, 0, 0, 0, 0)


class Weighing(NamedTuple):
    """A query sees the `left` and `right` keys beside its own, or for a negative number all."""

    scale: float | None
    softcap: float
    left: int
    right: int


class Sizes(NamedTuple, Generic[N]):
    heads: N
    group: N
    """How many heads share their keys and values."""
    queries: N
    depth: N
    value_depth: N
    pitch: N
    """Between the rows of scores."""
    task_queries: N
    head_tasks: N


@lru_cache(maxsize=64)
def attender(cpu: Cpu, weighing: Weighing, masked: bool) -> Callable[..., Array | None]:
    """A function of `spans`, q, k, v and, if `masked`, a mask. It gives None for what it cannot do.

    q, k and v are [batch, head, position, depth], and the result [batch, position, head, depth].
    `spans` is an int64 pair for each row of the batch: which key is the first query's own, and how
    many keys there are. Any others are never read.

    The layers of a model share this function, so each new length is prepared for only once.
    """
    return specialize(partial(prepare_attention, cpu, weighing), lambda *_: None, range(4 + masked))


def prepare_attention(
    cpu: Cpu, weighing: Weighing, spans: Array, q: Array, k: Array, v: Array, *masks: Array
) -> Prepared | None:
    """What `attender` does, for arrays like these."""
    (batch, heads, queries, depth), (_, shared, keys, value_depth) = q.shape, v.shape
    if keys + queries > _LONGEST:
        return None
    if not all_float32(q, k, v) or heads % shared or k.shape[:3] != v.shape[:3]:
        return None
    if (len(k), k.shape[3], spans.shape, spans.strides) != (batch, depth, (batch, 2), (16, 8)):
        return None
    for mask in masks:
        np.broadcast_to(mask, (batch, heads, queries, keys))  # Raises if it does not fit.
        if mask.dtype not in (np.float32, bool) or mask.shape[-1:] != (keys,):
            return None
    arrays = (q, k, v, *masks)
    in_rows = [has_rows(x) for x in arrays]
    strides = [row_strides(x if ok else x.copy()) for x, ok in zip(arrays, in_rows, strict=True)]

    packed = queries > _FEW_QUERIES
    key_panels, value_panels = (
        split_columns(cpu, n) if packed else _NO_PANELS for n in (keys, value_depth)
    )
    pitch = (-(-keys // LINE) | 1) * LINE  # An odd number of lines spreads rows over the cache.
    scratch = HEADER + BLOCK * pitch + depth * key_panels.padded + keys * value_panels.padded
    check_allocation([scratch], np.float32)
    head_tasks = -(-queries // (_MOST_QUERIES if batch * heads > 3 else _MOST_QUERIES // 4))
    task_queries = -(-queries // (head_tasks * BLOCK)) * BLOCK
    head_tasks = -(-queries // task_queries)
    launch = Launch(
        cpu,
        _attend,
        {
            "packed": packed,
            "mask_type": masks[0].dtype if masks else None,
            "capped": bool(weighing.softcap),
        },
        count=batch * heads * head_tasks,
        cycles=batch * heads * (queries + 8) * keys * (depth + value_depth + 32) / (2 * cpu.lanes),
        scratch=4 * scratch,
        sizes=Sizes(
            heads, heads // shared, queries, depth, value_depth, pitch, task_queries, head_tasks
        ),
        q_strides=strides[0],
        k_strides=strides[1],
        v_strides=strides[2],
        mask_strides=strides[-1],
        key_panels=key_panels,
        value_panels=value_panels,
        scale=1 / math.sqrt(depth) if weighing.scale is None else weighing.scale,
        softcap=weighing.softcap,
        left=min(weighing.left, keys + queries),
        right=min(weighing.right, keys + queries),
        softmax=softmax_rows.compile(cpu),
        copy=copy_matrix.compile(cpu) if packed else 0,
    )
    shape, must_copy = (batch, queries, heads, value_depth), not all(in_rows)
    no_mask = () if masks else (None,)

    def run(spans: Array, *given: Array) -> Array | None:
        if not all(-queries <= own <= keys and 0 <= end <= keys for own, end in spans.tolist()):
            return None
        if must_copy:
            given = tuple(x if ok else x.copy() for x, ok in zip(given, in_rows, strict=True))
        check_allocation(shape, np.float32)
        y = aligned(shape)
        launch(y, spans, *given, *no_mask)
        return y

    return run


@Task
def _attend(
    code: Code,
    task: Int,
    scratch: Floats,
    y: Floats,
    spans: Ints,
    q: Floats,
    k: Floats,
    v: Floats,
    mask: Bytes,
    sizes: Sizes[Value],
    q_strides: Strides[Value],
    k_strides: Strides[Value],
    v_strides: Strides[Value],
    mask_strides: Strides[Value],
    key_panels: Panels[Value],
    value_panels: Panels[Value],
    scale: Float,
    softcap: Float,
    left: Int,
    right: Int,
    softmax: Int,
    copy: Int,
    *,
    packed: bool,
    mask_type: np.dtype[np.generic] | None,
    capped: bool,
) -> None:
    pair, first = task // sizes.head_tasks, task % sizes.head_tasks * sizes.task_queries
    batch, head = pair // sizes.heads, pair % sizes.heads
    own, keys, last = spans[2 * batch], spans[2 * batch + 1], first + sizes.task_queries
    mask = mask.view(np.float32 if mask_type == np.float32 else np.uint8)
    mask += offset(mask_strides, batch, head, 0)
    q += offset(q_strides, batch, head, 0)
    k += offset(k_strides, batch, head // sizes.group, 0)
    v += offset(v_strides, batch, head // sizes.group, 0)
    y += (batch * sizes.queries * sizes.heads + head) * sizes.value_depth
    matrices = Head(
        *(Matrix(q, q_strides.row), Matrix(k, k_strides.row), Matrix(v, v_strides.row)),
        *(Matrix(y, sizes.heads * sizes.value_depth), Matrix(scratch + HEADER, sizes.pitch)),
        *(keys, sizes.depth, sizes.value_depth),
    )
    products: Direct | Packed = (
        Packed(code, matrices, scratch, key_panels, value_panels, copy)
        if packed
        else Direct(code, matrices)
    )
    may_skip, sees_any = products.may_skip_keys(right >= 0), code.array(np.int32, BLOCK)

    for top in code.range(first, code.min(last, sizes.queries), BLOCK):
        rows = code.min(sizes.queries - top, BLOCK)
        # Keys that are hidden from the whole block are skipped, which halves a causal prompt.
        seen = code.select(may_skip, code.clamp(own + top + rows + right, 0, keys), keys)
        products.score(top, rows, seen, scale)
        for row in code.range(rows):
            scores, position = matrices.scores.row(row), own + top + row
            for at in code.range(0, seen, code.lanes) if capped else ():
                (scores + at).store(softcap * tanh((scores + at).load() / softcap))
            sees_any[row] = 1
            with code.when(mask.given | (left >= 0) | (right >= 0)):
                start = code.select(left >= 0, position - left, 0)
                end = code.select(right >= 0, code.min(position + right + 1, seen), seen)
                mask_row = None if mask_type is None else mask + (top + row) * mask_strides.row
                sees_any[row] = _hide(code, scores, seen, mask_row, start, end)
        block = matrices.scores.start
        softmax_rows.call(code, softmax, block, block, rows, seen, sizes.pitch)
        for row in code.range(rows):
            with code.when(sees_any[row].equals(0)):  # Such a query gives zeros, not NaN.
                for at in code.range(0, seen, code.lanes):
                    (matrices.scores.row(row) + at).store(code.floats())
        products.mix(top, rows, seen)


def _hide(
    code: Code, scores: Pointer, keys: Value, mask: Pointer | None, start: Value, end: Value
) -> Value:
    """Adds the mask, and minus infinity outside `start` to `end`. Gives 0 if no key is left."""
    lanes, hidden = code.lanes, code.floats(-math.inf)
    any_left = code.variable(code.constant(0, np.int32, lanes))
    number = code.variable(code.vector(range(lanes), np.int32) - start.to(np.int32))
    span = code.max(end - start, 0).to(np.uint32).spread(lanes)
    for at, part in code.vectors(keys):
        bias = code.floats() if mask is None else (mask + at).load(count=part)
        if bias.dtype != np.float32:
            bias = code.select(bias.differs(0), 0, hidden)
        bias = code.select(number.view(np.uint32) < span, bias, hidden)  # Negative ones are huge.
        number.set(number + lanes)
        any_left.set(any_left | (bias.view(np.int32) ^ hidden.view(np.int32)))
        (scores + at).store((scores + at).load() + bias)
    return any_left.reduce(operator.or_)
