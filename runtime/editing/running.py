"""Running a model or a node for an edit's sake, on whichever runtime can."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from passlens.runtime.execution.builtin.evaluate import evaluate_node
from passlens.runtime.execution.builtin.kernel_choice import REFERENCE
from passlens.runtime.execution.providers import BUILTIN, first_provider
from passlens.runtime.execution.session import Session
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.operators.schema import is_extension, schema_of


def open_session(model: Model) -> Session:
    """The built-in runtime, or else onnxruntime, which knows more of Microsoft's operators."""
    provider = first_provider([model])
    return Session(model, provider, REFERENCE if provider == BUILTIN else None)


def run_node(model: Model, node: Node, values: Mapping[str, Any]) -> list[Any]:
    """One result for each of the node's outputs. `values` has all that it reads."""
    read = {name: values[name] for name in node.uses}
    if schema_of(node, model.opsets) or is_extension(node, model.opsets):
        return evaluate_node(node, [read.get(n) for n in node.inputs], model.opsets, captured=read)
    arrays = {name: value for name, value in read.items() if isinstance(value, np.ndarray)}
    inputs = tuple(Value(name, Tensor.of(array).type) for name, array in arrays.items())
    outputs = tuple(Value(name) for name in node.outputs if name)
    alone = replace(model, graph=Graph(nodes=(node,), inputs=inputs, outputs=outputs))
    results = iter(open_session(alone).run(None, arrays))
    return [next(results) if name else None for name in node.outputs]
