"""From protobuf messages to the immutable model. Nothing returned keeps a message alive."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import AttributeProto, TensorProto

from passlens.runtime.errors import ModelError, one_line
from passlens.runtime.graph.model import EmptyList, Function, Graph, Model, Node, Reference, Value
from passlens.runtime.graph.tensor import Array, SparseTensor, Tensor, bits_per_element
from passlens.runtime.graph.value_types import TensorType, to_dtype, type_from_proto
from passlens.runtime.limits import NESTING

SINGLE_FIELDS = {
    AttributeProto.INT: "i",
    AttributeProto.FLOAT: "f",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.GRAPH: "g",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.TYPE_PROTO: "tp",
}
LIST_FIELDS = {
    AttributeProto.INTS: "ints",
    AttributeProto.FLOATS: "floats",
    AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.GRAPHS: "graphs",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
    AttributeProto.TYPE_PROTOS: "type_protos",
}
_KINDS = {name: kind for kind, name in (SINGLE_FIELDS | LIST_FIELDS).items()}

_NODE_FIELDS = frozenset(onnx.NodeProto.DESCRIPTOR.fields_by_name) - {"device_configurations"}
_GRAPH_FIELDS = frozenset(onnx.GraphProto.DESCRIPTOR.fields_by_name) - {
    "metadata_props",
    "quantization_annotation",
}
_FUNCTION_FIELDS = frozenset(onnx.FunctionProto.DESCRIPTOR.fields_by_name) - {
    "metadata_props",
    "opset_import",
}
_MODEL_FIELDS = frozenset({"graph", "functions", "doc_string", "producer_name", "metadata_props"})
_TENSOR_FIELDS = [f for f in TensorProto.DESCRIPTOR.fields if f.name != "raw_data"]


FindExternal = Callable[[TensorProto, int], memoryview | str]
"""Gives so many bytes of a tensor that lies in a data file, or the reason why it cannot."""


def _no_data_files(proto: TensorProto, nbytes: int) -> str:
    location = next((entry.value for entry in proto.external_data if entry.key == "location"), "")
    return missing_data_file(str(location))


def missing_data_file(location: str) -> str:
    return f'The weights file "{location}" is missing. Open the model with it alongside.'


def decode_model(proto: onnx.ModelProto, find_external: FindExternal = _no_data_files) -> Model:
    decoder = ProtoDecoder(find_external, lists_constants=0 < proto.ir_version < 4)
    return Model(
        graph=decoder.graph(proto.graph),
        opsets=decode_opsets(proto.opset_import),
        ir_version=proto.ir_version,
        functions=tuple(map(decoder.function, proto.functions)),
        doc=_text(proto.doc_string),
        producer=_text(proto.producer_name),
        metadata=_pairs(proto.metadata_props),
        rest=_rest(proto, _MODEL_FIELDS),
    )


def decode_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


@dataclass
class ProtoDecoder:
    find_external: FindExternal = _no_data_files
    lists_constants: bool = False
    depth: int = 0

    def graph(self, proto: onnx.GraphProto) -> Graph:
        NESTING.check(self.depth, "The nesting of subgraphs")
        self.depth += 1
        nodes = tuple(map(self.node, proto.node))
        self.depth -= 1

        initializers: dict[str, Tensor] = {}
        repeated = []  # Invalid, but kept so that the checker can name them.
        for tensor in proto.initializer:
            if (name := _text(tensor.name)) in initializers:
                repeated.append(tensor)
            else:
                initializers[name] = self.tensor(tensor)

        listed = tuple(map(_value, proto.input))
        constants = initializers if self.lists_constants else {}
        return Graph(
            name=_text(proto.name),
            nodes=nodes,
            inputs=tuple(value for value in listed if value.name not in constants),
            outputs=tuple(map(_value, proto.output)),
            initializers=initializers,
            sparse_initializers={
                _text(sparse.values.name): self.sparse(sparse)
                for sparse in proto.sparse_initializer
            },
            value_info=tuple(map(_value, proto.value_info)),
            doc=_text(proto.doc_string),
            listed_inputs=listed if constants else (),
            rest=_rest(proto, _GRAPH_FIELDS, initializer=repeated),
        )

    def node(self, proto: onnx.NodeProto) -> Node:
        documented = [
            AttributeProto(name=_text(a.name), doc_string=_text(a.doc_string))
            for a in proto.attribute
            if a.HasField("doc_string")
        ]
        domain = _domain(proto.domain)
        spelled = proto.domain if proto.domain and not domain else ""
        return Node(
            op_type=_text(proto.op_type),
            inputs=tuple(map(_text, proto.input)),
            outputs=tuple(map(_text, proto.output)),
            attributes={_text(a.name): self.attribute(a) for a in proto.attribute},
            name=_text(proto.name),
            domain=domain,
            overload=_text(proto.overload),
            doc=_text(proto.doc_string),
            metadata=_pairs(proto.metadata_props),
            rest=_rest(proto, _NODE_FIELDS, attribute=documented, domain=spelled),
        )

    def attribute(self, proto: AttributeProto) -> Any:
        kind = proto.type or _kind_by_field(proto)
        if proto.ref_attr_name:
            return Reference(_text(proto.ref_attr_name), kind)
        if kind in SINGLE_FIELDS:
            return self._element(getattr(proto, SINGLE_FIELDS[kind]))
        return tuple(map(self._element, getattr(proto, LIST_FIELDS[kind]))) or EmptyList.of(kind)

    def _element(self, value: Any) -> Any:
        match value:
            case int() | float():
                return value
            case bytes():
                try:
                    return value.decode()
                except UnicodeDecodeError:
                    return value
            case TensorProto():
                return self.tensor(value)
            case onnx.GraphProto():
                return self.graph(value)
            case onnx.SparseTensorProto():
                return self.sparse(value)
        return type_from_proto(value)

    def tensor(self, proto: TensorProto) -> Tensor:
        elem_type, shape = proto.data_type, tuple(proto.dims)
        subject = f'The tensor "{_text(proto.name)}"'
        if min(shape, default=0) < 0:
            raise ModelError(f"{subject} has a negative size in its shape {list(shape)}.")

        raw: memoryview | bytes | str
        if proto.data_location == TensorProto.EXTERNAL:
            nbytes = (math.prod(shape) * bits_per_element(elem_type) + 7) // 8
            raw = self.find_external(proto, nbytes)
            if isinstance(raw, str):
                return Tensor(elem_type, shape, lambda: np.empty(0), raw, _tensor_rest(proto))
            rest = _tensor_rest(proto, skip=("external_data", "data_location"))
        elif proto.HasField("raw_data"):
            raw, rest = proto.raw_data, _tensor_rest(proto)
        else:
            rest = proto.SerializeToString()
            return Tensor(elem_type, shape, partial(_from_fields, subject, rest), rest=rest)
        return Tensor(
            elem_type, shape, partial(_from_raw, subject, elem_type, shape, raw), rest=rest
        )

    def sparse(self, proto: onnx.SparseTensorProto) -> SparseTensor:
        return SparseTensor(self.tensor(proto.values), self.tensor(proto.indices), (*proto.dims,))

    def function(self, proto: onnx.FunctionProto) -> Function:
        body = Graph(
            name=_text(proto.name),
            nodes=tuple(map(self.node, proto.node)),
            inputs=tuple(Value(_text(name)) for name in proto.input),
            outputs=tuple(Value(_text(name)) for name in proto.output),
            value_info=tuple(map(_value, proto.value_info)),
            doc=_text(proto.doc_string),
        )
        return Function(
            domain=_domain(proto.domain),
            name=body.name,
            body=body,
            opsets=decode_opsets(proto.opset_import),
            parameters=tuple(map(_text, proto.attribute)),
            defaults={_text(a.name): self.attribute(a) for a in proto.attribute_proto},
            overload=_text(proto.overload),
            rest=_rest(proto, _FUNCTION_FIELDS),
        )


def _kind_by_field(proto: AttributeProto) -> Any:
    """The oldest files give no kind, so it is read from the field that is set."""
    present = (_KINDS[field.name] for field, _ in proto.ListFields() if field.name in _KINDS)
    return next(present, AttributeProto.INTS)


def _from_raw(
    subject: str, elem_type: int, shape: tuple[int, ...], raw: memoryview | bytes
) -> Array:
    dtype = to_dtype(elem_type)
    try:
        if bits_per_element(elem_type) < 8:
            packed = TensorProto(data_type=elem_type, dims=shape, raw_data=bytes(raw))
            return onnx.numpy_helper.to_array(packed)
        array = np.frombuffer(raw, dtype).reshape(shape)
    except (ValueError, onnx.checker.ValidationError) as error:
        declared = TensorType(elem_type, shape)
        raise ModelError(f"{subject} does not hold a {declared}: {one_line(error)}") from error
    return array if array.flags.aligned else array.copy()  # BLAS would copy it on every call.


def _from_fields(subject: str, serialized: bytes) -> Array:
    try:
        return onnx.numpy_helper.to_array(TensorProto.FromString(serialized))
    except (KeyError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"{subject} is damaged: {one_line(error)}") from error


def _value(proto: onnx.ValueInfoProto) -> Value:
    rest = _rest(proto, frozenset({"name", "doc_string"}))
    return Value(_text(proto.name), type_from_proto(proto.type), _text(proto.doc_string), rest)


def _rest(proto: Message, modelled: frozenset[str], **extra: Any) -> bytes:
    """The fields outside `modelled`, and those set to "", which protobuf tells from unset."""
    kept = {
        field.name: _text(value) if isinstance(value, bytes) else value
        for field, value in proto.ListFields()
        if field.name not in modelled or (isinstance(value, str) and not value)
    }
    kept.update((name, value) for name, value in extra.items() if value)
    return type(proto)(**kept).SerializeToString() if kept else b""


def _tensor_rest(proto: TensorProto, skip: tuple[str, ...] = ()) -> bytes:
    """Like `_rest`, which would copy the raw bytes merely to list them."""
    kept: dict[str, Any] = {}
    for field in _TENSOR_FIELDS:
        if field.name not in skip and (field.is_repeated or proto.HasField(field.name)):
            value = getattr(proto, field.name)
            kept[field.name] = _text(value) if isinstance(value, bytes) else value
    if kept.get("data_location") != TensorProto.EXTERNAL:
        kept["raw_data"] = b""  # Tells the writer that the values go here.
    return TensorProto(**kept).SerializeToString()


def _pairs(entries: Iterable[onnx.StringStringEntryProto]) -> tuple[tuple[str, str], ...]:
    return tuple((_text(entry.key), _text(entry.value)) for entry in entries)


def _domain(name: str | bytes) -> str:
    return "" if name == "ai.onnx" else _text(name)


def _text(value: str | bytes) -> str:
    """Protobuf hands over a string field as bytes when it is not valid UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")
