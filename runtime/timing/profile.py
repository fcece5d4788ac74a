"""Per-node profiles: time, arithmetic and memory."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from passlens.runtime.execution.runs import Run
from passlens.runtime.execution.session import NodeTime
from passlens.runtime.graph.model import Graph, Model, Node
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import ValueType
from passlens.runtime.inputs.dimensions import dims_of
from passlens.runtime.operators.cost import multiply_accumulates
from passlens.runtime.operators.shapes.model_types import infer_types

_MOST_RUNS = 15


@dataclass(frozen=True)
class NodeCost:
    node: Node
    seconds: float
    """The median over several runs. That of an If or Loop leaves out the nodes inside it."""
    calls: int
    macs: int
    """Multiply-accumulates, from the shapes that really occurred."""


@dataclass(frozen=True, eq=False)
class Profile:
    model: Model
    costs: dict[int, NodeCost]
    """By node id, the slowest first. A node that did not run has none."""
    steps: Sequence[NodeTime]
    """Of the run of median length."""
    runs: int

    @property
    def seconds(self) -> float:
        return sum(cost.seconds for cost in self.costs.values())

    @property
    def macs(self) -> int:
        return sum(cost.macs for cost in self.costs.values())

    @property
    def peak_bytes(self) -> int:
        return max((step.live_bytes for step in self.steps), default=0)

    @property
    def heat(self) -> dict[int, float]:
        """Seconds by node id. Here an If or Loop includes its body, as its box stands for that."""
        heat = {node_id: cost.seconds for node_id, cost in self.costs.items()}
        for scope, graph in self.model.graph.scopes():
            inner = sum(
                self.costs[node.id].seconds for node in graph.nodes if node.id in self.costs
            )
            for holder, _ in scope:
                heat[holder] = heat.get(holder, 0.0) + inner
        return heat

    def by_op_type(self) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for cost in self.costs.values():
            totals[cost.node.op] += cost.seconds
        return dict(totals)


def profile_runs(runs: Sequence[Run], seconds: float = 1.0) -> list[Profile]:
    """Profile each on the built-in runtime, in turns and for about `seconds` in all."""
    sessions = [run.open() for run in runs]
    for session, run in zip(sessions, runs, strict=True):
        # Warms up, and lets an endless Loop run into its limit before each step is recorded.
        session.run(None, run.feeds, cancel=run.cancel, timeout=run.timeout)
    records: list[list[list[NodeTime]]] = [[] for _ in runs]
    deadline = time.perf_counter() + seconds
    for _ in range(_MOST_RUNS):
        for session, run, record in zip(sessions, runs, records, strict=True):
            record.append(session.profile(run.feeds, cancel=run.cancel, timeout=run.timeout))
        if time.perf_counter() > deadline:
            break
    return [
        summarize_steps(run.model, record, _count_macs(run))
        for run, record in zip(runs, records, strict=True)
    ]


def summarize_steps(
    model: Model, records: Sequence[Sequence[NodeTime]], macs: Counter[int]
) -> Profile:
    nodes = {node.id: node for node in model.graph.walk()}
    own = [_own_seconds(steps) for steps in records]
    totals = [sum(seconds.values()) for seconds in own]
    typical = records[totals.index(sorted(totals)[(len(totals) - 1) // 2])]
    calls = Counter(step.node_id for step in typical)
    costs = [
        NodeCost(nodes[key], median(seconds.get(key, 0.0) for seconds in own), count, macs[key])
        for key, count in calls.items()
    ]
    costs.sort(key=lambda cost: -cost.seconds)
    return Profile(model, {cost.node.id: cost for cost in costs}, typical, len(records))


def _own_seconds(steps: Sequence[NodeTime]) -> dict[int, float]:
    """By node id, without the time of the steps inside the node."""
    own: dict[int, float] = defaultdict(float)
    for step in steps:
        own[step.node_id] += step.seconds
        if step.scope:
            own[step.scope[-1][0]] -= step.seconds
    return {node_id: max(seconds, 0.0) for node_id, seconds in own.items()}


def _count_macs(run: Run) -> Counter[int]:
    types: dict[str, ValueType] = {
        name: tensor.type
        for _, graph in run.model.graph.scopes()
        for name, tensor in graph.initializers.items()
    }
    macs: Counter[int] = Counter()
    dims = dims_of(run.model, run.feeds)

    def note(name: str, value: Any) -> None:
        if isinstance(value, np.ndarray | np.generic):
            types[name] = Tensor.of(value).type

    def watcher(node: Node, turn: int, outputs: list[Any]) -> None:
        for name, value in zip(node.outputs, outputs, strict=False):
            note(name, value)
        if not node.subgraphs:
            alone = Model(Graph(nodes=(node,)), run.model.opsets, run.model.ir_version)
            macs[node.id] += multiply_accumulates(alone, dims, {(): types}).total

    # A body's inputs are no node's outputs, so only their declared or inferred types are known.
    if any(node.subgraphs for node in run.model.graph.nodes):
        for inferred in infer_types(run.model).values():
            types.update(inferred)
    for name, value in run.feeds.items():
        note(name, value)
    run.watch(watcher)
    return macs
