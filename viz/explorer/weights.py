"""Statistics of a weight, for the inspector."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.tensor import Tensor

_BINS = 36
_SAMPLE = 2**20
"""Larger weights are sampled, so that a click neither waits nor copies them."""


def weight_statistics(tensor: Tensor) -> dict[str, Any]:
    """`figures` are (name, text) pairs; `histogram` has equal bins from least to greatest."""
    try:
        array = tensor.array
    except PasslensError as error:
        return {"note": str(error)}
    if array.dtype.kind in "Oc" or not array.size:
        return {}
    found: dict[str, Any] = {}
    if array.size > _SAMPLE:
        array = array.flat[np.sort(np.random.default_rng(0).integers(0, array.size, _SAMPLE // 4))]
        found["note"] = f"From a random sample of {array.size:,} of the {tensor.size:,} values."
    values = array.astype(np.float64).reshape(-1)
    finite = values[np.isfinite(values)]
    figures = []
    if finite.size:
        low, high = finite.min(), finite.max()
        scale = max(abs(low), abs(high)) or 1.0  # Keeps sums and ranges from overflowing.
        scaled = finite / scale
        numbers = {"min": low, "max": high, "mean": scaled.mean() * scale}
        numbers["std"] = scaled.std() * scale
        figures = [(name, f"{number:.4g}") for name, number in numbers.items()]
        figures.append(("zeros", f"{np.mean(values == 0):.1%}"))
        if spread := np.ptp(scaled):
            bins = np.minimum(((scaled - scaled.min()) / spread * _BINS).astype(int), _BINS - 1)
            found["histogram"] = np.bincount(bins, minlength=_BINS).tolist()
    if finite.size < values.size:
        figures.append(("NaN or infinite", f"{values.size - finite.size:,}"))
    return found | {"figures": figures}
