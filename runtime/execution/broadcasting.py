"""Calling the operators that broadcast: within the memory limit, and in place where possible."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from passlens.runtime.graph.tensor import Array
from passlens.runtime.kernels.budget import SMALL, check_size

ARITHMETIC: dict[str, np.ufunc] = {
    "Add": np.add,
    "Div": np.divide,
    "Mul": np.multiply,
    "Sub": np.subtract,
}
"""On float32, each of these operators is exactly its ufunc."""

_TESTS = ("And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Or", "Xor")
_BITS = ("BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
_OTHERS = ("Max", "Mean", "Min", "Mod", "Pow", "PRelu", "StringConcat", "Sum", "Where")
BROADCASTING = frozenset({*ARITHMETIC, *_TESTS, *_BITS, *_OTHERS})

_FLOAT32 = np.dtype(np.float32)


def limited(op_type: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """`kernel`, refusing first a result that is over the limit: a row and a column can make one."""
    typed_by = 1 if op_type == "Where" else 0

    def call(*inputs: Array) -> Any:
        if math.prod([x.size for x in inputs]) > SMALL:
            shape = np.broadcast_shapes(*[x.shape for x in inputs])
            check_size(shape, bool if op_type in _TESTS else inputs[typed_by].dtype)
        return kernel(*inputs)

    return call


def arithmetic(
    op_type: str, kernel: Callable[..., Any], spare_left: bool, spare_right: bool
) -> Callable[[Array, Array], Any]:
    """`kernel` with a short cut for float32, which writes over an operand that is spare."""
    ufunc, general = ARITHMETIC[op_type], limited(op_type, kernel)

    def call(left: Array, right: Array) -> Any:
        if left.dtype is _FLOAT32 is right.dtype:
            same = left.shape == right.shape
            if same or _covers(left, right):
                if spare_left:
                    return ufunc(left, right, left)
                return ufunc(left, right, right) if same and spare_right else ufunc(left, right)
            if _covers(right, left):
                return ufunc(left, right, right) if spare_right else ufunc(left, right)
        return general(left, right)

    return call


def _covers(large: Array, small: Array) -> bool:
    """Whether broadcasting the two gives the shape of `large`."""
    if small.ndim > large.ndim:
        return False
    tail = large.shape[large.ndim - small.ndim :]
    return tail == small.shape or all(n in (1, m) for n, m in zip(small.shape, tail, strict=True))
