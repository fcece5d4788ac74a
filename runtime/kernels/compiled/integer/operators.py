"""The operators that multiply bytes, each as a `ByteLayer`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from passlens.runtime.kernels import quantized_products
from passlens.runtime.kernels.compiled.attention import attention
from passlens.runtime.kernels.compiled.integer.conversions import quantize_dynamically
from passlens.runtime.kernels.compiled.integer.finish import (
    FLOATS,
    INTEGERS,
    Finish,
    for_each_column,
)
from passlens.runtime.kernels.compiled.integer.layers import ByteLayer, byte_conv, byte_matmul
from passlens.runtime.kernels.compiled.registry import Prepared, Site, compiled
from passlens.runtime.kernels.convolution import ConvWindow
from passlens.runtime.kernels.microsoft import attention as microsoft
from passlens.runtime.kernels.microsoft import integer_products
from passlens.runtime.kernels.microsoft.attention import HeadAttributes
from passlens.runtime.kernels.registry import Array

_FLOAT = np.dtype(np.float32)


@compiled(quantized_products.matmul_integer, by_value=(3,))
def matmul_integer(
    site: Site,
    a: Array,
    b: Array,
    a_zero_point: Array | None = None,
    b_zero_point: Array | None = None,
) -> Prepared:
    return _sums(byte_matmul(site, a, a_zero_point, b, b_zero_point, INTEGERS))


@compiled(quantized_products.conv_integer, by_value=(3,))
def conv_integer(
    site: Site,
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    *,
    window: ConvWindow,
) -> Prepared:
    return _sums(byte_conv(site, x, x_zero_point, w, w_zero_point, INTEGERS, window=window))


def _sums(layer: ByteLayer) -> Prepared:
    return lambda x, w, zero=None, _=None: layer.run(x, zero, w, None, None, None, None)


@compiled(quantized_products.qlinear_matmul, by_value=(1, 4, 5, 6, 7))
def qlinear_matmul(
    site: Site,
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Prepared:
    layer = byte_matmul(site, a, a_zero_point, b, b_zero_point, Finish.to_bytes(y_zero_point))
    return _scaled(layer, _single(a_scale) * _per_column(b_scale, layer) / _single(y_scale))


@compiled(quantized_products.qlinear_conv, by_value=(1, 4, 5, 6, 7, 8))
def qlinear_conv(
    site: Site,
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Array | None = None,
    *,
    window: ConvWindow,
) -> Prepared:
    finish = Finish.to_bytes(y_zero_point, bias)
    layer = byte_conv(site, x, x_zero_point, w, w_zero_point, finish, window=window)
    return _scaled(layer, _single(x_scale) * _per_column(w_scale, layer) / _single(y_scale))


@compiled(integer_products.quantized_gemm, by_value=(1, 4, 5, 6, 7, 8))
def quantized_gemm(
    site: Site,
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero_point: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Prepared | None:
    if a.ndim != 2 or b.ndim != 2 or (y_scale is None) != (y_zero_point is None):
        return None
    finish = replace(FLOATS if y_zero_point is None else Finish.to_bytes(y_zero_point), offsets=c)
    left = a.T if transA else a
    layer = byte_matmul(site, left, a_zero_point, b, b_zero_point, finish, transposed=bool(transB))
    scales = alpha * _single(a_scale) * _per_column(b_scale, layer)
    run = _scaled(layer, scales if y_scale is None else scales / _single(y_scale))
    return (lambda a, *others: run(a.T, *others)) if transA else run


def _scaled(layer: ByteLayer, scales: Array) -> Prepared:
    """For the operators whose inputs start with x, its scale, its zero point and the weights."""
    if not np.isfinite(scales).all():
        raise ValueError("a scale is not finite")
    scales = np.resize(_per_column(scales, layer), layer.channels)
    bias = np.zeros_like(scales)
    return lambda x, _, zero, w, *__: layer.run(x, zero, w, scales, bias, None, None)


def _single(scale: Array) -> Array:
    return for_each_column(scale, 1, _FLOAT)


def _per_column(scale: Array, layer: ByteLayer) -> Array:
    return for_each_column(scale, layer.columns, _FLOAT)


@compiled(integer_products.matmul_integer_to_float, fuses=True, by_value=(5,))
def matmul_integer_to_float(
    site: Site,
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero_point: Array | None = None,
    b_zero_point: Array | None = None,
    *addends: Array | None,
) -> Prepared:
    layer = byte_matmul(site, a, a_zero_point, b, b_zero_point, FLOATS)
    arrange = layer.sort(addends)
    new_scales: Callable[[], Array] = partial(np.empty_like, _per_column(b_scale, layer))
    _single(a_scale)

    def run(
        a: Array,
        b: Array,
        a_scale: Array,
        b_scale: Array,
        zero_point: Array | None = None,
        _: Array | None = None,
        *addends: Array | None,
    ) -> Array:
        scales = np.multiply(a_scale, b_scale, new_scales())
        return layer.run(a, zero_point, b, scales, *arrange(*addends))

    return run


@compiled(microsoft.quantized_attention, by_value=(7,))
def quantized_attention(site: Site, *inputs: Any, heads: HeadAttributes, outputs: int) -> Prepared:
    def for_projection(*inputs: Any) -> tuple[Any, ...]:
        x, weights, bias, x_scale, scale, _, x_zero_point, zero_point = (*inputs, *[None] * 3)[:8]
        return x, weights, x_scale, scale, x_zero_point, zero_point, bias

    project = matmul_integer_to_float(site, *for_projection(*inputs))
    core = partial(attention, site.cpu)

    def run(*inputs: Any) -> tuple[Array, ...]:
        qkv, (mask, _, _, past) = project(*for_projection(*inputs)), (*inputs, *[None] * 4)[5:9]
        return microsoft.self_attention(qkv, (), mask, past, None, heads, outputs, core)

    return run


@compiled(integer_products.dynamic_quantize_matmul, fuses=True, by_value=(3,))
def dynamic_quantize_matmul(
    site: Site,
    a: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array | None = None,
    *addends: Array | None,
) -> Prepared | None:
    if not (quantize := quantize_dynamically(site, a)):
        return None
    steps, scale, zero_point = quantize(a)
    multiply = matmul_integer_to_float(
        site, steps, b, scale, b_scale, zero_point, b_zero_point, *addends
    )

    def run(a: Array, b: Array, b_scale: Array, *others: Array | None) -> Array:
        steps, scale, zero_point = quantize(a)
        y: Array = multiply(steps, b, scale, b_scale, zero_point, *others)
        return y

    return run
