"""Checks of axes and permutations against ranks, and of indices against sizes."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.runtime.operators.registry import check_rule
from passlens.runtime.operators.schema import attribute_defaults
from passlens.runtime.operators.shapes.facts import Call, differ, show_shape
from passlens.runtime.operators.shapes.rules import REDUCTIONS


def check_axes(call: Call, axes: Sequence[int], rank: int) -> None:
    for axis in axes:
        if not -rank <= axis < rank:
            allowed = f"only axes {-rank} to {rank - 1}" if rank else "no axis"
            call.reject(f"has the axis {axis}, but {show_shape(call.shape())} allows {allowed}")


@check_rule(
    "ArgMax ArgMin Compress Concat Gather GatherElements Hardmax LayerNormalization LogSoftmax "
    "LpNormalization RMSNormalization Scatter ScatterElements Softmax Split SplitToSequence TopK "
    "Unique"
)
def axis_exists(call: Call) -> None:
    axis = call.get("axis", attribute_defaults(call.node.op_type, call.opset).get("axis"))
    if axis is not None:
        check_axes(call, [axis], len(call.shape()))


@check_rule("Flatten")
def cut_exists(call: Call) -> None:
    if call.get("axis", 1) != len(call.shape()):  # It may cut after the last axis.
        check_axes(call, [call.get("axis", 1)], len(call.shape()))


@check_rule("OneHot")
def new_axis_exists(call: Call) -> None:
    check_axes(call, [call.get("axis", -1)], len(call.shape()) + 1)


@check_rule(f"{REDUCTIONS} CumSum MeanVarianceNormalization Squeeze")
def axes_exist(call: Call) -> None:
    check_axes(call, call.integers("axes", 1, []), len(call.shape()))


@check_rule("Squeeze")
def squeezes_ones(call: Call) -> None:
    for axis in call.integers("axes", 1, []):
        if differ(call.shape()[axis], 1):
            call.reject(f"cannot remove axis {axis} of {show_shape(call.shape())}, as it is not 1")


@check_rule("Unsqueeze")
def new_axes_exist(call: Call) -> None:
    axes = call.integers("axes", 1)
    check_axes(call, axes, rank := len(call.shape()) + len(axes))
    if len({axis % rank for axis in axes}) < len(axes):
        call.reject(f"names an axis twice in {axes}")


@check_rule("Slice")
def slices_fit(call: Call) -> None:
    if 0 in call.entries("steps", 4, []):
        call.reject("has a step of 0")
    starts, ends = call.entries("starts", 1), call.entries("ends", 2)
    axes = call.integers("axes", 3, range(len(starts)))
    if not len(starts) == len(ends) == len(axes):
        call.reject(f"has {len(starts)} starts and {len(ends)} ends for the axes {axes}")
    check_axes(call, axes, len(call.shape()))


@check_rule("Transpose")
def permutes(call: Call) -> None:
    if perm := list(call.get("perm", ())):
        if sorted(perm) != list(range(len(perm))):
            call.reject(f"has perm = {perm}, which must name each axis from 0 once")
        if len(perm) != len(shape := call.shape()):
            call.reject(f"has perm = {perm}, but {show_shape(shape)} has {len(shape)} axes")


@check_rule("Pad Tile")
def covers_each_axis(call: Call) -> None:
    name, each = ("pads", 2) if call.node.op == "Pad" else ("repeats", 1)
    axes = call.integers("axes", 3, range(rank := len(call.shape())))
    check_axes(call, axes, rank)
    if call.opset >= 6 and (count := len(call.entries(name, 1))) != each * len(axes):
        call.reject(f"has {count} {name}, but {show_shape(call.shape())} needs {each * len(axes)}")


@check_rule("Gather GatherElements ScatterElements")
def indices_exist(call: Call) -> None:
    size = call.shape()[call.get("axis", 0)]
    for index in call.inputs[1].elements or ():
        if isinstance(size, int) and isinstance(index, int) and not -size <= index < size:
            call.reject(f"has the index {index} for an axis of size {size}")


@check_rule("TopK")
def enough_to_choose(call: Call) -> None:
    size, k = call.shape()[call.get("axis", -1)], call.get("k") or call.integers("k", 1)[0]
    if k < 0 or (isinstance(size, int) and k > size):
        call.reject(f"cannot take the top {k} of {size}")


@check_rule("Split")
def parts_add_up(call: Call) -> None:
    size, parts = call.shape()[call.get("axis", 0)], call.integers("split", 1, [])
    if parts and (len(parts) != len(call.node.outputs) or differ(size, sum(parts))):
        call.reject(f"cannot split {size} into {parts} for {len(call.node.outputs)} outputs")
