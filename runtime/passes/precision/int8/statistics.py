"""What the inputs of layers were like on the samples, channel by channel."""

from __future__ import annotations

import numpy as np

from passlens.runtime.graph.tensor import Array

_GROUPS = 32


class ChannelStatistics:
    def __init__(self, channels: int) -> None:
        self._lows = np.zeros((_GROUPS, channels), np.float32)
        self._highs = np.zeros((_GROUPS, channels), np.float32)
        self._sums, self._squares = np.zeros(channels), np.zeros(channels)
        self._runs = self.rows = 0

    def add(self, values: Array, axis: int) -> None:
        if not values.size:
            return
        rest = tuple(other for other in range(values.ndim) if other != axis % values.ndim)
        group = self._runs % _GROUPS
        np.minimum(self._lows[group], values.min(rest), out=self._lows[group])
        np.maximum(self._highs[group], values.max(rest), out=self._highs[group])
        with np.errstate(all="ignore"):
            self._sums += values.sum(rest)
            self._squares += np.square(values).sum(rest)
        self._runs += 1
        self.rows += values.size // values.shape[axis]

    @property
    def extremes(self) -> tuple[Array, Array]:
        """The lowest and highest values of each run, with zero. Late runs join earlier ones."""
        return self._lows[: self._runs], self._highs[: self._runs]

    @property
    def mean(self) -> Array:
        return self._sums / self.rows

    @property
    def power(self) -> Array:
        return self._squares / self.rows

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._squares).all())
