"""From the immutable model to protobuf messages."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.decoding import LIST_FIELDS, SINGLE_FIELDS, decode_opsets
from passlens.runtime.graph.model import EmptyList, Function, Graph, Model, Node, Reference, Value
from passlens.runtime.graph.tensor import SparseTensor, Tensor, bits_per_element
from passlens.runtime.graph.value_types import ValueType, type_from_proto, type_to_proto

Divert: TypeAlias = Callable[[Tensor, TensorProto], bool]
"""Sees each tensor and its message; returns True to keep the values out of the message."""

_LIST_KINDS = dict(zip(SINGLE_FIELDS, LIST_FIELDS, strict=True))
_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")


def encode_model(model: Model, divert: Divert | None = None) -> onnx.ModelProto:
    proto = onnx.ModelProto.FromString(model.rest)
    ir_version = max(model.ir_version, 4) if _outgrew_ir3(model) else model.ir_version
    _set(proto, ir_version=ir_version, doc_string=model.doc, producer_name=model.producer)
    _write_opsets(proto, model.opsets)
    for key, value in model.metadata:
        proto.metadata_props.add(key=key, value=value)
    encoder = Encoder(divert, lists_constants=0 < ir_version < 4)
    encoder.graph(model.graph, proto.graph)
    for function in model.functions:
        encoder.function(function, proto.functions.add())
    return proto


def encode_outline(model: Model, largest: int = 1024) -> onnx.ModelProto:
    """The model without the values of tensors over `largest` elements, for onnx's own tools.

    A location that starts with "#" tells onnx that the data is elsewhere in memory.
    """

    def omit(tensor: Tensor, proto: TensorProto) -> bool:
        if tensor.size <= largest and not tensor.unavailable:
            return False
        mark_external(proto, location="#omitted")
        return True

    return encode_model(model, omit)


def encode_node(node: Node) -> onnx.NodeProto:
    proto = onnx.NodeProto()
    Encoder().node(node, proto)
    return proto


def mark_external(proto: TensorProto, **entries: object) -> None:
    for field in (*_DATA_FIELDS, "string_data", "external_data"):
        proto.ClearField(field)
    proto.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        proto.external_data.add(key=key, value=str(value))


def raw_bytes(tensor: Tensor) -> memoryview:
    """The values as ONNX stores them in `raw_data` or in a data file."""
    if bits_per_element(tensor.elem_type) < 8:
        return memoryview(onnx.numpy_helper.from_array(tensor.array).raw_data)
    return np.ascontiguousarray(tensor.array).reshape(-1).view(np.uint8).data


def attribute_kind(value: Any) -> Any:
    """The AttributeProto type that `value` is written as."""
    match value:
        case Reference() | EmptyList():
            return value.kind
        case int():
            return AttributeProto.INT
        case float():
            return AttributeProto.FLOAT
        case str() | bytes():
            return AttributeProto.STRING
        case Tensor():
            return AttributeProto.TENSOR
        case Graph():
            return AttributeProto.GRAPH
        case SparseTensor():
            return AttributeProto.SPARSE_TENSOR
        case tuple():
            kinds = {attribute_kind(element) for element in value} or {AttributeProto.INT}
            if kinds == {AttributeProto.INT, AttributeProto.FLOAT}:
                return AttributeProto.FLOATS
            if len(kinds) == 1 and (kind := kinds.pop()) in _LIST_KINDS:
                return _LIST_KINDS[kind]
        case _ if value is None or isinstance(value, ValueType):
            return AttributeProto.TYPE_PROTO
    raise ModelError(f"An attribute cannot hold {value!r}.")


@dataclass
class Encoder:
    """Each method fills in a message that is already in its place, so weights are copied once."""

    divert: Divert | None = None
    lists_constants: bool = False

    def graph(self, graph: Graph, proto: onnx.GraphProto) -> None:
        proto.MergeFromString(graph.rest)
        _set(proto, name=graph.name, doc_string=graph.doc)
        for node in graph.nodes:
            self.node(node, proto.node.add())
        for name, tensor in graph.initializers.items():
            self.tensor(tensor, entry := proto.initializer.add())
            _set(entry, name=name)
        for name, sparse in graph.sparse_initializers.items():
            self.sparse(sparse, sparse_entry := proto.sparse_initializer.add())
            _set(sparse_entry.values, name=name)
        for value in _with_constants(graph) if self.lists_constants else graph.inputs:
            _write_value(value, proto.input.add())
        for value in graph.outputs:
            _write_value(value, proto.output.add())
        for value in graph.value_info:
            _write_value(value, proto.value_info.add())

    def node(self, node: Node, proto: onnx.NodeProto) -> None:
        docs = {}
        if node.rest:
            proto.MergeFromString(node.rest)
            docs = {attribute.name: attribute.doc_string for attribute in proto.attribute}
            del proto.attribute[:]
        proto.input.extend(node.inputs)
        proto.output.extend(node.outputs)
        _set(proto, op_type=node.op_type, name=node.name, domain=node.domain)
        _set(proto, overload=node.overload, doc_string=node.doc)
        for name, value in node.attributes.items():
            self.attribute(value, proto.attribute.add(name=name, doc_string=docs.get(name)))
        for key, text in node.metadata:
            proto.metadata_props.add(key=key, value=text)

    def attribute(self, value: Any, proto: AttributeProto) -> None:
        proto.type = kind = attribute_kind(value)
        if isinstance(value, Reference):
            proto.ref_attr_name = value.name
        elif isinstance(value, int | float | str | bytes):
            setattr(proto, SINGLE_FIELDS[kind], value.encode() if isinstance(value, str) else value)
        elif kind in SINGLE_FIELDS:
            self._message(value, getattr(proto, SINGLE_FIELDS[kind]))
        elif kind in (AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS):
            elements = (e.encode() if isinstance(e, str) else e for e in value)
            getattr(proto, LIST_FIELDS[kind]).extend(elements)
        else:
            for element in value:
                self._message(element, getattr(proto, LIST_FIELDS[kind]).add())

    def _message(self, value: Any, proto: Any) -> None:
        match value:
            case Tensor():
                self.tensor(value, proto)
            case Graph():
                self.graph(value, proto)
            case SparseTensor():
                self.sparse(value, proto)
            case _:
                proto.CopyFrom(type_to_proto(value))

    def tensor(self, tensor: Tensor, proto: TensorProto) -> None:
        if tensor.rest:
            proto.MergeFromString(tensor.rest)
        else:
            proto.data_type = tensor.elem_type
            proto.dims.extend(tensor.shape)
        if self.divert and self.divert(tensor, proto):
            return
        if tensor.rest and not proto.HasField("raw_data"):
            return  # `rest` holds the values, or the name of the missing file that does.
        if tensor.elem_type == TensorProto.STRING and not tensor.rest:
            proto.string_data.extend(onnx.numpy_helper.from_array(tensor.array).string_data)
        else:
            proto.raw_data = bytes(raw_bytes(tensor))

    def sparse(self, sparse: SparseTensor, proto: onnx.SparseTensorProto) -> None:
        self.tensor(sparse.values, proto.values)
        self.tensor(sparse.indices, proto.indices)
        proto.dims.extend(sparse.shape)

    def function(self, function: Function, proto: onnx.FunctionProto) -> None:
        body = function.body
        proto.MergeFromString(function.rest)
        _set(proto, name=function.name, domain=function.domain)
        _set(proto, overload=function.overload, doc_string=body.doc)
        _write_opsets(proto, function.opsets)
        proto.input.extend(value.name for value in body.inputs)
        proto.output.extend(value.name for value in body.outputs)
        proto.attribute.extend(function.parameters)
        for name, default in function.defaults.items():
            self.attribute(default, proto.attribute_proto.add(name=name))
        for node in body.nodes:
            self.node(node, proto.node.add())
        for value in body.value_info:
            _write_value(value, proto.value_info.add())


def _write_value(value: Value, proto: onnx.ValueInfoProto) -> None:
    proto.MergeFromString(value.rest)
    _set(proto, name=value.name, doc_string=value.doc)
    if type_from_proto(proto.type) != value.type:
        _keep_denotations(proto.type, changed := type_to_proto(value.type))
        proto.type.CopyFrom(changed)


def _keep_denotations(old: onnx.TypeProto, new: onnx.TypeProto) -> None:
    """They say what a value and its axes mean, which holds for as long as it has those axes."""
    if (kind := old.WhichOneof("value")) is None or kind != new.WhichOneof("value"):
        return
    _set(new, denotation=old.denotation)
    was, now = getattr(old, kind), getattr(new, kind)
    if kind in ("sequence_type", "optional_type"):
        _keep_denotations(was.elem_type, now.elem_type)
    elif kind.endswith("tensor_type") and len(was.shape.dim) == len(now.shape.dim):
        for before, after in zip(was.shape.dim, now.shape.dim, strict=True):
            _set(after, denotation=before.denotation)


def _write_opsets(proto: onnx.ModelProto | onnx.FunctionProto, opsets: Mapping[str, int]) -> None:
    if decode_opsets(proto.opset_import) != opsets:
        del proto.opset_import[:]
        for domain, version in opsets.items():
            proto.opset_import.add(domain=domain, version=version)


def _with_constants(graph: Graph) -> list[Value]:
    """The inputs as IR version 3 lists them: the constants too, in the file's order."""
    listed = {value.name: value for value in graph.listed_inputs}
    true_inputs = iter(graph.inputs)
    inputs = []
    for name, value in listed.items():
        if name in graph.initializers:
            actual = graph.initializers[name].type
            inputs.append(value if value.type == actual else Value(name, actual))
        elif following := next(true_inputs, None):
            inputs.append(following)
    inputs += true_inputs
    return inputs + [Value(n, t.type) for n, t in graph.initializers.items() if n not in listed]


def _outgrew_ir3(model: Model) -> bool:
    """IR version 3 has no way to write a default, or a constant local to a subgraph."""
    if not 0 < model.ir_version < 4:
        return False
    if len(model.graph.required_inputs) < len(model.graph.inputs):
        return True
    return any(
        scope and graph.initializers.keys() - {value.name for value in graph.listed_inputs}
        for scope, graph in model.graph.scopes()
    )


def _set(proto: Any, **fields: object) -> None:
    """Set the fields that have a value. Protobuf would record an empty one as present."""
    for name, value in fields.items():
        if value:
            setattr(proto, name, value)
