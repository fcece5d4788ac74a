"""onnxruntime's attention operators, in standard ones."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from passlens.runtime.passes.opset.builder import Builder, CannotSpell
from passlens.runtime.passes.opset.spellings.attention import (
    Heads,
    heads_of,
    hide,
    join_heads,
    rotary_embedding,
    rotate,
    similarities,
    soft_capped,
    split_heads,
    window,
)
from passlens.runtime.passes.opset.spellings.microsoft import microsoft_spelling, plus, refuse_if


def _attend(build: Builder, q: Heads, k: Heads, v: Heads, *biases: str) -> str:
    scores = soft_capped(build, similarities(build, q, k, build.get("scale") or None))
    weights = build("Softmax", plus(build, scores, *biases), axis=-1)
    return join_heads(build, build("MatMul", weights, v.repeated(build, q)), q.count * v.depth)


def _masks(build: Builder, q: Heads, k: Heads, mask: str, past: str) -> list[str]:
    """What padding and `unidirectional` add to the scores. `past` is the cache of the keys."""
    keys, biases = build.positions(k.value, 2), []
    if mask:
        if (count := build.rank(mask)) == 1:
            visible = _between(build, keys, mask)
        elif count in (2, 3):
            flags = build("Unsqueeze", mask, axes=[1, 2][: 4 - count])
            visible = build("Greater", flags, np.array(0, np.int32))
        else:
            raise CannotSpell(f"has a mask of rank {count}")
        biases.append(hide(build, [visible], "", build.get("mask_filter_value", -10000.0)))
    if build.get("unidirectional"):
        # Queries count from the end of the past, and the last sees all keys, however many are new.
        rows = build("Unsqueeze", build.positions(q.value, 2), axes=[1])
        is_last = build("Equal", rows, build("Sub", build.size(q.value, 2), 1))
        places = build("Add", rows, build.size(past, -2)) if past else rows
        queries = build("Where", is_last, build.size(k.value, 2), places)
        biases.append(hide(build, window(build, queries, keys, -1, 0), ""))
    return biases


def _between(build: Builder, keys: str, mask: str) -> str:
    """A vector holds the end of each row and then, if it is twice as long, the start of each."""
    rows = build.positions(build.node.inputs[0], 0)
    batch, length = build.size(build.node.inputs[0], 0), build.size(mask, 0)
    bounds = build("Reshape", build("Cast", mask, to=TensorProto.INT64), [-1, 1, 1, 1])
    later = build("Gather", bounds, build("Sub", rows, batch))
    starts = build("Where", build("Equal", length, build("Mul", batch, 2)), later, 0)
    before_end = build("Less", keys, build("Gather", bounds, rows))
    return build("And", before_end, build("Not", build("Less", keys, starts)))


@microsoft_spelling("Attention")
def spell_out_projected_attention(build: Builder) -> list[str]:
    """onnxruntime's Attention is one projection to Q, K and V, and attention over them."""
    x, weights, bias, mask, past, scores_bias, length = build.inputs(7)
    refuse_if(do_rotary=build.get("do_rotary"), past_sequence_length=length)
    count = build.get("num_heads")
    widths = build.get("qkv_hidden_sizes") or [build.required_size(weights, 1) // 3] * 3
    projected = plus(build, build("MatMul", x, weights), bias)
    parts = build.several(3, "Split", projected, split=widths, axis=2)
    q, k, v = (split_heads(build, p, count, w // count) for p, w in zip(parts, widths, strict=True))
    if past:
        k, v = (new.after(build, build("Gather", past, at)) for at, new in enumerate((k, v)))
    results = [_attend(build, q, k, v, *_masks(build, q, k, mask, past), scores_bias)]
    if build.wants(1):
        stacked = (build("Unsqueeze", heads.value, axes=[0]) for heads in (k, v))
        results.append(build("Concat", *stacked, axis=0))
    return results


@microsoft_spelling("MultiHeadAttention")
def spell_out_multi_head_attention(build: Builder) -> list[str]:
    """MultiHeadAttention adds a bias to each of Q, K and V, and attends."""
    *operands, bias, mask, scores_bias, past_key, past_value, length, beams = build.inputs(10)
    packed = not all(operands) or build.rank(operands[0]) != 3
    refuse_if(packing=packed, past_sequence_length=length, cache_indirection=beams)
    refuse_if(qk=build.wants(3))
    count, start, heads = build.get("num_heads"), 0, []
    for x in operands:
        if build.rank(x) == 3:
            width = build.required_size(x, 2)
            biased = plus(build, x, bias and build.slice(bias, start, start + width, 0))
            heads.append(split_heads(build, biased, count, width // count))
            start += width
        else:  # From a cache, which holds them with their bias.
            heads.append(heads_of(build, x, count))
    q, k, v = heads[0], heads[1].after(build, past_key), heads[2].after(build, past_value)
    y = _attend(build, q, k, v, *_masks(build, q, k, mask, past_key), scores_bias)
    return [y, k.value, v.value]


@microsoft_spelling("RotaryEmbedding")
def spell_out_rotary_by_position(build: Builder) -> str:
    """onnxruntime's RotaryEmbedding may be given the position of the first token alone."""
    x, positions, cos, sin = build.inputs(4)
    refuse_if(is_packed_batching=build.get("is_packed_batching"), scale=build.get("scale", 1) != 1)
    if build.rank(positions) < 2:
        positions = build("Unsqueeze", build("Add", build.positions(x, -2), positions), axes=[0])
    count = build.get("num_heads") or build.required_size(x, -1) // (
        2 * build.required_size(cos, 1)
    )
    return rotary_embedding(build, x, [cos, sin], positions, count)


_PLAIN_GROUP_QUERY = frozenset(
    [
        "num_heads",
        "kv_num_heads",
        "scale",
        "softcap",
        "do_rotary",
        "rotary_interleaved",
        "local_window_size",
    ]
)
_NEUTRAL = {
    "smooth_softmax": (0, -1),
    "causal": (1,),
    "k_quant_type": ("NONE",),
    "v_quant_type": ("NONE",),
}


@microsoft_spelling("GroupQueryAttention")
def spell_out_group_query_attention(build: Builder) -> list[str]:
    """GroupQueryAttention rotates Q and K, writes each row's cache after its past, and attends."""
    query, _, _, past_key, past_value, last, total, cos, sin, positions, bias = build.inputs(11)
    refuse_if(
        position_ids=positions,
        attention_bias=bias,
        further_inputs=any(build.node.inputs[11:]),
        an_empty_window=build.get("local_window_size") == 0,
    )
    for name, value in build.node.attributes.items():
        refuse_if(
            **{name: name not in _PLAIN_GROUP_QUERY and value not in _NEUTRAL.get(name, (0,))}
        )
    q, k, v = _grouped_heads(build)
    new = build.size(query, 1)
    total = build("Reshape", build("Cast", total, to=TensorProto.INT64), [])
    ends = build(
        "Add", build("Reshape", build("Cast", last, to=TensorProto.INT64), [-1, 1, 1, 1]), 1
    )
    # The rows of a prompt all start at 0, and the short ones are padded on the right.
    starts = build("Where", build("Equal", total, new), 0, build("Sub", ends, new))
    queries = build("Add", starts, build("Unsqueeze", build.positions(query, 1), axes=[1]))
    if build.get("do_rotary"):
        rows = build("Squeeze", queries, axes=[3])
        cos_sin = [build("Gather", table, rows) for table in (cos, sin)]
        width, pairs = 2 * build.required_size(cos, 1), bool(build.get("rotary_interleaved"))
        q, k = (
            Heads(
                rotate(build, x.value, cos_sin[0], cos_sin[1], width, x.depth, pairs),
                x.count,
                x.depth,
            )
            for x in (q, k)
        )
    held = build.size(past_key, 2) if past_key else build.value(0)
    keys = build("Range", 0, build("Where", build("Less", total, held), held, total), 1)
    slots = build("Unsqueeze", keys, axes=[1])
    fresh = build("Sub", slots, starts)
    filled = build("Less", fresh, new)
    source = build("Where", build("Less", fresh, 0), slots, build("Add", fresh, held))
    source = build("Expand", build("Where", filled, source, 0), [1, k.count, 1, k.depth])
    k, v = (
        Heads(
            build("Where", filled, build("GatherElements", x.value, source, axis=2), 0.0),
            x.count,
            x.depth,
        )
        for x in (k.after(build, past_key), v.after(build, past_value))
    )
    latest = build("Where", build("Less", queries, ends), queries, build("Sub", ends, 1))
    size = build.get("local_window_size", -1)
    visible = window(build, latest, keys, size - 1 if size > 0 else -1, 0)
    return [_attend(build, q, k, v, hide(build, visible, "")), k.value, v.value]


def _grouped_heads(build: Builder) -> list[Heads]:
    """Without keys and values, the first input holds all three."""
    parts = build.inputs(3)
    counts = [build.get("num_heads"), *[build.get("kv_num_heads")] * 2]
    depth = build.required_size(parts[0], 2) // (counts[0] if parts[1] else sum(counts))
    if not parts[1]:
        parts = build.several(3, "Split", parts[0], split=[n * depth for n in counts], axis=2)
    return [split_heads(build, x, count, depth) for x, count in zip(parts, counts, strict=True)]
