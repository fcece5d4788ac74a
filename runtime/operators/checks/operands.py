"""Checks of weights and other operands against the data and the attributes."""

from __future__ import annotations

from passlens.runtime.operators.checks.axes import check_axes
from passlens.runtime.operators.enumerations import RECURRENT
from passlens.runtime.operators.registry import check_rule
from passlens.runtime.operators.shapes.facts import Call, Entries, differ, show_shape

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _expect(call: Call, position: int, wanted: Entries) -> None:
    """The input, if there is one, must have the shape `wanted`."""
    shape = call.inputs[position].shape if call.has(position) else None
    if shape is not None and (len(shape) != len(wanted) or any(map(differ, shape, wanted))):
        name = call.node.inputs[position]
        call.reject(f'needs "{name}" to be {show_shape(wanted)}, not {show_shape(shape)}')


@check_rule("PRelu")
def slope_broadcasts(call: Call) -> None:
    if call.opset >= 7:  # Before, a slope went with the channels.
        call.check_broadcast(1, call.shape())


@check_rule("Clip")
def bounds_are_single(call: Call) -> None:
    for position in filter(call.has, (1, 2)):
        if any(differ(size, 1) for size in call.shape(position)):
            _expect(call, position, [])


@check_rule("BatchNormalization InstanceNormalization")
def one_for_each_channel(call: Call) -> None:
    for position in range(1, 5) if call.get("spatial", 1) else ():
        _expect(call, position, [call.shape()[1]])


@check_rule("GroupNormalization")
def groups_fit(call: Call) -> None:
    channels, groups = call.shape()[1], call.get("num_groups")
    if isinstance(channels, int) and channels % groups:
        call.reject(f"cannot divide {channels} channels into {groups} groups")
    for position in (1, 2):
        _expect(call, position, [channels if call.opset >= 21 else groups])


@check_rule("Gemm")
def inner_sizes_agree(call: Call) -> None:
    a, b = call.shape(0), call.shape(1)
    if len(a) == len(b) == 2 and differ(a[not call.get("transA")], b[bool(call.get("transB"))]):
        flags = f"transA = {call.get('transA', 0)} and transB = {call.get('transB', 0)}"
        call.reject(f"cannot multiply {show_shape(a)} by {show_shape(b)} with {flags}")


@check_rule("QuantizeLinear DequantizeLinear")
def one_scale_for_each_slice(call: Call) -> None:
    if len(scale := call.shape(1)) == 1 and differ(scale[0], 1) and not call.get("block_size"):
        check_axes(call, [axis := call.get("axis", 1)], len(call.shape()))
        for position in (1, 2):
            _expect(call, position, [call.shape()[axis]])


@check_rule(RECURRENT)
def gates_fit(call: Call) -> None:
    ways, layout = 1 + (call.get("direction") == "bidirectional"), bool(call.get("layout"))
    hidden, x = call.get("hidden_size") or call.shape(2)[2], call.inputs[0].shape or (None,) * 3
    rows, batch = _GATES[call.node.op] * hidden, x[not layout]
    state = [batch, ways, hidden] if layout else [ways, batch, hidden]
    weights = [ways, rows, x[2]], [ways, rows, hidden], [ways, 2 * rows]
    for position, shape in enumerate([*weights, [batch], state, state, [ways, 3 * hidden]], 1):
        _expect(call, position, shape)


@check_rule("Loop")
def can_end(call: Call) -> None:
    body = call.get("body")
    sources = {node.outputs[0]: node.inputs[0] for node in body.nodes if node.op == "Identity"}
    condition = sources.get(body.outputs[0].name, body.outputs[0].name)
    starts = not call.has(1) or call.inputs[1].elements == (1,)
    if not call.has(0) and starts and condition == body.inputs[1].name:
        call.reject("never ends: it has no trip count, and its body never changes the condition")
