"""Rounds weights to int8, with a scale for each output channel.

x86 processors without VNNI multiply uint8 by int8 with `vpmaddubsw`, which adds each two
neighbouring products in 16 bits and saturates. That cannot happen if the positive weights of a
pair add up to at most 128, and the negative ones likewise, because 255 * 128 < 2**15. The usual
cure, 7-bit weights, assumes that both of a pair are the channel's largest, and loses 6 dB.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from passlens.runtime.graph.tensor import Array

LARGEST, LARGEST_PAIR = 127, 128
_SHRINKS = (1.0, 0.9, 0.8)
"""A smaller scale clips the few largest weights, and rounds all others more finely."""
_CHUNK = 2**17
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Rounded:
    values: Array
    """int8, as [channels, inputs]."""
    scales: Array
    signal: float
    noise: float
    """The power of the weights and of their errors, each weighted by its input's."""


def reach(rows: Array, *, paired: bool) -> Array:
    """For each row, the magnitude that 127 stands for if nothing is to be clipped."""
    largest = np.abs(rows).max(1)
    if paired and rows.shape[1] > 1:
        sums = np.abs(rows[:, :-1:2] + rows[:, 1::2]).max(1)
        largest = np.maximum(largest, sums * (LARGEST / LARGEST_PAIR))
    return np.asarray(largest)


def round_rows(
    rows: Array,
    *,
    paired: bool,
    factors: Array | None = None,
    power: Array | None = None,
    least_scales: Array | None = None,
) -> Rounded:
    """Rounds `rows * factors`. Each row gets the scale that gives it the least error.

    `power` is the mean square of the input that each column multiplies.
    """
    count, width = rows.shape
    values, scales = np.empty((count, width), np.int8), np.empty(count, np.float32)
    importance = np.ones(width, np.float32) if power is None else _normalized(power)
    signal = noise = 0.0
    for start in range(0, count, step := max(_CHUNK // width, 1)):
        part = slice(start, start + step)
        exact = np.array(rows[part], np.float32, order="C")
        if factors is not None:
            exact *= factors
        widest = reach(exact, paired=paired) / LARGEST
        widest[widest < _TINY] = widest.max() if widest.max() >= _TINY else 1
        least = np.full(len(exact), np.inf)
        for shrink in _SHRINKS:
            scale = np.maximum(widest * shrink, 0 if least_scales is None else least_scales[part])
            scale = scale.astype(np.float32)
            steps = exact / scale[:, None]
            whole = nearest(steps, paired=paired)
            errors = np.square(whole - steps) @ importance * np.square(scale, dtype=np.float64)
            better = errors < least
            values[part][better], scales[part][better] = whole[better], scale[better]
            least = np.minimum(least, errors)
        signal += float((np.square(exact, dtype=np.float64) @ importance).sum())
        noise += float(least.sum())
    return Rounded(values, scales, signal, noise)


def nearest(steps: Array, *, paired: bool) -> Array:
    """The nearest whole numbers that are allowed. A pair that is too large shares the cut."""
    whole: Array = np.clip(np.rint(steps), -LARGEST, LARGEST)
    if paired and whole.shape[1] > 1:
        first, second = whole[:, :-1:2], whole[:, 1::2]
        over = np.nonzero(np.abs(first + second) > LARGEST_PAIR)
        total = first[over] + second[over]
        excess, sign = np.abs(total) - LARGEST_PAIR, np.sign(total)
        first[over] -= sign * np.ceil(excess / 2)
        second[over] -= sign * np.floor(excess / 2)
    return whole


def _normalized(power: Array) -> Array:
    """An input that was silent on the samples may not be on others, so each counts a little."""
    mean = float(power.mean()) or 1.0
    return np.asarray(power / mean + 0.01, np.float32)
