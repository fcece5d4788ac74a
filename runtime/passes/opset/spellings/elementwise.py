"""Activations, comparisons and arithmetic, in simpler arithmetic."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.value_types import elem_name
from passlens.runtime.passes.opset.builder import Builder, CannotSpell
from passlens.runtime.passes.opset.spelling import spelling


def gelu(build: Builder, x: str, *, tanh: bool) -> str:
    if tanh:
        cubic = build("Add", x, build("Mul", build("Mul", build("Mul", x, x), x), 0.044715))
        curve = build("Tanh", build("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = build("Erf", build("Div", x, math.sqrt(2)))
    return build("Mul", build("Mul", x, build("Add", curve, 1.0)), 0.5)


def swish(build: Builder, x: str, alpha: float) -> str:
    return build("Mul", x, build("Sigmoid", x if alpha == 1 else build("Mul", x, alpha)))


@spelling("Gelu")
def spell_out_gelu(build: Builder) -> str:
    """Gelu becomes its formula, with Erf or with Tanh."""
    return gelu(build, build.node.inputs[0], tanh=build.get("approximate") == "tanh")


@spelling("Swish", needs="Mul Sigmoid")
def spell_out_swish(build: Builder) -> str:
    """Swish is x * Sigmoid(alpha * x)."""
    return swish(build, build.node.inputs[0], build.get("alpha"))


@spelling("HardSigmoid", needs="Mul Add Clip")
def spell_out_hard_sigmoid(build: Builder) -> str:
    """HardSigmoid is a line, clipped to between 0 and 1."""
    line = build("Add", build("Mul", build.node.inputs[0], build.get("alpha")), build.get("beta"))
    return build("Clip", line, 0.0, 1.0)


@spelling("Relu", needs="Max")
def spell_out_relu(build: Builder) -> str:
    """Relu is the larger of its input and zero."""
    return build("Max", build.node.inputs[0], 0.0)


@spelling("LeakyRelu PRelu")
def spell_out_leaky_relu(build: Builder) -> str:
    """A leaky Relu is the positive part, plus the slope times the negative part."""
    x, slope = build.inputs(2)
    positive = build("Relu", x)
    negative = build("Min", x, 0.0)
    return build("Add", positive, build("Mul", negative, slope or build.get("alpha")))


@spelling("Clip", needs="Max Min")
def spell_out_clip(build: Builder) -> str:
    """Clip is a Max with its lower bound, then a Min with its upper one."""
    y, low, high = build.inputs(3)
    for op_type, bound in (("Max", low or build.get("min")), ("Min", high or build.get("max"))):
        y = y if bound is None else build(op_type, y, bound)
    return y


@spelling("Max Min")
def spell_out_integer_extreme(build: Builder) -> str | None:
    """The larger or smaller of integers is chosen by a comparison. Floats could hold NaN."""
    if build.dtype.kind not in "iu":
        return None
    test = "Greater" if build.node.op == "Max" else "Less"
    return reduce(lambda a, b: build("Where", build(test, a, b), a, b), build.node.inputs)


@spelling("GreaterOrEqual LessOrEqual", needs="Greater Less Equal Or")
def spell_out_comparison(build: Builder) -> str:
    """`a >= b` is `a > b or a == b`, which unlike `not a < b` is false for NaN."""
    strict = build(build.node.op.removesuffix("OrEqual"), *build.node.inputs)
    return build("Or", strict, build("Equal", *build.node.inputs))


@spelling("Neg", needs="Mul")
def spell_out_neg(build: Builder) -> str:
    """Negating is multiplying by -1."""
    return build("Mul", build.node.inputs[0], -1.0)


@spelling("Reciprocal", needs="Div")
def spell_out_reciprocal(build: Builder) -> str:
    """The reciprocal is 1 / x."""
    return build("Div", 1.0, build.node.inputs[0])


@spelling("Sum Mean")
def spell_out_sum(build: Builder) -> str:
    """A Sum or Mean of several values is a chain of Adds."""
    total = reduce(lambda a, b: build("Add", a, b), build.node.inputs)
    return total if build.node.op == "Sum" else build("Div", total, float(len(build.node.inputs)))


@spelling("Pow")
def spell_out_pow(build: Builder) -> str | None:
    """A square or cube is a product. Otherwise a float and its exponent get one type."""
    x, exponent = build.node.inputs
    power = build.graph.constant(exponent)
    if power is not None and power.shape == () and power in (2, 3):
        return reduce(lambda a, b: build("Mul", a, b), [x] * int(power))
    if build.dtype.kind != "f" or build.type_of(exponent) == build.elem_type:
        return None
    own, wide = build.elem_type, build.working_type()  # float16 would round the exponent.
    is_exact = power is not None and bool(np.all(power.astype(np.float32) == power))
    if build.type_of(exponent) in (TensorProto.INT32, TensorProto.INT64) and not is_exact:
        wide = TensorProto.DOUBLE  # float32 would make a large odd exponent even.
    exponent = build.cast(exponent, build.type_of(exponent), wide)
    return build.cast(build("Pow", build.cast(x, own, wide), exponent), wide, own)


@spelling("CastLike", needs="Cast")
def spell_out_cast_like(build: Builder) -> str:
    """CastLike is a Cast, once the type is known."""
    x, like = build.node.inputs
    return build("Cast", x, to=build.type_of(like), **build.node.attributes)


@spelling("Log1p")
def spell_out_log1p(build: Builder) -> str:
    """Log1p is Log(1 + x), times a factor that undoes the rounding of the sum."""
    (x,) = build.node.inputs
    total = build("Add", x, 1.0)
    rounded = build("Sub", total, 1.0)
    factor = build("Where", build("Equal", rounded, x), 1.0, build("Div", x, rounded))
    return build("Where", build("Equal", total, 1.0), x, build("Mul", build("Log", total), factor))


@spelling("Expm1")
def spell_out_expm1(build: Builder) -> str:
    """Expm1 is Tanh(x / 2) * (Exp(x) + 1), in which nothing cancels near zero."""
    (x,) = build.node.inputs
    return build("Mul", build("Tanh", build("Mul", x, 0.5)), build("Add", build("Exp", x), 1.0))


@spelling("Gemm")
def spell_out_gemm(build: Builder) -> str:
    """Gemm is a MatMul, with its Transposes, factors and Add."""
    return gemm(build)


def gemm(build: Builder) -> str:
    a, b, c = build.inputs(3)
    alpha, beta = build.get("alpha", 1.0), build.get("beta", 1.0)
    if build.dtype.kind in "iu" and (alpha, beta) != (1, 1):
        raise CannotSpell("scales integers")
    a = swap_last_axes(build, a) if build.get("transA") else a
    y = build("MatMul", a, build("Transpose", b, perm=(1, 0)) if build.get("transB") else b)
    y = y if alpha == 1 else build("Mul", y, alpha)
    return build("Add", y, c if beta == 1 else build("Mul", c, beta)) if c and beta else y


def swap_last_axes(build: Builder, x: str) -> str:
    axes = list(range(build.rank(x)))
    return build("Transpose", x, perm=(*axes[:-2], *axes[:-3:-1]))


_NARROW_INTEGERS = ("bool", "int8", "uint8", "int16", "uint16")


@spelling("Add Sub Mul Div ReduceMax ReduceMin Pad MaxPool CumSum")
def compute_in_wider_type(build: Builder) -> str | None:
    """A type that the operator took only later is cast to one that holds all its values."""
    node, narrow = build.node, build.elem_type
    if node.op == "CumSum":
        wide = TensorProto.FLOAT if narrow == TensorProto.FLOAT16 else None
    elif narrow and elem_name(narrow) in _NARROW_INTEGERS and len(node.outputs) == 1:
        wide = TensorProto.FLOAT if node.op == "MaxPool" else TensorProto.INT32
    else:
        wide = None
    if wide is None:
        return None
    inputs = (
        build("Cast", name, to=wide) if name and build.graph.elem_type(name) == narrow else name
        for name in node.inputs
    )
    y = build(node.op, *inputs, **node.attributes)
    if node.op.startswith("Reduce") and 0 in (build.graph.facts(node.inputs[0]).fixed_shape or [0]):
        # An empty reduction gives the end of its type's range.
        limits = None if narrow == TensorProto.BOOL else np.iinfo(build.dtype)
        low, high = (limits.min, limits.max) if limits else (0, 1)
        end = np.array(low if node.op == "ReduceMax" else high, np.int32)
        y = build(node.op.removeprefix("Reduce"), y, end)
    return build("Cast", y, to=narrow)
