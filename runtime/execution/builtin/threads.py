"""How many threads a run has, and setting that number for BLAS."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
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


def _apply() -> None:
    for library, original in zip(_libraries(), _original, strict=True):
        library.set_num_threads(min(_requests, default=original))
