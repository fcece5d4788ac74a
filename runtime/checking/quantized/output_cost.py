"""What each layer's error alone costs at the float model's outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from passlens.runtime.checking.accuracy import AccuracyMeter
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.model import Node, Value
from passlens.runtime.graph.naming import Names, renamed
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import TensorType, to_elem_type
from passlens.runtime.inputs.dimensions import dims_of
from passlens.runtime.inputs.work import work_of
from passlens.runtime.kernels.interruption import Cancelled

BUDGET = 10.0
"""Seconds of the built-in runtime, as estimated from the graph so that the choice repeats."""


def affordable(run: Run) -> int:
    """How many layers can be measured, at one run each."""
    seconds = work_of(run.model).seconds(dims_of(run.model, run.feeds))
    return max(3, int(BUDGET / max(seconds, 1e-3)))


def output_costs(
    run: Run, errors: Mapping[str, Array], on_step: Callable[[float], None]
) -> dict[str, float]:
    """For each tensor, the SQNR at the outputs when only its error is added to it."""
    graph, names = run.model.graph, Names(run.model.graph)
    exact = {name: names.fresh(name) for name in errors}
    added = {name: names.fresh("error") for name in errors}
    nodes = []
    for node in graph.nodes:
        nodes.append(replace(node, outputs=renamed(node.outputs, exact)))
        nodes += (Node("Add", (exact[y], added[y]), (y,)) for y in node.outputs if y in errors)
    fed = [Value(added[n], TensorType(to_elem_type(e.dtype), None)) for n, e in errors.items()]
    graph = replace(graph, nodes=tuple(nodes), inputs=(*graph.inputs, *fed))
    model = replace(run.model, graph=graph)
    session = replace(run, model=model).open()
    feeds = {**run.feeds, **{added[n]: np.zeros([1] * e.ndim, e.dtype) for n, e in errors.items()}}
    want = session.run(None, feeds, cancel=run.cancel)
    costs = {}
    for done, (name, error) in enumerate(errors.items()):
        on_step(done / len(errors))
        try:
            got = session.run(None, {**feeds, added[name]: error}, cancel=run.cancel)
        except Cancelled:
            raise
        except PasslensError:
            continue  # The error has made a size or an index that the model refuses.
        meter = AccuracyMeter(run.model)
        meter.add(want, got)
        costs[name] = meter.result().sqnr
    return costs
