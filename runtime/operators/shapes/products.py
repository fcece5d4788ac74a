"""The shapes and costs of matrix products, attention and recurrent layers."""

from __future__ import annotations

from onnx import TensorProto

from passlens.runtime.operators.registry import cost_rule, shape_rule
from passlens.runtime.operators.shapes.facts import Call, Inferred, UnknownError
from passlens.runtime.operators.shapes.rules import broadcast_shapes, typed
from passlens.runtime.operators.shapes.sizes import Amount, broadcast, floor_divide, product


@shape_rule("MatMul MatMulInteger QLinearMatMul")
def matmul(call: Call) -> Inferred:
    op = call.node.op_type
    a, b = call.shape(0), call.shape(3 if op == "QLinearMatMul" else 1)
    shape = broadcast_shapes([a[:-2], b[:-2]]) + a[-2:-1] + (b[-1:] if len(b) > 1 else [])
    if op == "QLinearMatMul":
        return typed(call.inputs[7].elem_type, shape)
    return typed(TensorProto.INT32, shape) if op == "MatMulInteger" else shape


@cost_rule("MatMul MatMulInteger QLinearMatMul")
def matmul_cost(call: Call) -> Amount:
    return call.result_size() * call.shape()[-1]


@shape_rule("Gemm")
def gemm(call: Call) -> Inferred:
    if len(call.shape(0)) != 2:
        raise UnknownError  # The newest opsets allow other ranks.
    shape = [call.shape(0)[bool(call.get("transA"))], call.shape(1)[not call.get("transB")]]
    call.check_broadcast(2, shape)
    return shape


@cost_rule("Gemm")
def gemm_cost(call: Call) -> Amount:
    return product(call.shape()) * call.shape(1)[not call.get("transB")]


def _einsum_sizes(call: Call) -> tuple[dict[str, Amount], list[Amount]]:
    """The size of each label, and the sizes that the dots stand for."""
    operands = call.get("equation").replace(" ", "").partition("->")[0]
    sizes: dict[str, Amount] = {}
    batches = []
    for position, labels in enumerate(operands.split(",")):
        shape, (head, _, tail) = call.shape(position), labels.partition("...")
        batches.append(shape[len(head) : len(shape) - len(tail)])
        del shape[len(head) : len(shape) - len(tail)]
        for label, size in zip(head + tail, shape, strict=True):
            sizes[label] = broadcast(sizes.get(label, 1), size)
    return sizes, broadcast_shapes(batches)


@shape_rule("Einsum")
def einsum(call: Call) -> Inferred:
    operands, arrow, result = call.get("equation").replace(" ", "").partition("->")
    sizes, batch = _einsum_sizes(call)
    if not arrow:
        result = "..." + "".join(sorted(label for label in sizes if operands.count(label) == 1))
    head, dots, tail = result.partition("...")
    return [*map(sizes.__getitem__, head), *(batch if dots else ()), *map(sizes.__getitem__, tail)]


@cost_rule("Einsum")
def einsum_cost(call: Call) -> Amount:
    """One for each combination of the indices."""
    if len(call.inputs) != 2:
        return 0
    sizes, batch = _einsum_sizes(call)
    return product([*sizes.values(), *batch])


@shape_rule("Attention")
def attention(call: Call) -> Inferred:
    if any(call.node.outputs[3:]):
        raise UnknownError

    def heads(position: int, count: str) -> list[Amount]:
        """As [batch, head, sequence, size]."""
        if len(shape := call.shape(position)) == 4:
            return shape
        return [shape[0], call.get(count), shape[1], floor_divide(shape[2], call.get(count))]

    (batch, count, length, _), size = heads(0, "q_num_heads"), heads(2, "kv_num_heads")[3]
    shape = (
        [batch, count, length, size] if len(call.shape()) == 4 else [batch, length, count * size]
    )
    results = typed(call.inputs[0].elem_type, shape)
    for position in range(1, min(len(call.node.outputs), 3)):
        present = heads(position, "kv_num_heads")
        present[2] += call.shape(position + 3)[2] if call.has(position + 3) else 0
        results += typed(call.inputs[position].elem_type, present)
    return results


@cost_rule("Attention")
def attention_cost(call: Call) -> Amount:
    keys = sum(call.shape(position)[-2] for position in (1, 4) if call.has(position))
    return (product(call.shape()) + call.result_size()) * keys


@cost_rule("RNN GRU LSTM")
def recurrent_cost(call: Call) -> Amount:
    return product(call.shape()[:2]) * (product(call.shape(1)) + product(call.shape(2)))
