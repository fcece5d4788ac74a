"""Choices for a node's input in a form: a value in scope, or a typed constant."""

from __future__ import annotations

import re
from collections.abc import Sequence

from onnx import TensorProto

from passlens.runtime.editing.references import enclosing
from passlens.runtime.graph.model import Model, Scope, Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import TensorType, ValueType, to_elem_type
from passlens.runtime.inputs.files import parse_tensor
from passlens.runtime.operators.declarations import inferred_types
from passlens.runtime.operators.schema import schema_named


def visible_values(model: Model, scope: Scope) -> dict[str, ValueType | None]:
    """The values that the graph at `scope` can read, its own first, with their types."""
    found: dict[str, ValueType | None] = {}
    for place in enclosing(model, scope):
        graph, types = place.graph, inferred_types(model).get(place.scope, {})
        results = (name for node in graph.nodes for name in node.outputs if name)
        inputs = (value.name for value in graph.inputs)
        for name in (*inputs, *results, *graph.initializers, *graph.sparse_initializers):
            found.setdefault(name, types.get(name))
    return found


def read_operands(model: Model, scope: Scope, op: str, texts: Sequence[str]) -> list[str | Array]:
    """Names stay names. Numbers become arrays, of the type that `op` needs in their place."""
    values = visible_values(model, scope)
    schema = schema_named(op, model.opsets)
    formal = list(schema.inputs) if schema else []
    formal += formal[-1:] * len(texts)  # The last one may take any number of values.
    bound = {
        parameter.type_str: known.elem_type
        for parameter, text in zip(formal, texts, strict=False)
        if isinstance(known := values.get(text), TensorType)
    }
    operands: list[str | Array] = []
    for position, text in enumerate(texts):
        if text in values or not re.match(r"\s*[-+.\[\d]", text):
            operands.append(text)
            continue
        elem_type: int = TensorProto.FLOAT
        if formal:
            parameter = formal[position]
            elem_type = bound.get(parameter.type_str) or _usual(parameter.types)
        single = not re.search(r"[\[,\s]", text.strip())
        listed = text if text.lstrip().startswith("[") else f"[{text}]"
        array = parse_tensor(listed, Value(f"input {position}", TensorType(elem_type)))
        operands.append(array.reshape(()) if single else array)
    return operands


def _usual(allowed: set[str]) -> int:
    names = sorted(name[7:-1] for name in allowed if name.startswith("tensor("))
    preferred = [name for name in ("float", "int64") if name in names]
    return to_elem_type((preferred or names or ["float"])[0])
