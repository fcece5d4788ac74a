"""Making a tensor from a description: Constant, ConstantOfShape, Range, EyeLike and OneHot."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import axis_index, integers, spread_along
from passlens.runtime.kernels.narrow import NARROW_FLOATS, like
from passlens.runtime.kernels.registry import Array, kernel


@kernel("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
    value_string: str | None = None,
    value_strings: tuple[str, ...] | None = None,
) -> Array:
    forms: list[tuple[Any, Any]] = [
        *((value, None), (sparse_value, None)),
        *((value_float, np.float32), (value_floats, np.float32)),
        *((value_int, np.int64), (value_ints, np.int64)),
        *((value_string, object), (value_strings, object)),
    ]
    given = [np.asarray(form, dtype) for form, dtype in forms if form is not None]
    if len(given) != 1:
        raise ValueError(f"it needs exactly one value attribute, and has {len(given)}")
    return given[0]


@kernel("ConstantOfShape", since=9, fresh=True)
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    check_allocation(sizes := integers(shape), fill.dtype)
    return np.full(sizes, fill, fill.dtype)


@kernel("Range", since=11, fresh=True)
def arange(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first, end, step = start.item(), limit.item(), delta.item()
    if step == 0 or not math.isfinite((end - first) / step):
        raise ValueError(f"there is no range from {first} to {end} in steps of {step}")
    whole = start.dtype.kind in "iu"
    count = max(-((first - end) // step) if whole else math.ceil((end - first) / step), 0)
    check_allocation([count], start.dtype)
    dtype = to_dtype(stash_type) if start.dtype in NARROW_FLOATS else start.dtype
    return like(np.arange(count, dtype=dtype) * step + first, start)


@kernel("EyeLike", since=9, fresh=True)
def eye_like(x: Array, *, dtype: int = 0, k: int = 0) -> Array:
    if x.ndim != 2:
        raise ValueError("the input must be a matrix")
    return np.eye(x.shape[0], x.shape[1], k, to_dtype(dtype) if dtype else x.dtype)


@kernel("OneHot", since=9, fresh=True)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1, opset: int) -> Array:
    count, rank = int(depth.item()), indices.ndim + 1
    check_allocation([*indices.shape, count], values.dtype)
    hot = np.expand_dims(indices.astype(np.int64), axis_index(axis, rank))
    if opset >= 11:
        hot = np.where(hot < 0, hot + count, hot)
    classes = spread_along(np.arange(count), axis, rank)
    off, on = values.reshape(2, 1)
    return np.where(hot == classes, on, off)
