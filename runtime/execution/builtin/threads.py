"""How many threads a run has, and setting that number for BLAS."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

_lock = threading.Lock()
_requests: list[int] = []
_original: list[int] = []


@cache
def _blas() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
def _libraries(*, per_thread: bool) -> list[Any]:
    """Those with a setting for each thread, or those with one for the whole process."""
    return [library for library in _blas() if _is_per_thread(library) == per_thread]


def _is_per_thread(library: Any) -> bool:
    if library.internal_api == "openblas":
        return bool(library.threading_layer == "openmp")
    return bool(library.internal_api == "mkl")


def _counts(*, per_thread: bool) -> list[int]:
    return [library.get_num_threads() for library in _libraries(per_thread=per_thread)]


def default_threads() -> int:
    """As many as BLAS has, which follows the process's cores and OMP_NUM_THREADS."""
    with _lock:
        shared = _original if _requests else _counts(per_thread=False)
        return min((*shared, *_counts(per_thread=True)), default=os.cpu_count() or 1)


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Where BLAS has one setting for the whole process, the smallest request holds while runs
    overlap, and the last run to end puts the setting back."""
    own = [(library, library.get_num_threads()) for library in _libraries(per_thread=True)]
    for library, _ in own:
        library.set_num_threads(count)
    with _lock:
        if not _requests:
            _original[:] = _counts(per_thread=False)
        _requests.append(count)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _requests.remove(count)
            _apply()
        for library, before in own:
            library.set_num_threads(before)


DEFERRED: ContextVar[Callable[[], object] | None] = ContextVar("deferred", default=None)
"""Sets BLAS's threads for the rest of the run. A run of compiled kernels may never need to."""


def setting_blas_first(kernel: Callable[..., Any]) -> Callable[..., Any]:
    def call(*inputs: Any) -> Any:
        if set_threads := DEFERRED.get():
            DEFERRED.set(None)
            set_threads()
        return kernel(*inputs)

    return call


def _apply() -> None:
    # threadpoolctl ignores all threads but the first that sets OpenBLAS, until that one lets go.
    OpenBLASController.clear_controlling_thread(force=True)
    for library, original in zip(_libraries(per_thread=False), _original, strict=True):
        library.set_num_threads(min(_requests, default=original))
    OpenBLASController.clear_controlling_thread()
