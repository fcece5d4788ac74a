"""Normalization: over batches, layers, instances and groups, by a norm, and LRN."""

from __future__ import annotations

import math

import numpy as np

from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.kernels.arguments import axis_index, check_choice
from passlens.runtime.kernels.memory_order import (
    channels_first,
    channels_last,
    periodic,
    repeated,
    sum_along,
)
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import EVERY_TIME, Array, Once, kernel


@kernel("BatchNormalization", since=14, fresh=True)
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    once: Once = EVERY_TIME,
    overwrite: bool = False,
) -> Array | tuple[Array, ...]:
    channels = x.shape[1:2] or (1,)
    if not scale.shape == bias.shape == mean.shape == variance.shape == channels:
        raise ValueError(f"its scale, bias, mean and variance must have the shape {list(channels)}")
    if training_mode:
        axes = (0, *range(2, x.ndim))
        batch = widened(x).mean(axes).reshape(-1), widened(x).var(axes).reshape(-1)
        running = (
            (widened(old) * momentum + new * (1 - momentum)).astype(old.dtype)
            for old, new in zip((mean, variance), batch, strict=True)
        )
        y = np.asarray(batch_normalization(x, scale, bias, *batch, epsilon=epsilon))
        return y, *running
    wide = widened(x)
    factors, shifts = once(_affine, scale, bias, mean, variance, epsilon, wide.dtype)
    if x.ndim > 1 and (image := channels_last(wide)).flags.c_contiguous:
        y = image if overwrite else np.empty(image.shape, image.dtype)
        periodic(np.multiply, image.ravel(), factors, y.ravel())
        periodic(np.add, y.ravel(), shifts, y.ravel())
        return channels_first(y).astype(x.dtype, copy=False)
    y = np.multiply(wide, _per_channel(factors[: len(scale)], x), wide if overwrite else None)
    y += _per_channel(shifts[: len(scale)], x)
    return y.astype(x.dtype, copy=False)


def _affine(
    scale: Array, bias: Array, mean: Array, variance: Array, epsilon: float, dtype: np.dtype
) -> tuple[Array, Array]:
    factor = scale.astype(np.float64) / np.sqrt(variance.astype(np.float64) + epsilon)
    shift = bias.astype(np.float64) - mean.astype(np.float64) * factor
    return repeated(factor.astype(dtype)), repeated(shift.astype(dtype))


@kernel("BatchNormalization", since=6, fresh=True)
def batch_normalization_by_outputs(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    is_test: int = 1,
    outputs: int = 1,
    once: Once = EVERY_TIME,
    overwrite: bool = False,
) -> Array | tuple[Array, ...]:
    """Before opset 14, asking for the statistics is what selects training."""
    if outputs > 3 or (outputs > 1 and not spatial) or not is_test:
        raise ValueError("training with saved statistics is not supported; export for inference")
    if not spatial:
        flat = (parameter.reshape(-1) for parameter in (scale, bias, mean, variance))
        y = batch_normalization(x.reshape(len(x), scale.size), *flat, epsilon=epsilon)
        return np.reshape(y, x.shape)
    return batch_normalization(
        x,
        scale,
        bias,
        mean,
        variance,
        epsilon=epsilon,
        momentum=momentum,
        training_mode=outputs > 1,
        once=once,
        overwrite=overwrite,
    )


@kernel("LayerNormalization", since=17, fresh=True)
def layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int = 1,
    overwrite: bool = False,
) -> Array | tuple[Array, ...]:
    axis = axis_index(axis, x.ndim)
    rows, *statistics = _standardize(_rows(x, axis, stash_type), epsilon, overwrite)
    y = _scale_and_shift(rows.reshape(x.shape), scale, bias).astype(x.dtype, copy=False)
    if outputs == 1:
        return y
    shape = x.shape[:axis] + (1,) * (x.ndim - axis)
    return y, *(column.reshape(shape).astype(to_dtype(stash_type)) for column in statistics)


@kernel("RMSNormalization", since=23, fresh=True)
def rms_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    rows = _rows(x, axis_index(axis, x.ndim), stash_type)
    y = (rows * _inverse_rms(rows, epsilon)).reshape(x.shape)
    return _scale_and_shift(y, scale, None).astype(scale.dtype, copy=False)


@kernel("InstanceNormalization", fresh=True)
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    return group_normalization(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@kernel("GroupNormalization", since=18, fresh=True)
def group_normalization_by_group(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5
) -> Array:
    """At first the scale and the bias had one element a group."""
    scale, bias = (np.repeat(vector, x.shape[1] // num_groups) for vector in (scale, bias))
    return group_normalization(x, scale, bias, num_groups=num_groups, epsilon=epsilon)


@kernel("GroupNormalization", since=21, fresh=True)
def group_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    channels = x.shape[1]
    if num_groups < 1 or channels % num_groups:
        raise ValueError(f"its {channels} channels cannot be split into {num_groups} groups")
    if not scale.shape == bias.shape == (channels,):
        raise ValueError(f"its scale and bias do not fit its {channels} channels")
    grouped = x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    y = _standardize(_rows(grouped, 2, stash_type), epsilon, False)[0].reshape(x.shape)
    y = _scale_and_shift(y, _per_channel(scale, x), _per_channel(bias, x))
    return y.astype(x.dtype, copy=False)


@kernel("LpNormalization", fresh=True)
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    check_choice("p", p, (1, 2))
    wide = widened(x)
    norm = np.linalg.norm(wide, p, axis_index(axis, x.ndim), keepdims=True)
    return like(wide / np.where(norm == 0, 1, norm), x)


@kernel("LRN", fresh=True)
def local_response_normalization(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    if size < 1:
        raise ValueError("the size must be positive")
    wide = widened(x)
    squares = wide * wide
    total = squares.copy(order="K")
    for distance in range(1, min(size // 2 + 1, x.shape[1])):
        total[:, :-distance] += squares[:, distance:]
        if distance <= (size - 1) // 2:  # An even window reaches one channel further up than down.
            total[:, distance:] += squares[:, :-distance]
    return like(wide * (bias + alpha / size * total) ** -beta, x)


def _rows(x: Array, axis: int, stash_type: int) -> Array:
    """A matrix with one row for each set of elements to normalize, in float32 or wider."""
    wide = x.astype(np.float64, copy=False) if to_dtype(stash_type) == np.float64 else widened(x)
    return wide.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _standardize(rows: Array, epsilon: float, overwrite: bool) -> tuple[Array, Array, Array]:
    """The rows at mean 0 and variance 1, their means and their inverse deviations."""
    mean = sum_along(rows, 1) / rows.shape[1]
    y = np.subtract(rows, mean, rows if overwrite else None)
    inverse = _inverse_rms(y, epsilon)
    y *= inverse
    return y, mean, inverse


def _inverse_rms(rows: Array, epsilon: float) -> Array:
    inverse: Array = 1 / np.sqrt(np.vecdot(rows, rows) / rows.shape[1] + epsilon)
    return inverse[:, None]


def _scale_and_shift(y: Array, scale: Array, bias: Array | None) -> Array:
    y *= widened(scale)
    if bias is not None:
        y += widened(bias)
    return y


def _per_channel(vector: Array, x: Array) -> Array:
    return vector.reshape(-1, *[1] * (x.ndim - 2))
