"""Summary statistics of a tensor, and its top classes if it holds logits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.results import named_arrays
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import TensorType, format_shape, to_elem_type


@dataclass(frozen=True)
class Summary:
    """The statistics are those of the finite values, and None if there are none."""

    size: int
    nans: int = 0
    infinities: int = 0
    zeros: int = 0
    minimum: float | None = None
    maximum: float | None = None
    mean: float | None = None
    stddev: float | None = None


@dataclass(frozen=True)
class TopClass:
    index: int
    value: float
    probability: float


def arrays_in(value: Any) -> Iterator[Array]:
    """The tensors of a value, which may be a sequence, a map or an empty optional."""
    return iter(named_arrays({"": value}).values())


def describe(value: Any) -> str:
    """The type of a value that a run was given or has produced, even if ONNX has no such type."""
    if isinstance(value, np.ndarray | np.generic):
        try:
            return str(TensorType(to_elem_type(value.dtype), value.shape))
        except PasslensError:
            return f"{value.dtype}{format_shape(value.shape)}"
    if isinstance(value, list | dict):
        return f"{'sequence' if isinstance(value, list) else 'map'} of {len(value)}"
    return "empty optional" if value is None else type(value).__name__


def is_numeric(array: Array) -> bool:
    return array.dtype.kind not in "OSUT"


def as_real(array: Array) -> Array:
    """In a type that NumPy's statistics take. Complex values become their magnitudes."""
    if array.dtype.kind == "c":
        return np.asarray(np.abs(array))
    if array.dtype in (np.float32, np.float64):
        return array
    return array.astype(np.float64 if array.dtype.itemsize > 2 else np.float32)


def finite_values(array: Array) -> Array:
    values = as_real(array).reshape(-1)
    finite = np.isfinite(values)
    return values if finite.all() else values[finite]


def count_non_finite(array: Array) -> tuple[int, int]:
    """How many NaNs and how many infinities there are."""
    if array.dtype.kind in "OSUTbiu":
        return 0, 0
    values = array if array.dtype.kind in "fc" else as_real(array)
    return int(np.isnan(values).sum()), int(np.isinf(values).sum())


def summarize(array: Array) -> Summary:
    if not is_numeric(array):
        return Summary(array.size)
    nans, infinities = count_non_finite(array)
    values = finite_values(array)
    if not values.size:
        return Summary(array.size, nans, infinities)
    with np.errstate(all="ignore"):
        mean, stddev = values.mean(dtype=np.float64), values.std(dtype=np.float64)
    figures = map(float, (values.min(), values.max(), mean, stddev))
    return Summary(array.size, nans, infinities, int((values == 0).sum()), *figures)


def top_classes(scores: Array, count: int = 5) -> list[TopClass]:
    """The largest of a row of scores. Logits go through a softmax; probabilities do not."""
    values = as_real(scores).reshape(-1).astype(np.float64)
    known = np.nan_to_num(values, nan=-np.inf, neginf=-np.inf)
    with np.errstate(all="ignore"):
        if known.min() >= 0 and abs(known.sum() - 1) < 1e-2:
            shares = known
        else:
            shares = np.exp(known - known.max())
            shares /= shares.sum()
    best = np.argsort(-known, kind="stable")[:count]
    return [TopClass(int(at), float(values[at]), float(shares[at])) for at in best]


def preview(value: Any, count: int = 6) -> str:
    """The first few elements of a value."""
    first = next(arrays_in(value), np.zeros(0))
    elements = first.flat[:count]
    rounded = is_numeric(first) and first.dtype.kind not in "biuc"
    shown = [f"{float(x):.6g}" if rounded else str(x)[:40] for x in elements]
    return ", ".join(shown + ["..."] * (first.size > count))
