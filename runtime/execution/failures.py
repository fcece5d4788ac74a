"""Errors that name the node that failed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.runtime.graph.errors import LimitError, PasslensError, one_line
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.value_types import format_shape
from passlens.runtime.kernels.interruption import Interrupted

_MOST_INPUTS = 8


class UnsupportedError(PasslensError):
    """The built-in runtime has no way to compute an operator."""


def describe_value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        kind = "string" if value.dtype.kind in "OSUT" else value.dtype.name
        return kind + format_shape(value.shape)
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "none" if value is None else f"a {type(value).__name__}"


def describe_failure(node: Node, inputs: Sequence[Any], error: Exception) -> PasslensError:
    """The error to raise for `error`, which computing `node` raised."""
    if isinstance(error, Interrupted):
        return type(error)(*error.args)
    kind = type(error) if isinstance(error, LimitError | UnsupportedError) else PasslensError
    if node.subgraphs and isinstance(error, PasslensError):
        return kind(f"In {node}: {error}")
    cause = "the machine has too little memory" if isinstance(error, MemoryError) else None
    cause = cause or (str(error) if isinstance(error, PasslensError) else one_line(error))
    shown = [describe_value(value) for value in inputs[: min(len(node.inputs), _MOST_INPUTS)]]
    shown += ["..."] * (len(node.inputs) > _MOST_INPUTS)
    given = f" Its inputs: {', '.join(shown)}." if shown else ""
    return kind(f"{node}: {cause.rstrip('. ')}.{given}")
