"""Runs onnxruntime in a worker process, so that a crash or a hang of it is only an error."""

from __future__ import annotations

import os
import signal
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from pebble import ProcessExpired, ProcessPool

from passlens.runtime.errors import LimitError, PasslensError
from passlens.runtime.execution.feeds import FeedChecker
from passlens.runtime.execution.onnxruntime_backend import OnnxRuntimeSession
from passlens.runtime.execution.options import Options, ProviderOptions
from passlens.runtime.execution.providers import import_onnxruntime, resolve_provider
from passlens.runtime.graph.model import Model
from passlens.runtime.kernels.interruption import Cancelled
from passlens.runtime.limits import RUN_SECONDS
from passlens.runtime.workers import stop_pool, worker_pool

_POLL_SECONDS = 0.1
_KEPT_WORKERS = 2

_lock = threading.Lock()
_idle: dict[int, list[ProcessPool]] = defaultdict(list)
"""Pools of one worker each, by process id, since a forked process cannot use its parent's."""


class IsolatedSession:
    """Has a worker to itself until it is closed. The model reaches it through a file."""

    def __init__(
        self, model: Model, provider: str, options: Options, cancel: threading.Event | None = None
    ) -> None:
        self._feeds = FeedChecker(model.graph)
        self._folder = tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True)
        path = Path(self._folder.name, "model.onnx")
        self._source = (str(path), resolve_provider(provider), str(ProviderOptions(options)))
        self._worker = Worker(cancel)
        try:
            model.save(path)
            self._worker.call(_load, self._source)
        except BaseException:
            self.close()
            raise
        self._is_used = False

    def run(
        self, outputs: Sequence[str], feeds: Mapping[str, Any], *, reload: bool = False
    ) -> list[Any]:
        """The `outputs`, or all if there are none. With `reload`, on a session that never ran."""
        checked, reload = self._feeds.given(feeds), reload and self._is_used
        self._is_used = True
        return list(self._worker.call(_run, self._source, list(outputs), checked, reload))

    def close(self) -> None:
        self._worker.close()
        self._folder.cleanup()


class Worker:
    """A process to call onnxruntime or another `program` in, borrowed until it is closed."""

    def __init__(self, cancel: threading.Event | None = None, program: str = "onnxruntime") -> None:
        self._pool, self._cancel, self._program = _borrow(), cancel, program

    def close(self) -> None:
        with suppress(RuntimeError):  # The pool has given up.
            self._pool.schedule(_unload)
        with _lock:
            if len(idle := _idle[os.getpid()]) < _KEPT_WORKERS:
                idle.append(self._pool)
                return
        stop_pool(self._pool)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self._pool.active:  # Pebble gives up when an idle worker is killed.
            self._pool = _borrow()
        task: Future[Any] = self._pool.schedule(function, arguments, timeout=RUN_SECONDS.value)
        try:
            while not wait([task], _POLL_SECONDS).done:
                if self._cancel and self._cancel.is_set():
                    raise Cancelled("The run was cancelled.")
            return task.result()
        except TimeoutError:
            raise RUN_SECONDS.exceeded(f"{self._program} took too long") from None
        except ProcessExpired as error:
            if -error.exitcode == getattr(signal, "SIGKILL", None):
                raise LimitError(
                    f"{self._program} was killed, perhaps for lack of memory."
                ) from None
            raise PasslensError(
                f"{self._program} crashed with exit code {error.exitcode}."
            ) from None
        finally:
            task.cancel()  # Ends a worker that is still at it.


def warm_up() -> None:
    """Start a worker now, so that it imports onnxruntime while the caller does other work."""
    with _lock:
        if not (idle := _idle[os.getpid()]):
            idle.append(worker_pool(1))
            idle[0].schedule(_import)


def _borrow() -> ProcessPool:
    with _lock:
        idle = _idle[os.getpid()]
        return idle.pop() if idle else worker_pool(1)


# The rest runs in the worker. One that has replaced a crashed worker loads the model again.
_session = lru_cache(maxsize=1)(
    lambda path, provider, options: OnnxRuntimeSession(path, provider, ProviderOptions(options))
)


def _import() -> None:
    import_onnxruntime()


def _load(source: tuple[str, str, str]) -> None:
    _session(*source)


def _unload() -> None:
    _session.cache_clear()


def _run(
    source: tuple[str, str, str], outputs: list[str], feeds: dict[str, Any], reload: bool
) -> list[Any]:
    if reload:
        _unload()
    return _session(*source).run(outputs, feeds)
