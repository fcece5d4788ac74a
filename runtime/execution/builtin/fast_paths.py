"""Fast paths for float32 arithmetic, which skip the overhead of a kernel call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from passlens.runtime.graph.tensor import Array

UFUNCS: dict[str, np.ufunc] = {
    "Add": np.add,
    "Div": np.divide,
    "Mul": np.multiply,
    "Sub": np.subtract,
}
"""On float32, each of these operators is exactly its ufunc."""

_FLOAT32 = np.dtype(np.float32)


def shortcut(
    ufunc: np.ufunc, kernel: Callable[..., Any], spare_left: bool, spare_right: bool
) -> Callable[[Array, Array], Any]:
    """Where the result has the shape of an operand it cannot be over the memory limit, and it can
    take that operand's place if that is spare. All else goes to `kernel`."""

    def call(left: Array, right: Array) -> Any:
        if left.dtype is _FLOAT32 is right.dtype:
            same = left.shape == right.shape
            if same or _covers(left, right):
                if spare_left:
                    return ufunc(left, right, left)
                return ufunc(left, right, right) if same and spare_right else ufunc(left, right)
            if _covers(right, left):
                return ufunc(left, right, right) if spare_right else ufunc(left, right)
        return kernel(left, right)

    return call


def _covers(large: Array, small: Array) -> bool:
    """Whether broadcasting the two gives the shape of `large`."""
    if small.ndim > large.ndim:
        return False
    tail = large.shape[large.ndim - small.ndim :]
    return tail == small.shape or all(n in (1, m) for n, m in zip(small.shape, tail, strict=True))
