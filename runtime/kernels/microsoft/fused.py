"""The Gelu family, and products with a transposition, a scale or an activation fused in."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from passlens.runtime.kernels import activation
from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.convolution import ConvWindow, conv
from passlens.runtime.kernels.gelu import gelu
from passlens.runtime.kernels.linear_algebra import gemm, matmul
from passlens.runtime.kernels.microsoft.domain import microsoft_kernel
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import EVERY_TIME, Array, Once

_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "Relu": (activation.relu, ()),
    "Tanh": (np.tanh, ()),
    "Sigmoid": (activation.sigmoid, ()),
    "Softplus": (activation.softplus, ()),
    "Softsign": (activation.softsign, ()),
    "HardSwish": (activation.hard_swish, ()),
    "Elu": (activation.elu, ("alpha",)),
    "LeakyRelu": (activation.leaky_relu, ("alpha",)),
    "ThresholdedRelu": (activation.thresholded_relu, ("alpha",)),
    "HardSigmoid": (activation.hard_sigmoid, ("alpha", "beta")),
    "Selu": (activation.selu, ("alpha", "gamma")),
    "Clip": (activation.clip_by_attributes, ("min", "max")),
}
"""Each with the names of its parameters, in the order in which FusedConv lists them."""


@microsoft_kernel("Gelu")
def exact_gelu(x: Array, *, overwrite: bool = False) -> Array:
    return gelu(x, overwrite=overwrite)


@microsoft_kernel("BiasGelu")
def bias_gelu(x: Array, bias: Array) -> Array:
    return like(gelu(_biased(x, bias), overwrite=True), x)


@microsoft_kernel("FastGelu")
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return like(gelu(x if bias is None else _biased(x, bias), approximate="tanh"), x)


@microsoft_kernel("QuickGelu")
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return activation.swish(x, alpha=alpha)


def _biased(x: Array, bias: Array) -> Array:
    if not x.ndim or bias.shape != x.shape[-1:]:
        raise ValueError("its bias must be a vector as long as the input's last axis")
    return widened(x) + widened(bias)


@microsoft_kernel("FusedMatMul")
@microsoft_kernel("TransposeMatMul")
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    if (transBatchA or transBatchB) and not a.ndim == b.ndim > 2:
        raise ValueError("to transpose a batch, its operands must have one rank, of 3 or more")
    y = matmul(_operand(a, transBatchA, transA), _operand(b, transBatchB, transB))
    if alpha != 1:
        y *= alpha
    return like(y, a)


def _operand(x: Array, rows_first: int, transposed: int) -> Array:
    x = np.moveaxis(widened(x), 0, -2) if rows_first else widened(x)
    return x.mT if transposed and x.ndim > 1 else x


@microsoft_kernel("FusedGemm")
def fused_gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    once: Once = EVERY_TIME,
) -> Array:
    check_choice("activation", activation, _ACTIVATIONS.keys() - {"Clip"})
    function, names = _ACTIVATIONS[activation]
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB, opset=13, once=once)
    return function(y, **{name: given[name] for name in names if given[name] is not None})


@microsoft_kernel("FusedConv")
def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    window: ConvWindow,
    activation: str = "",
    activation_params: Sequence[float] = (),
    once: Once = EVERY_TIME,
) -> Array:
    y = conv(x, w, bias, window=window, once=once)
    if residual is not None:
        if residual.shape != y.shape:
            raise ValueError(f"its input Z must have the shape of the result, {list(y.shape)}")
        y += residual
    if not activation:
        return y
    check_choice("activation", activation, _ACTIVATIONS)
    function, names = _ACTIVATIONS[activation]
    if len(activation_params) < len(names):
        raise ValueError(f"{activation} needs {' and '.join(names)} in activation_params")
    return function(y, **dict(zip(names, activation_params, strict=False)))
