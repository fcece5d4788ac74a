"""onnxruntime's fused and quantized operators, in standard ones."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.tensor import Array
from passlens.runtime.operators.microsoft.rule import microsoft
from passlens.runtime.passes.opset.builder import Builder, CannotSpell
from passlens.runtime.passes.opset.spelling import Spell, Spelling, spelling
from passlens.runtime.passes.opset.spellings.elementwise import gelu, gemm, swish
from passlens.runtime.passes.opset.spellings.forms import dequantize
from passlens.runtime.passes.opset.spellings.normalization import normalize, scale_and_shift


def microsoft_spelling(ops: str) -> Callable[[Spell], Spelling]:
    return spelling(microsoft(ops))


def refuse_if(**features: object) -> None:
    """Each keyword is an input, an output or an attribute that has no spelling."""
    if used := [name for name, value in features.items() if value]:
        raise CannotSpell(f"uses {' and '.join(used)}")


def plus(build: Builder, x: str, *others: str) -> str:
    """The sum, without the operands that are left out."""
    for other in filter(None, others):
        x = build("Add", x, other)
    return x


@microsoft_spelling("Gelu BiasGelu FastGelu QuickGelu")
def spell_out_fused_gelu(build: Builder) -> str:
    """Each of the Gelu family becomes its bias and its formula."""
    x = plus(build, *build.inputs(2))
    if build.node.op_type == "QuickGelu":
        return swish(build, x, build.get("alpha", 1.702))
    return gelu(build, x, tanh=build.node.op_type == "FastGelu")


@microsoft_spelling("FusedMatMul TransposeMatMul")
def spell_out_fused_matmul(build: Builder) -> str:
    """FusedMatMul is a MatMul, with Transposes before it and a factor after."""
    operands = []
    for x, letter in zip(build.node.inputs, "AB", strict=True):
        batch, matrix = build.get(f"transBatch{letter}"), build.get(f"trans{letter}")
        axes = list(range(build.rank(x))) if batch or matrix else []
        axes = [*axes[1:-1], 0, axes[-1]] if batch else axes
        axes = [*axes[:-2], *axes[:-3:-1]] if matrix else axes
        operands.append(build("Transpose", x, perm=axes) if axes else x)
    y, alpha = build("MatMul", *operands), build.get("alpha", 1.0)
    return y if alpha == 1 else build("Mul", y, alpha)


def _without_activation(build: Builder) -> dict[str, object]:
    return {k: v for k, v in build.node.attributes.items() if not k.startswith("activation")}


@microsoft_spelling("FusedGemm")
def spell_out_fused_gemm(build: Builder) -> str:
    """FusedGemm is a Gemm and its activation."""
    given = {name: build.get(f"activation_{name}") for name in ("alpha", "beta", "gamma")}
    parameters = {name: value for name, value in given.items() if value is not None}
    return build(build.get("activation"), gemm(build), **parameters)


@microsoft_spelling("FusedConv")
def spell_out_fused_conv(build: Builder) -> str:
    """FusedConv is a Conv, the Add of a residual, and an activation."""
    *operands, residual = build.inputs(4)
    y = plus(build, build("Conv", *filter(None, operands), **_without_activation(build)), residual)
    activation, parameters = build.get("activation"), build.get("activation_params", ())
    if activation == "Clip":
        return build("Clip", y, *parameters)
    if activation == "HardSwish":
        return build("Mul", y, build("HardSigmoid", y, alpha=1 / 6, beta=0.5))
    named = dict(zip(("alpha", "beta"), parameters, strict=False))
    return build(activation, y, **named) if activation else y


@microsoft_spelling("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def spell_out_skip_layer_norm(build: Builder) -> list[str]:
    """A Skip normalization adds its residual and its bias, and normalizes the sum."""
    refuse_if(mean=build.wants(1), inv_std_var=build.wants(2))
    centered = build.node.op_type == "SkipLayerNormalization"
    x, skip, gamma, fourth, fifth = build.inputs(5)
    beta, bias = (fourth, fifth) if centered else ("", fourth)
    total = plus(build, x, skip, bias)
    y, _, _ = normalize(build, total, [-1], build.get("epsilon", 1e-12), centered=centered)
    return [scale_and_shift(build, y, gamma, beta), "", "", total]


@microsoft_spelling("EmbedLayerNormalization")
def spell_out_embed_layer_norm(build: Builder) -> list[str]:
    """EmbedLayerNormalization sums three embeddings, normalizes them, and counts the mask."""
    ids, segment_ids, words, places, segments, gamma, beta, mask, positions = build.inputs(9)
    build.elem_type = build.type_of(words)
    lookups = (
        (words, ids),
        (places, positions or build.positions(ids, 1)),
        (segments, segment_ids),
    )
    total = plus(build, *(build("Gather", table, rows) for table, rows in lookups if table))
    y, _, _ = normalize(build, total, [-1], build.get("epsilon", 1e-12))
    one = np.array(1, np.int32)
    if mask:
        counted = build("Cast", build("Equal", mask, one), to=TensorProto.INT32)
    else:
        counted = build("Sub", ids, ids)
    lengths = build("ReduceSum", counted, axes=[1], keepdims=0)
    return [scale_and_shift(build, y, gamma, beta), lengths, total]


_BYTES = (TensorProto.INT8, TensorProto.UINT8)


@microsoft_spelling("QuantizeLinear DequantizeLinear")
def standardize_quantization(build: Builder) -> str:
    """onnxruntime's own Q and DQ are the standard ones, which took 16 bits only later."""
    node, (x, scale, zero) = build.node, build.inputs(3)
    stored = build.type_of(x) if node.op_type == "DequantizeLinear" else build.type_of(zero or x)
    per_tensor = build.graph.shape(scale) in ((), (1,))
    narrow = stored in _BYTES or (not zero and node.op_type == "QuantizeLinear")
    if build.graph.opset >= 21 or (narrow and build.type_of(scale) == TensorProto.FLOAT):
        if per_tensor:
            return build(node.op_type, *node.inputs)
        if build.graph.opset >= 13:
            return build(node.op_type, *node.inputs, **node.attributes)
    if node.op_type == "DequantizeLinear":
        return dequantize(build)
    if not per_tensor or stored not in (TensorProto.INT16, TensorProto.UINT16):
        raise CannotSpell("needs a standard QuantizeLinear of a newer opset")
    limits = np.iinfo(np.int16 if stored == TensorProto.INT16 else np.uint16)
    own, wide = build.type_of(x), build.working_type()
    steps = build("Round", build("Div", build.cast(x, own, wide), build.cast(scale, own, wide)))
    shifted = build("Add", steps, build("Cast", zero, to=wide))
    return build("Cast", build("Clip", shifted, float(limits.min), float(limits.max)), to=stored)


@microsoft_spelling(
    "QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearGlobalAveragePool"
)
def spell_out_qlinear(build: Builder) -> str:
    """A QLinear operator is the float one, between DequantizeLinear and QuantizeLinear."""
    refuse_if(channels_last=build.get("channels_last"))
    op_type = build.node.op_type.removeprefix("QLinear")
    *operands, scale, zero = build.inputs(8 if op_type in ("Add", "Mul") else 5)
    triples = (operands[at : at + 3] for at in range(0, len(operands), 3))
    floats = [build("DequantizeLinear", *filter(None, triple)) for triple in triples]
    y = build(op_type, *floats, **({"alpha": a} if (a := build.get("alpha")) is not None else {}))
    return build("QuantizeLinear", y, scale, zero or np.zeros((), build.dtype))


@microsoft_spelling("MatMulIntegerToFloat DynamicQuantizeMatMul")
def spell_out_integer_product(build: Builder) -> str:
    """A quantized product is a MatMulInteger, times the scales of its operands."""
    if build.node.op_type == "DynamicQuantizeMatMul":
        x, b, b_scale, b_zero, bias = build.inputs(5)
        a, a_scale, a_zero = build.several(3, "DynamicQuantizeLinear", x)
    else:
        a, b, a_scale, b_scale, a_zero, b_zero, bias = build.inputs(7)
    own, wide = build.type_of(b_scale), TensorProto.FLOAT  # The sums would overflow float16.
    product = build("Cast", build("MatMulInteger", a, b, a_zero, b_zero), to=wide)
    scale = build("Mul", build.cast(a_scale, own, wide), build.cast(b_scale, own, wide))
    return plus(build, build.cast(build("Mul", product, scale), wide, own), bias)


def _stored(build: Builder, name: str) -> Array:
    if (values := build.graph.constant(name)) is None:
        raise CannotSpell(f'reads "{name}", which is not a constant')
    return values


def _unpacked(packed: Array, bits: int) -> Array:
    """A byte for each value, from the low bits up."""
    values = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
    return np.asarray(values.reshape(*packed.shape[:-1], -1))


@microsoft_spelling("MatMulNBits")
def spell_out_matmul_n_bits(build: Builder) -> str:
    """MatMulNBits is a MatMul by weights that are stored a byte each, and scaled by block."""
    a, b, scales, zero_points, groups, bias = build.inputs(6)
    refuse_if(g_idx=groups, weight_prepacked=build.get("weight_prepacked"))
    if build.get("accuracy_level") == 4:
        raise CannotSpell("rounds its input to int8 (accuracy_level 4), which a MatMul would not")
    bits, rows, columns = build.get("bits", 4), build.get("K"), build.get("N")
    blocks = -(-rows // build.get("block_size"))
    weights = _unpacked(_stored(build, b).reshape(columns, blocks, -1), bits).transpose(1, 2, 0)
    zeros = np.full((1, 1), 2 ** (bits - 1), build.dtype)
    if zero_points:
        zeros = _stored(build, zero_points).reshape(columns, -1)
        zeros = _unpacked(zeros, bits)[:, :blocks] if zeros.dtype == np.uint8 else zeros
    factors = _stored(build, scales).reshape(columns, blocks).T[:, None]
    offsets = zeros.astype(build.dtype).T[:, None]
    blocked = build(
        "Mul", build("Sub", build("Cast", weights, to=build.elem_type), offsets), factors
    )
    matrix = build("Reshape", blocked, [-1, columns])
    matrix = build.slice(matrix, 0, rows, 0) if rows % build.get("block_size") else matrix
    return plus(build, build("MatMul", a, matrix), bias)
