"""Rounds a matrix to 4 bits, making up for each row's error in the rows that are rounded later.

Inputs are correlated, so most of what an error in one weight does to the result can be undone by
moving other weights. This is GPTQ (Frantar et al., 2022), in the form of LDLQ (Chee et al., 2023),
which needs one Cholesky factor and no inverse.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from passlens.runtime.graph.tensor import Array
from passlens.runtime.passes.precision.int4.moments import Moments

BLOCK, LARGEST = 32, 15
_SHRINKS = (1.0, 0.96, 0.92, 0.88, 0.84)
"""A narrower range clips a block's largest weights, and rounds all others more finely."""
_CHUNK = 2**17
_PANEL = 64
_DOUBT = 0.2
"""How far correlations are discounted when there are as many rows of samples as inputs."""


@dataclass(frozen=True, eq=False)
class Blocks:
    """weights = (steps - zero_points) * scales, with one of each for `BLOCK` rows of a column."""

    steps: Array
    """uint8 from 0 to 15, as [inputs, outputs]."""
    scales: Array
    zero_points: Array

    def real(self) -> Array:
        rows = np.arange(len(self.steps)) // BLOCK
        return np.asarray((self.steps - self.zero_points[rows].astype("f")) * self.scales[rows])


def round_to_nearest(weights: Array, moments: Moments | None = None) -> Blocks:
    """Each block gets the range with the least error, weighted by its inputs' power if known."""
    count, width = weights.shape
    importance: Array = np.ones(count, np.float32)
    if moments:
        importance = np.concatenate([total.diagonal() for total in moments.sums])
        importance = importance / importance.mean() + np.float32(_floor(moments.rows))
    padding = -count % BLOCK
    importance = np.pad(importance, (0, padding)).reshape(-1, 1, BLOCK)
    steps = np.empty((count, width), np.uint8)
    scales = np.empty((len(importance), width), weights.dtype)
    zero_points = np.empty(scales.shape, np.uint8)
    for start in range(0, width, step := max(_CHUNK // count, 16)):
        part = slice(start, start + step)
        exact = np.pad(weights[:, part].astype(np.float32), ((0, padding), (0, 0)))
        exact = exact.reshape(len(importance), BLOCK, -1)
        scale, zero = _best_ranges(exact, importance, weights.dtype)
        whole = _nearest(exact, scale, zero)
        steps[:, part] = whole.reshape(count + padding, -1)[:count]
        scales[:, part], zero_points[:, part] = scale[:, 0], zero[:, 0]
    return Blocks(steps, scales, zero_points)


def compensate(weights: Array, nearest: Blocks, moments: Moments) -> Blocks:
    """Other steps on the same scales. The loudest inputs go first, while most can help them."""
    steps = np.empty_like(nearest.steps)
    scales, zeros = nearest.scales.astype(np.float32), nearest.zero_points.astype(np.float32)
    for part, total in zip(moments.parts, moments.sums, strict=True):
        order = np.argsort(-total.diagonal(), kind="stable")
        feedback = _feedback(total[np.ix_(order, order)], moments.rows)
        order += part.start
        errors = weights[order].astype(np.float32)  # Each row holds its weights until it is done.
        for start in range(0, len(order), _PANEL):
            panel = slice(start, start + _PANEL)
            wanted = errors[panel] + feedback[panel, :start] @ errors[:start]
            for at, row in enumerate(order[panel], start):
                target = wanted[at - start] + feedback[at, start:at] @ errors[start:at]
                scale, zero = scales[row // BLOCK], zeros[row // BLOCK]
                steps[row] = whole = _nearest(target, scale, zero)
                errors[at] -= (whole - zero) * scale
    return Blocks(steps, nearest.scales, nearest.zero_points)


def result_power(matrix: Array, moments: Moments | None) -> float:
    """Of the samples times `matrix`; without samples, of the matrix itself."""
    values = matrix.astype(np.float32, copy=False)
    if not moments:
        return float(np.einsum("ij,ij", values, values, dtype=np.float64))
    pairs = zip(moments.parts, moments.sums, strict=True)
    return sum(
        float(np.einsum("ij,ij", values[p], h @ values[p], dtype=np.float64)) for p, h in pairs
    )


def _floor(rows: int) -> float:
    """An input that was quiet on the samples may not be on others, the more so if they are few."""
    return 0.005 + 2 / rows


def _nearest(values: Array, scale: Array, zero: Array) -> Array:
    whole: Array = np.rint(values / scale)
    whole += zero
    return np.clip(whole, 0, LARGEST, out=whole)


def _best_ranges(
    blocks: Array, importance: Array, dtype: np.dtype[np.generic]
) -> tuple[Array, Array]:
    """The scales are tried as `dtype` holds them."""
    low, high = blocks.min(1, keepdims=True, initial=0), blocks.max(1, keepdims=True, initial=0)
    smallest = np.finfo(np.float16).smallest_subnormal if dtype == np.float16 else 1e-30
    least = np.full(low.shape, np.inf, np.float32)
    best_scale, best_zero = np.ones_like(least), np.zeros_like(least)
    for shrink in _SHRINKS:
        scale = np.maximum((high / LARGEST - low / LARGEST) * shrink, smallest)
        scale = scale.astype(dtype).astype(np.float32)
        zero = np.clip(np.rint(LARGEST / 2 - (high / 2 + low / 2) / scale), 0, LARGEST)
        # In units of the block's range, so that no square overflows or vanishes.
        misses = _nearest(blocks, scale, zero) - zero - blocks / scale
        errors = importance @ np.square(misses, out=misses) * np.float32(shrink**2)
        better = errors < least
        best_scale[better], best_zero[better], least[better] = (
            scale[better],
            zero[better],
            errors[better],
        )
    return best_scale, best_zero


def _feedback(total: Array, rows: int) -> Array:
    """F, of which row k says how much of each earlier row's error is added to row k.

    Few samples show correlations that are only chance, so the diagonal is raised.
    """
    moments = total.astype(np.float64)
    power = moments.diagonal()
    doubt = _DOUBT * len(total) / rows
    np.fill_diagonal(moments, power * (1 + doubt) + (_floor(rows) * power.mean() or 1))
    factor = np.linalg.cholesky(moments[::-1, ::-1])[::-1, ::-1]
    return np.ascontiguousarray((factor / factor.diagonal()).T, np.float32)
