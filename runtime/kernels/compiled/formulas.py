"""Elementwise functions of float32 vectors, for kernels of their own and for fused epilogues."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.gelu import ERF_P, ERF_Q, LOG_TAIL

_LN2 = math.log(2)
_LN2_HIGH, _LN2_LOW = 0.693359375, _LN2 - 0.693359375
_ROUNDER = 1.5 * 2**23 + 126
"""Adding it rounds a small float to an integer n. The low bits of the sum are then n + 126, which
is the exponent field of the float 2^(n - 1). It is one less because 2^128 is no float."""
# 2^(r + 1) for |r| <= 1/2, highest power first: a minimax fit, within 1e-7.
_TWICE_EXP2 = [0.00265294544, 0.0193430256, 0.111014675, 0.480444842, 1.38629396, 2.0]
_TWICE_EXP = [c / _LN2 ** (5 - at) for at, c in enumerate(_TWICE_EXP2)]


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
    """Results under 1.7e-38 are zero."""
    return bounded_exp(x.code.min(x, 89))


def bounded_exp(x: Value) -> Value:
    """For x up to 89. It is 2^n exp(r), where x = n ln(2) + r."""
    code = x.code
    x = code.max(x, -87.5)
    rounded = code.fma(x, 1 / _LN2, _ROUNDER)
    n = rounded - _ROUNDER
    r = code.fma(n, -_LN2_LOW, code.fma(n, -_LN2_HIGH, x))
    return polynomial(_TWICE_EXP, r) * _half_power(rounded)


def _exp2(x: Value) -> Value:
    """2^x, for x from -126 to 128. Where ln(2) can go into constants, this is the shorter way."""
    rounded = x + _ROUNDER
    return polynomial(_TWICE_EXP2, x - (rounded - _ROUNDER)) * _half_power(rounded)


def _half_power(rounded: Value) -> Value:
    return (rounded.view(np.int32) << 23).view(np.float32)


def log1p(x: Value) -> Value:
    """For finite x >= 0. With 1 + x = 2^n m and m near 1, log m = 2 atanh((m - 1) / (m + 1))."""
    code, whole = x.code, 1 + x
    bits = whole.view(np.int32)
    n = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    m = (bits - (n << 23)).view(np.float32)
    ratio = (m - 1) / (m + 1)
    lost = (x - (whole - 1)) / whole  # What rounding 1 + x has cost, which is all of a tiny x.
    log_m = code.fma(ratio, polynomial([2 / 9, 2 / 7, 2 / 5, 2 / 3, 2], ratio * ratio), lost)
    return code.fma(n.to(np.float32), _LN2, log_m)


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return x / (1 + exp(x * -alpha))


def tanh(x: Value) -> Value:
    """Near zero, where 1 - exp(-2x) would lose its digits, by its series."""
    code, size = x.code, abs(x)
    decay = bounded_exp(size * -2)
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
        factor = -2 * math.sqrt(2 / math.pi) / _LN2
        power = x * code.fma(x * x, 0.044715 * factor, factor)
        return x / (1 + _exp2(code.clamp(power, -126, 128)))
    if approximate != "none":
        raise ValueError("no such approximation")
    size = code.min(abs(x), 10)
    tail = _exp2(polynomial([float(c) / _LN2 for c in LOG_TAIL], size))
    return code.fma(-size, tail, code.max(x, 0))


def softplus(x: Value) -> Value:
    return x.code.max(x, 0) + log1p(bounded_exp(-abs(x)))


def mish(x: Value) -> Value:
    """x tanh(log(1 + e)), where e = exp(x), is x t / (t + 2), where t = e (e + 2)."""
    e = bounded_exp(x.code.min(x, 20))
    t = e * (e + 2)
    return x * (t / (t + 2))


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
    "Mish": mish,
    "Sigmoid": sigmoid,
    "Softplus": softplus,
    "Swish": swish,
    "Tanh": tanh,
    "com.microsoft.Gelu": gelu,
}
"""By operator. Each takes its attributes as keywords."""
