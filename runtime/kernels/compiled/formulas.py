"""Elementwise functions of float32 vectors, for kernels of their own and for fused epilogues."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.gelu import ERF_P, ERF_Q, LOG_TAIL

_ROUNDER = 1.5 * 2**23
"""Adding it rounds a small float to an integer, which is then the low bits of the sum."""
_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375
# 2 exp(r) for |r| <= ln(2) / 2, highest power first: Taylor's series, within 2e-7.
_TWICE_EXP = [2 / math.factorial(power) for power in range(6, -1, -1)]


@dataclass(frozen=True)
class Activation:
    """What a kernel applies to its result: bounds, or a formula. By default, nothing."""

    low: float = -math.inf
    high: float = math.inf
    formula: Callable[..., Value] | None = None
    attributes: tuple[tuple[str, Any], ...] = ()

    def __call__(self, x: Value) -> Value:
        if self.formula:
            return self.formula(x, **dict(self.attributes))
        return x.code.clamp(x, self.low, self.high)


def polynomial(coefficients: Sequence[Any], x: Value) -> Value:
    """By Horner's rule, with the highest power first."""
    y = x.code.coerce(float(coefficients[0]), x.dtype, x.lanes)
    for coefficient in coefficients[1:]:
        y = x.code.fma(y, x, float(coefficient))
    return y


def exp(x: Value) -> Value:
    """2^n exp(r), where x = n ln(2) + r. Results under 1.7e-38 are zero."""
    code = x.code
    x = code.clamp(x, -87.5, 89)
    shifted = code.fma(x, 1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = code.fma(n, -_LN2_LOW, code.fma(n, -_LN2_HIGH, x))
    half_power = ((shifted.view(np.int32) + 126) << 23).view(np.float32)  # 2^128 is no float.
    return polynomial(_TWICE_EXP, r) * half_power


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return x / (1 + exp(x * -alpha))


def tanh(x: Value) -> Value:
    """Near zero, where 1 - exp(-2x) would lose its digits, by its series."""
    code, size = x.code, abs(x)
    decay = exp(size * -2)
    series = size * polynomial([62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1], size * size)
    return code.math("copysign", code.select(size < 0.3, series, (1 - decay) / (1 + decay)), x)


def erf(x: Value) -> Value:
    x = x.code.clamp(x, -4, 4)
    square = x * x
    return x.code.clamp(x * polynomial(ERF_P, square) / polynomial(ERF_Q, square), -1, 1)


def gelu(x: Value, *, approximate: str = "none") -> Value:
    """As in the reference, which explains both forms."""
    code = x.code
    if approximate == "tanh":
        factor = -2 * math.sqrt(2 / math.pi)
        return x / (1 + exp(x * code.fma(x * x, 0.044715 * factor, factor)))
    if approximate != "none":
        raise ValueError("no such approximation")
    size = code.min(abs(x), 10)
    return code.fma(-size, exp(polynomial(LOG_TAIL, size)), code.max(x, 0))


def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return x.code.clamp(x.code.fma(x, alpha, beta), 0, 1)


def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x, alpha=1 / 6)


def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return x.code.select(x < 0, x * alpha, x)


FORMULAS: dict[str, Callable[..., Value]] = {
    "Erf": erf,
    "Gelu": gelu,
    "HardSigmoid": hard_sigmoid,
    "HardSwish": hard_swish,
    "LeakyRelu": leaky_relu,
    "Sigmoid": sigmoid,
    "Swish": swish,
    "Tanh": tanh,
    "com.microsoft.Gelu": gelu,
}
"""By operator. Each takes its attributes as keywords."""
