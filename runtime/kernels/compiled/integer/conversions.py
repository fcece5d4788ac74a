"""Elementwise kernels between floats and bytes that have one scale for the whole tensor.

They do the reference's arithmetic in its order, division included, so their results are the same.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.kernels import quantization
from passlens.runtime.kernels.compiled.integer.finish import BYTE_TYPES, Levels, as_bytes, bounded
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import allocator
from passlens.runtime.kernels.compiled.jit.routine import Bytes, Floats, Int, Int32s, Task
from passlens.runtime.kernels.compiled.jit.values import Pointer, Value
from passlens.runtime.kernels.compiled.layouts import dense_channels_last
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32, compiled
from passlens.runtime.kernels.memory_order import channels_last
from passlens.runtime.kernels.microsoft import qlinear
from passlens.runtime.kernels.registry import Array

_BLOCK = 2**14
"""Elements of a task."""
_FLOAT, _UINT8 = np.dtype(np.float32), np.dtype(np.uint8)
_SIGN = -(2**31)

Layout = tuple[Callable[[], Array], list[Callable[[Array], Array]]]


@compiled(quantization.quantize)
def quantize(
    site: Site,
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Prepared | None:
    asked = to_dtype(output_dtype) if output_dtype else None
    dtype = zero_point.dtype if zero_point is not None else _UINT8 if asked is None else asked
    if not all_float32(x) or (output_dtype and asked != dtype):
        return None
    _check_per_tensor(dtype, scale, zero_point)
    new, (dense,) = _one_layout([x], dtype)
    launch = _launch(site, [x], dtype)

    def run(x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        launch(dense(x), None, None, None, None, None, scale, zero_point, y := new())
        return y

    return run


@compiled(quantization.dequantize)
def dequantize(
    site: Site,
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Prepared | None:
    if output_dtype and to_dtype(output_dtype) != _FLOAT:
        return None
    _check_per_tensor(x.dtype, scale, zero_point)
    new, (dense,) = _one_layout([x], _FLOAT)
    launch = _launch(site, [x], _FLOAT)

    def run(x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        launch(dense(x), scale, zero_point, None, None, None, None, None, y := new())
        return y

    return run


@compiled(qlinear.qlinear_add)
def qlinear_add(site: Site, *inputs: Any) -> Prepared | None:
    if len(inputs) not in (7, 8):
        return None
    omitted = [None] * (8 - len(inputs))
    run = byte_add(site, inputs[0].dtype, (*inputs, *omitted))
    return lambda *inputs: run(*inputs, *omitted)


def byte_add(
    site: Site, dtype: np.dtype[Any], inputs: Sequence[Any], bounds: tuple[int, int] | None = None
) -> Prepared:
    """Each operand is followed by its scale and zero point, and the result's come last."""
    a, b = inputs[0], inputs[3]
    for kind, at in ((a.dtype, 1), (b.dtype, 4), (dtype, 6)):
        _check_per_tensor(kind, inputs[at], inputs[at + 1])
    new, (dense_a, dense_b) = _one_layout([a, b], dtype)
    launch = _launch(site, [a, b], dtype, bounds)

    def run(a: Array, a_scale: Array, a_zero_point: Array, b: Array, *others: Array) -> Array:
        launch(dense_a(a), a_scale, a_zero_point, dense_b(b), *others, y := new())
        return y

    return run


def _check_per_tensor(dtype: np.dtype[Any], scale: Array | None, zero_point: Array | None) -> None:
    fits = zero_point is None or (zero_point.dtype == dtype and zero_point.size == 1)
    if not (dtype in BYTE_TYPES and fits and scale is not None):
        raise ValueError("these are not bytes with one zero point")
    if scale.dtype != _FLOAT or scale.size != 1:
        raise ValueError("the scale is not one float32")


def _one_layout(arrays: Sequence[Array], dtype: np.dtype[Any]) -> Layout:
    """What makes the result, and for each array what brings it into the same dense order."""
    shape = arrays[0].shape
    if not arrays[0].size or any(x.shape != shape for x in arrays):
        raise ValueError("they are empty, or broadcast")
    if len(shape) > 2 and any(channels_last(x).flags.c_contiguous for x in arrays):
        converters = [dense_channels_last(x) or np.asarray for x in arrays]
        return allocator(shape, dtype, channels_last=True), converters
    return allocator(shape, dtype), [np.ascontiguousarray] * len(arrays)


def _launch(
    site: Site, arrays: Sequence[Array], dtype: np.dtype[Any], bounds: tuple[int, int] | None = None
) -> Launch:
    size, limits = arrays[0].size, np.iinfo(dtype if dtype in BYTE_TYPES else np.uint8)
    low, high = bounds or (limits.min, limits.max)
    variant = {"operands": tuple(x.dtype for x in arrays), "result": dtype}
    count = -(-size // _BLOCK)
    return Launch(
        site.cpu, _convert, variant, count=count, cycles=size / 2, size=size, low=low, high=high
    )


@Task
def _convert(
    code: Code,
    task: Int,
    scratch: Bytes,
    a: Bytes,
    a_scale: Floats,
    a_zero_point: Bytes,
    b: Bytes,
    b_scale: Floats,
    b_zero_point: Bytes,
    y_scale: Floats,
    y_zero_point: Bytes,
    y: Bytes,
    size: Int,
    low: Int,
    high: Int,
    *,
    operands: tuple[np.dtype[Any], ...],
    result: np.dtype[Any],
) -> None:
    """The sum of one or two operands. Each of them, and the result, is of floats or of bytes."""
    given = zip(operands, ((a, a_scale, a_zero_point), (b, b_scale, b_zero_point)), strict=False)
    readers = [_reader(code, x.view(dtype), scale, zero) for dtype, (x, scale, zero) in given]
    if result != _FLOAT:
        zero, scale = _zero_point(code, y_zero_point.view(result)), y_scale[0]
        levels = Levels(zero, low - zero, high - zero)
    first = task * _BLOCK
    for at, part in code.vectors(code.min(size - first, _BLOCK)):
        total, *others = (read(first + at, part) for read in readers)
        total = sum(others, total)
        if result != _FLOAT:
            total = as_bytes(bounded(total / scale, levels), levels)
        (y.view(total.dtype) + (first + at)).store(total, count=part)


def _reader(
    code: Code, x: Pointer, scale: Pointer, zero_point: Pointer
) -> Callable[[Value, Value | None], Value]:
    """A function that loads a vector of real values."""
    if x.dtype == _FLOAT:
        return lambda at, part: (x + at).load(count=part)
    factor, zero = scale[0], _zero_point(code, zero_point.view(x.dtype)).to(np.int32)
    return lambda at, part: ((x + at).load(count=part).to(np.int32) - zero).to(_FLOAT) * factor


def _zero_point(code: Code, pointer: Pointer) -> Value:
    zero = code.variable(0)
    with code.when(pointer.given):
        zero.set(pointer[0].to(np.int64))
    return zero.get()


@compiled(quantization.quantize_dynamically)
def quantize_dynamically(site: Site, x: Array) -> Prepared | None:
    if not all_float32(x):
        return None
    new, (dense,) = _one_layout([x], _UINT8)
    count = -(-x.size // _BLOCK)
    measure = Launch(site.cpu, _extremes, count=count, cycles=x.size / 8, size=x.size)
    choose = Launch(site.cpu, _choose_scale, count=1, cycles=count, blocks=count)
    convert = _launch(site, [x], _UINT8)

    def run(x: Array) -> tuple[Array, Array, Array]:
        x, y, extremes = dense(x), new(), np.empty(2 * count, np.int32)
        scale, zero_point = np.empty((), _FLOAT), np.empty((), _UINT8)
        measure(x, extremes)
        choose(extremes, scale, zero_point)
        convert(x, None, None, None, None, None, scale, zero_point, y)
        return y, scale, zero_point

    return run


@Task
def _extremes(
    code: Code, task: Int, scratch: Bytes, x: Int32s, extremes: Int32s, size: Int
) -> None:
    """The sizes of the largest and of the most negative float of a block, or zero.

    The bits of positive floats are in the same order as their values, with NaN above infinity. So
    comparing them as integers is quick, and keeps a NaN.
    """
    above, below = (code.variable(code.constant(0, np.int32, code.lanes)) for _ in "12")
    block = x + task * _BLOCK
    for at, part in code.vectors(code.min(size - task * _BLOCK, _BLOCK)):
        bits = (block + at).load(count=part)
        above.set(code.max(above, bits))
        below.set(code.max(below, bits ^ _SIGN))
    extremes[2 * task], extremes[2 * task + 1] = above.reduce(code.max), below.reduce(code.max)


@Task
def _choose_scale(
    code: Code,
    task: Int,
    scratch: Bytes,
    extremes: Int32s,
    scale: Floats,
    zero_point: Bytes,
    blocks: Int,
) -> None:
    largest = code.variable(code.constant(0, np.int32, 2))
    for block in code.range(blocks):
        largest.set(code.max(largest, (extremes + 2 * block).load(2)))
    above, below = (largest.lane(at).view(_FLOAT) for at in (0, 1))
    scale[0] = code.select((above + below).differs(0), (above + below) / 255, 1)
    levels = Levels(*(code.constant(number, np.int64) for number in (0, 0, 255)))
    zero_point[0] = as_bytes(bounded(below / scale[0], levels), levels)
