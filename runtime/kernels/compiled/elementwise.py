"""Activations, arithmetic and Where. Each is a formula for the loop in broadcast.py."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.kernels import activation, arithmetic, logic
from passlens.runtime.kernels.compiled.broadcast import broadcast, unchanged
from passlens.runtime.kernels.compiled.formulas import (
    FORMULAS,
    Activation,
    exp,
    gelu,
    swish,
    tanh,
)
from passlens.runtime.kernels.compiled.fusion import Group, PlannedGraph, fusion
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.registry import (
    Prepared,
    Site,
    all_float32,
    compiled,
    references,
)
from passlens.runtime.kernels.microsoft import fused
from passlens.runtime.kernels.registry import Array

_FEW = 32768
"""On fewer elements, one call of NumPy is as fast as a launch."""
_LARGEST = float(np.finfo(np.float32).max)


def _activate(site: Site, x: Array, applied: Activation) -> Prepared | None:
    is_one_call = applied.formula in (exp, tanh) or applied == Activation(low=0.0)
    if (is_one_call and x.size < _FEW) or not all_float32(x):
        return None
    return broadcast(site, unchanged, x, activation=applied)


def _by_formula(formula: Callable[..., Value]) -> Callable[..., Prepared | None]:
    def prepare(site: Site, x: Array, **attributes: Any) -> Prepared | None:
        return _activate(site, x, Activation(formula=formula, attributes=tuple(attributes.items())))

    return prepare


for _op, _formula in {**FORMULAS, "Exp": exp}.items():
    compiled(*references(_op))(_by_formula(_formula))


@fusion("Sigmoid")
def gated_by_itself(node: Node, graph: PlannedGraph) -> Group | None:
    """x * Sigmoid(x), which is how most models spell Swish."""
    product = graph.follower(node)
    if not product or product.op != "Mul" or node.attributes or product.attributes:
        return None
    if len(node.inputs) != 1 or sorted(product.inputs) != sorted((*node.inputs, *node.outputs)):
        return None
    return Group((node, product), node, node.inputs, _by_formula(swish))


@compiled(fused.quick_gelu)
def quick_gelu(site: Site, x: Array, *, alpha: float = 1.702) -> Prepared | None:
    return _by_formula(swish)(site, x, alpha=alpha)


@compiled(fused.bias_gelu)
def bias_gelu(site: Site, x: Array, bias: Array, *, approximate: str = "none") -> Prepared | None:
    if not (x.ndim and all_float32(x, bias) and bias.shape == x.shape[-1:]):
        return None
    applied = Activation(formula=gelu, attributes=(("approximate", approximate),))
    return broadcast(site, operator.add, x, bias, activation=applied)


@compiled(fused.fast_gelu)
def fast_gelu(site: Site, x: Array, bias: Array | None = None) -> Prepared | None:
    if bias is not None:
        return bias_gelu(site, x, bias, approximate="tanh")
    run = _by_formula(gelu)(site, x, approximate="tanh")
    return run and (lambda x, _=None: run(x))


@compiled(activation.relu)
def relu(site: Site, x: Array) -> Prepared | None:
    return _activate(site, x, Activation(low=0.0))


@compiled(activation.clip_by_attributes)
def clip_by_attributes(
    site: Site, x: Array, *, min: float = -_LARGEST, max: float = _LARGEST
) -> Prepared | None:
    return _activate(site, x, Activation(min, max)) if min <= max else None


@compiled(activation.clip)
def clip(
    site: Site, x: Array, low: Array | None = None, high: Array | None = None
) -> Prepared | None:
    if not all_float32(low, high) or not site.is_constant(low, high):
        return None
    bounds = {name: b.item() for name, b in (("min", low), ("max", high)) if b is not None}
    run = clip_by_attributes(site, x, **bounds)
    return run and (lambda x, *_: run(x))


@cache
def plus_addends(formula: Callable[..., Value], arity: int) -> Callable[..., Value]:
    """`formula` of the first operands, plus the others. Kept, since it names a variant."""
    return lambda *values: reduce(operator.add, values[arity:], formula(*values[:arity]))


def _arithmetic(
    formula: Callable[[Value, Value], Value], site: Site, a: Array, b: Array, *addends: Array
) -> Prepared | None:
    is_alone = not addends and site.activation == Activation()
    if (is_alone and max(a.size, b.size) < _FEW) or not all_float32(a, b, *addends):
        return None
    return broadcast(site, plus_addends(formula, 2), a, b, *addends)


compiled(arithmetic.add, fuses=True)(partial(_arithmetic, operator.add))
compiled(arithmetic.subtract, fuses=True)(partial(_arithmetic, operator.sub))
compiled(arithmetic.multiply, fuses=True)(partial(_arithmetic, operator.mul))
compiled(arithmetic.divide, fuses=True)(partial(_arithmetic, operator.truediv))


@compiled(activation.parametric_relu)
def parametric_relu(site: Site, x: Array, slope: Array) -> Prepared | None:
    return broadcast(site, _leak, x, slope) if all_float32(x, slope) else None


def _leak(x: Value, slope: Value) -> Value:
    return x.code.select(x < 0, x * slope, x)


@compiled(logic.where)
def where(site: Site, condition: Array, x: Array, y: Array) -> Prepared | None:
    is_large = max(condition.size, x.size, y.size) >= _FEW // 8  # np.where is slow.
    if not (is_large and condition.dtype == bool and all_float32(x, y)):
        return None
    return broadcast(site, _choose, condition, x, y)


def _choose(condition: Value, x: Value, y: Value) -> Value:
    return x.code.select(condition.differs(0), x, y)
