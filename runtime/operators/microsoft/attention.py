"""The attention operators. A cost counts every pair of a query and a key, masked or not."""

from __future__ import annotations

from passlens.runtime.operators.microsoft.rule import microsoft, operator, sizes
from passlens.runtime.operators.registry import cost_rule
from passlens.runtime.operators.shapes.facts import Call, Entry, Facts, Inferred
from passlens.runtime.operators.shapes.sizes import Amount, floor_divide, maximum, product


def _part(call: Call, width: Entry, parts: int) -> Entry:
    if isinstance(width, int) and width % parts:
        call.reject(f"cannot split {width} features into {parts} equal parts")
    return None if width is None else floor_divide(width, parts)


def _with_past(call: Call, new: Entry, position: int, rank: int) -> Entry:
    past = sizes(call, position, rank)[-2] if call.has(position) else 0
    return None if past is None or new is None else past + new


def _past_position(call: Call) -> int:
    return 8 if call.node.op_type == "QAttention" else 4


@operator("Attention QAttention", "attention")
def attention(call: Call) -> Inferred:
    batch, tokens, _ = sizes(call, 0, 3)
    widths = call.get("qkv_hidden_sizes") or [_part(call, sizes(call, 1, 2)[1], 3)] * 3
    heads = call.get("num_heads")
    keys = _with_past(call, tokens, _past_position(call), 5)
    if call.get("past_present_share_buffer"):
        keys = None
    floats = call.inputs[2 if call.node.op_type == "QAttention" else 0].elem_type
    present = (2, batch, heads, keys, _part(call, widths[1], heads))
    return [Facts(floats, (batch, tokens, widths[2])), Facts(floats, present)]


@cost_rule(microsoft("Attention QAttention"))
def attention_cost(call: Call) -> Amount:
    (batch, tokens, _), weights, past = call.shape(), call.shape(1), _past_position(call)
    query, _, value = call.get("qkv_hidden_sizes") or [floor_divide(weights[1], 3)] * 3
    keys = tokens + (call.shape(past)[3] if call.has(past) else 0)
    cost: Amount = batch * tokens * (product(weights) + keys * (query + value))
    return cost


@operator("MultiHeadAttention", "attention")
def multi_head_attention(call: Call) -> Inferred:
    floats, heads = call.inputs[0].elem_type, call.get("num_heads")
    batch, queries, *features = call.inputs[0].shape or (None, None, None)
    depth = features[-1] if len(features) > 1 else _part(call, features[0], heads)
    keys, value_depth = None, depth  # As they are if the values are packed with the keys.
    if call.has(2):
        values = call.inputs[2].shape or (None, None, None)
        keys = None if call.has(8) else _with_past(call, values[-2], 6, 4)
        value_depth = values[3] if len(values) == 4 else _part(call, values[2], heads)
    return [
        Facts(floats, (batch, queries, None if value_depth is None else heads * value_depth)),
        *(Facts(floats, (batch, heads, keys, last)) for last in (depth, value_depth)),
        Facts(floats, (batch, heads, queries, keys)),
    ]


@cost_rule(microsoft("MultiHeadAttention"))
def multi_head_attention_cost(call: Call) -> Amount:
    if not call.has(2):
        return 2 * call.result_size() * call.shape(int(call.has(1)))[1]
    keys = sum(call.shape(position)[-2] for position in (2, 6) if call.has(position))
    return (product(call.shape()) + call.result_size()) * keys


@operator("GroupQueryAttention", "attention")
def group_query_attention(call: Call) -> Inferred:
    batch, queries, width = sizes(call, 0, 3)
    heads, shared = call.get("num_heads"), call.get("kv_num_heads")
    if heads % shared:
        call.reject(f"has {heads} query heads, which cannot share {shared} key heads")
    depth = _part(call, width, heads if call.has(1) else heads + 2 * shared)
    floats = call.inputs[0].elem_type
    y = Facts(floats, (batch, queries, None if depth is None else heads * depth))

    # The cache grows to the total length, unless it is a buffer that is longer already.
    held = sizes(call, 3, 4)[2] if call.has(3) else 0
    (total,) = call.inputs[6].elements or (None,)
    unusual = call.get("sliding_window_cache") or call.has(16)
    keys = None if held is None or total is None or unusual else maximum(held, total)
    stored = call.inputs[3].elem_type if call.has(3) else floats
    cache = Facts(stored, (batch, shared, keys, depth if stored == floats else None))
    return [y, cache, cache, Facts(floats, (batch, heads, queries, None))]


@cost_rule(microsoft("GroupQueryAttention"))
def group_query_attention_cost(call: Call) -> Amount:
    return 2 * call.result_size() * (call.shape()[1] + (call.shape(3)[2] if call.has(3) else 0))
