"""Comparisons, Boolean and bitwise operators, and selection by a condition."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.arithmetic import combine
from passlens.runtime.kernels.narrow import widened
from passlens.runtime.kernels.registry import Array, kernel

_UFUNCS: dict[str, tuple[int, np.ufunc]] = {
    "And": (7, np.logical_and),
    "BitwiseAnd": (18, np.bitwise_and),
    "BitwiseOr": (18, np.bitwise_or),
    "BitwiseXor": (18, np.bitwise_xor),
    "Equal": (7, np.equal),
    "Greater": (7, np.greater),
    "GreaterOrEqual": (12, np.greater_equal),
    "Less": (7, np.less),
    "LessOrEqual": (12, np.less_equal),
    "Or": (7, np.logical_or),
    "Xor": (7, np.logical_xor),
}


def _pairwise(ufunc: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda a, b: combine(ufunc, a, b)


for _op_type, (_since, _ufunc) in _UFUNCS.items():
    kernel(_op_type, since=_since, fresh=True)(_pairwise(_ufunc))


@kernel("BitShift", since=11, fresh=True)
def bit_shift(x: Array, amount: Array, *, direction: str) -> Array:
    check_choice("direction", direction, ("LEFT", "RIGHT"))
    return combine(np.left_shift if direction == "LEFT" else np.right_shift, x, amount)


@kernel("Where", since=9, fresh=True)
def where(condition: Array, x: Array, y: Array) -> Array:
    check_allocation(np.broadcast(condition, x, y).shape, x.dtype)
    return np.where(condition, x, y)


@kernel("IsNaN", since=9, fresh=True)
def is_nan(x: Array) -> Array:
    return np.asarray(np.isnan(x))


@kernel("IsInf", since=10, fresh=True)
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    x = widened(x)
    return np.asarray(np.isinf(x) & np.where(x > 0, bool(detect_positive), bool(detect_negative)))
