"""Operator families, which give drawn nodes their colours."""

from __future__ import annotations

from passlens.runtime.graph.model import Node
from passlens.runtime.operators.registry import find_operator, register


def family(name: str, ops: str) -> None:
    for op in ops.split():
        register(op).family = name


def family_of(node: Node) -> str:
    """An operator that was given none goes by its name, as if it were a standard one."""
    name = node.op_type
    if given := find_operator(node.domain, name).family or find_operator("", name).family:
        return given
    if name.endswith("Normalization"):
        return "normalization"
    return "reduction" if name.startswith("Reduce") or name.endswith("Pool") else "other"


_MEMBERS = {
    "linear": "Conv ConvTranspose ConvInteger DeformConv QLinearConv Gemm MatMul MatMulInteger "
    "QLinearMatMul Einsum",
    "attention": "Attention MultiHeadAttention RotaryEmbedding LSTM GRU RNN",
    "normalization": "LRN",
    "activation": "Relu LeakyRelu PRelu Elu Celu Selu Gelu Sigmoid HardSigmoid HardSwish Tanh "
    "Softmax LogSoftmax Hardmax Softplus Softsign Mish Swish Clip ThresholdedRelu Shrink",
    "reduction": "ArgMax ArgMin TopK CumSum RoiAlign",
    "elementwise": "Add Sub Mul Div Pow Sqrt Exp Log Erf Neg Abs Reciprocal Floor Ceil Round Sign "
    "Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Min Max Mean Sum Mod Where Equal Less "
    "LessOrEqual Greater GreaterOrEqual And Or Xor Not IsNaN IsInf BitShift BitwiseAnd BitwiseOr "
    "BitwiseXor BitwiseNot",
    "movement": "Reshape Transpose Flatten Squeeze Unsqueeze Concat Split Slice Gather GatherND "
    "GatherElements Scatter ScatterND ScatterElements Expand Tile Pad Resize Upsample Identity "
    "Dropout DepthToSpace SpaceToDepth Trilu Compress NonZero OneHot GridSample",
    "quantization": "Cast CastLike QuantizeLinear DequantizeLinear DynamicQuantizeLinear",
    "control": "If Loop Scan SequenceMap",
    "shape": "Shape Size Constant ConstantOfShape Range",
}
for _name, _ops in _MEMBERS.items():
    family(_name, _ops)
