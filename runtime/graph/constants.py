"""The tensor that a Constant node stands for."""

from __future__ import annotations

import numpy as np

from passlens.runtime.graph.model import Node, Reference
from passlens.runtime.graph.tensor import SparseTensor, Tensor

_DTYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


def constant_tensor(node: Node) -> Tensor | None:
    """None for any other node, and for a Constant whose value a function's caller gives."""
    if node.op != "Constant" or len(node.attributes) != 1:
        return None
    ((name, value),) = node.attributes.items()
    if isinstance(value, Tensor):
        return value
    if isinstance(value, SparseTensor):
        return value.dense
    if isinstance(value, Reference) or name.removesuffix("s") not in _DTYPES:
        return None
    try:
        return Tensor.of(value, _DTYPES[name.removesuffix("s")])
    except (TypeError, ValueError, OverflowError):
        return None  # The attribute is of the wrong kind, which the model's problems list.
