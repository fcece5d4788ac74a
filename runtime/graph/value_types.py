"""The types of the values that flow through a graph."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import TensorProto, TypeProto

from passlens.runtime.errors import ModelError, unknown_name

Dim: TypeAlias = int | str | None
"""A fixed size, a symbolic name, or None where nothing is known."""
Shape: TypeAlias = tuple[Dim, ...]

ONNX_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items()}
ELEM_NAMES = ONNX_NAMES | {TensorProto.FLOAT: "float32", TensorProto.DOUBLE: "float64"}
_ELEM_TYPES = {
    name: code for names in (ELEM_NAMES, ONNX_NAMES) for code, name in names.items() if code
}


def elem_name(elem_type: int) -> str:
    return ELEM_NAMES.get(elem_type, f"type{elem_type}")


def to_dtype(elem_type: int) -> np.dtype[Any]:
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(elem_type)
    except KeyError:
        raise ModelError(f"ONNX defines no element type number {elem_type}.") from None


def to_elem_type(spec: Any) -> int:
    """ONNX's code for an element type given as a code, a name or a NumPy dtype."""
    if isinstance(spec, int):
        to_dtype(spec)
        return spec
    if isinstance(spec, str):
        if spec.lower() not in _ELEM_TYPES:
            raise unknown_name("element type", spec, _ELEM_TYPES)
        return _ELEM_TYPES[spec.lower()]
    try:
        dtype = np.dtype(spec)
        if dtype.kind in "OSUT":
            return TensorProto.STRING
        return onnx.helper.np_dtype_to_tensor_dtype(
            dtype if dtype.isnative else dtype.newbyteorder()
        )
    except (KeyError, TypeError, ValueError):
        raise ModelError(f"ONNX has no element type for {spec}.") from None


def format_shape(shape: Shape | None) -> str:
    if shape is None:
        return "[...]"
    return "[" + ",".join("?" if dim is None else str(dim) for dim in shape) + "]"


@dataclass(frozen=True, slots=True)
class TensorType:
    elem_type: int
    shape: Shape | None = None
    """None where even the rank is unknown."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return to_dtype(self.elem_type)

    def __str__(self) -> str:
        return elem_name(self.elem_type) + format_shape(self.shape)


@dataclass(frozen=True, slots=True)
class SparseType:
    elem_type: int
    shape: Shape | None = None

    def __str__(self) -> str:
        return f"sparse({TensorType(self.elem_type, self.shape)})"


@dataclass(frozen=True, slots=True)
class SequenceType:
    element: ValueType | None

    def __str__(self) -> str:
        return f"sequence({self.element or '?'})"


@dataclass(frozen=True, slots=True)
class OptionalType:
    element: ValueType | None

    def __str__(self) -> str:
        return f"optional({self.element or '?'})"


@dataclass(frozen=True, slots=True)
class MapType:
    key_type: int
    element: ValueType | None

    def __str__(self) -> str:
        return f"map({elem_name(self.key_type)}, {self.element or '?'})"


@dataclass(frozen=True, slots=True)
class OpaqueType:
    domain: str
    name: str

    def __str__(self) -> str:
        return f"opaque({self.domain}.{self.name})"


ValueType: TypeAlias = TensorType | SparseType | SequenceType | OptionalType | MapType | OpaqueType


def conflict(one: ValueType | None, other: ValueType | None) -> bool:
    """Whether no value can have both types. What either leaves open fits anything."""
    if one is None or other is None:
        return False
    if not isinstance(one, TensorType) or not isinstance(other, TensorType):
        return type(one) is not type(other)
    if one.elem_type and other.elem_type and one.elem_type != other.elem_type:
        return True
    if one.shape is None or other.shape is None:
        return False
    return len(one.shape) != len(other.shape) or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(one.shape, other.shape, strict=True)
    )


def type_from_proto(proto: TypeProto) -> ValueType | None:
    return _parse_type(proto.SerializeToString())


@lru_cache(maxsize=4096)  # A large graph has few distinct types.
def _parse_type(serialized: bytes) -> ValueType | None:
    proto = TypeProto.FromString(serialized)
    match proto.WhichOneof("value"):
        case "tensor_type":
            return TensorType(proto.tensor_type.elem_type, _shape(proto.tensor_type))
        case "sparse_tensor_type":
            return SparseType(proto.sparse_tensor_type.elem_type, _shape(proto.sparse_tensor_type))
        case "sequence_type":
            return SequenceType(type_from_proto(proto.sequence_type.elem_type))
        case "optional_type":
            return OptionalType(type_from_proto(proto.optional_type.elem_type))
        case "map_type":
            return MapType(proto.map_type.key_type, type_from_proto(proto.map_type.value_type))
        case "opaque_type":
            return OpaqueType(str(proto.opaque_type.domain), str(proto.opaque_type.name))
    return None


def _shape(proto: TypeProto.Tensor | TypeProto.SparseTensor) -> Shape | None:
    return tuple(map(_dim, proto.shape.dim)) if proto.HasField("shape") else None


def _dim(proto: onnx.TensorShapeProto.Dimension) -> Dim:
    if proto.HasField("dim_value"):
        # Some exporters write -1 for a size that is not fixed.
        return proto.dim_value if proto.dim_value >= 0 else None
    return str(proto.dim_param) or None


def type_to_proto(value_type: ValueType | None) -> TypeProto:
    match value_type:
        case TensorType(elem_type, shape):
            return onnx.helper.make_tensor_type_proto(elem_type, shape)
        case SparseType(elem_type, shape):
            return onnx.helper.make_sparse_tensor_type_proto(elem_type, shape)
        case SequenceType(element):
            return onnx.helper.make_sequence_type_proto(type_to_proto(element))
        case OptionalType(element):
            return onnx.helper.make_optional_type_proto(type_to_proto(element))
        case MapType(key_type, element):
            return onnx.helper.make_map_type_proto(key_type, type_to_proto(element))
        case OpaqueType(domain, name):
            return TypeProto(opaque_type=TypeProto.Opaque(domain=domain, name=name))
    return TypeProto()
