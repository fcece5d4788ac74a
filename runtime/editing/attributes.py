"""Form fields for an operator's attributes, and their conversion to and from text."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.encoding import attribute_kind
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import ELEM_NAMES, to_elem_type
from passlens.runtime.operators.enumerations import ELEMENT_TYPE_ATTRIBUTES, enumerations
from passlens.runtime.operators.registry import offered_schemas
from passlens.runtime.operators.schema import defaults_of, schema_named

_SCALARS: dict[str, type] = {"int": int, "float": float, "string": str}
_TYPE_NAMES = (str, np.dtype, type)


@dataclass(frozen=True)
class Field:
    """One attribute in a form. `text` is empty where the node does not set it."""

    name: str
    kind: str
    """As ONNX names it: "int", "floats", "graph" and so on."""
    text: str
    default: str = ""
    required: bool = False
    help: str = ""
    choices: tuple[str, ...] = ()
    """The names that it takes, if it is an enumeration."""

    @property
    def typeable(self) -> bool:
        return self.kind.removesuffix("s") in _SCALARS

    def parse(self, text: str) -> Any:
        """The value that `text` stands for; None for no text, which unsets the attribute."""
        if not text.strip():
            return None
        if self.choices and not text.strip().isdecimal():
            return text.strip()
        scalar = _SCALARS[self.kind.removesuffix("s")]
        try:
            if not self.kind.endswith("s"):
                return scalar(text)
            if scalar is str and text.lstrip().startswith("["):
                return [str(element) for element in json.loads(text)]
            pieces = re.split(r"[,\s]+", text.strip().strip("[]()"))
            return [scalar(piece) for piece in pieces if piece]
        except (ValueError, RecursionError):
            wanted = {"int": "a whole number", "float": "a number", "ints": "whole numbers"}
            raise ModelError(
                f'The attribute "{self.name}" takes {wanted.get(self.kind, self.kind)}, '
                f'not "{text}".'
            ) from None


def operator_names(model: Model) -> list[str]:
    """The operators that the model's opsets offer, and those that it calls already."""
    names = {f"{s.domain}.{s.name}".lstrip(".") for s in offered_schemas(model.opsets)}
    return sorted(names | {node.op for node in model.graph.walk()}, key=str.lower)


def operator_summary(op: str, opsets: Mapping[str, int]) -> str:
    """The first sentence of the operator's documentation."""
    schema = schema_named(op, opsets)
    doc = " ".join((schema.doc or "").split()) if schema else ""
    return textwrap.shorten(re.split(r"(?<=\.) (?=[A-Z*])", doc)[0], 200, placeholder=" ...")


def attribute_fields(op: str, opsets: Mapping[str, int], node: Node | None = None) -> list[Field]:
    """The form for `op` at the model's opset, filled in from `node`."""
    schema = schema_named(op, opsets)
    given = dict(node.attributes) if node else {}
    defaults = defaults_of(schema)
    fields = [
        Field(
            name,
            _kind_name(attribute.type),
            format_attribute(given.pop(name, None)),
            format_attribute(defaults.get(name)),
            attribute.required,
            " ".join(attribute.description.split()),
        )
        for name, attribute in (schema.attributes.items() if schema else ())
    ]
    named = enumerations(op, opsets.get("", 0))
    fields = [_with_choices(field, named.get(field.name, ())) for field in fields]
    fields.sort(key=lambda field: (not field.required, not field.text, field.name))
    if node and (schema is None or node.op == op):  # Those that no schema lists can be mended too.
        for name, value in given.items():
            fields.append(Field(name, _kind_name(attribute_kind(value)), format_attribute(value)))
    return fields


def _with_choices(field: Field, values: Sequence[str]) -> Field:
    if field.kind != "int" or field.name not in ELEMENT_TYPE_ATTRIBUTES:
        return replace(field, choices=tuple(values))
    names = {str(code): name for code, name in ELEM_NAMES.items() if code}
    text, default = (names.get(code, code) for code in (field.text, field.default))
    return replace(field, text=text, default=default, choices=tuple(names.values()))


def with_type_codes(node: Node, opsets: Mapping[str, int]) -> Node:
    """`node` with the element types that were given by name or as a dtype as ONNX stores them."""
    schema, attributes = schema_named(node.op, opsets), dict(node.attributes)
    for name, attribute in schema.attributes.items() if schema else ():
        if name in ELEMENT_TYPE_ATTRIBUTES and isinstance(attributes.get(name), _TYPE_NAMES):
            code = to_elem_type(attributes[name])
            is_text = _kind_name(attribute.type) == "string"  # Cast's, before opset 6.
            attributes[name] = TensorProto.DataType.Name(code) if is_text else code
    return replace(node, attributes=attributes)


def input_slots(op: str, opsets: Mapping[str, int], connected: int = 0) -> list[tuple[str, bool]]:
    """Each input's name and whether it is required; a spare one ends a list of any length."""
    schema = schema_named(op, opsets)
    formal = list(schema.inputs) if schema else []
    open_ended = schema is None or schema.max_input > len(formal)
    slots = []
    for position in range(max(len(formal), connected) + open_ended):
        if open_ended and position >= len(formal) - 1:
            name = f"{formal[-1].name if formal else 'input'} {position}"
        else:
            name = formal[position].name if position < len(formal) else f"input {position}"
        slots.append((name, schema is not None and position < schema.min_input))
    return slots


def format_attribute(value: Any, *, brief: bool = False) -> str:
    match value:
        case None:
            return ""
        case float():
            with np.errstate(over="ignore"):
                return str(np.float32(value))
        case tuple() | list() if brief and len(value) > 12:
            return f"{len(value)} values"
        case tuple() | list() if value and isinstance(value[0], str):
            return json.dumps([str(element) for element in value], ensure_ascii=False)
        case tuple() | list():
            return "[" + ", ".join(map(format_attribute, value)) + "]"
        case Tensor():
            return str(value.type)
    return str(value)


def _kind_name(kind: Any) -> str:
    return AttributeProto.AttributeType.Name(int(kind)).lower()
