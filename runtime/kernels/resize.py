"""Resize and its forerunner Upsample. Both are separable, so they work one axis at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import (
    Integers,
    axis_indices,
    check_choice,
    integers,
    spread_along,
)
from passlens.runtime.kernels.interpolation import Taps, cubic_taps, linear_taps
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import Array, kernel

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMATIONS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)


@dataclass(frozen=True, kw_only=True)
class Resampling:
    """The attributes of Resize."""

    antialias: int = 0
    axes: Integers | None = None
    coordinate_transformation_mode: str = "half_pixel"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    keep_aspect_ratio_policy: str = "stretch"
    mode: str = "nearest"
    nearest_mode: str = "round_prefer_floor"


@kernel("Resize", since=11)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    how: Resampling,
) -> Array:
    shape, passes, outside = resampling_taps(x, roi, scales, sizes, how)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    y = x if how.mode == "nearest" else _as_float(x)
    for axis, taps in passes.items():
        y = (
            _take(y, taps.indices[0], axis)
            if how.mode == "nearest"
            else _interpolate(y, taps, axis)
        )
    if outside.any():
        y = np.where(outside, like(how.extrapolation_value, y), y)
    if y.dtype != x.dtype and x.dtype.kind in "iu":
        y = np.rint(y).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return like(y, x)


def resampling_taps(
    x: Array, roi: Array | None, scales: Array | None, sizes: Array | None, how: Resampling
) -> tuple[list[int], dict[int, Taps], Array]:
    """The result's shape, the taps of each axis that changes, and what lies outside the input.

    Shrinking comes first, so no intermediate is larger than both the input and the result.
    """
    transformation = how.coordinate_transformation_mode
    check_choice("mode", how.mode, ("nearest", "linear", "cubic"))
    check_choice("nearest_mode", how.nearest_mode, _ROUNDINGS)
    check_choice("coordinate_transformation_mode", transformation, _TRANSFORMATIONS)
    chosen = list(range(x.ndim)) if how.axes is None else axis_indices(how.axes, x.ndim)
    factors, lengths = _targets(x, chosen, scales, sizes, how.keep_aspect_ratio_policy)
    shape = [lengths[chosen.index(at)] if at in chosen else n for at, n in enumerate(x.shape)]
    check_allocation(shape, x.dtype)
    passes: dict[int, Taps] = {}
    outside = np.array(False)
    if 0 in shape:
        return shape, passes, outside
    crops = transformation == "tf_crop_and_resize"
    regions = [[0.0, 1.0]] * len(chosen)
    if crops and roi is not None and roi.size:
        regions = roi.reshape(2, len(chosen)).T.tolist()
    for scale, axis, length, region in sorted(zip(factors, chosen, lengths, regions, strict=True)):
        size = x.shape[axis]
        if scale == 1 and region == [0, 1]:
            continue
        at = _source_coordinates(transformation, size, length, scale, region)
        if crops:
            outside = outside | spread_along((at < 0) | (at > size - 1), axis, x.ndim)
        passes[axis] = _axis_taps(at, size, float(scale), how)
    return shape, passes, outside


def _axis_taps(at: Array, size: int, scale: float, how: Resampling) -> Taps:
    if how.mode == "nearest":
        nearest = _ROUNDINGS[how.nearest_mode](at).clip(0, size - 1).astype(np.intp)
        return Taps(nearest[None], np.ones((1, len(at)), np.float32))
    stretch = max(1 / scale, 1) if how.antialias else 1
    linear = how.mode == "linear"
    taps = linear_taps(at, stretch) if linear else cubic_taps(at, how.cubic_coeff_a, stretch)
    return (taps.zero_outside(size) if how.exclude_outside else taps.clamped(size)).normalized()


def _as_float(x: Array) -> Array:
    return x.astype(np.result_type(x.dtype, np.float32)) if x.dtype.kind in "iu" else widened(x)


def _targets(
    x: Array, axes: list[int], scales: Array | None, sizes: Array | None, policy: str
) -> tuple[list[np.float32], list[int]]:
    """The scale and the new length of each axis. Like the scales, the arithmetic is float32."""
    check_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    given = [value for value in (scales, sizes) if value is not None and value.size]
    if len(given) != 1 or given[0].shape != (len(axes),):
        raise ValueError(f"it needs either scales or sizes, one for each of {len(axes)} axes")
    old = np.array([x.shape[axis] for axis in axes], np.float32)
    if given[0] is scales:
        if not (np.isfinite(scales) & (scales > 0)).all():
            raise ValueError("the scales must be positive")
        return list(scales), [int(length) for length in scales * old]
    if (given[0] < 0).any() or given[0][old == 0].any():
        raise ValueError(f"cannot resize {list(x.shape)} to {integers(sizes)}")
    ratios = given[0].astype(np.float32) / old
    if policy == "stretch":
        return list(ratios), integers(sizes)
    common = ratios.min() if policy == "not_larger" else ratios.max()
    return [common] * len(axes), [int(length + 0.5) for length in common * old]


def _source_coordinates(
    transformation: str, size: int, length: int, scale: np.float32, region: Sequence[float]
) -> Array:
    """Where in the input each of the `length` results lies."""
    check_allocation([length], np.int64)
    at: Array = np.arange(length, dtype=np.float32)
    match transformation:
        case "asymmetric":
            return at / scale
        case "tf_half_pixel_for_nn":
            return np.asarray((at + 0.5) / scale)
        case "align_corners":
            return np.asarray(at * (size - 1) / max(length - 1, 1))
        case "pytorch_half_pixel" if length == 1:
            return at
        case "half_pixel_symmetric":
            offset = size / 2 * (1 - length / (scale * size))
            return np.asarray(offset + (at + 0.5) / scale - 0.5)
        case "tf_crop_and_resize":
            start, end = np.array(region, np.float32)
            if length == 1:
                return np.array([(start + end) / 2 * (size - 1)])
            return np.asarray(start * (size - 1) + at * (end - start) * (size - 1) / (length - 1))
    return (at + 0.5) / scale - 0.5


def _take(x: Array, indices: Array, axis: int) -> Array:
    """`x.take`, but in the memory order of x: convolutions give and want channels last."""
    order = sorted(range(x.ndim), key=lambda at: -abs(x.strides[at]))
    return x.transpose(order).take(indices, order.index(axis)).transpose(np.argsort(order))


def _interpolate(x: Array, taps: Taps, axis: int) -> Array:
    total = None
    for indices, weights in zip(*taps, strict=True):
        term = _take(x, indices, axis)
        term *= spread_along(weights, axis, x.ndim)
        total = term if total is None else np.add(total, term, out=total)
    return np.asarray(total)


@kernel("Resize", since=10)
@kernel("Upsample", since=9)
def resize_by_scales(x: Array, scales: Array, *, mode: str = "nearest") -> Array:
    """The first version leaves the rounding open. Runtimes round up to shrink and down to grow."""
    check_choice("mode", mode, ("nearest", "linear"))
    for rounding, part in (("ceil", np.minimum(scales, 1)), ("floor", np.maximum(scales, 1))):
        how = Resampling(
            mode=mode, nearest_mode=rounding, coordinate_transformation_mode="asymmetric"
        )
        x = resize(x, scales=part, how=how)
    return x


@kernel("Upsample", since=7)
def upsample(x: Array, *, scales: tuple[float, ...], mode: str = "nearest") -> Array:
    return resize_by_scales(x, np.array(scales, np.float32), mode=mode)
