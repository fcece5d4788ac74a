"""Moves the range of outlier channels from an activation into the weights around it.

An activation has one scale, so a few large channels leave the others only a few steps. Dividing
each channel by a factor, and multiplying its weights by the same, changes no product but shares
the difficulty out (SmoothQuant, Xiao et al. 2022). The strength says how much of it moves.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from passlens.runtime.checking.accuracy import decibels
from passlens.runtime.graph.tensor import Array
from passlens.runtime.passes.precision.int8.ranges import STEPS
from passlens.runtime.passes.precision.int8.rounding import LARGEST, reach
from passlens.runtime.passes.precision.int8.statistics import ChannelStatistics

_ROWS = 256
"""The search looks at about this many output channels."""


@dataclass(frozen=True)
class Search:
    strongest: float
    least_gain: float
    """In decibels."""
    quietest: float
    """No channel counts as smaller than this share of the median: other samples may wake it."""


@dataclass(frozen=True, eq=False)
class Smoothing:
    factors: Array
    """The weights are multiplied by them, and the activation is divided."""
    strength: float
    gain: float
    """In decibels."""


def choose_smoothing(
    weights: Sequence[Array], seen: ChannelStatistics, search: Search
) -> Smoothing | None:
    """Each of the `weights` that read the activation is [groups, outputs, taps, channels].

    Without any, every channel's error counts alike.
    """
    some = [_some_outputs(weight) for weight in weights]
    lows, highs = seen.lows, seen.highs
    peaks = _floored(np.maximum(-lows, highs).max(0), search.quietest)
    squared = [np.square(weight, dtype=np.float64).sum((1, 2)).reshape(-1) for weight in some]
    norms = np.sum(squared, 0) if some else np.ones(len(peaks))
    sizes = _floored(np.sqrt(norms), search.quietest)

    def noise(factors: Array) -> float:
        """At the layers' outputs. Rounding to steps of s adds errors with a variance of s²/12."""
        steps = ((highs / factors).max(1) - (lows / factors).min(1)) / STEPS
        squares = np.square(factors, dtype=np.float64)
        total = np.square(steps, dtype=np.float64).mean() * (norms @ squares)
        for weight in some:
            groups, outputs, taps, _ = weight.shape
            rows = (weight * factors.reshape(groups, 1, 1, -1)).reshape(groups * outputs, -1)
            steps = reach(rows, paired=True).reshape(groups, outputs) / LARGEST
            power = taps * (seen.power / squares).reshape(groups, -1).sum(1)
            total += np.square(steps, dtype=np.float64).sum(1) @ power
        return float(total) / 12

    plain, strengths = noise(np.ones_like(peaks)), np.arange(0.2, search.strongest + 0.01, 0.1)
    tried = ((strength, peaks**strength / sizes ** (1 - strength)) for strength in strengths)
    scaled = ((s, (factors / np.median(factors)).astype(np.float32)) for s, factors in tried)
    found = (Smoothing(factors, float(s), decibels(plain, noise(factors))) for s, factors in scaled)
    best = max(found, key=lambda smoothing: smoothing.gain)
    return best if plain and best.gain >= search.least_gain else None


def _some_outputs(weight: Array) -> Array:
    step = max(weight.shape[1] // _ROWS, 1)
    return np.array(weight[:, ::step], np.float32, order="C")


def _floored(sizes: Array, share: float) -> Array:
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
    return np.asarray(np.maximum(sizes, share * typical), np.float32)
