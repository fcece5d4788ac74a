"""The built-in provider: plans run by NumPy."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cached_property
from time import monotonic
from typing import Any

from numpy import ndarray

from passlens.runtime.errors import unknown_name
from passlens.runtime.execution.builtin.fast_paths import UFUNCS
from passlens.runtime.execution.builtin.observers import NodeEvent, ObserverFailed, Stopwatch
from passlens.runtime.execution.builtin.ownership import VIEWS
from passlens.runtime.execution.builtin.plan import QUIET, WATCHER, Plan
from passlens.runtime.execution.builtin.planner import plan_model
from passlens.runtime.execution.builtin.threads import blas_threads
from passlens.runtime.execution.feeds import FeedChecker
from passlens.runtime.execution.options import ProviderOptions
from passlens.runtime.graph.model import Model
from passlens.runtime.kernels.interruption import ALLOWANCE
from passlens.runtime.limits import RUN_SECONDS


class BuiltinBackend:
    def __init__(self, model: Model, options: ProviderOptions) -> None:
        for key in options.keys() - {"threads"}:
            raise unknown_name("option of the built-in runtime called", key, ["threads"])
        self._model = model
        self._threads = options.integer("threads")
        # Such a graph calls neither BLAS nor a kernel that loops, so a run has nothing to set up.
        self._plain = all(node.op in UFUNCS or node.op in VIEWS for node in model.graph.nodes)
        self._seconds = RUN_SECONDS.value
        self._feeds = FeedChecker(model.graph)
        self._plan = plan_model(model)

    def run(
        self, feeds: Mapping[str, Any], cancel: threading.Event | None, timeout: float | None
    ) -> list[Any]:
        return QUIET.copy().run(self._execute, self._plan, feeds, cancel, timeout)

    def watch(
        self,
        feeds: Mapping[str, Any],
        report: Callable[[NodeEvent], object],
        cancel: threading.Event | None,
        timeout: float | None,
        *,
        as_drawn: bool,
    ) -> list[Any]:
        plan = self._drawn_plan if as_drawn else self._watched_plan
        context = QUIET.copy()
        context.run(WATCHER.set, Stopwatch(report))
        try:
            return context.run(self._execute, plan, feeds, cancel, timeout)
        except ObserverFailed as failure:
            raise failure.error from failure.error.__cause__

    @cached_property
    def _drawn_plan(self) -> Plan:
        return plan_model(self._model, watched=True, as_drawn=True)

    @cached_property
    def _watched_plan(self) -> Plan:
        return plan_model(self._model, watched=True)

    def _execute(
        self,
        plan: Plan,
        feeds: Mapping[str, Any],
        cancel: threading.Event | None,
        timeout: float | None,
    ) -> list[Any]:
        arguments = self._feeds.ordered(feeds)
        seconds = self._seconds if timeout is None else timeout
        allowance = (monotonic() + seconds, cancel, timeout)
        if self._plain and not plan.watched:
            results = plan.run(arguments, allowance)
        else:
            ALLOWANCE.set(allowance)
            with blas_threads(self._threads) if self._threads else nullcontext():
                results = plan.run(arguments)
        outputs = []
        for result in results:
            in_order = type(result) is not ndarray or result.flags.c_contiguous
            outputs.append(result if in_order else result.copy())
        for at in plan.shared:
            if outputs[at] is results[at]:
                outputs[at] = _copy(results[at])
        return outputs


def _copy(value: Any) -> Any:
    if isinstance(value, list):
        return [_copy(element) for element in value]
    return value.copy() if isinstance(value, ndarray | dict) else value
