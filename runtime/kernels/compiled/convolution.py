"""Conv and ConvTranspose in one and two dimensions, on channels-last images."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from passlens.runtime.kernels import convolution
from passlens.runtime.kernels.compiled.depthwise import depthwise
from passlens.runtime.kernels.compiled.epilogue import sort_addends
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.memory import aligned, allocator
from passlens.runtime.kernels.compiled.layouts import copier, dense_channels_last
from passlens.runtime.kernels.compiled.packing import pack, split_columns
from passlens.runtime.kernels.compiled.product import Operands, product
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32, compiled
from passlens.runtime.kernels.compiled.windows import planar, window_grid, window_taps
from passlens.runtime.kernels.compiled.winograd import best_tile, winograd
from passlens.runtime.kernels.convolution import ConvWindow, check_weights, transposed_axes
from passlens.runtime.kernels.memory_order import channels_last
from passlens.runtime.kernels.registry import Array
from passlens.runtime.kernels.sliding_windows import Ints, WindowAxis, slide

Method = Callable[..., None]
"""Takes the dense input, the weights, two biases, a residual, and the result to fill."""

_FEW_CHANNELS = 8
_MOST_PHASES = 64


@compiled(convolution.conv, fuses=True)
def conv(
    site: Site, x: Array, w: Array, bias: Array | None = None, *addends: Array, window: ConvWindow
) -> Prepared | None:
    check_weights(x, w, bias, window, w.shape[1] * window.group, len(w))
    if not all_float32(x, w, bias) or _wastes_activation(site, len(w)):
        return None
    axes = slide(x.shape[2:], w.shape[2:], window)
    shape = (len(x), len(w), *[axis.windows for axis in axes])
    convert = dense_channels_last(x)
    if window.group == len(w) == x.shape[1] > 1:
        method = depthwise(site, x, w, axes)
    elif site.is_constant(w) and (tile := best_tile(site.cpu, x, w, axes)):
        direct = cache(partial(_direct, site, x.shape, w, axes, 1))
        method = winograd(site, x, w, axes, tile, direct)
    elif window.group == 1 and x.shape[1] < _FEW_CHANNELS and _has_short_rows(axes[-1]):
        method, convert = _by_rows(site, x.shape, w, axes), _with_margins(x, axes[-1])
    else:
        method = _direct(site, x.shape, w, axes, window.group)
    return _with_epilogue(method, convert, shape, bias, addends)


def _wastes_activation(site: Site, filters: int) -> bool:
    """A fused formula works along the channels. With very few, it is faster as its own step."""
    return site.activation.formula is not None and filters < site.cpu.lanes // 2


def _with_epilogue(
    method: Method,
    convert: Callable[[Array], Array] | None,
    shape: Ints,
    bias: Array | None,
    addends: Sequence[Array],
) -> Prepared:
    new = allocator(shape, channels_last=True)
    as_addend = None if bias is None else bias.reshape(-1, *[1] * (len(shape) - 2))
    arrange = sort_addends((as_addend, *addends), shape, channels_last=True)

    def run(x: Array, w: Array, *addends: Array | None) -> Array:
        y = new()
        method(convert(x) if convert else x, w, *arrange(*addends), y)
        return y

    return run


def _groups(
    cpu: Cpu, count: int, channels: int, filters: int, taps: int, y_at: int = 0
) -> Operands:
    """`channels` and `filters` are those of one group."""
    each = np.arange(count)
    size = taps * channels * split_columns(cpu, filters).padded
    return Operands(0 * each, each * channels, each * size, each * filters + y_at, each * filters)


def _direct(site: Site, shape: Ints, w: Array, axes: Sequence[WindowAxis], groups: int) -> Method:
    depth, filters = w.shape[1], len(w) // groups
    grid = window_grid(axes, 4 * shape[1], len(w))
    operands = _groups(site.cpu, groups, depth, filters, grid.taps)
    launch = product(
        site, grid, window_taps(axes), operands, images=shape[0], depth=depth, columns=filters
    )
    weights = site.packed(_pack_filters, w, groups, site.cpu)
    return lambda x, w, *others: launch(x, weights(w), *others)


def _has_short_rows(axis: WindowAxis) -> bool:
    return axis.dilation == 1 and axis.kernel > 1 and axis.padded < 2 * axis.size + 64


def _by_rows(site: Site, shape: Ints, w: Array, axes: Sequence[WindowAxis]) -> Method:
    """With a picture's three channels, a tap is too short to repay finding its address.

    Given margins of zeros, each row of a window is one stretch of memory, and so one tap.
    """
    *others, last = axes
    merged = [*others, last._replace(size=last.padded, kernel=1, before=0, after=0)]
    grid, depth = window_grid(merged, 4 * shape[1], len(w)), shape[1] * last.kernel
    operands = _groups(site.cpu, 1, depth, len(w), grid.taps)
    launch = product(
        site, grid, window_taps(merged), operands, images=shape[0], depth=depth, columns=len(w)
    )
    weights = site.packed(_pack_filters, w, 1, site.cpu)
    return lambda x, w, *others: launch(x, weights(w), *others)


def _with_margins(x: Array, axis: WindowAxis) -> Callable[[Array], Array]:
    new, end = allocator((*x.shape[:-1], axis.padded), channels_last=True), axis.before + axis.size
    copy = copier(x, new()[..., axis.before : end])

    def convert(x: Array) -> Array:
        padded = new()
        padded[..., : axis.before] = padded[..., end:] = 0
        copy(x, padded[..., axis.before : end])
        return padded

    return convert


def _pack_filters(w: Array, groups: int, cpu: Cpu) -> Array:
    """For each group, a matrix of [tap x channel, filter]."""
    return pack(channels_last(w).reshape(groups, len(w) // groups, -1).mT, cpu)


@compiled(convolution.conv_transpose, fuses=True)
def conv_transpose(
    site: Site,
    x: Array,
    w: Array,
    bias: Array | None = None,
    *addends: Array,
    window: ConvWindow,
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Prepared | None:
    """At stride s, every s-th pixel of the result gets its sum from the same taps.

    So each such *phase* is an ordinary convolution, with those taps alone.
    """
    groups = window.group
    depth, filters = len(w) // groups, w.shape[1]
    check_weights(x, w, bias, window, len(w), filters * groups)
    axes = transposed_axes(x.shape[2:], w.shape[2:], window, output_padding, output_shape)
    shape = (len(x), filters * groups, *[axis.size for axis in axes])
    v, h = planar(axes)
    if not all_float32(x, w, bias) or _wastes_activation(site, shape[1]):
        return None
    if 0 in shape or v.stride * h.stride > _MOST_PHASES:
        return None
    # The axes describe the convolution that goes the other way, from the result to `x`.
    pixel, channels = 4 * x.shape[1], shape[1]
    whole = window_grid([a._replace(size=a.windows, windows=a.size) for a in axes], pixel, channels)
    launches, chosen = [], []
    for row, column in itertools.product(*[range(min(a.stride, a.size)) for a in (v, h)]):
        taps = list(itertools.product(_phase_taps(v, row), _phase_taps(h, column)))
        grid = whole._replace(
            rows=len(range(row, v.size, v.stride)),
            columns=len(range(column, h.size, h.stride)),
            row_step=1,
            column_step=1,
            row_pitch=whole.row_pitch * v.stride,
            column_pitch=channels * h.stride,
            taps=len(taps),
        )
        offsets = np.array([(down, right) for (_, down), (_, right) in taps], np.int64)
        start = (row * h.size + column) * channels
        operands = _groups(site.cpu, groups, depth, filters, len(taps), start)
        launches.append(
            product(site, grid, offsets, operands, images=len(x), depth=depth, columns=filters)
        )
        chosen.append(tuple(i * h.kernel + j for (i, _), (j, _) in taps))
    weights = site.packed(_pack_phases, w, groups, tuple(chosen), site.cpu)

    def method(x: Array, w: Array, *others: Array | None) -> None:
        for launch, packed in zip(launches, weights(w), strict=True):
            launch(x, packed, *others)

    return _with_epilogue(method, dense_channels_last(x), shape, bias, addends)


def _phase_taps(axis: WindowAxis, phase: int) -> list[tuple[int, int]]:
    """The taps that reach pixel `phase` of the result, each with the input's pixel for it."""
    reaches = ((tap, phase + axis.before - tap * axis.dilation) for tap in range(axis.kernel))
    return [(tap, reach // axis.stride) for tap, reach in reaches if reach % axis.stride == 0]


def _pack_phases(w: Array, groups: int, phases: Sequence[Ints], cpu: Cpu) -> list[Array]:
    by_tap = w.reshape(groups, len(w) // groups, w.shape[1], -1).transpose(0, 3, 1, 2)
    return [
        pack(by_tap[:, taps].reshape(groups, -1, w.shape[1]), cpu) if taps else aligned((1,))
        for taps in phases
    ]
