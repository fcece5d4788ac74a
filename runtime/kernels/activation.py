"""Elementwise activations. Gelu is in gelu.py, and Tanh in unary.py."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.runtime.kernels.arithmetic import multiply
from passlens.runtime.kernels.memory_order import RUN, flat_pair, periodic
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import Array, kernel

_ZEROS = np.zeros(4 * RUN, np.float32)


@kernel("Relu", fresh=True)
def relu(x: Array, *, overwrite: bool = False) -> Array:
    if x.dtype != np.float32 or x.size < RUN:
        return np.asarray(np.maximum(x, x.dtype.type(0)))
    y, source, target = flat_pair(x, overwrite)
    periodic(np.maximum, source, _ZEROS, target)  # Against a scalar, NumPy does not vectorize.
    return y


@kernel("Clip", since=11, fresh=True)
def clip(
    x: Array, low: Array | None = None, high: Array | None = None, *, overwrite: bool = False
) -> Array:
    bounds: list[Any] = [None if bound is None else bound.reshape(()) for bound in (low, high)]
    if x.dtype.kind == "f":  # An omitted bound is the last finite number, so infinity is clipped.
        ends = np.finfo(x.dtype).min, np.finfo(x.dtype).max
        bounds = [end if bound is None else bound for bound, end in zip(bounds, ends, strict=True)]
    elif low is None and high is None:
        return x.copy("K")
    y = x if overwrite else np.empty_like(x)
    return np.asarray(x.clip(*bounds, out=y, casting="unsafe"))


@kernel("Clip", fresh=True)
def clip_by_attributes(
    x: Array, *, min: float = -3.4028235e38, max: float = 3.4028235e38, overwrite: bool = False
) -> Array:
    return clip(x, np.array(min, x.dtype), np.array(max, x.dtype), overwrite=overwrite)


@kernel("Sigmoid", since=6, fresh=True)
def sigmoid(x: Array, *, overwrite: bool = False) -> Array:
    wide = widened(x)
    y = np.asarray(np.negative(wide, out=wide if overwrite and x.ndim else None))
    np.exp(y, out=y)  # If this overflows, the reciprocal is the right answer: zero.
    y += 1
    return like(np.divide(1, y, out=y), x)


@kernel("HardSigmoid", since=6, fresh=True)
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    y = np.asarray(widened(x) * alpha)
    y += beta
    return like(y.clip(0, 1, out=y), x)


@kernel("HardSwish", since=14, fresh=True)
def hard_swish(x: Array) -> Array:
    y = hard_sigmoid(wide := widened(x), alpha=1 / 6)
    y *= wide
    return like(y, x)


@kernel("Swish", since=24, fresh=True)
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    wide = widened(x)
    y = sigmoid(wide * alpha, overwrite=True)
    y *= wide
    return like(y, x)


@kernel("LeakyRelu", since=6, fresh=True)
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    scaled = like(widened(x) * alpha, x)
    if 0 < alpha <= 1:  # The usual case needs no mask, which is the slow part.
        return np.maximum(x, scaled, out=scaled)
    return np.where(x < 0, scaled, x)


@kernel("PRelu", since=7, fresh=True)
def parametric_relu(x: Array, slope: Array) -> Array:
    return np.where(x < 0, multiply(x, slope), x)


@kernel("ThresholdedRelu", since=10, fresh=True)
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(widened(x) > alpha, x, np.zeros((), x.dtype))


@kernel("Elu", since=6, fresh=True)
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return selu(x, alpha=alpha, gamma=1.0)


@kernel("Selu", since=6, fresh=True)
def selu(
    x: Array, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Array:
    wide = widened(x)
    return like(gamma * (np.maximum(wide, 0) + alpha * np.expm1(np.minimum(wide, 0))), x)


@kernel("Celu", since=12, fresh=True)
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    wide = widened(x)
    return like(np.maximum(wide, 0) + np.minimum(alpha * np.expm1(wide / alpha), 0), x)


@kernel("Softplus", fresh=True)
def softplus(x: Array) -> Array:
    wide = widened(x)
    return like(np.maximum(wide, 0) + np.log1p(np.exp(-np.abs(wide))), x)  # Cannot overflow.


@kernel("Softsign", fresh=True)
def softsign(x: Array) -> Array:
    wide = widened(x)
    return like(wide / (1 + np.abs(wide)), x)


@kernel("Mish", since=18, fresh=True)
def mish(x: Array) -> Array:
    wide = widened(x)
    return like(wide * np.tanh(softplus(wide)), x)


@kernel("Shrink", since=9, fresh=True)
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    wide = widened(x)
    return like(np.where(wide < -lambd, wide + bias, np.where(wide > lambd, wide - bias, 0)), x)
