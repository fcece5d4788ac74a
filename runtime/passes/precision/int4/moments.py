"""The second moments of a layer's inputs, which say what an error in its weights costs."""

from __future__ import annotations

import numpy as np

from passlens.runtime.graph.tensor import Array

_WIDEST = 4096
"""The matrix grows with the square of the width, so wider inputs are taken in parts."""
_BATCH = 256
"""Adding a few rows takes as long as adding this many."""


class Moments:
    """The sum of x xᵀ over a stream of rows. An error e in a column of weights adds eᵀ H e."""

    def __init__(self, width: int) -> None:
        self.parts = [slice(at, min(at + _WIDEST, width)) for at in range(0, width, _WIDEST)]
        self._sums = [np.zeros((part.stop - part.start,) * 2, np.float32) for part in self.parts]
        self._waiting: list[Array] = []
        self.rows = 0

    def add(self, rows: Array) -> None:
        """Rows that hold infinity or NaN are left out."""
        self._waiting.append(rows[np.isfinite(rows).all(1)].astype(np.float32, copy=False))
        self.rows += len(self._waiting[-1])
        if sum(map(len, self._waiting)) >= _BATCH:
            self._flush()

    @property
    def sums(self) -> list[Array]:
        """One matrix for each of `parts`."""
        self._flush()
        return self._sums

    @property
    def usable(self) -> bool:
        powers = np.concatenate([total.diagonal() for total in self.sums])
        return bool(np.isfinite(powers).all() and powers.any())

    def _flush(self) -> None:
        if self._waiting:
            rows, self._waiting = np.concatenate(self._waiting), []
            with np.errstate(over="ignore", invalid="ignore"):
                for part, total in zip(self.parts, self._sums, strict=True):
                    total += rows[:, part].T @ rows[:, part]
