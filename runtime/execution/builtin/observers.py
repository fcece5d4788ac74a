"""Per-node callbacks of a running plan: the caller's observer, or the profiler."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from passlens.runtime.execution.builtin.plan import Plan
from passlens.runtime.graph.model import Node, Scope
from passlens.runtime.graph.tensor import Array

Observer: TypeAlias = Callable[[Scope, Node, list[Any], float], object]
"""Called after each node with its scope, the node, its outputs and the seconds that it took."""


@dataclass(frozen=True, slots=True)
class NodeTime:
    """One step of a run. The time of an If or Loop includes that of the steps inside it."""

    node_id: int
    scope: Scope
    start: float
    """In seconds from the start of the run."""
    seconds: float
    live_bytes: int
    """Of the tensors that the run holds as the step ends, without weights and inputs."""
    fused: tuple[int, ...] = ()
    """The ids of all the nodes whose work the step did, in order, if there were several."""


class NodeEvent(NamedTuple):
    scope: Scope
    node: Node
    inputs: Sequence[Any]
    outputs: list[Any]
    start: float
    seconds: float
    fused: tuple[Node, ...]


class ObserverFailed(BaseException):
    """Carries the observer's own error past the handlers that would blame a node for it."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Stopwatch:
    """A watcher that leaves the time spent in `report` out of the times that it reports."""

    def __init__(self, report: Callable[[NodeEvent], object]) -> None:
        self._report = report
        self._origin = perf_counter()
        self._paused = 0.0
        # For each depth, `_paused` as it was when the last step at that depth or above ended.
        self._marks = [0.0]

    def __call__(
        self,
        plan: Plan,
        node: Node,
        inputs: Sequence[Any],
        outputs: list[Any],
        start: float,
        end: float,
    ) -> None:
        depth, fused = len(plan.scope), plan.fused.get(node.id, ())
        marks = self._marks + self._marks[-1:] * depth
        seconds = max(end - start - (self._paused - marks[depth]), 0.0)
        start -= self._origin + marks[depth]
        try:
            self._report(NodeEvent(plan.scope, node, inputs, outputs, start, seconds, fused))
        except Exception as error:
            raise ObserverFailed(error) from None
        self._paused += perf_counter() - end
        self._marks = [*marks[:depth], self._paused]


class Profiler:
    def __init__(self) -> None:
        self.times: list[NodeTime] = []
        self._live: dict[int, weakref.ref[Array]] = {}
        self._live_bytes = 0

    def record(self, step: NodeEvent) -> None:
        given = {id(buffer) for buffer in _buffers(step.inputs)}
        for buffer in _buffers(step.outputs):
            if id(buffer) not in given and id(buffer) not in self._live:
                self._track(buffer)
        fused = tuple(node.id for node in step.fused)
        self.times.append(
            NodeTime(step.node.id, step.scope, step.start, step.seconds, self._live_bytes, fused)
        )

    def _track(self, buffer: Array) -> None:
        key, size = id(buffer), buffer.nbytes

        def release(_: object) -> None:
            del self._live[key]
            self._live_bytes -= size

        self._live[key] = weakref.ref(buffer, release)
        self._live_bytes += size


def _buffers(values: Sequence[Any]) -> Iterator[Array]:
    """The arrays that own the memory of `values`."""
    for value in values:
        if isinstance(value, list):
            yield from _buffers(value)
        elif isinstance(value, np.ndarray):
            yield value.base if isinstance(value.base, np.ndarray) else value
