"""Low-precision types, which are computed in float32 and rounded once at the end."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from passlens.runtime.graph.tensor import Array

FLOAT8 = frozenset(
    np.dtype(getattr(ml_dtypes, f"float8_{name}"))
    for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
)
NARROW_FLOATS = FLOAT8 | {
    np.dtype(np.float16),
    np.dtype(ml_dtypes.bfloat16),
    np.dtype(ml_dtypes.float8_e8m0fnu),
    np.dtype(ml_dtypes.float6_e2m3fn),
    np.dtype(ml_dtypes.float6_e3m2fn),
    np.dtype(ml_dtypes.float4_e2m1fn),
}
NARROW_INTEGERS = frozenset(
    np.dtype(getattr(ml_dtypes, name)) for name in ("int2", "uint2", "int4", "uint4")
)


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" or dtype in NARROW_INTEGERS


def widened(x: Array) -> Array:
    """`x` as float32 if it is a narrower float, and otherwise as it is."""
    return x.astype(np.float32) if x.dtype in NARROW_FLOATS else x


def like(result: Any, x: Array) -> Array:
    """`result` as an array of the type of `x`."""
    return np.asarray(result).astype(x.dtype, copy=False)
