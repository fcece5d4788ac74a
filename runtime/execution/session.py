"""One interface for running a model on any provider."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.execution.builtin.backend import BuiltinBackend
from passlens.runtime.execution.builtin.observers import NodeEvent, NodeTime, Observer, Profiler
from passlens.runtime.execution.onnxruntime_backend import OnnxRuntimeBackend
from passlens.runtime.execution.options import Options, ProviderOptions
from passlens.runtime.execution.providers import BUILTIN, resolve_provider
from passlens.runtime.graph.model import Model

__all__ = ["NodeTime", "Observer", "Runner", "Session"]


class Runner:
    """What the public session and the internal one share."""

    def __init__(self, model: Model, provider: str, options: Options) -> None:
        self._model = model
        self._provider = resolve_provider(provider)
        self._positions = {value.name: at for at, value in enumerate(model.graph.outputs)}
        self._backend = (
            BuiltinBackend(model, ProviderOptions(options))
            if self._provider == BUILTIN
            else OnnxRuntimeBackend(model, self._provider, ProviderOptions(options))
        )

    @property
    def kernels(self) -> str:
        """What the built-in runtime runs on: "numpy", or the kind of CPU that it compiled for.

        A small model starts on NumPy, so this may change once. It is empty on other providers.
        """
        return self._backend.kernels if isinstance(self._backend, BuiltinBackend) else ""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        cancel: threading.Event | None = None,
        timeout: float | None = None,
    ) -> list[Any]:
        """The outputs named, or all of them for None.

        The run stops with a PasslensError once `cancel` is set or `timeout` seconds have passed.
        It never writes to its inputs, and the results are the caller's to keep or change.
        """
        if timeout is not None and not (isinstance(timeout, Real) and timeout >= 0):
            raise PasslensError(f"The timeout must be a number of seconds, not {timeout!r}.")
        if not output_names:
            return self._backend.run(input_feed, cancel, timeout)
        if isinstance(output_names, str | Mapping):
            raise PasslensError("run takes a list of output names or None, and then the inputs.")
        for name in output_names:
            if name not in self._positions:
                raise unknown_name("output", str(name), self._positions)
        results = self._backend.run(input_feed, cancel, timeout)
        return [results[self._positions[name]] for name in output_names]


class Session(Runner):
    """A model that is ready to run and to be watched. Several threads may use it at once."""

    def __init__(self, model: Model, provider: str = BUILTIN, options: Options = None) -> None:
        super().__init__(model, provider, options)
        self.model = model
        self.provider = self._provider

    def observe(
        self,
        feeds: Mapping[str, Any],
        observer: Observer,
        *,
        cancel: threading.Event | None = None,
        timeout: float | None = None,
    ) -> list[Any]:
        """Run, calling `observer(scope, node, outputs, seconds)` after each node as it is drawn.

        The observer may keep the outputs, but not write to them. They are in any memory order.
        """

        def report(step: NodeEvent) -> None:
            observer(step.scope, step.node, step.outputs, step.seconds)

        return self._builtin.watch(feeds, report, cancel, timeout, as_drawn=True)

    def profile(
        self,
        feeds: Mapping[str, Any],
        *,
        cancel: threading.Event | None = None,
        timeout: float | None = None,
    ) -> list[NodeTime]:
        """The steps of one run as `run` does them, in the order in which they ended."""
        profiler = Profiler()
        self._builtin.watch(feeds, profiler.record, cancel, timeout, as_drawn=False)
        return profiler.times

    @property
    def _builtin(self) -> BuiltinBackend:
        if not isinstance(self._backend, BuiltinBackend):
            raise PasslensError(
                f'Only the provider "builtin" shows its nodes, not {self.provider}.'
            )
        return self._backend
