"""Elementwise arithmetic on two or more tensors, with broadcasting."""

from __future__ import annotations

import numpy as np

from passlens.runtime.kernels.allocation import check_broadcast
from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import Array, kernel


def combine(ufunc: np.ufunc, a: Array, b: Array, overwrite: bool = False) -> Array:
    """`ufunc(a, b)`, in the memory of `a` if that is allowed, has room and saves time."""
    if overwrite and a.size > 64 and a.dtype == b.dtype and np.broadcast(a, b).shape == a.shape:
        ufunc(a, b, out=a)
        return a
    check_broadcast(a, b)
    return np.asarray(ufunc(a, b))


@kernel("Add", since=7, fresh=True)
def add(a: Array, b: Array, *, overwrite: bool = False) -> Array:
    return combine(np.add, a, b, overwrite)


@kernel("Sub", since=7, fresh=True)
def subtract(a: Array, b: Array, *, overwrite: bool = False) -> Array:
    return combine(np.subtract, a, b, overwrite)


@kernel("Mul", since=7, fresh=True)
def multiply(a: Array, b: Array, *, overwrite: bool = False) -> Array:
    return combine(np.multiply, a, b, overwrite)


@kernel("Div", since=7, fresh=True)
def divide(a: Array, b: Array, *, overwrite: bool = False) -> Array:
    if a.dtype.kind not in "iu":
        return combine(np.divide, a, b, overwrite)
    # ONNX rounds toward zero and NumPy rounds down. They agree once the remainder is gone.
    return np.asarray((a - modulo(a, b, fmod=1)) // b)


@kernel("Mod", since=10, fresh=True)
def modulo(a: Array, b: Array, *, fmod: int = 0) -> Array:
    check_choice("fmod", fmod, (0, 1))
    result = combine(np.fmod if fmod else np.remainder, a, b)
    if b.dtype.kind in "iu" and result.size and not b.all():
        raise ValueError("an integer is divided by zero")
    return result


@kernel("Pow", since=7, fresh=True)
def power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind in "iu":
        return _integer_power(base, exponent)
    x = widened(base)
    single = exponent.size == 1 and exponent.ndim <= x.ndim
    if single and exponent.item() in (2, 3):
        result = x * x  # Many times faster than pow, and these are what networks use.
        if exponent.item() == 3:
            result *= x
        return like(result, base)
    if single and exponent.dtype.kind == "f":
        # As a Python number it takes the type of x, and NumPy turns 0.5 into a square root.
        return like(x ** float(exponent.item()), base)
    # An integer exponent keeps its type: rounded to float32, a large odd one would turn even.
    return like(combine(np.power, x, widened(exponent)), base)


def _integer_power(base: Array, exponent: Array) -> Array:
    if exponent.dtype.kind not in "iu":
        return like(combine(np.power, base.astype(np.float64), widened(exponent)), base)
    whole = combine(np.power, base, like(np.abs(exponent), base))
    # 1 / whole rounds to zero unless the base is 1 or -1, when it equals `whole`.
    return like(np.where((exponent < 0) & (np.abs(base) != 1), 0, whole), base)


def _fold(ufunc: np.ufunc, tensors: tuple[Array, ...]) -> Array:
    result = tensors[0] if len(tensors) > 1 else tensors[0].copy(order="K")
    for position, tensor in enumerate(tensors[1:]):
        result = combine(ufunc, result, tensor, overwrite=position > 0)
    return result


@kernel("Sum", since=6, fresh=True)
def total(*tensors: Array) -> Array:
    return _fold(np.add, tensors)


@kernel("Max", since=6, fresh=True)
def maximum(*tensors: Array) -> Array:
    return _fold(np.maximum, tensors)


@kernel("Min", since=6, fresh=True)
def minimum(*tensors: Array) -> Array:
    return _fold(np.minimum, tensors)


@kernel("Mean", since=6, fresh=True)
def mean(*tensors: Array) -> Array:
    return like(total(*map(widened, tensors)) / len(tensors), tensors[0])
