"""Reductions and running totals along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from passlens.runtime.kernels.arguments import Integers, along, axis_index, integers
from passlens.runtime.kernels.arithmetic import divide
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import Array, kernel

Axes: TypeAlias = tuple[int, ...]
ReduceFunction: TypeAlias = Callable[[Array, Axes], Any]


def _reduction(
    op_type: str, *, axes_input_since: int = 18
) -> Callable[[ReduceFunction], ReduceFunction]:
    """Register both forms of an operator, given a function that keeps the reduced axes."""

    def register(reducer: ReduceFunction) -> ReduceFunction:
        @kernel(op_type, since=axes_input_since, fresh=True)
        def by_input(
            x: Array,
            axes: Integers | None = None,
            *,
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
        ) -> Array:
            chosen = tuple({axis_index(axis, x.ndim) for axis in integers(axes)})
            if not chosen and not noop_with_empty_axes:
                chosen = tuple(range(x.ndim))
            result = like(reducer(widened(x), chosen), x)
            return result if keepdims else result.squeeze(chosen)

        @kernel(op_type, fresh=True)
        def by_attribute(x: Array, *, axes: Integers = (), keepdims: int = 1) -> Array:
            return by_input(x, axes, keepdims=keepdims)

        return reducer

    return register


@_reduction("ReduceSum", axes_input_since=13)
def _sum(x: Array, axes: Axes) -> Any:
    return np.add.reduce(x, axes, keepdims=True)


@_reduction("ReduceMean")
def _mean(x: Array, axes: Axes) -> Any:
    total, count = _sum(x, axes), math.prod(x.shape[axis] for axis in axes)
    if x.dtype.kind in "iu":
        return divide(total, np.array(max(count, 1), total.dtype))
    return total / max(count, 1)  # The mean of nothing is left open; onnxruntime gives 0.


@_reduction("ReduceProd")
def _product(x: Array, axes: Axes) -> Any:
    return np.multiply.reduce(x, axes, keepdims=True)


@_reduction("ReduceMax")
def _max(x: Array, axes: Axes) -> Any:
    return np.maximum.reduce(x, axes, keepdims=True, initial=_extremes(x.dtype)[0])


@_reduction("ReduceMin")
def _min(x: Array, axes: Axes) -> Any:
    return np.minimum.reduce(x, axes, keepdims=True, initial=_extremes(x.dtype)[1])


def _extremes(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


@_reduction("ReduceL1")
def _l1(x: Array, axes: Axes) -> Any:
    return _sum(np.abs(x), axes)


@_reduction("ReduceSumSquare")
def _sum_square(x: Array, axes: Axes) -> Any:
    return _sum(x * x, axes)


@_reduction("ReduceL2")
def _l2(x: Array, axes: Axes) -> Any:
    return np.sqrt(_sum_square(x.astype(np.float64) if x.dtype.kind in "iu" else x, axes))


@_reduction("ReduceLogSum")
def _log_sum(x: Array, axes: Axes) -> Any:
    return np.log(_sum(x, axes))


@_reduction("ReduceLogSumExp")
def _log_sum_exp(x: Array, axes: Axes) -> Any:
    x = x.astype(np.float64) if x.dtype.kind in "iu" else x
    peak = _max(x, axes)
    shift = np.where(np.isfinite(peak), peak, 0)  # Shifted so that exp cannot overflow.
    return _log_sum(np.exp(x - shift), axes) + shift


def _position(find: Callable[..., Any]) -> Callable[..., Array]:
    def apply(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        x, axis = widened(x), axis_index(axis, x.ndim)
        found = find(np.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return np.asarray(x.shape[axis] - 1 - found if select_last_index else found, np.int64)

    return apply


kernel("ArgMax", fresh=True)(_position(np.argmax))
kernel("ArgMin", fresh=True)(_position(np.argmin))


def _running(ufunc: np.ufunc) -> Callable[..., Array]:
    def apply(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
        at = axis_index(axis.item(), x.ndim)
        source = widened(np.flip(x, at) if reverse else x)
        if exclusive:
            shifted = np.full_like(source, ufunc.identity)
            shifted[along(at, slice(1, None))] = source[along(at, slice(-1))]
            source = shifted
        result = like(ufunc.accumulate(source, at), x)
        return np.flip(result, at) if reverse else result

    return apply


kernel("CumSum", since=11, fresh=True)(_running(np.add))
kernel("CumProd", since=26, fresh=True)(_running(np.multiply))


@kernel("LogCumSumExp", since=29, fresh=True)
def log_cum_sum_exp(x: Array, *, axis: int = 0) -> Array:
    return like(np.logaddexp.accumulate(widened(x), axis_index(axis, x.ndim)), x)
