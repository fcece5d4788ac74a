"""Running a model on one of onnxruntime's providers."""

from __future__ import annotations

import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

from passlens.runtime.errors import ModelError, PasslensError, one_line
from passlens.runtime.execution.feeds import FeedChecker
from passlens.runtime.execution.narrow_tensors import NarrowTensors
from passlens.runtime.execution.onnxruntime_options import (
    provider_list,
    session_options,
    warn_of_options,
)
from passlens.runtime.execution.options import ProviderOptions
from passlens.runtime.execution.providers import CUDA, available_providers, import_onnxruntime
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import weight_bytes
from passlens.runtime.kernels.interruption import Allowance, interruption
from passlens.runtime.limits import RUN_SECONDS

_LARGEST_IN_MEMORY = 2**30
_POLL_SECONDS = 0.05


class OnnxRuntimeBackend:
    def __init__(self, model: Model, provider: str, options: ProviderOptions) -> None:
        warn_of_options(provider, options)
        self._feeds = FeedChecker(model.graph)

        @cache
        def session(*, reuse_memory: bool) -> OnnxRuntimeSession:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                source = serialize(model, Path(folder))
                return OnnxRuntimeSession(source, provider, options, reuse_memory=reuse_memory)

        self._open, self._session = session, session(reuse_memory=True)

    def run(
        self, feeds: Mapping[str, Any], cancel: threading.Event | None, timeout: float | None
    ) -> list[Any]:
        given = self._feeds.given(feeds)
        try:
            return self._session.run(None, given, cancel, timeout)
        except PasslensError:
            if not self._feeds.broken_names(given):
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
        adjust: Callable[[Any], None] = lambda settings: None,
    ) -> None:
        self._onnxruntime = import_onnxruntime()
        self._seconds = RUN_SECONDS.value
        settings = session_options(self._onnxruntime, options)
        settings.enable_mem_reuse &= reuse_memory
        adjust(settings)
        providers = provider_list(provider, options)
        if CUDA in dict(providers):
            _preload_cuda()
        try:
            self.native = self._onnxruntime.InferenceSession(
                source, settings, providers=providers, enable_fallback=False
            )
        except Exception as error:  # Its errors share no base class.
            kind = ModelError if type(error).__name__ == "InvalidGraph" else PasslensError
            cause = one_line(error)
            if isinstance(source, str):  # The temporary file means nothing to the user.
                cause = cause.replace(f"Load model from {source} failed:", "")
            raise kind(f"onnxruntime cannot open the model on {provider}: {cause}") from error
        if provider not in (started := self.native.get_providers()):
            instead = "CUDA" if CUDA in started else "the CPU"
            raise PasslensError(
                f"{provider} did not start, and onnxruntime fell back to {instead}. Check its "
                f"libraries and options. Available: {', '.join(available_providers())}."
            )
        self._runner = NarrowTensors(self._onnxruntime, self.native) or self.native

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
            return list(self._runner.run(outputs, feeds, run))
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


@cache
def _preload_cuda() -> None:
    """Finds the CUDA and cuDNN that pip or PyTorch installed, which are on no library path."""
    if preload := getattr(import_onnxruntime(), "preload_dlls", None):  # Since 1.21.
        with redirect_stdout(sys.stderr):  # It prints what it misses, which would spoil our JSON.
            preload()


def serialize(model: Model, folder: Path) -> bytes | str:
    """The model's bytes, or a file where its weights may be too large for one message."""
    if weight_bytes(model) < _LARGEST_IN_MEMORY:
        return model.to_proto().SerializeToString()
    model.save(folder / "model.onnx")
    return str(folder / "model.onnx")
