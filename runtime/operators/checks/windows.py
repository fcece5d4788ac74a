"""Checks of convolution, pooling and resizing."""

from __future__ import annotations

from passlens.runtime.operators.checks.axes import check_axes
from passlens.runtime.operators.enumerations import WINDOWED
from passlens.runtime.operators.registry import check_rule
from passlens.runtime.operators.shapes.facts import Call, differ, show_shape

_CONVOLUTIONS = "Conv ConvInteger QLinearConv ConvTranspose"
_PER_AXIS = {
    "kernel_shape": 1,
    "strides": 1,
    "dilations": 1,
    "output_padding": 1,
    "pads": 2,
}


@check_rule(WINDOWED)
def covers_spatial_axes(call: Call) -> None:
    shape = call.shape()
    if len(shape) < 3:
        call.reject(f"gets {show_shape(shape)}, but takes a batch, channels and a spatial axis")
    for name, each in _PER_AXIS.items():
        if (entries := list(call.get(name, ()))) and len(entries) != each * len(shape[2:]):
            needed = f"{show_shape(shape)} needs {each * len(shape[2:])} entries"
            call.reject(f"has {name} = {entries}, but {needed}")


@check_rule(_CONVOLUTIONS)
def pads_one_way(call: Call) -> None:
    if call.get("pads") and (auto_pad := call.get("auto_pad")) not in (None, "", "NOTSET"):
        call.reject(f'has both pads and auto_pad = "{auto_pad}". Remove one of them')


@check_rule(_CONVOLUTIONS)
def weights_fit(call: Call) -> None:
    weight = call.shape(3 if call.node.op == "QLinearConv" else 1)
    kernel, group = list(call.get("kernel_shape", ())), call.get("group", 1)
    if kernel and (len(kernel) != len(weight[2:]) or any(map(differ, kernel, weight[2:]))):
        call.reject(f"has kernel_shape = {kernel}, but its weights are {show_shape(weight)}")
    if isinstance(weight[0], int) and weight[0] % group:
        call.reject(f"cannot divide its weights, {show_shape(weight)}, into {group} groups")
    if len(weight) != len(call.shape()):
        call.reject(f"gets {show_shape(call.shape())}, but its weights are {show_shape(weight)}")


@check_rule("Conv")
def kernel_fits(call: Call) -> None:
    sizes, kernel = call.shape()[2:], call.shape(1)[2:]
    pads, dilations = call.get("pads") or [0] * 2 * len(sizes), call.get("dilations")
    for at, size in enumerate(() if call.get("auto_pad", "").startswith("SAME") else sizes):
        extent = (kernel[at] - 1) * (dilations[at] if dilations else 1) + 1
        room = size + pads[at] + pads[at + len(sizes)] - extent
        if isinstance(room, int) and room < 0:
            call.reject(f"has a window of {extent}, which does not fit {show_shape(call.shape())}")


@check_rule("DepthToSpace SpaceToDepth")
def blocks_fit(call: Call) -> None:
    shape, side = call.shape(), call.get("blocksize")
    sizes, divisor = (shape[1:2], side**2) if call.node.op == "DepthToSpace" else (shape[2:], side)
    if any(isinstance(size, int) and size % divisor for size in sizes):
        call.reject(f"cannot divide {show_shape(shape)} into blocks of {side}")


@check_rule("Resize Upsample")
def scales_fit(call: Call) -> None:
    axes = call.get("axes") or range(len(call.shape()))
    check_axes(call, axes, len(call.shape()))
    for position in (1,) if call.opset < 11 else (2, 3):
        given = call.inputs[position].tensor if call.has(position) else None
        entries = given.array.ravel().tolist() if given else []
        if entries and (len(entries) != len(axes) or (position < 3 and min(entries) <= 0)):
            call.reject(f"cannot resize {show_shape(call.shape())} by {entries}")
