"""Conversions between element types."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from passlens.runtime.graph.tensor import bits_per_element
from passlens.runtime.graph.value_types import to_dtype, to_elem_type
from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.narrow import FLOAT8, NARROW_INTEGERS, is_integer, widened
from passlens.runtime.kernels.registry import Array, kernel


@kernel("Cast", since=6)
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up", opset: int) -> Array:
    dtype = to_dtype(to)
    if opset < 24 and dtype in FLOAT8 and dtype.name.endswith("fnuz") and x.dtype != object:
        x = np.where(np.isinf(x), np.nan, widened(x))  # Infinity did not saturate to these yet.
    return convert(x, dtype, saturate, round_mode)


@kernel("CastLike", since=15)
def cast_like(
    x: Array, target: Array, *, saturate: int = 1, round_mode: str = "up", opset: int
) -> Array:
    to = to_elem_type(target.dtype)
    return cast(x, to=to, saturate=saturate, round_mode=round_mode, opset=opset)


@kernel("BitCast", since=26)
def bit_cast(x: Array, *, to: int) -> Array:
    if bits_per_element(to) != bits_per_element(to_elem_type(x.dtype)):
        raise ValueError(f"{x.dtype} and {to_dtype(to)} differ in width")
    return x.view(to_dtype(to))


def convert(x: Array, dtype: np.dtype[Any], saturate: int = 1, round_mode: str = "up") -> Array:
    if x.dtype == dtype:
        return x
    if x.dtype.kind in "OU":
        x = _parse(x, dtype)
    x = x.astype(np.int8) if x.dtype in NARROW_INTEGERS else widened(x)
    if dtype.kind == "O":
        return np.array([_format(value) for value in x.flat], object).reshape(x.shape)
    if dtype == ml_dtypes.float8_e8m0fnu:
        return _power_of_two(x, saturate, round_mode)
    if saturate and dtype in FLOAT8:
        largest = float(ml_dtypes.finfo(dtype).max)
        x = np.asarray(np.clip(x, -largest, largest))
    return x.astype(dtype, copy=False)


def _parse(strings: Array, dtype: np.dtype[Any]) -> Array:
    if not is_integer(dtype):
        return np.array([float(text) for text in strings.flat]).reshape(strings.shape)
    # Through a float only where there is a fraction, since that loses digits past 2**53.
    whole = (int(t) if t.strip().lstrip("+-").isdigit() else int(float(t)) for t in strings.flat)
    bits = np.array([number % 2**64 for number in whole], np.uint64)
    return bits.view(np.int64).reshape(strings.shape)


def _format(value: Any) -> str:
    if not isinstance(value, np.floating):
        return str(int(value))
    text = f"{value:.8g}"  # The standard leaves the digits open; these are onnxruntime's.
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(text, text)


def _power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    """float8e8m0 stores only an exponent, biased by 127. The code 255 is NaN."""
    check_choice("round_mode", round_mode, ("up", "down", "nearest"))
    magnitude = np.abs(x.astype(np.float64))
    bounded = np.clip(magnitude, 2.0**-127, 2.0**127)
    fraction, exponent = np.frexp(bounded)  # The fraction is in [0.5, 1).
    carry = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[round_mode]
    invalid = np.isnan(magnitude) if saturate else bounded != magnitude
    codes = np.where(invalid, 255, exponent + 126 + carry)
    return np.asarray(codes.astype(np.uint8).view(ml_dtypes.float8_e8m0fnu))
