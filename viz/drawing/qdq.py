"""Q/DQ marks: quantization drawn on the edges and weights that it rounds, not as nodes.

Only what is sure to round and do nothing else is folded away. A DequantizeLinear whose scale is
not that of its QuantizeLinear is a fault, so both keep their boxes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.operators.same_attribute import same_value
from passlens.viz.drawing.keys import KeyedGraph, node_key
from passlens.viz.labels import tensor_text, type_text

_DOMAINS = ("", "com.microsoft")
_UINT8 = 2


@dataclass(frozen=True)
class QdqMark:
    """A DequantizeLinear, with the QuantizeLinear before it unless its weight is stored rounded."""

    quantize: str | None
    """The key of that node."""
    source: str
    """The value that is rounded."""
    text: str
    """The integer type and the scale."""
    weight: Tensor | None
    """A weight's mark is a line in the boxes that read it. Any other is a label on its edge."""


def qdq_marks(side: KeyedGraph) -> dict[str, QdqMark]:
    """By the key of the DequantizeLinear."""
    found = {
        key: mark
        for key, node in side.by_key.items()
        if _is(node, "DequantizeLinear") and (mark := _mark(side, node))
    }

    def takes_all_readers(quantize: str) -> bool:
        return all(key in found for key in side.readers(side.by_key[quantize].outputs[0]))

    return {key: m for key, m in found.items() if not m.quantize or takes_all_readers(m.quantize)}


def _is(node: Node, op_type: str) -> bool:
    is_whole = len(node.inputs) > 1 and len(node.outputs) == 1
    return node.op_type == op_type and node.domain in _DOMAINS and is_whole


def _mark(side: KeyedGraph, dequantize: Node) -> QdqMark | None:
    if not (grid := _grid(side, dequantize)):
        return None
    scale, zero_point = grid
    source, quantize = dequantize.inputs[0], None
    weight = side.stored(source)
    if weight is None:
        quantize = side.producer(source)
        if not quantize or not _undoes(side, dequantize, quantize):
            return None
        weight = side.stored(source := quantize.inputs[0])
    if weight is not None and not _has_boxes_to_sit_in(side, dequantize.outputs[0]):
        return None
    text = _scale_text(scale, zero_point)
    if quantize:
        stated = quantize.attributes.get("output_dtype")
        elem_type = zero_point.type.elem_type if zero_point else stated
        rounded = TensorType(elem_type if isinstance(elem_type, int) and elem_type else _UINT8)
        text = f"{type_text(rounded, brief=True)} {text}"
    return QdqMark(node_key(quantize) if quantize else None, source, text, weight)


def _grid(side: KeyedGraph, node: Node) -> tuple[Tensor, Tensor | None] | None:
    """The scale and the zero point, if they are constants."""
    scale, *zero_point = [side.stored(name) if name else None for name in node.inputs[1:3]]
    if scale is None or (any(node.inputs[2:3]) and zero_point[0] is None):
        return None
    return scale, zero_point[0] if zero_point else None


def _undoes(side: KeyedGraph, dequantize: Node, quantize: Node) -> bool:
    if not _is(quantize, "QuantizeLinear"):
        return False
    ours, theirs = _grid(side, dequantize), _grid(side, quantize)
    if not ours or not theirs or not all(map(same_value, ours, theirs)):
        return False
    return ours[0].size == 1 or all(
        quantize.attributes.get(name, default) == dequantize.attributes.get(name, default)
        for name, default in (("axis", 1), ("block_size", 0))
    )


def _has_boxes_to_sit_in(side: KeyedGraph, name: str) -> bool:
    readers = side.consumers(name)
    plain = (
        name in node.inputs and node.op_type not in ("QuantizeLinear", "DequantizeLinear")
        for node in readers
    )
    return bool(readers) and name not in side.outputs and all(plain)


def _scale_text(scale: Tensor, zero_point: Tensor | None) -> str:
    if scale.size != 1:
        return f"× {scale.size:,} scales"
    text = f"× {_scalar_text(scale)}"
    if zero_point and not zero_point.unavailable and np.any(zero_point.array):
        text += f", zero {_scalar_text(zero_point)}"
    return text


def _scalar_text(tensor: Tensor) -> str:
    return tensor_text(tensor).strip("[]")
