"""How many threads a run has, and setting that number for BLAS."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_requests: list[int] = []
_original: list[int] = []


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def default_threads() -> int:
    """As many as BLAS has, which follows the process's cores and OMP_NUM_THREADS."""
    with _lock:
        counts = _original if _requests else [lib.get_num_threads() for lib in _libraries()]
        return min(counts, default=os.cpu_count() or 1)


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """BLAS has one setting for the whole process. While runs overlap the smallest request holds,
    and the last run to end puts the setting back."""
    with _lock:
        if not _requests:
            _original[:] = [library.get_num_threads() for library in _libraries()]
        _requests.append(count)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _requests.remove(count)
            _apply()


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
    for library, original in zip(_libraries(), _original, strict=True):
        library.set_num_threads(min(_requests, default=original))
