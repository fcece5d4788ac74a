"""Softmax, LogSoftmax and Hardmax."""

from __future__ import annotations

import math

import numpy as np

from passlens.runtime.kernels.arguments import axis_index, spread_along
from passlens.runtime.kernels.memory_order import sum_along
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import Array, kernel


@kernel("Softmax", since=13, fresh=True)
def softmax(x: Array, *, axis: int = -1, overwrite: bool = False) -> Array:
    weights = _shifted(x, axis, overwrite)
    np.exp(weights, weights)
    weights /= sum_along(weights, axis)
    return weights.astype(x.dtype, copy=False)


@kernel("LogSoftmax", since=13, fresh=True)
def log_softmax(x: Array, *, axis: int = -1, overwrite: bool = False) -> Array:
    logits = _shifted(x, axis, overwrite)
    # The largest weight is exactly 1. Summed with it, the digits of tiny ones would be lost.
    largest = logits == 0
    others = np.where(largest, 0, np.exp(logits)).sum(axis, keepdims=True)
    logits -= np.log1p(others + (largest.sum(axis, logits.dtype, keepdims=True) - 1))
    return logits.astype(x.dtype, copy=False)


def _shifted(x: Array, axis: int, overwrite: bool) -> Array:
    """`x` less its maximum, so that exp cannot overflow."""
    wide = widened(x)
    largest = wide.max(axis_index(axis, x.ndim), keepdims=True, initial=-np.inf)
    shifted: Array = np.subtract(wide, largest, wide if overwrite else None)
    return shifted


@kernel("Softmax", fresh=True)
def softmax_flattened(x: Array, *, axis: int = 1, overwrite: bool = False) -> Array:
    return softmax(_flatten_from(x, axis), overwrite=overwrite).reshape(x.shape)


@kernel("LogSoftmax", fresh=True)
def log_softmax_flattened(x: Array, *, axis: int = 1, overwrite: bool = False) -> Array:
    return log_softmax(_flatten_from(x, axis), overwrite=overwrite).reshape(x.shape)


def _flatten_from(x: Array, axis: int) -> Array:
    """Before opset 13, all the axes from `axis` on count as one."""
    axis = axis_index(axis, x.ndim)
    return x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))


@kernel("Hardmax", since=13, fresh=True)
def hardmax(x: Array, *, axis: int = -1) -> Array:
    positions = spread_along(np.arange(x.shape[axis_index(axis, x.ndim)]), axis, x.ndim)
    return like(widened(x).argmax(axis, keepdims=True) == positions, x) if x.size else x.copy()


@kernel("Hardmax", fresh=True)
def hardmax_flattened(x: Array, *, axis: int = 1) -> Array:
    return hardmax(_flatten_from(x, axis)).reshape(x.shape)
