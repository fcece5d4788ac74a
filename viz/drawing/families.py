"""Operator families, which give the boxes their colours."""

from __future__ import annotations

from typing import NamedTuple


class Family(NamedTuple):
    """Strong reds, greens and ambers are left to the marks of change."""

    label: str
    hue: int
    saturation: int


FAMILIES = {
    "linear": Family("Convolution, matrix product", 217, 85),
    "attention": Family("Attention, recurrent", 284, 62),
    "normalization": Family("Normalization", 254, 72),
    "activation": Family("Activation", 316, 60),
    "reduction": Family("Pooling, reduction", 186, 62),
    "elementwise": Family("Elementwise", 36, 42),
    "movement": Family("Data movement", 205, 30),
    "quantization": Family("Quantization, cast", 75, 34),
    "control": Family("Control flow, function", 234, 55),
    "shape": Family("Shape arithmetic, constant", 220, 6),
    "other": Family("Other", 20, 12),
}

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
_FAMILY_OF = {op: family for family, ops in _MEMBERS.items() for op in ops.split()}


def family_of(op_type: str) -> str:
    if op_type in _FAMILY_OF:
        return _FAMILY_OF[op_type]
    if op_type.endswith("Normalization"):
        return "normalization"
    return "reduction" if op_type.startswith("Reduce") or op_type.endswith("Pool") else "other"
