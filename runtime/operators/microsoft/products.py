"""Fused and quantized matrix products, convolutions and recurrences."""

from __future__ import annotations

from onnx import TensorProto

from passlens.runtime.operators.microsoft.rule import microsoft, operator, sizes, typed_at_least
from passlens.runtime.operators.registry import cost_rule
from passlens.runtime.operators.shapes import products, windows
from passlens.runtime.operators.shapes.facts import Call, Entry, Facts, Inferred, differ
from passlens.runtime.operators.shapes.rules import broadcast_shapes, typed
from passlens.runtime.operators.shapes.sizes import Amount

_MATMULS = "FusedMatMul TransposeMatMul DynamicQuantizeMatMul MatMulIntegerToFloat"


def _operand(call: Call, position: int) -> list[Amount]:
    """The shape of A or B, once it is transposed as the attributes say."""
    shape, letter = call.shape(position), "AB"[position]
    if call.get(f"transBatch{letter}"):
        shape = [*shape[1:-1], shape[0], shape[-1]]
    return shape[:-2] + shape[-2:][::-1] if call.get(f"trans{letter}") else shape


def _product_shape(call: Call) -> list[Entry]:
    a, b = _operand(call, 0), _operand(call, 1)
    if differ(a[-1], inner := b[-2:][0]):
        call.reject(f"multiplies rows of {a[-1]} by columns of {inner}")
    return [*broadcast_shapes([a[:-2], b[:-2]]), *a[-2:-1], *(b[-1:] if len(b) > 1 else [])]


@operator(_MATMULS, "linear")
def matmul(call: Call) -> Inferred:
    floats = call.inputs[2 if call.node.op_type == "MatMulIntegerToFloat" else 0]
    return typed_at_least(floats.elem_type, _product_shape, call)


@operator("MatMulNBits", "linear")
def matmul_n_bits(call: Call) -> Inferred:
    a = call.inputs[0]
    if a.shape and differ(a.shape[-1], call.get("K")):
        call.reject(f"gets rows of {a.shape[-1]}, but its K is {call.get('K')}")
    return typed(a.elem_type, a.shape and (*a.shape[:-1], call.get("N")))


@cost_rule(microsoft(f"{_MATMULS} MatMulNBits FusedGemm QGemm"))
def matmul_cost(call: Call) -> Amount:
    return call.result_size() * _operand(call, 0)[-1]


@operator("FusedGemm QGemm", "linear")
def gemm(call: Call) -> Inferred:
    quantized = call.node.op_type == "QGemm"
    a, b = sizes(call, 0, 2), sizes(call, 3 if quantized else 1, 2)
    shape = [a[bool(call.get("transA"))], b[not call.get("transB")]]
    call.check_broadcast(6 if quantized else 2, shape)
    if not quantized:
        return shape
    return typed(call.inputs[8].elem_type if call.has(8) else TensorProto.FLOAT, shape)


@operator("FusedConv", "linear")
def conv(call: Call) -> Inferred:
    x, weight = call.inputs[:2]
    return [Facts(x.elem_type)] if x.shape is None or weight.shape is None else windows.conv(call)


cost_rule(microsoft("FusedConv"))(windows.conv_cost)


@operator("DynamicQuantizeLSTM", "attention")
def lstm(call: Call) -> Inferred:
    steps, batch, _ = sizes(call, 0, 3)
    directions, hidden, _ = sizes(call, 2, 3)
    state = Facts(call.inputs[0].elem_type, (directions, batch, hidden))
    return [Facts(state.elem_type, (steps, directions, batch, hidden)), state, state]


cost_rule(microsoft("DynamicQuantizeLSTM"))(products.recurrent_cost)
