"""Compares two values under a policy. Nothing else decides whether results are the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

from passlens.runtime.graph.tensor import Array

Mismatch: TypeAlias = Literal["structure", "shape", "type", "not finite", "values"]

_FIRST_BOUND_BY_BYTES = {1: 0.0, 2: 1e-3, 4: 3e-5, 8: 1e-9}
"""For float32, about what measuring would allow after a handful of nodes."""
_MARGIN = 4
"""A float may be off by this many times what the reruns moved it."""
_OVERALL_MARGIN = 2
"""All elements together, by Euclidean distance. Chance evens out over many."""
_JUMP = 16
"""A move this many times any before it has crossed a step, as of a quantized value."""
_SMALLEST_SCALE = 0.01
"""An output of almost zero is what is left when larger numbers cancel, and is no measure."""
_SWAMPED = 0.25
"""Noise hides an output if it moves this share of the elements by this share of their size."""
_TIES = 16
"""This many integers or labels may swap places, however few the output has."""


@dataclass(frozen=True)
class Policy:
    """How far a float may be off before any noise is measured, as a share of its own size."""

    least_tolerance: float = 0.0

    def tolerance(self, dtype: np.dtype[Any]) -> float:
        size = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
        return max(_FIRST_BOUND_BY_BYTES[size], self.least_tolerance) if is_float(dtype) else 0.0


@dataclass(frozen=True)
class Difference:
    """How two values differ. The errors are infinite where they cannot be subtracted."""

    kind: Mismatch | None
    """None if the difference is allowed."""
    description: str = ""
    """Where and how the values differ, to follow the value's name in a sentence."""
    place: tuple[int, ...] = ()
    """The index of the worst element."""
    max_error: float = np.inf
    relative_error: float = np.inf
    """The largest error as a share of the largest expected value."""
    sqnr: float = -np.inf
    """The power of the expected values over that of the errors, in decibels."""
    count: int = 0
    """How many elements are off by more than is allowed."""
    by_noise: bool = False
    """The difference is past the first bound, and within what rounding was seen to do."""
    swamped: bool = False
    """Rounding moves the expected value so far that the comparison proves nothing."""

    @property
    def equal(self) -> bool:
        return self.kind is None

    @property
    def severity(self) -> tuple[bool, bool, float]:
        return not self.equal, self.swamped, self.relative_error


_IDENTICAL = Difference(None, max_error=0.0, relative_error=0.0, sqnr=np.inf)


def is_float(dtype: np.dtype[Any]) -> bool:
    try:
        ml_dtypes.finfo(dtype)
    except (TypeError, ValueError):
        return False
    return True


def compare(expected: Any, actual: Any, policy: Policy, reruns: Sequence[Any] = ()) -> Difference:
    """NaNs in the same places are equal. A sequence or map differs as its worst member does.

    `reruns` are what `expected` became under other rounding. An element may move as they did.
    """
    if isinstance(expected, dict) and isinstance(actual, dict):
        if expected.keys() != actual.keys():
            return Difference("structure", "has other keys")
        actual, *reruns = ([other.get(key) for key in expected] for other in (actual, *reruns))
        expected = list(expected.values())
    if isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            return Difference("structure", f"has {len(actual)} members, not {len(expected)}")
        rows = zip(expected, actual, *(r for r in reruns if len(r) == len(expected)), strict=True)
        members = (compare(want, got, policy, others) for want, got, *others in rows)
        return max(members, key=lambda member: member.severity, default=_IDENTICAL)
    if any(value is None or isinstance(value, list | dict) for value in (expected, actual)):
        same = expected is actual
        return _IDENTICAL if same else Difference("structure", "is another kind of value")

    want, got = np.asarray(expected), np.asarray(actual)
    others = [np.asarray(r) for r in reruns if r is not None and np.shape(r) == want.shape]
    strings = want.dtype.kind in "OU" and got.dtype.kind in "OU"
    if want.shape != got.shape or (want.dtype != got.dtype and not strings):
        description = f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        if want.shape == got.shape:
            return Difference("type", description, count=want.size)
        if len(others) < len(reruns):  # A threshold decides how many elements there are.
            return Difference(None, description, max_error=0.0, by_noise=True, swamped=True)
        return Difference("shape", description, count=want.size)
    if np.array_equal(want, got):
        return _IDENTICAL
    # A map holds Python's floats, which were float32 in the model.
    dtype = np.dtype(np.float32) if type(expected) is float else want.dtype
    return _compare_elements(want, got, policy.tolerance(dtype), others)


@np.errstate(all="ignore")
def _compare_elements(
    expected: Array, actual: Array, tolerance: float, reruns: Sequence[Array]
) -> Difference:
    errors, sizes = _distance(expected, actual), magnitudes(expected)
    scale = np.maximum(sizes, _typical(sizes))
    wrong = beyond = errors > np.maximum(tolerance * scale, _underflow(expected.dtype))
    swamped = False
    if reruns:
        errors_beyond = np.where(beyond, errors, 0)
        wrong, swamped = _judge_by_noise(expected, errors_beyond, reruns, scale, tolerance)
    worst, count = float(errors.max()), int(np.count_nonzero(wrong))
    relative = worst / max(float(sizes.max()), _SMALLEST_SCALE)
    sqnr = float(20 * np.log10(_norm(sizes) / _norm(errors))) if worst else np.inf
    if not beyond.any():
        return Difference(None, "", (), worst, relative, sqnr)
    description, place = _worst_element(
        expected, actual, np.where(wrong if count else beyond, errors, -1)
    )
    if not count:
        return Difference(None, description, place, worst, relative, sqnr, 0, True, swamped)
    description += f" ({count:,} of {expected.size:,} values differ)"
    kind: Mismatch = "values" if np.isfinite(worst) else "not finite"
    return Difference(kind, description, place, worst, relative, sqnr, count)


def _judge_by_noise(
    expected: Array, errors: Array, reruns: Sequence[Array], scale: Array, tolerance: float
) -> tuple[Array, bool]:
    """Which elements moved further than in the reruns, and whether the reruns hide the value."""
    floats, infinite = is_float(expected.dtype), np.isinf(errors)
    noise, unstable, spread = np.zeros_like(scale), np.zeros(expected.shape, bool), 0.0
    for rerun in reruns:
        moves = _distance(expected, rerun)
        # An element that rounding can turn into NaN may be NaN, but not just any number.
        unstable |= np.isinf(moves)
        moves = np.where(np.isinf(moves), 0, moves)
        earlier, noise = noise, np.maximum(noise, moves)
        spread = max(spread, float(_norm(moves)))
    # One element's move in a few runs may be small by chance, but not its neighbours' too.
    allowed = _MARGIN * np.maximum(noise, _typical(noise)) if floats else noise
    wrong = np.where(infinite, ~unstable, errors > allowed)
    if len(reruns) > 2:
        # One flipped step flips others in later layers, so each run jumps at places of its own.
        jumps = moves[
            moves > (_JUMP * np.maximum(earlier, tolerance * scale) if floats else earlier)
        ]
        if np.count_nonzero(wrong) <= _OVERALL_MARGIN * jumps.size:
            wrong &= errors > _OVERALL_MARGIN * jumps.max(initial=0)
    if not wrong.any() and _norm(np.where(infinite, 0, errors)) > _OVERALL_MARGIN * spread:
        wrong = np.asarray(errors > 0)
    lost = np.count_nonzero(infinite | (noise > _SWAMPED * np.maximum(scale, _SMALLEST_SCALE)))
    return wrong, bool(lost > max(_SWAMPED * expected.size, 0 if floats else _TIES))


def _distance(expected: Array, actual: Array) -> Array:
    """By element. It is infinite where only one is finite, and 1 between unequal strings."""
    if expected.dtype.kind in "OU":
        return np.asarray(expected != actual, np.float32)
    want, got = _widened(expected), _widened(actual)
    distance = np.abs(want - got)
    if not is_float(expected.dtype):  # float64 cannot tell large neighbours apart.
        return np.asarray(np.maximum(distance, expected != actual))
    if np.isfinite(distance).all():
        return np.asarray(distance)
    same = (want == got) | (np.isnan(want) & np.isnan(got))
    return np.where(same, 0, np.where(np.isnan(distance), np.inf, distance))


def magnitudes(values: Array) -> Array:
    """The magnitudes, with 0 for NaN, infinity and the lowest floats, which mark masked places."""
    if values.dtype.kind in "OU":
        return np.ones(values.shape, np.float32)
    sizes = np.abs(_widened(values))
    huge = float(ml_dtypes.finfo(values.dtype).max) / 4 if is_float(values.dtype) else np.inf
    return np.where(sizes < huge, sizes, 0)


def _underflow(dtype: np.dtype[Any]) -> float:
    """Runtimes may flush the smallest floats to zero, but compute float16 in float32."""
    if not is_float(dtype) or dtype.itemsize == 1:
        return 0.0
    limits = ml_dtypes.finfo(dtype)
    return float(limits.smallest_subnormal if dtype == np.float16 else limits.smallest_normal * 8)


def _typical(sizes: Array) -> Array:
    """For each element, the mean of its row, its column or its channel, whichever is smallest.

    So a score is measured against the other scores, and not against the coordinates beside it.
    """
    axes = range(sizes.ndim)
    others = (tuple(other for other in axes if other != axis) for axis in axes)
    means = [sizes.mean(rest, np.float64, keepdims=True).astype(sizes.dtype) for rest in others]
    return reduce(np.minimum, means) if means else sizes


def _widened(values: Array) -> Array:
    if values.dtype.kind == "c":
        return values
    narrow = is_float(values.dtype) and values.dtype.itemsize <= 4
    return values.astype(np.float32 if narrow else np.float64, copy=False)


def _norm(values: Array) -> np.float64:
    flat = values.reshape(-1)
    return np.float64(np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64)))


def _worst_element(expected: Array, actual: Array, badness: Array) -> tuple[str, tuple[int, ...]]:
    at = tuple(map(int, np.unravel_index(np.argmax(badness), expected.shape)))
    place = f" at {list(at)}" if at else ""
    return f"is {actual[at]!s}{place}, not {expected[at]!s}", at
