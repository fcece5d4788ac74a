"""The built-in provider: plans run by compiled kernels and by NumPy."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from passlens.runtime.errors import unknown_name
from passlens.runtime.execution.builtin.fast_paths import UFUNCS
from passlens.runtime.execution.builtin.kernel_choice import AUTO, KERNELS, NUMPY, KernelChoice
from passlens.runtime.execution.builtin.observers import NodeEvent, ObserverFailed, Stopwatch
from passlens.runtime.execution.builtin.ownership import VIEWS
from passlens.runtime.execution.builtin.plan import QUIET, WATCHER, Plan
from passlens.runtime.execution.builtin.planner import plan_model
from passlens.runtime.execution.builtin.threads import blas_threads
from passlens.runtime.execution.feeds import FeedChecker
from passlens.runtime.execution.options import ProviderOptions
from passlens.runtime.graph.model import Model
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.interruption import ALLOWANCE
from passlens.runtime.limits import RUN_SECONDS

if TYPE_CHECKING:
    from passlens.runtime.execution.builtin.compiled_runner import CompiledRunner

_OPTIONS = ("threads", KERNELS)
_PLAIN, _WATCHED, _DRAWN = (False, False), (True, False), (True, True)
"""The kinds of plan: whether it is watched, and whether it is as drawn."""


class BuiltinBackend:
    def __init__(self, model: Model, options: ProviderOptions) -> None:
        for key in options.keys() - {*_OPTIONS}:
            raise unknown_name("option of the built-in runtime called", key, _OPTIONS)
        self._model = model
        self._threads = options.integer("threads")
        # Such a graph calls neither BLAS nor a kernel that loops, so a run has nothing to set up.
        is_plain = all(node.op in UFUNCS or node.op in VIEWS for node in model.graph.nodes)
        self._choice = KernelChoice(model, options.get(KERNELS, AUTO), is_plain=is_plain)
        self._seconds = RUN_SECONDS.value
        self._feeds = FeedChecker(model.graph)
        self._plans: dict[tuple[Cpu | None, tuple[bool, bool]], Plan] = {}
        plan = self._plan(self._choice.cpu, _PLAIN)  # A model that cannot run fails now.
        self._without_setup = plan if is_plain and not self._choice.cpu else None

    @property
    def kernels(self) -> str:
        """Those of the latest run, or else of the next: "numpy", or the name of a kind of CPU."""
        return self._choice.cpu.name if self._choice.cpu else NUMPY

    def run(
        self, feeds: Mapping[str, Any], cancel: threading.Event | None, timeout: float | None
    ) -> list[Any]:
        return QUIET.copy().run(self._execute, _PLAIN, feeds, cancel, timeout)

    def watch(
        self,
        feeds: Mapping[str, Any],
        report: Callable[[NodeEvent], object],
        cancel: threading.Event | None,
        timeout: float | None,
        *,
        as_drawn: bool,
    ) -> list[Any]:
        context = QUIET.copy()
        context.run(WATCHER.set, Stopwatch(report))
        try:
            return context.run(
                self._execute, _DRAWN if as_drawn else _WATCHED, feeds, cancel, timeout
            )
        except ObserverFailed as failure:
            raise failure.error from failure.error.__cause__

    def _plan(self, cpu: Cpu | None, kind: tuple[bool, bool]) -> Plan:
        if (plan := self._plans.get((cpu, kind))) is None:
            plan = plan_model(self._model, cpu=cpu, watched=kind[0], as_drawn=kind[1])
            self._plans[cpu, kind] = plan
        return plan

    def _execute(
        self,
        kind: tuple[bool, bool],
        feeds: Mapping[str, Any],
        cancel: threading.Event | None,
        timeout: float | None,
    ) -> list[Any]:
        arguments = self._feeds.ordered(feeds)
        seconds = self._seconds if timeout is None else timeout
        allowance = (monotonic() + seconds, cancel, timeout)
        if kind is _PLAIN and (plan := self._without_setup):
            results = plan.run(arguments, allowance)
        else:
            ALLOWANCE.set(allowance)
            plan, results = self._run_kernels(kind, arguments)
        outputs = []
        for result in results:
            in_order = type(result) is not ndarray or result.flags.c_contiguous
            outputs.append(result if in_order else result.copy())
        for at in plan.shared:
            if outputs[at] is results[at]:
                outputs[at] = _copy(results[at])
        return outputs

    def _run_kernels(
        self, kind: tuple[bool, bool], arguments: Sequence[Any]
    ) -> tuple[Plan, Sequence[Any]]:
        choice = self._choice
        if choice.is_open:
            choice.before_run(arguments)
        plan = self._plan(cpu := choice.cpu, kind)
        if cpu:
            return plan, self._runner.run(plan, cpu, arguments)
        with blas_threads(self._threads) if self._threads else nullcontext():
            start = monotonic()
            results = plan.run(arguments)
            choice.after_run(monotonic() - start)
            return plan, results

    @cached_property
    def _runner(self) -> CompiledRunner:
        from passlens.runtime.execution.builtin.compiled_runner import CompiledRunner

        return CompiledRunner(self._threads)


def _copy(value: Any) -> Any:
    if isinstance(value, list):
        return [_copy(element) for element in value]
    return value.copy() if isinstance(value, ndarray | dict) else value
