"""Chooses the range of a uint8 activation by the error that it gives."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from passlens.runtime.checking.accuracy import decibels
from passlens.runtime.graph.tensor import Array
from passlens.runtime.passes.precision.histogram import Distribution

STEPS = 255
_SHARES = np.geomspace(1, 1 / 64, 49)
"""Of the extremes, which are tried as the ends of the range."""
_CLIPPING_WEIGHT = 4.0
"""Rounding errors are independent, and cancel in the next sum. Clipping errors share their sign,
and other samples reach further than these."""


@dataclass(frozen=True, eq=False)
class Range:
    scale: float
    zero_point: int
    seen: tuple[float, float]
    sqnr: float
    factors: Array | None = None
    """If the activation is smoothed, it is divided by these before it is quantized."""
    floor: float = -math.inf
    """Lower values were seen as this one, since no reader tells them from it."""

    @property
    def ends(self) -> tuple[float, float]:
        return -self.zero_point * self.scale, (STEPS - self.zero_point) * self.scale

    def __str__(self) -> str:
        smoothed = "" if self.factors is None else "is smoothed, then "
        floored = f"matters only above {self.floor + 0:.3g}, where it " * (self.floor > -math.inf)
        return (
            f"{floored}{smoothed}ranged over {span(*self.seen)}, and is uint8 over "
            f"{span(*self.ends)} with scale {self.scale:.3g} and zero point {self.zero_point} "
            f"({self.sqnr:.0f} dB)"
        )


def span(low: float, high: float) -> str:
    return f"[{low + 0:.3g}, {high + 0:.3g}]"


def choose_range(seen: Distribution, headroom: float = 1.0, floor: float = -math.inf) -> Range:
    """The range holds zero exactly, as padding and Relu need."""
    low, high = min(seen.low, 0.0), max(seen.high, 0.0)
    used = np.flatnonzero(seen.counts)
    values, counts = np.clip(seen.centres[used], low, high), seen.counts[used].astype(np.float64)
    lows, highs = low * _SHARES[:, None], high * _SHARES
    below = np.square(np.maximum(lows - values, 0)) @ counts
    above = np.square(np.maximum(values - highs[:, None], 0)) @ counts
    clipping = below[:, None] + above
    rounding = np.square((highs - lows) / STEPS) / 12 * counts.sum()
    best = np.unravel_index(np.argmin(rounding + _CLIPPING_WEIGHT * clipping), rounding.shape)
    start, end = headroom * float(lows[best[0], 0]), headroom * float(highs[best[1]])
    # Rounded down, so that a range that ends at a Clip's bound does not pass it.
    scale = float(np.nextafter(np.float32(max((end - start) / STEPS, 1e-12)), np.float32(0)))
    noise = rounding[best] * headroom**2 + clipping[best]
    sqnr = decibels(float(np.square(values) @ counts), float(noise))
    # All that lies under a floor would share the error of a range that stops just short of it.
    zero_point = math.ceil(-start / scale) if start <= floor < 0 else round(-start / scale)
    return Range(scale, min(zero_point, STEPS), (seen.low, seen.high), sqnr, floor=floor)
