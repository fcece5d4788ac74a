"""Statistics of timings, with intervals that hold when the machine drifts.

Consecutive timings are not independent: a busy neighbour or a warm processor slows many in a
row. An interval that counts each as evidence is far too narrow. So the run is cut into a few
long stretches, each stretch gives one figure, and the interval comes from how those disagree.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from passlens.runtime.graph.tensor import Array

CONFIDENCE = 0.99
ERROR_CONFIDENCE = 0.999
STRETCHES = 10
ENOUGH_SAMPLES = 5
PLACEMENT = 0.02
"""Two sessions of one model differ by where their arrays landed in memory. That lasts for the
whole run, so no number of samples shows it, and every speed-up's interval allows for it."""

_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))


@dataclass(frozen=True, eq=False)
class Timing:
    """The latency of one model, in seconds a call."""

    name: str
    samples: Array
    batch: int = 1
    """How many calls each sample is the mean of."""
    planning: float = 0.0
    """The time to prepare the session, which no sample includes."""
    kernels: str = ""
    """On the built-in runtime: "numpy", or the kind of CPU that it compiled for."""

    @property
    def mean(self) -> float:
        return float(self.samples.mean())

    @property
    def stddev(self) -> float:
        return float(self.samples.std(ddof=1))

    @property
    def error(self) -> float:
        """Half of the 99.9% confidence interval of the mean."""
        means = np.array([stretch.mean() for stretch in _stretches(self.samples)])
        return _half_width(means, ERROR_CONFIDENCE)

    def percentile(self, percent: float) -> float:
        return float(np.percentile(self.samples, percent))

    @property
    def throughput(self) -> float:
        """Calls a second."""
        return 1 / self.mean

    def __repr__(self) -> str:
        return f"Timing({self.name!r}, {format_seconds(self.mean)}, {len(self.samples)} samples)"


@dataclass(frozen=True)
class Speedup:
    """How many times faster one model is than another, with a 99% confidence interval."""

    ratio: float
    low: float
    high: float
    samples: int

    @property
    def measurable(self) -> bool:
        return self.low > 1 or self.high < 1

    @property
    def verdict(self) -> str:
        if self.measurable:
            word = "faster" if self.ratio > 1 else "slower"
            return f"{max(self.ratio, 1 / self.ratio):.2f}× {word}"
        few = self.samples < ENOUGH_SAMPLES
        return "too few samples to tell" if few else "no measurable difference"

    @property
    def interval(self) -> str:
        """In the verdict's direction, so that "2× slower" lies inside it."""
        slower = self.high < 1
        low, high = (1 / self.high, 1 / self.low) if slower else (self.low, self.high)
        return f"{low:.2f}× to {high:.2f}×" if high < 1e6 else "unbounded"

    def __str__(self) -> str:
        return f"{self.verdict} ({CONFIDENCE:.0%} interval {self.interval})"


def speedup(before: Timing, after: Timing) -> Speedup:
    """Compare two timings whose samples were taken in turns.

    Dividing each sample by its partner of the same round cancels what slowed both. A stretch's
    figure is its median ratio, so an interruption that hit one call does not count.
    """
    gains = np.log(before.samples / after.samples)
    medians = np.array([np.median(stretch) for stretch in _stretches(gains)])
    centre = float(medians.mean())
    spread = min(_half_width(medians, CONFIDENCE) + PLACEMENT, 100.0)
    return Speedup(
        math.exp(centre), math.exp(centre - spread), math.exp(centre + spread), len(gains)
    )


def _stretches(samples: Array) -> list[Array]:
    return np.array_split(samples, min(STRETCHES, len(samples)))


def _half_width(figures: Array, confidence: float) -> float:
    count = len(figures)
    return student_t(confidence, count - 1) * float(figures.std(ddof=1)) / math.sqrt(count)


@cache
def student_t(confidence: float, freedom: int) -> float:
    """The t that Student's distribution stays within, on both sides, with that probability."""
    # With t = sqrt(freedom) * tan(angle), the density is proportional to a power of cos(angle).
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(confidence * mass[-1], mass, edges[1:]))


def fitting_unit(seconds: float) -> tuple[str, float]:
    """The largest unit in which `seconds` is at least 1, and its length in seconds."""
    return next((unit for unit in _UNITS if seconds >= unit[1]), _UNITS[-1])


def format_seconds(seconds: float, unit: tuple[str, float] | None = None) -> str:
    name, length = unit or fitting_unit(seconds)
    amount = seconds / length
    return f"{amount:,.{3 if amount < 10 else 2 if amount < 100 else 1}f} {name}"
