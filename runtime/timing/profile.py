"""Per-node profiles: time, arithmetic and memory."""

from __future__ import annotations

import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from passlens.runtime.execution.builtin.kernel_choice import REFERENCE
from passlens.runtime.execution.onnxruntime_options import LEVEL, as_deployed
from passlens.runtime.execution.options import Options, ProviderOptions
from passlens.runtime.execution.providers import BUILTIN, resolve_provider, short_provider
from passlens.runtime.execution.runs import Run
from passlens.runtime.execution.session import NodeTime
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.graph.model import Graph, Model, Node
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import ValueType
from passlens.runtime.inputs.dimensions import dims_of
from passlens.runtime.operators.cost import multiply_accumulates
from passlens.runtime.operators.shapes.model_types import infer_types, visible_in
from passlens.runtime.timing.one_path import on_one_path
from passlens.runtime.timing.onnxruntime_profile import OnnxRuntimeProfiler, TimedNode
from passlens.runtime.timing.statistics import format_seconds
from passlens.runtime.timing.workload import AUTOMATIC, make_workload, run_once_on
from passlens.runtime.wording import counted, show_kernels

_MOST_RUNS = 15


@dataclass(frozen=True)
class NodeCost:
    node: Node
    """On onnxruntime, a node of its own optimized graph. Of fused nodes, the main one."""
    seconds: float
    """The median over several runs. That of an If or Loop leaves out the nodes inside it."""
    calls: int
    macs: int
    """Multiply-accumulates, from the shapes that really occurred."""
    origins: tuple[Node, ...]
    """The model's nodes whose work it does, the heaviest first. None, if the runtime added it."""
    provider: str


@dataclass(frozen=True, eq=False)
class Profile:
    """Where a run's time goes. It prints as a sentence."""

    model: Model
    costs: dict[int, NodeCost]
    """By node id, the slowest first. A node that did not run has none."""
    steps: Sequence[NodeTime]
    """Of the run of median length."""
    runs: int
    provider: str = BUILTIN
    level: str = "none"
    """Of onnxruntime's own optimizations."""
    kernels: str = ""
    """On the built-in runtime: "numpy", or the kind of CPU that it compiled for."""

    def __str__(self) -> str:
        what, how = counted(len(self.costs), "node"), f"at {LEVEL}={self.level}"
        if self.provider == BUILTIN:
            how = "as drawn" + f", with {show_kernels(self.kernels)}" * bool(self.kernels)
            done = {node.id for cost in self.costs.values() for node in cost.origins}
            if len(done) > len(self.costs):
                what = f"{counted(len(done), 'node')}, fused into {len(self.costs):,},"
        return (
            f"{format_seconds(self.seconds)} in {what} on "
            f"{short_provider(self.provider)}, {how}; the median of {counted(self.runs, 'run')}."
        )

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
        """Seconds by the id of the model's node. A fused node's go to its heaviest origin."""
        own: dict[int, float] = defaultdict(float)
        for cost in self.costs.values():
            if cost.origins:
                own[cost.origins[0].id] += cost.seconds
        return dict(own)

    def by_op_type(self) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for cost in self.costs.values():
            totals[cost.node.op] += cost.seconds
        return dict(totals)


def profile(
    model: Source,
    *,
    inputs: Mapping[str, Any] | None = None,
    provider: str = "builtin",
    options: Options = None,
) -> Profile:
    """Time each node. Inputs that `inputs` lacks are generated.

    onnxruntime runs the model as deployed, unless `options` set a `graph_optimization_level`.
    """
    loaded, given = load(model), {} if inputs is None else inputs
    work = make_workload([loaded], given, {}, AUTOMATIC, run_once_on(provider, options))
    return profile_runs([Run(loaded, work.feeds[0], provider, options)])[0]


def profile_runs(runs: Sequence[Run], seconds: float = 1.0) -> list[Profile]:
    """Profile each, in turns and for about `seconds` in all."""
    with ExitStack() as stack:
        recorders = [
            _BuiltinRecorder(run)
            if resolve_provider(run.provider) == BUILTIN
            else _OnnxRuntimeRecorder(run, stack)
            for run in on_one_path(runs)
        ]
        deadline = time.perf_counter() + seconds
        for _ in range(_MOST_RUNS):
            for recorder in recorders:
                recorder.record()
            if time.perf_counter() > deadline:
                break
        return [recorder.summary() for recorder in recorders]


class _BuiltinRecorder:
    def __init__(self, run: Run) -> None:
        self._run, self._session = run, run.open()
        self._records: list[list[NodeTime]] = []
        # First, so that an endless Loop meets its limit before each step is recorded.
        self._macs = _count_macs(
            replace(run, options=ProviderOptions(run.options).updated(REFERENCE))
        )
        self.record()  # Compiles, and packs the weights.
        self._records.clear()

    def record(self) -> None:
        run = self._run
        self._records.append(
            self._session.profile(run.feeds, cancel=run.cancel, timeout=run.timeout)
        )

    def summary(self) -> Profile:
        model, macs = self._run.model, Counter(self._macs)
        nodes = {node.id: node for node in model.graph.walk()}
        timed = {key: TimedNode(node, (node,), BUILTIN) for key, node in nodes.items()}
        fused = {
            step.node_id: step.fused for steps in self._records for step in steps if step.fused
        }
        for main, members in fused.items():
            ranked = sorted(members, key=lambda key: (-self._macs[key], key != main))
            timed[main] = TimedNode(nodes[main], tuple(nodes[key] for key in ranked), BUILTIN)
            macs[main] = sum(self._macs[key] for key in members)
        found = summarize_steps(model, self._records, macs, timed)
        return replace(found, kernels=self._session.kernels)


class _OnnxRuntimeRecorder:
    def __init__(self, run: Run, stack: ExitStack) -> None:
        if "Loop" in run.model.op_counts():
            run.outputs()  # An endless one must meet its limit before each step is recorded.
        folder = tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True)
        self._run = run
        self._profiler = OnnxRuntimeProfiler(run, Path(stack.enter_context(folder)))
        self.record = self._profiler.record
        self.record()

    def summary(self) -> Profile:
        run, records = self._run, self._profiler.finish()
        found = summarize_steps(run.model, records, Counter(), self._profiler.nodes)
        macs, counted_already, costs = _inferred_macs(run), set[int](), {}
        for key, cost in found.costs.items():  # Of a node's several parts, the slowest counts it.
            new = {node.id for node in cost.origins} - counted_already
            counted_already |= new
            origins = tuple(sorted(cost.origins, key=lambda node: -macs[node.id]))
            costs[key] = replace(cost, origins=origins, macs=cost.calls * sum(macs[n] for n in new))
        provider, level = resolve_provider(run.provider), as_deployed(run.options)[LEVEL]
        return replace(found, costs=costs, provider=provider, level=level)


def summarize_steps(
    model: Model,
    records: Sequence[Sequence[NodeTime]],
    macs: Counter[int],
    timed: Mapping[int, TimedNode] | None = None,
) -> Profile:
    """`timed` has the nodes that the steps name, if they are not the model's own."""
    nodes = timed or {node.id: TimedNode(node, (node,), BUILTIN) for node in model.graph.walk()}
    own = [_own_seconds(steps) for steps in records]
    totals = [sum(seconds.values()) for seconds in own]
    typical = records[totals.index(sorted(totals)[(len(totals) - 1) // 2])]
    calls = Counter(step.node_id for step in typical)
    costs = [
        NodeCost(
            nodes[key].node,
            median(seconds.get(key, 0.0) for seconds in own),
            count,
            macs[key],
            nodes[key].origins,
            nodes[key].provider,
        )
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
            macs[node.id] += _macs_of(node, run.model, dims, types)

    # A body's inputs are no node's outputs, so only their declared or inferred types are known.
    if any(node.subgraphs for node in run.model.graph.nodes):
        for inferred in infer_types(run.model).values():
            types.update(inferred)
    for name, value in run.feeds.items():
        note(name, value)
    run.watch(watcher)
    return macs


def _inferred_macs(run: Run) -> Counter[int]:
    """For one call of each node, with the shapes that follow from those of the inputs."""
    graph = run.model.graph
    inputs = tuple(
        replace(value, type=Tensor.of(given).type)
        if isinstance(given := run.feeds.get(value.name), np.ndarray)
        else value
        for value in graph.inputs
    )
    types = infer_types(replace(run.model, graph=replace(graph, inputs=inputs)))
    dims = dims_of(run.model, run.feeds)
    return Counter(
        {
            node.id: _macs_of(node, run.model, dims, visible_in(types, scope))
            for scope, body in graph.scopes()
            for node in body.nodes
            if not node.subgraphs
        }
    )


def _macs_of(
    node: Node, model: Model, dims: Mapping[str, int], types: Mapping[str, ValueType]
) -> int:
    alone = Model(Graph(nodes=(node,)), model.opsets, model.ir_version)
    own = {name: types[name] for name in (*node.inputs, *node.outputs) if name in types}
    return multiply_accumulates(alone, dims, {(): own}).total
