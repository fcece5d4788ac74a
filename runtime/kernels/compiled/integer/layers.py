"""MatMul and Conv on bytes, whichever operators spell them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from passlens.runtime.kernels.compiled.epilogue import Addends, sort_addends
from passlens.runtime.kernels.compiled.integer.byte_panel import pack_bytes, signed, steps_for
from passlens.runtime.kernels.compiled.integer.byte_product import (
    as_input,
    byte_product,
    input_shift,
)
from passlens.runtime.kernels.compiled.integer.byte_windows import byte_depthwise, pack_taps
from passlens.runtime.kernels.compiled.integer.finish import BYTE_TYPES, Finish, for_each_column
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import allocator
from passlens.runtime.kernels.compiled.layouts import dense_channels_last
from passlens.runtime.kernels.compiled.registry import Site
from passlens.runtime.kernels.compiled.windows import ONE_TAP, matrix_grid, window_grid, window_taps
from passlens.runtime.kernels.convolution import ConvWindow, check_weights
from passlens.runtime.kernels.memory_order import channels_last
from passlens.runtime.kernels.registry import Array
from passlens.runtime.kernels.sliding_windows import slide


@dataclass(frozen=True)
class ByteLayer:
    shape: tuple[int, ...]
    """Of the result."""
    is_convolution: bool
    channels: int
    """How many scales and biases it takes: one for each column of each matrix in a stack."""
    run: Callable[..., Array]
    """Takes the input, its zero point or None, the weights, the scales, two biases and a residual.

    The scales and the addends are dense, and None where the `Finish` needs none.
    """

    @property
    def columns(self) -> int:
        return self.shape[1 if self.is_convolution else -1]

    @property
    def channel_shape(self) -> tuple[int, ...]:
        """Of an array with a value for each column, that broadcasts to the result."""
        return (self.columns, *[1] * (len(self.shape) - 2 if self.is_convolution else 0))

    def sort(self, addends: Sequence[Array | None]) -> Callable[..., Addends]:
        return sort_addends(addends, self.shape, channels_last=self.is_convolution)


def byte_matmul(
    site: Site,
    a: Array,
    a_zero_point: Array | None,
    b: Array,
    b_zero_point: Array | None,
    finish: Finish,
    *,
    transposed: bool = False,
    rank: int | None = None,
) -> ByteLayer:
    """Raises ValueError for what it does not cover. Of the zero points, it reads only `b`'s now."""
    _check_bytes(a, a_zero_point, b)
    cpu, stack = site.cpu, b.shape[:-2]
    depth, columns = (b.mT if transposed else b).shape[-2:]
    if (
        a.ndim < 2
        or rank not in (None, a.ndim)
        or a.shape[-1] != depth
        or (stack and stack != a.shape[:-2])
    ):
        raise ValueError("the matrices do not pair up")
    _check_depth(depth)
    if stack and finish.dtype != np.int32 and finish.dtype not in BYTE_TYPES:
        raise ValueError("the biases of a stack would have to be repeated")
    shape, groups, steps = (*a.shape[:-1], columns), math.prod(stack), steps_for(cpu, depth)
    new, rows = allocator(shape, finish.dtype), math.prod(a.shape[len(stack) : -1])
    launch = byte_product(
        site,
        matrix_grid(rows, 4 * steps, columns),
        ONE_TAP,
        finish,
        np.tile(signed(_zero_points(b_zero_point, b, columns)), groups),
        depth=depth,
        groups=groups,
        group_steps=rows * steps,
        group_pitch=rows * columns,
    )
    weights = site.packed(_pack_matrices, b, transposed, cpu)
    run = _runner(launch, new, as_input(cpu, a), input_shift(cpu, a), weights)
    return ByteLayer(shape, False, groups * columns, run)


def _pack_matrices(b: Array, transposed: bool, cpu: Cpu) -> Array:
    matrices = b.mT if transposed else b
    return pack_bytes(matrices.reshape(-1, 1, *matrices.shape[-2:]), cpu)


def byte_conv(
    site: Site,
    x: Array,
    x_zero_point: Array | None,
    w: Array,
    w_zero_point: Array | None,
    finish: Finish,
    *,
    window: ConvWindow,
) -> ByteLayer:
    """Raises ValueError for what it does not cover. Of the zero points, it reads only `w`'s now."""
    _check_bytes(x, x_zero_point, w)
    cpu, groups, (filters, depth) = site.cpu, window.group, w.shape[:2]
    check_weights(x, w.view(x.dtype), None, window, depth * groups, filters)
    _check_depth(w[0].size)
    axes = slide(x.shape[2:], w.shape[2:], window)
    shape = (len(x), filters, *[axis.windows for axis in axes])
    new = allocator(shape, finish.dtype, channels_last=True)
    zero_points = _zero_points(w_zero_point, w, filters)
    if groups == filters == x.shape[1] > 1:
        launch = byte_depthwise(site, x, axes, finish)
        taps = site.packed(_pack_taps, w, tuple(zero_points.tolist()), cpu)
        return ByteLayer(
            shape, True, filters, _runner(launch, new, dense_channels_last(x), 0, taps)
        )

    steps = steps_for(cpu, depth)
    launch = byte_product(
        site,
        window_grid(axes, 4 * groups * steps, filters),
        window_taps(axes),
        finish,
        signed(zero_points),
        depth=depth,
        images=len(x),
        groups=groups,
        group_steps=steps,
        group_pitch=filters // groups,
        has_padding=any(axis.before or axis.after for axis in axes),
    )
    as_rows = as_input(cpu, channels_last(x), groups)
    convert = (lambda x: as_rows(channels_last(x))) if as_rows else None
    weights = site.packed(_pack_filters, w, groups, cpu)
    run = _runner(launch, new, convert, input_shift(cpu, x), weights)
    return ByteLayer(shape, True, filters, run)


def _pack_taps(w: Array, zero_points: tuple[int, ...], cpu: Cpu) -> Array:
    return pack_taps(w, np.array(zero_points), cpu.lanes)


def _pack_filters(w: Array, groups: int, cpu: Cpu) -> Array:
    return pack_bytes(
        w.reshape(groups, len(w) // groups, w.shape[1], -1).transpose(0, 3, 2, 1), cpu
    )


def _check_bytes(x: Array, zero_point: Array | None, weights: Array) -> None:
    if not all(array.dtype in BYTE_TYPES and array.size for array in (x, weights)):
        raise ValueError("they are not bytes, or empty")
    if zero_point is not None:
        for_each_column(zero_point, 1, x.dtype)


def _check_depth(depth: int) -> None:
    if depth * 255 * 255 >= 2**31:
        raise ValueError("a sum might not fit in int32")


def _zero_points(given: Array | None, weights: Array, columns: int) -> Array:
    if given is None:
        return np.zeros(columns, weights.dtype)
    return for_each_column(given, columns, weights.dtype)


_INT32S = {number: np.array([number], np.int32) for number in range(-128, 256)}
"""A task takes a number that changes from run to run as an array."""


def _runner(
    launch: Launch,
    new: Callable[[], Array],
    convert: Callable[[Array], Array] | None,
    shift: int,
    weights: Callable[[Array], Array],
) -> Callable[..., Array]:
    def run(x: Array, zero_point: Array | None, w: Array, *per_channel: Array | None) -> Array:
        y, zero = new(), _INT32S[shift if zero_point is None else shift + zero_point.item()]
        launch(convert(x) if convert else x, zero, weights(w), *per_channel, y)
        return y

    return run
