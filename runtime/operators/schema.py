"""What an operator's schema says about a node: its defaults, attributes, inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import AttributeProto
from onnx.defs import OpSchema

from passlens.runtime.errors import ModelError, unknown_name
from passlens.runtime.graph.decoding import LIST_FIELDS, ProtoDecoder
from passlens.runtime.graph.encoding import attribute_kind
from passlens.runtime.graph.model import EmptyList, Node
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.operators.registry import find_operator, newest_version, offered_schemas
from passlens.runtime.wording import counted

NEWEST_OPSET = newest_version("")


@lru_cache(maxsize=4096)
def find_schema(op_type: str, version: int, domain: str = "") -> OpSchema | None:
    return find_operator(domain, op_type).schema(version)


def schema_of(node: Node, opsets: Mapping[str, int]) -> OpSchema | None:
    return find_schema(node.op_type, opsets.get(node.domain, 0), node.domain)


def is_extension(node: Node, opsets: Mapping[str, int]) -> bool:
    return find_operator(node.domain, node.op_type).is_extension(opsets.get(node.domain, 0))


def schema_named(op: str, opsets: Mapping[str, int]) -> OpSchema | None:
    """For pages and forms: it may be onnxruntime's. `op` is qualified, as `Node.op` is."""
    domain, _, op_type = op.rpartition(".")
    return find_operator(domain, op_type).documentation(opsets.get(domain, 0))


def first_opset(op_type: str) -> int | None:
    """The opset that brought a standard operator in."""
    return next((v for v in range(1, NEWEST_OPSET + 1) if find_schema(op_type, v)), None)


@lru_cache(maxsize=4096)
def attribute_defaults(op_type: str, version: int, domain: str = "") -> Mapping[str, Any]:
    return defaults_of(find_schema(op_type, version, domain))


def defaults_of(schema: OpSchema | None) -> dict[str, Any]:
    return {
        name: ProtoDecoder().attribute(attribute.default_value)
        for name, attribute in (schema.attributes.items() if schema else ())
        if attribute.default_value.type
    }


def attributes_with_defaults(node: Node, opsets: Mapping[str, int]) -> dict[str, Any]:
    defaults = attribute_defaults(node.op_type, opsets.get(node.domain, 0), node.domain)
    return {**defaults, **node.attributes}


def conform(node: Node, opsets: Mapping[str, int], schema: OpSchema | None = None) -> Node:
    """`node` with its attributes as a file would store them: 2 becomes 2.0 for a float.

    Raises ModelError if the operator, at its opset, cannot take the node's attributes or its
    number of inputs or outputs. Those that are not standard need a `schema` to be checked.
    """
    schema = schema or schema_of(node, opsets)
    if schema is None and not node.domain and not is_extension(node, opsets):
        if since := first_opset(node.op_type):
            raise ModelError(f"{node} needs opset {since}; the model has {opsets.get('', 0)}.")
        standard = (known.name for known in offered_schemas({"": NEWEST_OPSET}))
        raise ModelError(f"{node}: {unknown_name('operator', node.op_type, standard)}")
    attributes = {name: _plain(value) for name, value in node.attributes.items()}
    for name, value in attributes.items():
        members = value if isinstance(value, tuple) else (value,)
        if any(isinstance(member, int) and not -(2**63) <= member < 2**63 for member in members):
            raise ModelError(f'{node}: the attribute "{name}" takes numbers of up to 64 bits.')
    if schema is not None:
        _check_count(node, "input", len(node.inputs), schema.min_input, schema.max_input)
        _check_count(node, "output", len(node.outputs), schema.min_output, schema.max_output)
        declared = schema.attributes
        for name, attribute in declared.items():
            if attribute.required and name not in attributes:
                raise ModelError(f'{node} needs the attribute "{name}".')
        for name, value in attributes.items():
            if name not in declared:
                raise ModelError(f"{node}: {unknown_name('attribute', name, declared)}")
            kind = declared[name].type.value  # type: ignore[attr-defined]
            attributes[name] = _as_kind(node, name, value, kind)
    return replace(node, inputs=(*node.inputs,), outputs=(*node.outputs,), attributes=attributes)


def _check_count(node: Node, what: str, count: int, least: int, most: int) -> None:
    if not least <= count <= most:
        bound = f"at least {least}" if count < least else f"at most {most}"
        raise ModelError(f"{node} has {counted(count, what)}, but takes {bound}.")


def _plain(value: Any) -> Any:
    match value:
        case EmptyList():
            return value
        case list() | tuple() | range():
            return tuple(map(_plain, value))
        case np.ndarray():
            return Tensor.of(value)
        case bool() | np.bool_() | np.integer():
            return int(value)
        case float() | np.floating():
            with np.errstate(over="ignore"):
                return float(np.float32(value))
    return value


def _as_kind(node: Node, name: str, value: Any, kind: Any) -> Any:
    given = attribute_kind(value)
    if kind in LIST_FIELDS and value == ():
        return EmptyList.of(kind)
    if (given, kind) == (AttributeProto.INT, AttributeProto.FLOAT):
        return _plain(float(value))
    if kind == AttributeProto.FLOATS and given in (AttributeProto.INTS, kind):
        return _plain([float(element) for element in value]) if isinstance(value, tuple) else value
    if given != kind:
        wanted = AttributeProto.AttributeType.Name(kind).lower()
        raise ModelError(f'{node}: the attribute "{name}" takes {wanted}, not {value!r}.')
    return value
