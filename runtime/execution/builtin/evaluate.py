"""Computing one node, with the same kernels that a session uses."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from passlens.runtime.execution.builtin.plan import QUIET
from passlens.runtime.execution.builtin.planner import plan_model
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.kernels.interruption import ALLOWANCE
from passlens.runtime.limits import RUN_SECONDS


def evaluate_node(
    node: Node,
    inputs: Sequence[Any],
    opsets: Mapping[str, int],
    *,
    captured: Mapping[str, Any] | None = None,
) -> list[Any]:
    """One value for each of `node.outputs`, given one for each of `node.inputs`.

    Omitted ones are None. `captured` holds the values that the node's subgraphs read. Results are
    in C order and may share memory with the inputs. Raises PasslensError if it cannot be done.
    """
    padded = [*inputs, *[None] * (len(node.inputs) - len(inputs))]
    given = {**(captured or {}), **dict(zip(node.inputs, padded, strict=True))}
    given.pop("", None)
    outputs = tuple(Value(name) for name in node.outputs if name)
    graph = Graph(nodes=(node,), inputs=tuple(map(Value, given)), outputs=outputs)
    plan = plan_model(Model(graph, opsets, ir_version=0))
    context = QUIET.copy()
    context.run(ALLOWANCE.set, (time.monotonic() + RUN_SECONDS.value, None, None))
    made = iter(context.run(plan.run, list(given.values())))
    results = [next(made) if name else None for name in node.outputs]
    return [np.asarray(y, order="C") if isinstance(y, np.ndarray) else y for y in results]
