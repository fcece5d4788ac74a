"""Sums of squares, in which errors from several sources add up."""

from __future__ import annotations

import math

import numpy as np

from passlens.runtime.graph.tensor import Array

_MASKED = -9000.0
"""Converters to float16 turn the lowest floats into anything from -10,000 down."""


def comparable(want: Array, got: Array) -> tuple[Array, Array]:
    """Both as floats, with 0 where both are masked or `want` is no finite number."""
    wide = np.result_type(want.dtype if want.dtype.kind == "f" else np.float32, np.float32)
    want, got = want.astype(wide, copy=False), got.astype(wide, copy=False)
    with np.errstate(invalid="ignore"):
        # Only what float16 cannot hold, or hardly, is taken for a mask.
        unsized = ~np.isfinite(want) | ((want < -6e4) & (got < _MASKED))
    return (np.where(unsized, 0, want), np.where(unsized, 0, got)) if unsized.any() else (want, got)


def power(values: Array) -> float:
    """Infinite if any value is not finite."""
    flat = values.reshape(-1)
    total = float(np.einsum("i,i", flat, flat, dtype=np.float64))
    return math.inf if math.isnan(total) else total


def channel_power(values: Array, axis: int) -> Array:
    others = tuple(at for at in range(values.ndim) if at != axis % values.ndim)
    return np.asarray(np.square(values, dtype=np.float64).sum(others))


def gain(want: Array, got: Array) -> float:
    """The factor that takes `want` nearest to `got`."""
    product = np.einsum("i,i", want.reshape(-1), got.reshape(-1), dtype=np.float64)
    return float(product) / (power(want) or 1)
