"""The shapes and costs of convolution, pooling and resizing."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from passlens.runtime.operators.registry import cost_rule, shape_rule
from passlens.runtime.operators.shapes.facts import Call, Entry, Inferred, differ, normal_axes
from passlens.runtime.operators.shapes.rules import typed
from passlens.runtime.operators.shapes.sizes import Amount, floor_divide, product
from passlens.runtime.wording import counted


@shape_rule("Conv ConvInteger QLinearConv")
def conv(call: Call) -> Inferred:
    op = call.node.op_type
    if op == "Conv":
        _check_channels(call, transposed=False)
    x, weight = call.shape(), call.shape(3 if op == "QLinearConv" else 1)
    shape = [x[0], weight[0], *count_windows(call, x[2:], weight[2:])]
    if op == "QLinearConv":
        return typed(call.inputs[7].elem_type, shape)
    return typed(TensorProto.INT32, shape) if op == "ConvInteger" else shape


@cost_rule("Conv ConvInteger DeformConv QLinearConv")
def conv_cost(call: Call) -> Amount:
    weight = call.shape(3 if call.node.op_type == "QLinearConv" else 1)
    return call.result_size() * product(weight[1:])


def _check_channels(call: Call, *, transposed: bool) -> None:
    x, weight, bias = ((call.inputs[at].shape or ()) if call.has(at) else () for at in range(3))
    match weight:
        case (int(whole), int(part), *_):
            grouped = part * call.get("group", 1)
            takes, makes = (whole, grouped) if transposed else (grouped, whole)
            if len(x) > 1 and isinstance(x[1], int) and x[1] != takes:
                call.reject(f"gets {counted(x[1], 'channel')}, but its weights take {takes}")
            if len(bias) > 1:
                call.reject(f"has a bias of {len(bias)} dimensions, but takes one")
            if bias and differ(bias[0], makes):
                call.reject(f"makes {counted(makes, 'channel')}, but its bias has {bias[0]}")


@shape_rule("AveragePool LpPool MaxPool")
def pool(call: Call) -> Inferred:
    x = call.shape()
    shape = [*x[:2], *count_windows(call, x[2:], call.get("kernel_shape"))]
    return typed(call.inputs[0].elem_type, shape) + typed(TensorProto.INT64, shape)


def _geometry(call: Call, kernel: list[Amount]) -> list[tuple[Amount, int, int]]:
    """For each spatial axis, the dilated extent of the kernel, the stride and the total padding."""
    rank = len(kernel)
    pads = call.get("pads") or [0] * 2 * rank
    strides, dilations = call.get("strides") or [1] * rank, call.get("dilations") or [1] * rank
    return [
        ((kernel[at] - 1) * dilations[at] + 1, strides[at], pads[at] + pads[at + rank])
        for at in range(rank)
    ]


def count_windows(call: Call, sizes: list[Amount], kernel: list[Amount]) -> list[Entry]:
    auto_pad, counts = call.get("auto_pad") or "NOTSET", []
    trailing = (call.get("pads") or [0] * len(sizes))[-len(sizes) :]
    for size, width, end, (extent, stride, padding) in zip(
        sizes, kernel, trailing, _geometry(call, kernel), strict=True
    ):
        room = size + padding - extent
        count: Entry = floor_divide(room, stride) + 1
        if auto_pad.startswith("SAME"):
            # onnxruntime pads a dilated pool as if it were not dilated.
            disputed = extent != width and call.node.op_type.endswith("Pool")
            count = None if disputed else floor_divide(size + stride - 1, stride)
        elif (auto_pad != "NOTSET" and padding) or (isinstance(room, int) and room < 0):
            count = None
        elif call.get("ceil_mode"):
            count = _ceil_windows(room, extent, stride, end)
        counts.append(count)
    return counts


def _ceil_windows(room: Amount, extent: Amount, stride: int, end_padding: int) -> Entry:
    """Runtimes and opsets disagree on a last window that starts in the padding."""
    if not isinstance(extent, int):
        return None
    overhang = -room % stride if isinstance(room, int) else stride - 1
    return floor_divide(room + stride - 1, stride) + 1 if overhang + end_padding < extent else None


@shape_rule("ConvTranspose")
def conv_transpose(call: Call) -> Inferred:
    _check_channels(call, transposed=True)
    x, weight = call.shape(), call.shape(1)
    shape: list[Entry] = [x[0], weight[1] * call.get("group", 1)]
    if call.get("output_shape"):
        return [*shape, *call.get("output_shape")[2 - len(x) :]]
    extras = call.get("output_padding") or [0] * (len(x) - 2)
    for size, extra, (extent, stride, padding) in zip(
        x[2:], extras, _geometry(call, weight[2:]), strict=True
    ):
        if call.get("auto_pad", "").startswith("SAME"):
            covers = isinstance(extent, int) and extent >= stride and not extra
            shape.append(size * stride if covers else None)
        else:
            shape.append((size - 1) * stride + extra + extent - padding)
    return shape


@cost_rule("ConvTranspose")
def conv_transpose_cost(call: Call) -> Amount:
    return product(call.shape()) * product(call.shape(1)[1:])


@shape_rule("Resize Upsample")
def resize(call: Call) -> Inferred:
    shape: list[Entry] = list(source := call.shape())
    axes = normal_axes(call.get("axes") or range(len(shape)), len(shape))
    if call.has(3) and call.inputs[3].shape != (0,):
        stretches = call.get("keep_aspect_ratio_policy", "stretch") == "stretch"
        for axis, size in zip(axes, call.entries("sizes", 3), strict=True):
            shape[axis] = size if stretches else None
        return shape
    scales = call.get("scales")
    if scales is None and (tensor := call.inputs[1 if call.opset < 11 else 2].tensor):
        scales = tensor.array.tolist()
    if scales is None or call.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        scales = [None] * len(axes)
    for axis, scale in zip(axes, scales, strict=True):
        shape[axis] = None if scale is None else _scaled(source[axis], scale)
    return shape


def _scaled(size: Amount, scale: float) -> Entry:
    if scale.is_integer():
        return size * int(scale)
    if not isinstance(size, int):
        return None
    exact, rounded = math.floor(size * scale), math.floor(np.float32(size) * np.float32(scale))
    return exact if exact == rounded else None


@shape_rule("STFT")
def stft(call: Call) -> Inferred:
    """onnx can infer numbers of frames and bins that a run does not give."""
    return [(call.inputs[0].shape or (None,))[0], None, None, 2]
