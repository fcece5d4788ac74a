"""Background jobs, cached by their arguments."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from passlens.app.jobs import Job

T = TypeVar("T")


class JobCache:
    """A job is found by a name and a key, which holds all that its result depends on.

    So a result cannot be stale. Asking for another key stops the work for the earlier one.
    """

    def __init__(self) -> None:
        self._jobs: dict[str, list[tuple[object, Job[Any]]]] = {}
        self._lock = threading.RLock()

    def find(self, name: str, key: object) -> Job[Any] | None:
        with self._lock:
            self._drop(name, lambda known, job: known != key and not job.done)
            return next((job for known, job in self._jobs[name] if known == key), None)

    def start(self, name: str, key: object, work: Callable[[Job[T]], T], keep: int = 1) -> Job[T]:
        """The results for the last `keep` keys stay."""
        with self._lock:
            self._drop(name, lambda known, job: known == key or not job.done)
            self._jobs[name] = [(key, job := Job(work)), *self._jobs[name]][:keep]
            return job

    def get(self, name: str, key: object, work: Callable[[Job[T]], T], keep: int = 1) -> Job[T]:
        with self._lock:
            return self.find(name, key) or self.start(name, key, work, keep)

    def stop(self, name: str) -> None:
        """Stop unfinished work. It starts over when it is next asked for."""
        self._drop(name, lambda _, job: not job.done)

    def forget(self, *names: str) -> None:
        """With no names, all."""
        for name in names or list(self._jobs):
            self._drop(name, lambda *_: True)

    def _drop(self, name: str, unwanted: Callable[[object, Job[Any]], bool]) -> None:
        with self._lock:
            for entry in list(self._jobs.setdefault(name, [])):
                if unwanted(*entry):
                    entry[1].cancel.set()
                    self._jobs[name].remove(entry)
