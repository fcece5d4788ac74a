"""Errors that name the node that failed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from passlens.runtime.errors import LimitError, PasslensError, one_line
from passlens.runtime.execution.tensor_summary import describe
from passlens.runtime.graph.model import Node
from passlens.runtime.kernels.interruption import Interrupted

_MOST_INPUTS = 8


class UnsupportedError(PasslensError):
    """The built-in runtime has no way to compute an operator."""


def describe_failure(node: Node, inputs: Sequence[Any], error: Exception) -> PasslensError:
    """The error to raise for `error`, which computing `node` raised."""
    if isinstance(error, Interrupted):
        return type(error)(*error.args)
    if isinstance(error, MemoryError):
        error = LimitError("the machine has too little memory")
    kind = type(error) if isinstance(error, LimitError | UnsupportedError) else PasslensError
    if node.subgraphs and isinstance(error, PasslensError):
        return kind(f"In {node}: {error}")
    cause = str(error) if isinstance(error, PasslensError) else one_line(error)
    named = zip(node.inputs[:_MOST_INPUTS], inputs, strict=False)
    shown = [describe(value) if name else "omitted" for name, value in named]
    shown += ["..."] * (len(node.inputs) > _MOST_INPUTS)
    given = f" Its inputs: {', '.join(shown)}." if shown else ""
    return kind(f"{node}: {cause.rstrip('. ')}.{given}")
