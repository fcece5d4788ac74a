"""Histograms of weights and activations."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from passlens.runtime.graph.tensor import Array

SHOWN_BINS = 128
_FINE_BINS = 8192
_CHUNK = 2**18


@dataclass(frozen=True, eq=False)
class Histogram:
    """To be shown."""

    edges: Array
    """One more than `counts`."""
    counts: Array
    clip: tuple[float, float] | None = None
    """The range that is represented. Where each channel or run has its own, the widest."""

    @classmethod
    def of(cls, values: Array, clip: tuple[float, float] | None = None) -> Histogram:
        distribution = Distribution()
        distribution.add(values)
        return distribution.histogram(clip)


class Distribution:
    """A fine histogram of a stream of values, whose range need not be known beforehand.

    It spans a power of two either side of zero, so it grows by merging whole bins.
    """

    def __init__(self) -> None:
        self.low, self.high = math.inf, -math.inf
        self.counts = np.zeros(_FINE_BINS, np.int64)
        self.zeros = 0
        """Exact zeros, which every scale represents. They are not in `counts`."""
        self.non_finite = 0
        self._reach = 2.0**-100

    @property
    def is_empty(self) -> bool:
        return self.low > self.high

    @property
    def centres(self) -> Array:
        return np.asarray(((np.arange(_FINE_BINS) + 0.5) * (2 / _FINE_BINS) - 1) * self._reach)

    def add(self, values: Array) -> None:
        flat = np.ravel(values, "K")
        for start in range(0, flat.size, _CHUNK):
            self._add(flat[start : start + _CHUNK].astype(np.float32, copy=False))

    def _add(self, values: Array) -> None:
        low, high = float(values.min()), float(values.max())
        if not math.isfinite(high - low):
            finite = values[np.isfinite(values)]
            self.non_finite += values.size - finite.size
            self.add(finite)
            return
        self.low, self.high = min(self.low, low), max(self.high, high)
        while self._reach <= max(-low, high):
            self._reach *= 2
            if self.counts.any():
                self.counts = np.pad(self.counts.reshape(-1, 2).sum(1), _FINE_BINS // 4)
        middle = _FINE_BINS // 2
        bins = (values * np.float32(middle / self._reach) + middle).astype(np.intp)
        self.counts += np.bincount(np.minimum(bins, _FINE_BINS - 1), minlength=_FINE_BINS)
        zeros = values.size - int(np.count_nonzero(values))
        self.counts[middle] -= zeros
        self.zeros += zeros

    def histogram(self, clip: tuple[float, float] | None = None) -> Histogram:
        counts = self.counts.copy()
        counts[_FINE_BINS // 2] += self.zeros
        used = np.flatnonzero(counts)
        first, last = (int(used[0]), int(used[-1]) + 1) if used.size else (_FINE_BINS // 2,) * 2
        merged = max(math.ceil((last - first) / SHOWN_BINS), 1)
        starts = np.arange(first, max(last, first + 1), merged)
        edges = (np.append(starts, starts[-1] + merged) * (2 / _FINE_BINS) - 1) * self._reach
        return Histogram(edges, np.add.reduceat(counts, starts), clip)
