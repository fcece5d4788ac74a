"""The shapes that operators give, in terms of symbolic sizes.

A rule returns the shape of the node's outputs, which then have the first input's element type, or
else a list of Facts. Operators that have no rule, or whose rule returns None, are left to onnx.
A rule also checks its node, with `call.reject`: that is what `inspect` and the editor report.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import zip_longest

from onnx import TensorProto

from passlens.runtime.operators.registry import shape_rule
from passlens.runtime.operators.shapes.facts import (
    Call,
    Entries,
    Entry,
    Facts,
    Inferred,
    UnknownError,
    normal_axes,
)
from passlens.runtime.operators.shapes.sizes import (
    LARGEST,
    MOST_HELD,
    Amount,
    Size,
    broadcast,
    floor_divide,
    is_size,
    maximum,
    minimum,
    product,
)

UNARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu "
    "HardSigmoid HardSwish Identity LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink "
    "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
)
ARITHMETIC = "Add Sub Mul Div Pow Mod Max Min Sum Mean BitShift BitwiseAnd BitwiseOr BitwiseXor"
PREDICATES = "And Or Xor Equal Greater GreaterOrEqual Less LessOrEqual"
BROADCASTING = frozenset(f"{ARITHMETIC} {PREDICATES} Where".split())
REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)


def typed(elem_type: int, shape: Entries | None) -> list[Facts]:
    return [Facts(elem_type, None if shape is None else tuple(shape))]


def broadcast_shapes(shapes: Iterable[Sequence[Amount]]) -> list[Amount]:
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return [reduce(broadcast, column) for column in columns][::-1]


@shape_rule(f"{UNARY} Clip CumSum Hardmax LogSoftmax PRelu Softmax Trilu ScatterND ScatterElements")
def same_shape(call: Call) -> Inferred:
    first = call.inputs[0]
    return [Facts(first.elem_type, first.shape, container=first.container)]


@shape_rule("RMSNormalization")
def normalization(call: Call) -> None:
    call.check_broadcast(1, call.inputs[0].shape)
    call.check_broadcast(2, call.inputs[0].shape)


@shape_rule("Cast")
def cast(call: Call) -> Inferred:
    return typed(int(call.get("to")), call.inputs[0].shape)


@shape_rule(f"{ARITHMETIC} {PREDICATES} Where")
def elementwise(call: Call) -> Inferred:
    op = call.node.op_type
    elem_type = TensorProto.BOOL if op in _PREDICATES else call.inputs[op == "Where"].elem_type
    if call.opset < 7 and op != "Where":  # Only the second operand could broadcast then.
        return typed(elem_type, call.inputs[0].shape)
    return typed(elem_type, broadcast_shapes(map(call.shape, range(len(call.inputs)))))


_PREDICATES = frozenset(PREDICATES.split())


@shape_rule(REDUCTIONS)
def reduction(call: Call) -> Inferred:
    shape = call.shape()
    axes = normal_axes(call.integers("axes", 1, []), len(shape))
    if not axes and not call.get("noop_with_empty_axes"):
        axes = list(range(len(shape)))
    if call.get("keepdims", 1):
        return [1 if axis in axes else size for axis, size in enumerate(shape)]
    return [size for axis, size in enumerate(shape) if axis not in axes]


@shape_rule("Shape")
def shape_of(call: Call) -> Inferred:
    if call.inputs[0].shape is None:
        return typed(TensorProto.INT64, [None])
    return typed(TensorProto.INT64, [len(call.shape()[call.get("start") : call.get("end")])])


@shape_rule("Flatten")
def flatten(call: Call) -> Inferred:
    shape, axis = call.shape(), call.get("axis", 1)
    return [product(shape[:axis]), product(shape[axis:])]


@shape_rule("Squeeze")
def squeeze(call: Call) -> Inferred:
    shape = call.shape()
    axes = normal_axes(call.integers("axes", 1, []), len(shape))
    if not axes:
        # A symbolic size may be 1, and runtimes differ on an empty list of axes.
        if call.inputs[0].fixed_shape is None or call.has(1) or "axes" in call.node.attributes:
            raise UnknownError
        return [size for size in shape if size != 1]
    return [size for axis, size in enumerate(shape) if axis not in axes]


@shape_rule("Unsqueeze")
def unsqueeze(call: Call) -> Inferred:
    shape, axes = call.shape(), call.integers("axes", 1)
    for axis in sorted(normal_axes(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return shape


@shape_rule("Transpose")
def transpose(call: Call) -> Inferred:
    shape = call.shape()
    return [shape[axis] for axis in call.get("perm") or reversed(range(len(shape)))]


@shape_rule("Concat")
def concat(call: Call) -> Entries:
    shapes = [call.shape(position) for position in range(len(call.inputs))]
    axis = call.axis(1, len(shapes[0]))
    # onnxruntime lets an empty input have any size along the other axes.
    shapes = [shape for shape in shapes if 0 not in shape] or shapes
    columns = list(zip(*shapes, strict=True))
    shape = [next((s for s in column if isinstance(s, int)), column[0]) for column in columns]
    shape[axis] = sum(call.shape(position)[axis] for position in range(len(call.inputs)))
    return shape


@shape_rule("Split")
def split(call: Call) -> Inferred:
    shape, count = call.shape(), len(call.node.outputs)
    axis = call.axis(0, len(shape))
    parts = [p if p is not None and is_size(p) else None for p in call.entries("split", 1, [])]
    if not parts:
        part = floor_divide(shape[axis] + (count - 1 if call.opset >= 18 else 0), count)
        parts = [part] * count
        if call.opset >= 18:
            parts[-1] = shape[axis] - part * (count - 1)
    elem_type = call.inputs[0].elem_type
    return [Facts(elem_type, (*shape[:axis], part, *shape[axis + 1 :])) for part in parts]


@shape_rule("Gather")
def gather(call: Call) -> Inferred:
    shape = call.shape()
    axis = call.axis(0, len(shape))
    return shape[:axis] + call.shape(1) + shape[axis + 1 :]


@shape_rule("Slice")
def slice_(call: Call) -> Inferred:
    shape: list[Entry] = list(source := call.shape())
    row = math.prod(size for size in source if isinstance(size, int))
    for axis, start, end, step in slice_cuts(call):
        if isinstance(end, int) and end * row > MOST_HELD and isinstance(source[axis], Size):
            end = LARGEST  # JAX slices "to the end" with 10**9.
        shape[axis] = _slice_length(source[axis], start, end, step)
    return shape


def slice_cuts(call: Call) -> list[tuple[int, Entry, Entry, Entry]]:
    starts, ends = call.entries("starts", 1), call.entries("ends", 2)
    axes = normal_axes(call.integers("axes", 3, range(len(starts))), len(call.shape()))
    return list(zip(axes, starts, ends, call.entries("steps", 4, [1] * len(starts)), strict=True))


def slice_range(size: int, start: int, end: int, step: int) -> range:
    """The indices that a Slice takes. Unlike Python, it clamps a backward start to the first."""
    if step < 0 and end >= LARGEST:
        raise UnknownError  # onnxruntime reads this as "to the beginning"; the standard does not.
    return range(size)[max(start, -size) : end : step]


def _slice_length(size: Amount, start: Entry, end: Entry, step: Entry) -> Entry:
    if start is None or end is None or not isinstance(step, int):
        return None
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(slice_range(size, start, end, step))
    if step < 0:
        is_reversal = (start, step) == (-1, -1) and isinstance(end, int) and end < -LARGEST
        return size if is_reversal else None
    first, last = _slice_position(size, start), _slice_position(size, end)
    if first is None or last is None or step == 0:
        return None
    return _steps(first, last, step)


def _steps(first: Amount, last: Amount, step: int) -> Amount:
    return floor_divide((maximum(last - first, 0) or 0) + step - 1, step)


def _slice_position(size: Amount, index: Amount) -> Entry:
    if isinstance(index, int) and abs(index) >= LARGEST:
        return size if index > 0 else 0
    if is_size(index):
        return minimum(index, size)
    return maximum(size + index, 0) if is_size(-1 - index) else None


@shape_rule("Expand")
def expand(call: Call) -> Inferred:
    columns = zip_longest(call.shape()[::-1], call.entries("shape", 1)[::-1], fillvalue=1)
    return [_expanded(size, entry) for size, entry in columns][::-1]


def _expanded(size: Entry, entry: Entry) -> Entry:
    if size is not None and entry is not None and is_size(entry):
        return broadcast(size, entry)
    return size if isinstance(size, int) and size != 1 else None


@shape_rule("ConstantOfShape")
def constant_of_shape(call: Call) -> Inferred:
    value = call.get("value")
    return typed(value.elem_type if value else TensorProto.FLOAT, call.entries("shape", 0))


@shape_rule("Tile")
def tile(call: Call) -> Inferred:
    pairs = zip(call.shape(), call.entries("repeats", 1), strict=True)
    return [None if count is None else size * count for size, count in pairs]


@shape_rule("Pad")
def pad(call: Call) -> Inferred:
    shape: list[Entry] = list(source := call.shape())
    axes = normal_axes(call.integers("axes", 3, range(len(shape))), len(shape))
    pads = call.entries("pads", 1)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        shape[axis] = None if before is None or after is None else source[axis] + before + after
    return shape


def _whole_number(facts: Facts) -> Entry:
    """A float counts too, if it is whole and small enough for exact arithmetic."""
    if facts.elements:
        return facts.elements[0]
    if facts.tensor is None or facts.elem_type not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        return None
    value = float(facts.tensor.array.item())
    return int(value) if value.is_integer() and abs(value) < 2**22 else None


@shape_rule("Range")
def range_(call: Call) -> Inferred:
    start, limit, delta = map(_whole_number, call.inputs)
    if start is None or limit is None or not isinstance(delta, int) or delta == 0:
        return [None]
    return [_steps(start, limit, delta) if delta > 0 else _steps(limit, start, -delta)]
