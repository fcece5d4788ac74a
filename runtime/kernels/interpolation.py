"""Interpolation, as a weighted sum of the neighbouring elements on each axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.registry import Array


class Taps(NamedTuple):
    """The neighbours of some coordinates on one axis. The first axis counts the neighbours."""

    indices: Array
    weights: Array

    def clamped(self, size: int) -> Taps:
        """What lies outside the tensor repeats its edge."""
        return Taps(self.indices.clip(0, size - 1), self.weights)

    def zero_outside(self, size: int) -> Taps:
        inside = (self.indices >= 0) & (self.indices < size)
        return Taps(self.indices, self.weights * inside).clamped(size)

    def normalized(self) -> Taps:
        total = self.weights.sum(0)
        return Taps(self.indices, self.weights / np.where(total == 0, 1, total))


def linear_taps(at: Array, stretch: float = 1.0) -> Taps:
    """A `stretch` above 1 widens the filter, which is what antialiasing does."""
    indices, distance = _neighbours(at, 1, stretch)
    return Taps(indices, np.maximum(1 - distance, 0))


def cubic_taps(at: Array, a: float = -0.75, stretch: float = 1.0) -> Taps:
    """Keys' cubic convolution, whose slope one element away is `a`."""
    indices, d = _neighbours(at, 2, stretch)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (((d - 5) * d + 8) * d - 4)
    return Taps(indices, np.where(d <= 1, near, np.where(d < 2, far, 0)))


def _neighbours(at: Array, radius: int, stretch: float) -> tuple[Array, Array]:
    reach = math.ceil(radius * stretch)
    check_allocation((2 * reach, *at.shape), np.int64)
    offsets = np.arange(1 - reach, reach + 1).reshape(-1, *[1] * at.ndim)
    whole = np.floor(at)
    distance = np.abs(offsets.astype(at.dtype) - (at - whole)) / stretch
    return whole.astype(np.int64) + offsets, distance


def sample_points(x: Array, axes: Sequence[Taps]) -> Array:
    """From x of [batch, channels, *space] and taps of [k, batch, points] for each spatial axis,
    the values as [batch, points, channels]."""
    check_allocation(shape := (len(x), axes[0].indices.shape[2], x.shape[1]), x.dtype)
    pixels = np.ascontiguousarray(np.moveaxis(x, 1, -1))  # Each read is then one run of memory.
    batch = np.arange(len(x))[:, None]
    result = np.zeros(shape, x.dtype)
    for corner in itertools.product(*(zip(*taps, strict=True) for taps in axes)):
        indices, weights = zip(*corner, strict=True)
        values = pixels[(batch, *indices)]
        values *= np.prod(weights, 0)[..., None]
        result += values
    return result
