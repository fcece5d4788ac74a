"""Running a model on one of onnxruntime's providers."""

from __future__ import annotations

import difflib
import tempfile
import threading
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from passlens.runtime.errors import ModelError, PasslensError, one_line, unknown_name
from passlens.runtime.execution.feeds import FeedChecker
from passlens.runtime.execution.options import ProviderOptions
from passlens.runtime.execution.providers import CPU, available_providers, import_onnxruntime
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import weight_bytes
from passlens.runtime.kernels.interruption import Allowance, interruption
from passlens.runtime.limits import RUN_SECONDS

_COUNTS = ("threads", "intra_op_num_threads", "inter_op_num_threads")
_MODES = {"sequential": "ORT_SEQUENTIAL", "parallel": "ORT_PARALLEL"}
_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_SESSION_KEYS = (*_COUNTS, "execution_mode", "graph_optimization_level")
_LARGEST_IN_MEMORY = 2**30
_POLL_SECONDS = 0.05


class OnnxRuntimeBackend:
    def __init__(self, model: Model, provider: str, options: ProviderOptions) -> None:
        self._feeds = FeedChecker(model.graph)

        @cache
        def session(*, reuse_memory: bool) -> OnnxRuntimeSession:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                source = _serialize(model, Path(folder))
                return OnnxRuntimeSession(source, provider, options, reuse_memory=reuse_memory)

        self._open, self._session = session, session(reuse_memory=True)

    def run(
        self, feeds: Mapping[str, Any], cancel: threading.Event | None, timeout: float | None
    ) -> list[Any]:
        given = self._feeds.given(feeds)
        try:
            return self._session.run(None, given, cancel, timeout)
        except PasslensError:
            if not self._feeds.breaks_a_name(given):
                raise
        # onnxruntime stores a value where another was, if the names of their dimensions agree.
        return self._open(reuse_memory=False).run(None, given, cancel, timeout)


class OnnxRuntimeSession:
    """onnxruntime's session on a file or its bytes, with our options, errors and time limit."""

    def __init__(
        self,
        source: bytes | str,
        provider: str,
        options: ProviderOptions,
        *,
        reuse_memory: bool = True,
    ) -> None:
        self._onnxruntime = import_onnxruntime()
        self._seconds = RUN_SECONDS.value
        settings = _session_options(self._onnxruntime, options)
        settings.enable_mem_reuse = reuse_memory
        providers = [(provider, _provider_options(options))]
        providers += [(CPU, {})] * (provider != CPU)  # For the nodes that the provider lacks.
        try:
            self._session = self._onnxruntime.InferenceSession(
                source, settings, providers=providers, enable_fallback=False
            )
        except Exception as error:  # Its errors share no base class.
            kind = ModelError if type(error).__name__ == "InvalidGraph" else PasslensError
            cause = one_line(error)
            if isinstance(source, str):  # The temporary file means nothing to the user.
                cause = cause.replace(f"Load model from {source} failed:", "")
            raise kind(f"onnxruntime cannot open the model on {provider}: {cause}") from error
        if provider not in self._session.get_providers():
            raise PasslensError(
                f"{provider} did not start, and onnxruntime fell back to the CPU. Check its "
                f"libraries and options. Available: {', '.join(available_providers())}."
            )

    def run(
        self,
        outputs: list[str] | None,
        feeds: Mapping[str, Any],
        cancel: threading.Event | None = None,
        timeout: float | None = None,
    ) -> list[Any]:
        seconds = self._seconds if timeout is None else timeout
        allowance = (time.monotonic() + seconds, cancel, timeout)
        if stopped := interruption(allowance):
            raise stopped
        run = self._onnxruntime.RunOptions()
        run.log_severity_level = 4
        _watchdog.add(run, allowance)
        try:
            return list(self._session.run(outputs, feeds, run))
        except Exception as error:
            failure = PasslensError(f"onnxruntime failed: {one_line(error)}")
            raise (run.terminate and interruption(allowance)) or failure from error
        finally:
            _watchdog.remove(run)


class _Watchdog:
    """Tells runs to stop. One thread serves them all: starting one a run would spoil timings."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: dict[int, tuple[Any, Allowance]] = {}
        self._awake = False

    def add(self, run: Any, allowance: Allowance) -> None:
        with self._lock:
            self._runs[id(run)] = (run, allowance)
            if not self._awake:
                self._awake = True
                threading.Thread(target=self._watch, name="passlens-watchdog", daemon=True).start()

    def remove(self, run: Any) -> None:
        with self._lock:
            del self._runs[id(run)]

    def _watch(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with self._lock:
                if not self._runs:
                    self._awake = False
                    return
                for run, allowance in self._runs.values():
                    if interruption(allowance):
                        run.terminate = True


_watchdog = _Watchdog()


def _session_options(onnxruntime: Any, options: ProviderOptions) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    if "threads" in options and "intra_op_num_threads" in options:
        raise PasslensError("threads and intra_op_num_threads are the same option. Give one.")
    threads, intra, inter = (options.integer(key) or 0 for key in _COUNTS)
    settings.intra_op_num_threads, settings.inter_op_num_threads = threads or intra, inter
    mode = _choice(options, "execution_mode", _MODES)
    settings.execution_mode = getattr(onnxruntime.ExecutionMode, mode)
    level = _choice(options, "graph_optimization_level", _LEVELS)
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    return settings


def _choice(options: ProviderOptions, key: str, choices: Mapping[str, str]) -> str:
    """onnxruntime's name for the option's value. The first choice is the default."""
    given = options.get(key, next(iter(choices)))
    if given.upper() in choices.values():
        return given.upper()
    if given.lower() not in choices:
        raise PasslensError(f'The option {key} takes {", ".join(choices)}, not "{given}".')
    return choices[given.lower()]


def _provider_options(options: ProviderOptions) -> dict[str, str]:
    options.integer("device_id")
    rest = {key: value for key, value in options.items() if key not in _SESSION_KEYS}
    for key in rest:
        # The CPU provider ignores what it does not know, so a slip would go unnoticed.
        if difflib.get_close_matches(key, _SESSION_KEYS, cutoff=0.85):
            raise unknown_name("option", key, _SESSION_KEYS)
    return rest


def _serialize(model: Model, folder: Path) -> bytes | str:
    """The model's bytes, or a file where its weights may be too large for one message."""
    if weight_bytes(model) < _LARGEST_IN_MEMORY:
        return model.to_proto().SerializeToString()
    model.save(folder / "model.onnx")
    return str(folder / "model.onnx")
