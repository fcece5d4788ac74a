"""Quantized operators: which float operator each stands for, and where its scales are."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from onnx import TensorProto

from passlens.runtime.graph.constants import weights_of
from passlens.runtime.graph.functions import without_calls
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.graph.value_types import ELEM_NAMES, elem_name

NARROW_FLOATS = frozenset(
    code
    for code in ELEM_NAMES
    if elem_name(code).startswith(("float16", "bfloat16", "float8e4", "float8e5", "float4"))
)


class Operand(NamedTuple):
    """The names of a value, and of the scale and zero point that a node uses for it, or ""."""

    data: str
    scale: str = ""
    zero_point: str = ""


@dataclass(frozen=True)
class QuantizedForm:
    """Numbers are input positions, and -1 stands for an input that the operator does not have."""

    float_op: str
    operands: tuple[tuple[int, ...], ...]
    """In the float operator's order: the data, then any scale and zero point."""
    result: tuple[int, ...] = ()
    """The scale and the zero point of the result, if that is quantized."""
    rounds_input: bool = False
    """It quantizes its first input itself, by the range that it finds there."""


_ONE, _TWO = ((0, 1, 2),), ((0, 1, 2), (3, 4, 5))
_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
_TABLES = tuple((at, at + 6, at + 11) for at in range(2, 7))
_FORMS = {
    "QuantizeLinear": QuantizedForm("Identity", ((0,),), (1, 2)),
    "DynamicQuantizeLinear": QuantizedForm("Identity", ((0,),)),
    "DequantizeLinear": QuantizedForm("Identity", _ONE),
    "QLinearConv": QuantizedForm("Conv", (*_TWO, (8,)), (6, 7)),
    "QLinearMatMul": QuantizedForm("MatMul", _TWO, (6, 7)),
    "QGemm": QuantizedForm("Gemm", (*_TWO, (6,)), (7, 8)),
    "QLinearAdd": QuantizedForm("Add", _TWO, (6, 7)),
    "QLinearMul": QuantizedForm("Mul", _TWO, (6, 7)),
    "QLinearWhere": QuantizedForm("Where", ((0,), (1, 2, 3), (4, 5, 6)), (7, 8)),
    **{f"QLinear{op}": QuantizedForm(op, _ONE, (3, 4)) for op in _UNARY},
    "MatMulInteger": QuantizedForm("MatMul", ((0, -1, 2), (1, -1, 3))),
    "ConvInteger": QuantizedForm("Conv", ((0, -1, 2), (1, -1, 3))),
    "MatMulIntegerToFloat": QuantizedForm("MatMul", ((0, 2, 4), (1, 3, 5))),
    "DynamicQuantizeMatMul": QuantizedForm("MatMul", ((0,), (1, 2, 3)), rounds_input=True),
    "DynamicQuantizeLSTM": QuantizedForm(
        "LSTM", ((0,), (1, 8, 9), (2, 10, 11), (3,), (4,), (5,), (6,), (7,)), rounds_input=True
    ),
    "MatMulNBits": QuantizedForm("MatMul", ((0,), (1, 2, 3))),
    "MatMulBnb4": QuantizedForm("MatMul", ((0,), (1, 2))),
    "GatherBlockQuantized": QuantizedForm("Gather", ((0, 2, 3), (1,))),
    "QAttention": QuantizedForm("com.microsoft.Attention", ((0, 3, 6), (1, 4, 7), (2,), (5,))),
    "QEmbedLayerNormalization": QuantizedForm(
        "com.microsoft.EmbedLayerNormalization", ((0,), (1,), *_TABLES, (7,))
    ),
}


def form_of(node: Node) -> QuantizedForm | None:
    if node.domain not in ("", "com.microsoft"):
        return None
    if node.op_type == "QLinearConcat":
        parts = tuple((at, at + 1, at + 2) for at in range(2, len(node.inputs), 3))
        return QuantizedForm("Concat", parts, (0, 1))
    return _FORMS.get(node.op_type)


def operands_of(node: Node) -> list[Operand]:
    """What the float operator would read. For any other node, that is all of its inputs."""
    if not (form := form_of(node)):
        return [Operand(name) for name in node.inputs]
    return [Operand(*(node.input(at) if at >= 0 else "" for at in it)) for it in form.operands]


def result_of(node: Node) -> Operand | None:
    """The node's result, if it is quantized with a scale that the node is given."""
    form = form_of(node)
    if not (form and form.result and node.outputs and node.input(form.result[0])):
        return None
    return Operand(node.outputs[0], *map(node.input, form.result))


def packed_bits(node: Node) -> int:
    """The width of the values in the node's weight, where bytes may hold several. Else 0."""
    packs = node.op_type in ("MatMulNBits", "MatMulBnb4", "GatherBlockQuantized")
    return int(node.attributes.get("bits", 4)) if packs else 0


def narrow_formats(model: Model) -> Counter[str]:
    """The narrow types that a model computes in, each with the weights that it stores in it."""
    found: Counter[str] = Counter()
    graphs = [graph for _, graph in without_calls(model).graph.scopes()]
    weights = {name: tensor for graph in graphs for name, tensor in weights_of(graph).items()}
    for tensor in weights.values():
        if tensor.elem_type in NARROW_FLOATS:
            found[elem_name(tensor.elem_type)] += tensor.size
    for node in (node for graph in graphs for node in graph.nodes):
        if node.op == "Cast" and (to := node.attributes.get("to")) in NARROW_FLOATS:
            found[elem_name(to)] += 0
        if not form_of(node):
            continue
        if node.op_type == "DynamicQuantizeLinear":
            found["int8"] += 0
        for operand in filter(None, (*operands_of(node), result_of(node))):
            typed = weights.get(operand.data) or weights.get(operand.zero_point)
            elem_type = typed.elem_type if typed else TensorProto.UINT8
            if (operand.scale or operand.zero_point) and elem_type != TensorProto.INT32:
                bits = packed_bits(node)
                name = f"int{bits}" if bits else elem_name(elem_type).removeprefix("u")
                found[name] += weights[operand.data].size if operand.data in weights else 0
    for value in model.graph.inputs:
        if (elem_type := getattr(value.type, "elem_type", 0)) in NARROW_FLOATS:
            found[elem_name(elem_type)] += 0
    return found


def is_narrower(model: Model, other: Model) -> bool:
    """Whether `model` looks like `other` quantized, and not like a rewrite at its precision."""
    ours, theirs = narrow_formats(model), narrow_formats(other)
    return any(name not in theirs or count > 2 * theirs[name] for name, count in ours.items())
