"""From what callers pass to the plain, private values that an edit stores."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.runtime.graph.builder import GraphBuilder, as_subgraph
from passlens.runtime.graph.errors import ModelError
from passlens.runtime.graph.model import Graph
from passlens.runtime.graph.tensor import Tensor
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
        case GraphBuilder() | Graph():
            return as_subgraph(value)
    return value


def weight(values: Any) -> Tensor:
    """A copy, since the history must not change when the caller's array does."""
    if isinstance(values, Tensor):
        return values
    try:
        array = np.array(values)
    except ValueError as error:
        raise ModelError("The values are not an array: their rows differ in length.") from error
    if array.dtype == object and not all(isinstance(member, str) for member in array.flat):
        raise ModelError("The values must be all numbers or all text.")
    return Tensor.of(array)


def type_name(spec: Any) -> str | None:
    return None if spec is None else elem_name(to_elem_type(spec))
