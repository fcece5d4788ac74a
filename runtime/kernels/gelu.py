"""Gelu and Erf. NumPy has no erf, so float32 goes through polynomial fits."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.memory_order import flat_pair
from passlens.runtime.kernels.narrow import widened
from passlens.runtime.kernels.registry import Array, kernel

_BLOCK = 32768
"""A chain of passes over this many elements and its temporaries stays in the cache."""
_ZEROS = np.zeros(_BLOCK, np.float32)


def _polynomial(*coefficients: float) -> list[Array]:
    """Arrays of rank 0, which NumPy takes as operands faster than it takes numbers."""
    return [np.array(coefficient, np.float32) for coefficient in coefficients]


# erf(x) = x P(x²) / Q(x²) on [-4, 4], beyond which it is ±1 in float32. A minimax fit, highest
# power first; evaluated in float32 it is within 5e-7.
ERF_P = _polynomial(0.053093556, 7.604672, 103.77907, 1419.0789, 5172.279, 30154.424)
ERF_Q = _polynomial(1.0, 31.683237, 406.39722, 3082.5933, 13491.68, 26723.662)
# The logarithm of the normal distribution's upper tail on [0, 10], fitted in the same way.
LOG_TAIL = _polynomial(
    2.0043357e-05, -0.0005054865, 0.0055025816, -0.036858805, -0.3181253, -0.79790854, -0.6931467
)


@kernel("Erf", since=9, fresh=True)
def erf(x: Array, *, overwrite: bool = False) -> Array:
    return _in_blocks(_erf, x, overwrite)


@kernel("Gelu", since=20, fresh=True)
def gelu(x: Array, *, approximate: str = "none", overwrite: bool = False) -> Array:
    check_choice("approximate", approximate, ("none", "tanh"))
    return _in_blocks(_gelu if approximate == "none" else _gelu_tanh, x, overwrite)


def _in_blocks(function: Callable[[Array, Array], None], x: Array, overwrite: bool) -> Array:
    wide = x.astype(np.float64) if x.dtype.kind in "iu" else widened(x)
    y, source, target = flat_pair(wide, overwrite or wide is not x)
    for at in range(0, x.size, _BLOCK):
        function(source[at : at + _BLOCK], target[at : at + _BLOCK])
    return y.astype(x.dtype, copy=False)


def _horner(coefficients: list[Array], x: Array) -> Array:
    y: Array = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        y += coefficient
        y *= x
    y += coefficients[-1]
    return y


def _erf(x: Array, out: Array) -> None:
    if x.dtype == np.float64:
        out[:] = [math.erf(element) for element in x.tolist()]
        return
    x.clip(-4, 4, out=out)
    square = out * out
    out *= _horner(ERF_P, square)
    out /= _horner(ERF_Q, square)
    out.clip(-1, 1, out=out)


def _gelu(x: Array, out: Array) -> None:
    """x Φ(x) is relu(x) − |x| Φ(−|x|), which unlike 1 + erf keeps its digits for negative x."""
    if x.dtype == np.float64:
        out[:] = [element * math.erfc(-element / math.sqrt(2)) / 2 for element in x.tolist()]
        return
    size = np.abs(x)
    size.clip(0, 10, out=size)
    tail = _horner(LOG_TAIL, size)
    np.exp(tail, tail)
    tail *= size
    np.maximum(x, _ZEROS[: len(x)], out=out)
    out -= tail


def _gelu_tanh(x: Array, out: Array) -> None:
    """(1 + tanh u) / 2 is 1 / (1 + exp(-2u)), and NumPy's exp takes half the time of its tanh."""
    factor = -2 * math.sqrt(2 / math.pi)
    gate = x * x
    gate *= 0.044715 * factor
    gate += factor
    gate *= x
    np.exp(gate, gate)
    gate += 1
    np.divide(x, gate, out)
