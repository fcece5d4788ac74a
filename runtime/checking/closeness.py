"""Whether two results are the same but for rounding."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import ml_dtypes
import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.graph.tensor import Array

DEEP = 50
"""From this many nodes on, rounding errors build up."""
SMALLEST_SCALE = 0.01
"""An output of almost zero is what is left when larger numbers cancel, and has their error."""

_BY_ITEMSIZE = {1: 0.25, 2: 2e-2, 4: 1e-4, 8: 1e-9, 16: 1e-9}
_floors: WeakKeyDictionary[Model, float] = WeakKeyDictionary()


@dataclass(frozen=True)
class Difference:
    equal: bool
    max_error: float = 0.0
    relative_error: float = 0.0
    """The largest error as a share of the largest expected value."""
    description: str = ""
    """Where and how the values differ, to follow the value's name in a sentence."""


def is_float(dtype: np.dtype[Any]) -> bool:
    try:
        ml_dtypes.finfo(dtype)
    except (TypeError, ValueError):
        return False
    return True


def tolerance_for(model: Model, dtype: Any) -> float:
    """How far, relative to its largest value, rounding can move a result of `model`."""
    dtype = np.dtype(dtype)
    if not is_float(dtype):
        return 0.0
    if (floor := _floors.get(model)) is None:
        floor = _floors[model] = _rounding_floor(model)
    return max(_type_tolerance(dtype), floor)


def compare_computed(model: Model, expected: Any, actual: Any) -> Difference:
    """Compare at the tolerance for `expected`, a value that `model` computed."""
    first = expected[0] if isinstance(expected, list) and expected else expected
    # A map holds Python's floats, which were float32 in the model.
    dtype = first.dtype if isinstance(first, np.ndarray) else np.float32
    return compare_values(expected, actual, tolerance_for(model, dtype))


def compare_values(expected: Any, actual: Any, tolerance: float | None = None) -> Difference:
    """Floats may differ by `tolerance` times the largest value; all else must be exact.

    NaNs in the same places are equal. Sequences, maps and optionals are compared by member.
    """
    if isinstance(expected, dict) and isinstance(actual, dict):
        if expected.keys() != actual.keys():
            return _mismatch("has other keys")
        expected, actual = list(expected.values()), [actual[key] for key in expected]
    if isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            return _mismatch(f"has {len(actual)} members, not {len(expected)}")
        members = [compare_values(e, a, tolerance) for e, a in zip(expected, actual, strict=True)]
        return max(members, key=lambda d: (not d.equal, d.relative_error), default=Difference(True))
    if any(value is None or isinstance(value, list | dict) for value in (expected, actual)):
        return Difference(True) if expected is actual else _mismatch("is another kind of value")
    return _compare_arrays(np.asarray(expected), np.asarray(actual), tolerance)


def _compare_arrays(expected: Array, actual: Array, tolerance: float | None) -> Difference:
    strings = expected.dtype.kind in "OU" and actual.dtype.kind in "OU"
    if expected.shape != actual.shape or (expected.dtype != actual.dtype and not strings):
        return _mismatch(
            f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
        )
    if np.array_equal(expected, actual):
        return Difference(True)
    if strings:
        return _mismatch(_describe(expected, actual, np.asarray(expected != actual)))

    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    want, got = expected.astype(wide), actual.astype(wide)
    same = (expected == actual) | (np.isnan(want) & np.isnan(got))
    with np.errstate(all="ignore"):
        errors = np.where(same, 0, np.nan_to_num(np.abs(want - got), nan=np.inf, posinf=np.inf))
    sizes = np.abs(want[np.isfinite(want)])
    if is_float(expected.dtype):  # The lowest float marks masked places, and is no measure.
        sizes = sizes[sizes < float(ml_dtypes.finfo(expected.dtype).max) / 4]
    scale = max(float(sizes.max(initial=0)), SMALLEST_SCALE)
    if is_float(expected.dtype):
        allowed = _type_tolerance(expected.dtype) if tolerance is None else tolerance
        same |= np.isfinite(errors) & (errors <= allowed * np.fmax(scale, np.abs(want)))
    worst = float(errors.max())
    if same.all():
        return Difference(True, worst, min(worst / scale, allowed))
    description = _describe(expected, actual, np.where(same, -1, errors))
    counted = f"{description} ({np.count_nonzero(~same):,} of {expected.size:,} values differ)"
    return Difference(False, worst, worst / scale, counted)


def _describe(expected: Array, actual: Array, badness: Array) -> str:
    at = np.unravel_index(np.argmax(badness), expected.shape)
    place = f" at {[int(index) for index in at]}" if at else ""
    return f"is {actual[at]!s}{place}, not {expected[at]!s}"


def _mismatch(description: str) -> Difference:
    return Difference(False, np.inf, np.inf, description)


def _type_tolerance(dtype: np.dtype[Any]) -> float:
    return _BY_ITEMSIZE[dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize]


def _rounding_floor(model: Model) -> float:
    counts = model.op_counts()
    if counts.total() >= DEEP and (counts["DynamicQuantizeLinear"] or counts["QuantizeLinear"]):
        return 5e-2  # A last-bit error can flip a whole quantization step.
    halves = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    if any(tensor.elem_type in halves for tensor in stored_tensors(model)):
        return _BY_ITEMSIZE[2]
    return 1e-3 if counts.total() >= DEEP else 0.0
