"""Compares two values under a policy. Nothing else decides whether results are the same."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

from passlens.runtime.graph.tensor import Array

Mismatch: TypeAlias = Literal["structure", "shape", "type", "not finite", "values"]

SMALLEST_SCALE = 0.01
"""An output of almost zero is what is left when larger numbers cancel, and has their error."""
TOLERANCE_BY_BYTES = {1: 0.25, 2: 2e-2, 4: 1e-4, 8: 1e-9, 16: 1e-9}


@dataclass(frozen=True)
class Policy:
    """How far a float may be off, as a share of its tensor's largest value. All else is exact."""

    least_tolerance: float = 0.0

    def tolerance(self, dtype: np.dtype[Any]) -> float:
        size = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
        return max(TOLERANCE_BY_BYTES[size], self.least_tolerance) if is_float(dtype) else 0.0


@dataclass(frozen=True)
class Difference:
    """How two values differ. The errors are infinite where they cannot be subtracted."""

    kind: Mismatch | None
    """None if the policy allows the difference."""
    description: str = ""
    """Where and how the values differ, to follow the value's name in a sentence."""
    place: tuple[int, ...] = ()
    """The index of the worst element."""
    max_error: float = np.inf
    relative_error: float = np.inf
    """The largest error as a share of the largest expected value."""
    sqnr: float = -np.inf
    """The power of the expected values over that of the errors, in decibels."""

    @property
    def equal(self) -> bool:
        return self.kind is None

    @property
    def severity(self) -> tuple[bool, float]:
        return not self.equal, self.relative_error


_IDENTICAL = Difference(None, max_error=0.0, relative_error=0.0, sqnr=np.inf)


def is_float(dtype: np.dtype[Any]) -> bool:
    try:
        ml_dtypes.finfo(dtype)
    except (TypeError, ValueError):
        return False
    return True


def compare(expected: Any, actual: Any, policy: Policy) -> Difference:
    """NaNs in the same places are equal. A sequence or map differs as its worst member does."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        if expected.keys() != actual.keys():
            return Difference("structure", "has other keys")
        expected, actual = list(expected.values()), [actual[key] for key in expected]
    if isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            return Difference("structure", f"has {len(actual)} members, not {len(expected)}")
        members = (compare(e, a, policy) for e, a in zip(expected, actual, strict=True))
        return max(members, key=lambda member: member.severity, default=_IDENTICAL)
    if any(value is None or isinstance(value, list | dict) for value in (expected, actual)):
        same = expected is actual
        return _IDENTICAL if same else Difference("structure", "is another kind of value")

    want, got = np.asarray(expected), np.asarray(actual)
    strings = want.dtype.kind in "OU" and got.dtype.kind in "OU"
    if want.shape != got.shape or (want.dtype != got.dtype and not strings):
        description = f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        return Difference("type" if want.shape == got.shape else "shape", description)
    if np.array_equal(want, got):
        return _IDENTICAL
    if strings:
        return Difference("values", *_worst_element(want, got, np.asarray(want != got)))
    # A map holds Python's floats, which were float32 in the model.
    dtype = np.dtype(np.float32) if type(expected) is float else want.dtype
    return _compare_numbers(want, got, policy.tolerance(dtype))


@np.errstate(all="ignore")
def _compare_numbers(expected: Array, actual: Array, tolerance: float) -> Difference:
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    want, got = expected.astype(wide), actual.astype(wide)
    same = (expected == actual) | (np.isnan(want) & np.isnan(got))
    errors = np.where(same, 0, np.nan_to_num(np.abs(want - got), nan=np.inf, posinf=np.inf))
    sizes = np.abs(want[np.isfinite(want)])
    if is_float(expected.dtype):  # The lowest float marks masked places, and is no measure.
        sizes = sizes[sizes < float(ml_dtypes.finfo(expected.dtype).max) / 4]
    scale = max(float(sizes.max(initial=0)), SMALLEST_SCALE)
    if tolerance:
        same |= np.isfinite(errors) & (errors <= tolerance * np.fmax(scale, np.abs(want)))
    worst = float(errors.max())
    sqnr = 20 * np.log10(np.linalg.norm(sizes) / np.linalg.norm(errors)) if worst else np.inf
    if same.all():
        return Difference(None, "", (), worst, min(worst / scale, tolerance), float(sqnr))
    description, place = _worst_element(expected, actual, np.where(same, -1, errors))
    description += f" ({np.count_nonzero(~same):,} of {expected.size:,} values differ)"
    kind: Mismatch = "values" if np.isfinite(worst) else "not finite"
    return Difference(kind, description, place, worst, worst / scale, float(sqnr))


def _worst_element(expected: Array, actual: Array, badness: Array) -> tuple[str, tuple[int, ...]]:
    at = tuple(map(int, np.unravel_index(np.argmax(badness), expected.shape)))
    place = f" at {list(at)}" if at else ""
    return f"is {actual[at]!s}{place}, not {expected[at]!s}", at
