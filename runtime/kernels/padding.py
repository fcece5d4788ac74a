"""Padding and cropping."""

from __future__ import annotations

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import (
    Integers,
    axis_indices,
    check_choice,
    integers,
    trailing,
)
from passlens.runtime.kernels.layout import blank
from passlens.runtime.kernels.registry import Array, kernel


@kernel("Pad", since=11, fresh=True)
def pad(
    x: Array,
    pads: Integers,
    value: Array | None = None,
    axes: Integers | None = None,
    *,
    mode: str = "constant",
) -> Array:
    check_choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    chosen = range(x.ndim) if axes is None else axis_indices(axes, x.ndim)
    amounts = integers(pads)
    if len(amounts) != 2 * len(chosen):
        raise ValueError(f"it has {len(amounts)} pads for {len(chosen)} axes")
    margins = [(0, 0)] * x.ndim
    for position, axis in enumerate(chosen):
        margins[axis] = (amounts[position], amounts[position + len(chosen)])
    sides = [(size, *margin) for size, margin in zip(x.shape, margins, strict=True)]
    shape = [sum(side) for side in sides]
    check_allocation(shape, x.dtype)

    # A negative pad crops, and does so first: what is cropped is not reflected.
    kept = x[trailing(slice(max(-a, 0), max(size + min(b, 0), 0)) for size, a, b in sides)]
    added = [(max(before, 0), max(after, 0)) for before, after in margins]
    if mode != "constant" and x.ndim:
        return np.pad(kept, added, mode)  # type: ignore[call-overload,no-any-return]
    fill = blank(x) if value is None or not value.size else value.reshape(())
    result = np.full_like(x, fill, shape=shape)
    inside = (slice(a, a + size) for (a, _), size in zip(added, kept.shape, strict=True))
    result[trailing(inside)] = kept
    return result


@kernel("Pad", since=2, fresh=True)
def pad_by_attribute(
    x: Array, *, pads: Integers, value: float = 0.0, mode: str = "constant"
) -> Array:
    return pad(x, pads, np.array(value, x.dtype), mode=mode)


@kernel("CenterCropPad", since=18, fresh=True)
def center_crop_pad(x: Array, shape: Array, *, axes: Integers | None = None) -> Array:
    chosen = list(range(x.ndim)) if axes is None else axis_indices(axes, x.ndim)
    growth = [size - x.shape[axis] for axis, size in zip(chosen, integers(shape), strict=True)]
    before = [int(total / 2) for total in growth]  # An odd element goes at the end, either way.
    after = [total - start for total, start in zip(growth, before, strict=True)]
    return pad(x, before + after, None, chosen)
