"""Background jobs, each in a thread, with progress and cancellation."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures import wait as wait_for
from typing import Generic, TypeVar

from passlens.runtime.errors import PasslensError

T = TypeVar("T")
Other = TypeVar("Other")


class Job(Generic[T]):
    """Starts `work(job)` at once. The work reports its progress and heeds `cancel`."""

    def __init__(self, work: Callable[[Job[T]], T]) -> None:
        self.fraction: float | None = None
        self.text = ""
        self.cancel = threading.Event()
        self._future: Future[T] = Future()
        # A daemon, unlike a pool's thread, does not hold up Ctrl-C.
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    @property
    def done(self) -> bool:
        return self._future.done()

    @property
    def succeeded(self) -> bool:
        return self.done and self._future.exception() is None

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the work ended within `seconds`."""
        return bool(wait_for([self._future], seconds).done)

    def result(self) -> T:
        """Waits for the work, and raises what it raised."""
        return self._future.result()

    def result_of(self, other: Job[Other]) -> Other:
        """For work that builds on another job's: waits, and passes its progress on."""
        while not other.wait(0.1):
            self.stop_if_cancelled()
            self.report(other.fraction, other.text)
        return other.result()

    def report(self, fraction: float | None, text: str = "") -> None:
        self.fraction, self.text = fraction, text

    def stop_if_cancelled(self) -> None:
        if self.cancel.is_set():
            raise PasslensError("Stopped.")

    def _run(self, work: Callable[[Job[T]], T]) -> None:
        try:
            self._future.set_result(work(self))
        except BaseException as error:
            self._future.set_exception(error)
