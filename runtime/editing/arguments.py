"""Converting callers' arguments to the plain, copied values that an edit stores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from passlens.runtime.editing.builder import GraphBuilder, as_operand, as_subgraph, as_tensor
from passlens.runtime.errors import ModelError
from passlens.runtime.graph.model import Graph
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.type_text import parse_type, to_type
from passlens.runtime.graph.value_types import elem_name, to_elem_type


def plain(value: Any) -> Any:
    match value:
        case Mapping():
            return {key: plain(member) for key, member in value.items()}
        case list() | tuple() | range():
            return [plain(member) for member in value]
        case np.ndarray():
            return weight(value)
        case np.generic():
            return value.item()
        case np.dtype() | type():
            return type_name(value)
        case GraphBuilder() | Graph():
            return as_subgraph(value)
    return value


def weight(values: Any) -> Tensor:
    """A copy, since the history must not change when the caller's array does."""
    return as_tensor(values, "A weight", copy=True)


def operands(inputs: Sequence[Any], op: str) -> list[str | Tensor]:
    return [as_operand(given, op, copy=True) for given in inputs]


def type_name(spec: Any) -> str | None:
    return None if spec is None else elem_name(to_elem_type(spec))


def type_text(spec: Any, shape: Iterable[Any] | None) -> str:
    declared = to_type(spec, shape)
    if parse_type(str(declared)) != declared:
        raise ModelError(f"A dimension of {declared} has a comma in its name. Choose another name.")
    return str(declared)
