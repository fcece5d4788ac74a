"""Tells a wrong result from one that rounding alone decides.

A vocoder that takes the phase of a nearly silent band turns the last bit of an input into another
waveform. No tolerance fits such a model, so it is compared with itself.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

SPREAD = 4
"""Two changes in rounding move a result by amounts within this factor of each other."""


def nudged(feeds: Mapping[str, Any]) -> dict[str, Any]:
    """`feeds` with the last bit of each float changed. Whole numbers may be flags, and stay."""

    def nudge(value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
            return value
        return np.where(value == np.trunc(value), value, np.nextafter(value, np.zeros_like(value)))

    return {name: nudge(value) for name, value in feeds.items()}


def is_rounding(expected: Any, actual: Any, after_nudge: Any) -> bool:
    """Whether `actual` is no further from `expected` than the same model got on nudged inputs."""
    if not all(
        isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.shape == expected.shape
        for value in (expected, actual, after_nudge)
    ):
        return False
    with np.errstate(all="ignore"):
        error, noise = (
            np.linalg.norm(value.astype(np.float64) - expected) for value in (actual, after_nudge)
        )
    return bool(error <= SPREAD * noise < np.inf)
