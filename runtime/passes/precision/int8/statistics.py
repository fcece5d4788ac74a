"""What an activation was like on the samples, channel by channel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from passlens.runtime.graph.tensor import Array

_MOST_RUNS = 32


@dataclass(frozen=True, eq=False)
class ChannelStatistics:
    lows: Array
    highs: Array
    """The extremes, with zero, as [runs, channels]. Late runs join earlier ones."""
    sums: Array
    squares: Array
    rows: int
    runs: int = 1

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, values: Array, axis: int) -> ChannelStatistics:
        rest = tuple(other for other in range(values.ndim) if other != axis % values.ndim)
        lows, highs = values.min(rest, initial=0), values.max(rest, initial=0)
        sums, squares = (x.sum(rest).astype(np.float64) for x in (values, np.square(values)))
        return cls(lows[None], highs[None], sums, squares, values.size // values.shape[axis])

    @np.errstate(all="ignore")
    def joined(self, run: ChannelStatistics) -> ChannelStatistics:
        lows, highs = np.vstack([self.lows, run.lows]), np.vstack([self.highs, run.highs])
        at = self.runs % _MOST_RUNS
        lows[at], highs[at] = np.minimum(lows[at], lows[-1]), np.maximum(highs[at], highs[-1])
        totals = (self.sums + run.sums, self.squares + run.squares, self.rows + run.rows)
        return ChannelStatistics(lows[:_MOST_RUNS], highs[:_MOST_RUNS], *totals, self.runs + 1)

    @property
    def mean(self) -> Array:
        return self.sums / self.rows

    @property
    def power(self) -> Array:
        return self.squares / self.rows

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.squares).all())
