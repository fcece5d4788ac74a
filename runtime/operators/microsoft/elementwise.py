"""Activations, normalizations, embeddings and the QLinear operators that are not products."""

from __future__ import annotations

from dataclasses import replace

from onnx import TensorProto

from passlens.runtime.operators.microsoft.rule import operator, sizes, typed_at_least
from passlens.runtime.operators.registry import shape_rule
from passlens.runtime.operators.shapes import rules, windows
from passlens.runtime.operators.shapes.facts import Call, Entry, Facts, Inferred
from passlens.runtime.operators.shapes.rules import broadcast_shapes, same_shape, typed

operator("Gelu QuickGelu QLinearLeakyRelu QLinearSigmoid QLinearSoftmax", "activation")(same_shape)
operator("RotaryEmbedding", "attention")(same_shape)


@operator("BiasGelu FastGelu", "activation")
def biased(call: Call) -> Inferred:
    call.check_broadcast(1, call.inputs[0].shape)
    return same_shape(call)


def _statistic(call: Call, axis: int, elem_type: int) -> Facts:
    """A mean or an inverse deviation, over the axes from `axis` on."""
    shape = call.inputs[0].shape
    return Facts(elem_type, shape and shape[:axis] + (1,) * len(shape[axis:]))


@shape_rule("LayerNormalization SimplifiedLayerNormalization")
def layer_normalization(call: Call) -> Inferred | None:
    rules.normalization(call)
    if call.node.op_type == "LayerNormalization" and call.opset >= 17:
        return None
    statistic = _statistic(call, call.get("axis", -1), call.get("stash_type", TensorProto.FLOAT))
    return [*typed(call.inputs[1].elem_type, call.inputs[0].shape), statistic, statistic]


@operator("SkipLayerNormalization SkipSimplifiedLayerNormalization", "normalization")
def skip_normalization(call: Call) -> Inferred:
    x = call.inputs[0]
    for position in range(1, len(call.inputs)):
        call.check_broadcast(position, x.shape)
    y, statistic = Facts(x.elem_type, x.shape), _statistic(call, -1, TensorProto.FLOAT)
    return [y, statistic, statistic, y]


@operator("EmbedLayerNormalization QEmbedLayerNormalization", "normalization")
def embed_normalization(call: Call) -> Inferred:
    batch, tokens = sizes(call, 0, 2)
    floats = call.inputs[8 if call.node.op_type.startswith("Q") else 2].elem_type
    y = Facts(floats, (batch, tokens, sizes(call, 2, 2)[1]))
    return [y, Facts(TensorProto.INT32, (batch,)), y]


@operator("QuantizeLinear", "quantization")
def quantize(call: Call) -> Inferred:
    elem_type = call.inputs[2].elem_type if call.has(2) else TensorProto.UINT8
    return typed(elem_type, call.inputs[0].shape)


@operator("DequantizeLinear", "quantization")
def dequantize(call: Call) -> Inferred:
    return typed(call.inputs[1].elem_type, call.inputs[0].shape)


@operator("QLinearAdd QLinearMul QLinearWhere", "elementwise")
def qlinear_elementwise(call: Call) -> Inferred:
    operands = (0, 1, 4) if call.node.op_type == "QLinearWhere" else (0, 3)

    def shape(call: Call) -> list[Entry]:
        return [*broadcast_shapes(map(call.shape, operands))]

    return typed_at_least(call.inputs[operands[-1]].elem_type, shape, call)


@operator("QLinearConcat", "movement")
def qlinear_concat(call: Call) -> Inferred:
    tensors = replace(call, inputs=call.inputs[2::3])
    return typed_at_least(call.inputs[1].elem_type, rules.concat, tensors)


@operator("QLinearAveragePool QLinearGlobalAveragePool", "reduction")
def qlinear_pool(call: Call) -> Inferred:
    def shape(call: Call) -> list[Entry]:
        x, kernel = call.shape(), call.get("kernel_shape")
        spatial = slice(1, -1) if call.get("channels_last") else slice(2, None)
        y: list[Entry] = list(x)
        y[spatial] = windows.count_windows(call, x[spatial], kernel) if kernel else [1] * len(x[2:])
        return y

    return typed_at_least(call.inputs[0].elem_type, shape, call)


@operator("GatherBlockQuantized", "movement")
def gather_block_quantized(call: Call) -> Inferred:
    def shape(call: Call) -> list[Entry]:
        data, stored = call.shape(), call.inputs[0].elem_type
        if stored == TensorProto.UINT8:
            data[-1] *= 8 // call.get("bits", 4)
        axis = range(len(data))[call.get("gather_axis", 0)]
        return [*data[:axis], *call.shape(1), *data[axis + 1 :]]

    return typed_at_least(call.inputs[2].elem_type, shape, call)
