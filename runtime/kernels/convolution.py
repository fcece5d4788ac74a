"""Convolution as matrix products, with channels last in memory (see memory_order.py)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.interruption import checkpoint
from passlens.runtime.kernels.memory_order import (
    RUN,
    channels_first,
    channels_last,
    periodic,
    repeated,
)
from passlens.runtime.kernels.narrow import widened
from passlens.runtime.kernels.registry import EVERY_TIME, Array, Once, kernel
from passlens.runtime.kernels.sliding_windows import (
    Ints,
    Window,
    WindowAxis,
    per_axis,
    slide,
    split_padding,
)

_BLOCK = 2**18
"""Elements of patches to gather at a time, so that they are still in the cache when multiplied."""
_FEWEST_ROWS = 512
"""BLAS repacks the weights for each product, which fewer rows would not repay."""


@dataclass(frozen=True, kw_only=True)
class ConvWindow(Window):
    group: int = 1
    kernel_shape: Ints = ()


@kernel("Conv", fresh=True)
def conv(
    x: Array, w: Array, bias: Array | None = None, *, window: ConvWindow, once: Once = EVERY_TIME
) -> Array:
    check_weights(x, w, bias, window, w.shape[1] * window.group, len(w))
    axes = slide(x.shape[2:], w.shape[2:], window)
    shape = (len(x), *[axis.windows for axis in axes], len(w))
    image = channels_last(widened(x))
    check_allocation((len(x), len(w), *shape[1:-1]), image.dtype)
    y = np.empty(shape, image.dtype)
    if not (y.size and w.size):
        y[...] = 0
    elif window.group == len(w) == x.shape[1] > 1:
        _depthwise(_windows(image, axes), w, y, once)
    else:
        _by_patches(_windows(image, axes), once(_pack, w, window.group), y)
    if bias is not None:
        periodic(np.add, y.ravel(), once(_pack_bias, bias), y.ravel())
    return channels_first(y).astype(x.dtype, copy=False)


def check_weights(
    x: Array, w: Array, bias: Array | None, window: ConvWindow, takes: int, makes: int
) -> None:
    if x.dtype != w.dtype:
        raise ValueError("its input and its weights differ in type")
    if x.ndim < 3 or x.ndim != w.ndim:
        raise ValueError("its input and its weights must have the same rank, of 3 or more")
    if window.group < 1 or len(w) % window.group:
        raise ValueError(f"its weights cannot be split into {window.group} groups")
    if x.shape[1] != takes:
        raise ValueError(f"its weights take {takes} channels, but its input has {x.shape[1]}")
    if window.kernel_shape and window.kernel_shape != w.shape[2:]:
        raise ValueError(f"kernel_shape is {list(window.kernel_shape)}, unlike its weights")
    if bias is not None and bias.shape != (makes,):
        raise ValueError(f"its bias must have the shape [{makes}]")


def _windows(image: Array, axes: Sequence[WindowAxis]) -> Array:
    """A view of the zero-padded image as [batch, *windows, *kernel, channel]."""
    if any(axis.before or axis.after for axis in axes):
        image = _pad(image, axes)
    else:
        image = np.ascontiguousarray(image)
    steps = list(zip(axes, image.strides[1:], strict=False))
    shape = (len(image), *[a.windows for a in axes], *[a.kernel for a in axes], image.shape[-1])
    between, within = [a.stride * s for a, s in steps], [a.dilation * s for a, s in steps]
    strides = (image.strides[0], *between, *within, image.itemsize)
    return np.ndarray(shape, image.dtype, image, 0, strides)


def _pad(image: Array, axes: Sequence[WindowAxis]) -> Array:
    shape = (len(image), *[axis.padded for axis in axes], image.shape[-1])
    check_allocation(shape, image.dtype)
    padded = inner = np.empty(shape, image.dtype)
    for at, axis in enumerate(axes, 1):
        lead, end = (slice(None),) * at, axis.before + axis.size
        inner[(*lead, slice(axis.before))] = inner[(*lead, slice(end, None))] = 0
        inner = inner[(*lead, slice(axis.before, end))]
    inner[...] = image
    return padded


def _pack(w: Array, group: int) -> Array:
    """[group, kernel x channel, filter]. BLAS reads a transpose in place: 1x1 needs no copy."""
    rows = np.ascontiguousarray(channels_last(widened(w)))
    return rows.reshape(group, len(w) // group, -1).transpose(0, 2, 1)


def _pack_bias(bias: Array) -> Array:
    return repeated(widened(bias))


def _by_patches(windows: Array, weights: Array, y: Array) -> None:
    """Each window becomes one row of a matrix ("im2col"). For 1x1 the image already is that."""
    groups, depth, filters = weights.shape
    parts = [()] if windows.flags.c_contiguous else _blocks(y.shape, groups * depth)
    for part in parts:
        checkpoint()
        block = windows[part]
        check_allocation(block.shape, block.dtype)
        if groups > 1:
            block = np.moveaxis(block.reshape(*block.shape[:-1], groups, -1), -2, 0)
        patches = np.ascontiguousarray(block).reshape(groups, -1, depth)
        np.matmul(patches, weights, y[part].reshape(-1, groups, filters).transpose(1, 0, 2))


def _blocks(shape: Ints, depth: int) -> Iterator[tuple[Any, ...]]:
    """Split the output into several whole images at a time, or each image into bands."""
    rows, per_image = max(_BLOCK // depth, _FEWEST_ROWS), math.prod(shape[1:-1])
    if per_image <= rows:
        step = rows // per_image
        yield from ((slice(at, at + step),) for at in range(0, shape[0], step))
        return
    step = math.ceil(shape[1] / round(per_image / rows))
    for image in range(shape[0]):
        yield from ((image, slice(at, at + step)) for at in range(0, shape[1], step))


def _depthwise(windows: Array, w: Array, y: Array, once: Once) -> None:
    """One filter a channel: too little to share for a matrix product, so multiply and add."""
    rank, (width, channels) = w.ndim - 2, y.shape[-2:]
    if windows.strides[rank] == channels * y.itemsize and width * channels <= 2 * RUN:
        # At stride 1 a row of pixels is one run in memory, and long runs are faster.
        windows = np.moveaxis(windows, rank, -2)
        windows = windows.reshape(*windows.shape[:-2], -1)
        y = y.reshape(*y.shape[:-2], -1)
    else:
        width = 1
    taps = [*range(rank + 1)]
    np.einsum(windows, [..., *taps], once(_pack_depthwise, w, width), taps, [..., rank], out=y)


def _pack_depthwise(w: Array, width: int) -> Array:
    return np.ascontiguousarray(np.tile(np.moveaxis(widened(w)[:, 0], 0, -1), width))


@kernel("ConvTranspose", fresh=True)
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    window: ConvWindow,
    output_padding: Ints = (),
    output_shape: Ints = (),
    once: Once = EVERY_TIME,
) -> Array:
    """Conv run backwards: each input pixel adds its share to every pixel of its window."""
    group, filters = window.group, w.shape[1] * window.group
    check_weights(x, w, bias, window, len(w), filters)
    axes = transposed_axes(x.shape[2:], w.shape[2:], window, output_padding, output_shape)

    image = np.ascontiguousarray(channels_last(widened(x)))
    sizes = [axis.size for axis in axes]
    check_allocation((len(x), filters, *sizes), image.dtype)
    y = np.full((len(x), *sizes, filters), 0 if bias is None else widened(bias), image.dtype)
    share = np.empty((*image.shape[:-1], filters), image.dtype)
    count = math.prod(image.shape[:-1])
    pixels = image.reshape(count, group, len(w) // group).transpose(1, 0, 2)
    shares = share.reshape(count, group, w.shape[1]).transpose(1, 0, 2)
    weights = once(_pack_transposed, w, group)
    for tap in np.ndindex(w.shape[2:]):
        checkpoint()
        np.matmul(pixels, weights[tap], shares)
        sources, targets = zip(*map(WindowAxis.tap, axes, tap), strict=True)
        y[:, *targets] += share[:, *sources]
    return channels_first(y).astype(x.dtype, copy=False)


def transposed_axes(
    sizes: Ints, kernel: Ints, window: Window, output_padding: Ints, output_shape: Ints
) -> list[WindowAxis]:
    """The windows of the Conv that goes from a ConvTranspose's result back to its input."""
    rank, auto_pad = len(sizes), window.auto_pad
    strides = per_axis("strides", window.strides, rank, 1)
    dilations = per_axis("dilations", window.dilations, rank, 1)
    pads = per_axis("pads", window.pads, 2 * rank, 0)
    extra = per_axis("output_padding", output_padding, rank, 0)
    wanted = per_axis("output_shape", output_shape[-rank:], rank, 0) if output_shape else ()
    axes = []
    for at, (windows, taps) in enumerate(zip(sizes, kernel, strict=True)):
        full = (windows - 1) * strides[at] + (taps - 1) * dilations[at] + 1 + extra[at]
        before, size = pads[at], full - pads[at] - pads[rank + at]
        if wanted:
            size = wanted[at]
            side = auto_pad if auto_pad == "SAME_UPPER" else "SAME_LOWER"
            before, _ = split_padding(max(full - size, 0), side)
        elif auto_pad not in ("NOTSET", ""):
            before, after = split_padding(max(full - windows * strides[at], 0), auto_pad)
            size = full - before - after
        if size < 0:
            raise ValueError("its pads are larger than its output")
        axes.append(WindowAxis(size, taps, strides[at], dilations[at], before, 0, windows))
    return axes


def _pack_transposed(w: Array, group: int) -> Array:
    """[*kernel, group, channel, filter]."""
    packed = np.ascontiguousarray(np.moveaxis(widened(w), (0, 1), (-2, -1)))
    return packed.reshape(*w.shape[2:], group, len(w) // group, w.shape[1])
