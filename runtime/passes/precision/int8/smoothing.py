"""Moves the range of outlier channels from a layer's input into its weights.

An activation has one scale, so a few large channels leave the others only a few steps. Dividing
each channel by a factor, and multiplying its weights by the same, changes no product but shares
the difficulty out (SmoothQuant, Xiao et al. 2022). The strength says how much of it moves.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from passlens.runtime.checking.accuracy import decibels
from passlens.runtime.graph.tensor import Array
from passlens.runtime.passes.precision.int8.ranges import STEPS
from passlens.runtime.passes.precision.int8.rounding import LARGEST, reach
from passlens.runtime.passes.precision.int8.statistics import ChannelStatistics

_STRENGTHS = np.linspace(0.2, 1, 9)
_WORTHWHILE = 0.5
"""Decibels that pay for the Mul."""
_ROWS = 256
"""The search looks at about this many output channels."""
_QUIETEST = 0.25
"""No channel is taken to be smaller than this share of the median: other samples may wake it."""


@dataclass(frozen=True, eq=False)
class Smoothing:
    factors: Array
    """The weights are multiplied by them, and the input is divided."""
    strength: float
    gain: float
    """In decibels."""


def choose_smoothing(rows: Array, seen: ChannelStatistics) -> Smoothing | None:
    """`rows` is the weight as [outputs, inputs]."""
    some = np.array(rows[:: max(len(rows) // _ROWS, 1)], np.float32, order="C")
    lows, highs = seen.extremes
    peaks = _floored(np.maximum(-lows, highs).max(0))
    norms = np.square(some, dtype=np.float64).sum(0)
    sizes = _floored(np.sqrt(norms))

    def noise(factors: Array) -> float:
        """At the layer's output. Rounding to steps of s adds errors with a variance of s²/12."""
        input_steps = ((highs / factors).max(1) - (lows / factors).min(1)) / STEPS
        weight_steps = reach(some * factors, paired=True) / LARGEST
        squares = np.square(factors, dtype=np.float64)
        from_input = np.square(input_steps, dtype=np.float64).mean() * (norms @ squares)
        from_weight = np.square(weight_steps, dtype=np.float64).sum() * (seen.power / squares).sum()
        return float(from_input + from_weight) / 12

    plain = noise(np.ones_like(peaks))
    tried = ((strength, peaks**strength / sizes ** (1 - strength)) for strength in _STRENGTHS)
    scaled = ((s, (factors / np.median(factors)).astype(np.float32)) for s, factors in tried)
    found = (Smoothing(factors, float(s), decibels(plain, noise(factors))) for s, factors in scaled)
    best = max(found, key=lambda smoothing: smoothing.gain)
    return best if plain and best.gain >= _WORTHWHILE else None


def _floored(sizes: Array) -> Array:
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
    return np.asarray(np.maximum(sizes, _QUIETEST * typical), np.float32)
