"""Attention and RotaryEmbedding, in products, Softmax and slices."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
from onnx import TensorProto

from passlens.runtime.passes.opset.builder import END, Builder, CannotSpell
from passlens.runtime.passes.opset.downgrade_operators import may_pad_mask
from passlens.runtime.passes.opset.spelling import spelling


@dataclass(frozen=True)
class Heads:
    """A value of the shape [batch, count, position, depth]. A size that is not fixed is -1."""

    value: str
    count: int
    depth: int

    def after(self, build: Builder, past: str) -> Heads:
        joined = build("Concat", past, self.value, axis=2) if past else self.value
        return Heads(joined, self.count, self.depth)

    def repeated(self, build: Builder, queries: Heads) -> str:
        """Each head, once for every query head that shares it."""
        if self.count == 1 or self.count == queries.count > 0:
            return self.value
        wanted = queries.size(build, 1)
        shared = build(
            "Div", build("Range", 0, wanted, 1), build("Div", wanted, self.size(build, 1))
        )
        return build("Gather", self.value, shared, axis=1)

    def size(self, build: Builder, axis: int) -> str:
        fixed = self.count if axis == 1 else self.depth
        return build.value(fixed) if fixed > 0 else build.size(self.value, axis)


def split_heads(build: Builder, x: str, count: int, depth: int) -> Heads:
    split = build("Reshape", x, [0, 0, count, depth])
    return Heads(build("Transpose", split, perm=(0, 2, 1, 3)), count, depth)


def heads_of(build: Builder, x: str, count: int) -> Heads:
    """`x` has its heads on an axis of their own already, or `count` of them in its last."""
    if build.rank(x) == 4:
        return Heads(x, build.fixed_size(x, 1) or -1, build.fixed_size(x, 3) or -1)
    return split_heads(build, x, count, (build.fixed_size(x, 2) or -1) // count)


def join_heads(build: Builder, x: str, width: int) -> str:
    return build("Reshape", build("Transpose", x, perm=(0, 2, 1, 3)), [0, 0, max(width, -1)])


def similarities(build: Builder, q: Heads, k: Heads, scale: float | None) -> str:
    """Scaling the queries first keeps float16 from overflowing."""
    if scale is None and q.depth < 0:
        depth = build("Cast", q.size(build, 3), to=build.elem_type)
        scaled = build("Div", q.value, build("Sqrt", depth))
    else:
        scaled = build("Mul", q.value, 1 / math.sqrt(q.depth) if scale is None else scale)
    return build("MatMul", scaled, build("Transpose", k.repeated(build, q), perm=(0, 1, 3, 2)))


def soft_capped(build: Builder, scores: str) -> str:
    cap = build.get("softcap")
    return build("Mul", build("Tanh", build("Div", scores, cap)), cap) if cap else scores


def window(build: Builder, queries: str, keys: str, left: int, right: int) -> list[str]:
    """The conditions on which a query sees a key, given their positions. -1 is no bound."""
    conditions = []
    if left >= 0:
        conditions.append(build("Greater", keys, build("Sub", queries, left + 1)))
    if right >= 0:
        conditions.append(build("Less", keys, build("Add", queries, right + 1)))
    return conditions


def hide(build: Builder, conditions: list[str], bias: str, filler: float = -math.inf) -> str:
    """`bias`, with `filler` where a condition fails. Empty if there is neither."""
    if not conditions:
        return bias
    visible = reduce(lambda a, b: build("And", a, b), conditions)
    return build("Where", visible, bias or 0.0, filler)


@spelling("Attention")
def spell_out_attention(build: Builder) -> list[str]:
    """Attention is Softmax(Q K' * scale + mask) V, for each head."""
    return _attention(build)


def _attention(build: Builder) -> list[str]:
    query, key, value, mask, past_key, past_value, lengths = build.inputs(7)
    q = heads_of(build, query, build.get("q_num_heads"))
    k = heads_of(build, key, build.get("kv_num_heads")).after(build, past_key)
    v = heads_of(build, value, build.get("kv_num_heads")).after(build, past_value)
    raw = similarities(build, q, k, build.get("scale"))
    capped = soft_capped(build, raw)
    bias = _attention_bias(build)
    biased = build("Add", capped, bias) if bias else capped
    own = build.type_of(query)
    precision = build.get("softmax_precision") or own
    weights = build("Softmax", build.cast(biased, own, precision), axis=-1)
    weights = build.cast(weights, precision, own)
    values = build.cast(v.repeated(build, q), build.type_of(value), own)
    y = build("MatMul", weights, values)
    if mask or lengths or build.get("left_window_size", -1) >= 0:
        # A query that may see no key gives zeros, not NaN.
        blind = build("Equal", build("ReduceMax", bias, axes=[-1]), -math.inf)
        y = build("Where", blind, 0.0, y)
        weights = build("Where", blind, 0.0, weights) if build.wants(3) else weights
    if build.rank(query) == 3:
        y = join_heads(build, y, q.count * v.depth)
    scores = (raw, capped, biased, weights)[build.get("qk_matmul_output_mode")]
    return [y, k.value, v.value, scores]


def _attention_bias(build: Builder) -> str:
    query, key, _, mask, past_key, _, lengths = build.inputs(7)
    left = build.get("left_window_size", -1)
    right = 0 if build.get("is_causal") else build.get("right_window_size", -1)
    pads = build.graph.opset >= 24 and may_pad_mask(build.graph, build.node)
    if mask and build.type_of(mask) == TensorProto.BOOL:
        bias = build("Where", mask, 0.0, -math.inf)
    else:
        bias = mask and build.cast(mask, build.type_of(mask), build.elem_type)
    if not (pads or lengths or max(left, right) >= 0):
        return bias
    offset = build.size(past_key, 2) if past_key else build.value(0)
    total = build("Add", offset, build.size(key, -2))
    if pads:
        last = np.arange(2 * build.rank(mask)) == 2 * build.rank(mask) - 1
        margins = build("Mul", build("Sub", total, build.size(mask, -1)), last.astype(np.int64))
        bias = build("Pad", bias, margins, -math.inf)
    keys, conditions = build("Range", 0, total, 1), []
    if lengths:
        lengths = build("Reshape", lengths, [-1, 1, 1, 1])
        conditions.append(build("Less", keys, lengths))
        offset = offset if past_key else build("Sub", lengths, build.size(query, -2))
    if max(left, right) >= 0:
        queries = build("Add", build("Unsqueeze", build.positions(query, -2), axes=[1]), offset)
        conditions += window(build, queries, keys, left, right)
    return hide(build, conditions, bias)


@spelling("Attention", since=25)
def spell_out_windowed_attention(build: Builder) -> list[str] | None:
    """An Attention with a sliding window is spelled out, with the window in its mask."""
    windowed = max(build.get("left_window_size"), build.get("right_window_size")) >= 0
    return _attention(build) if windowed else None


@spelling("Attention", since=24)
def spell_out_padded_attention(build: Builder) -> list[str] | None:
    """An Attention with padded keys, or with a mask that may be short, is spelled out."""
    padded = build.node.input(6) or may_pad_mask(build.graph, build.node)
    return _attention(build) if padded else None


def rotate(build: Builder, x: str, cos: str, sin: str, width: int, depth: int, pairs: bool) -> str:
    """Turn the first `width` features of the last of four axes. The tables are half as wide."""
    half = width // 2
    if pairs:
        real, imaginary = (build.slice(x, start, width, 3, 2) for start in (0, 1))
    else:
        real, imaginary = (build.slice(x, start, start + half, 3) for start in (0, half))
    parts = [
        build("Sub", build("Mul", real, cos), build("Mul", imaginary, sin)),
        build("Add", build("Mul", real, sin), build("Mul", imaginary, cos)),
    ]
    if pairs:
        stacked = build("Concat", *(build("Unsqueeze", part, axes=[4]) for part in parts), axis=4)
        parts = [build("Reshape", stacked, [0, 0, 0, width])]
    if width < depth:
        parts.append(build.slice(x, width, END, 3))
    return build("Concat", *parts, axis=3) if parts[1:] else parts[0]


def rotary_embedding(build: Builder, x: str, tables: list[str], positions: str, count: int) -> str:
    """`x` has `count` heads in the last of three axes, or its heads on the second of four."""
    packed, size = build.rank(x) == 3, build.required_size(x, -1)
    depth = size // count if packed else size
    width = build.get("rotary_embedding_dim") or depth
    angles = []
    for table in tables:
        if build.fixed_size(table, -1) not in (width // 2, None):
            raise CannotSpell(f'reads "{table}", which has not one column for each pair')
        rows = build("Gather", table, positions) if positions else table
        angles.append(build("Unsqueeze", rows, axes=[2 if packed else 1]))
    heads = build("Reshape", x, [0, 0, count, depth]) if packed else x
    y = rotate(build, heads, angles[0], angles[1], width, depth, bool(build.get("interleaved")))
    return build("Reshape", y, [0, 0, size]) if packed else y


@spelling("RotaryEmbedding")
def spell_out_rotary_embedding(build: Builder) -> str:
    """RotaryEmbedding turns pairs of features, as complex numbers, by their position's angle."""
    x, cos, sin, positions = build.inputs(4)
    return rotary_embedding(build, x, [cos, sin], positions, build.get("num_heads"))
