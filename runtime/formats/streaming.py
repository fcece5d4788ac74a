"""Serializing a model without copying its weights.

Protobuf would copy them three times: into bytes, into the message and into its output. So only
the rest of the model goes through protobuf, and the weights are spliced into what it writes. The
result is the same, byte for byte.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from onnx import TensorProto

from passlens.runtime.graph.encoding import encode_model, raw_bytes
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.tensor import Tensor

Pieces: TypeAlias = list[bytes | Tensor]

SMALLEST_SPLICED_BYTES = 2**14


def serialized_pieces(model: Model) -> Iterator[bytes | memoryview]:
    # Stand-ins, because a subgraph or an attribute may hold the same tensor and needs it whole.
    weights = model.graph.initializers
    stand_ins = {name: replace(tensor) for name, tensor in weights.items()}
    large = {t for name, t in stand_ins.items() if name and t.nbytes >= SMALLEST_SPLICED_BYTES}
    spliced: set[Tensor] = set()

    def divert(tensor: Tensor, proto: TensorProto) -> bool:
        is_raw = proto.HasField("raw_data") or not tensor.rest
        if tensor in large and is_raw and tensor.elem_type != TensorProto.STRING:
            spliced.add(tensor)
        return tensor in spliced

    proto = encode_model(replace(model, graph=replace(model.graph, initializers=stand_ins)), divert)
    names = [""] * (len(proto.graph.initializer) - len(weights)) + list(weights)  # Repeats lead.
    initializers: list[Pieces] = [
        _splice(entry, "raw_data", [[weights[name]]])
        if name and stand_ins[name] in spliced
        else [entry.SerializeToString()]
        for name, entry in zip(names, proto.graph.initializer, strict=True)
    ]
    for piece in _splice(proto, "graph", [_splice(proto.graph, "initializer", initializers)]):
        yield raw_bytes(piece) if isinstance(piece, Tensor) else piece


def _splice(message: Any, name: str, members: Sequence[Pieces]) -> Pieces:
    """`message`, which this consumes, with `members` as the content of the field `name`."""
    number = message.DESCRIPTOR.fields_by_name[name].number
    message.ClearField(name)
    whole = message.SerializeToString()
    # Protobuf writes the fields in the order of their numbers.
    for field, _ in message.ListFields():
        if field.number > number:
            message.ClearField(field.name)
    split = message.ByteSize()
    pieces: Pieces = [whole[:split]]
    for member in members:
        size = sum(piece.nbytes if isinstance(piece, Tensor) else len(piece) for piece in member)
        pieces += [_varint(number << 3 | 2) + _varint(size), *member]
    return [*pieces, whole[split:]]


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
