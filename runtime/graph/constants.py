"""The constants of a graph: its initializers, and the tensors that Constant nodes stand for."""

from __future__ import annotations

import numpy as np

from passlens.runtime.graph.model import Graph, Node, Reference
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


def dense_initializers(graph: Graph) -> dict[str, Tensor]:
    """The initializers, with the sparse ones as the dense tensors that they stand for."""
    sparse = {name: tensor.dense for name, tensor in graph.sparse_initializers.items()}
    return {**graph.initializers, **sparse}


def weights_of(graph: Graph) -> dict[str, Tensor]:
    """Every constant that `graph` defines, the defaults of inputs included."""
    found = dense_initializers(graph)
    for node in graph.nodes:
        if node.outputs and (tensor := constant_tensor(node)):
            found[node.outputs[0]] = tensor
    return found
