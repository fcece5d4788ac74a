"""Pools of worker processes, whose tasks have time limits and can be cancelled as they run.

The pool is Pebble's. Its processes are loky's, since those of `multiprocessing` would run the
caller's script again, be it a user's or a Streamlit page.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker
from multiprocessing.connection import wait
from multiprocessing.util import Finalize

from loky.backend.context import LokyContext
from loky.backend.process import LokyProcess
from pebble import ProcessPool

_SAFE_PATH = "PYTHONSAFEPATH"
"""Without it, a `random.py` in the current folder would run as each process starts."""


def worker_pool(size: int) -> ProcessPool:
    """A worker that dies fails only its own task, and is replaced. End it with `stop_pool`."""
    context = LokyContext()
    context.Process = _Worker
    if sys.platform != "win32":  # There a semaphore goes with the last process that has it.
        context.RLock = _PipeLock
    # Pebble's own handler is Python code, which a long call into C would hold up.
    pool = ProcessPool(size, 0, signal.signal, [signal.SIGTERM, signal.SIG_DFL], context)
    if multiprocessing.parent_process():  # Such a process may have no children, or waits for them.
        multiprocessing.current_process().daemon = False
        Finalize(None, stop_pool, [pool], exitpriority=1)
    before = os.environ.get(_SAFE_PATH, "")
    os.environ[_SAFE_PATH] = "1"  # For loky's own helper processes.
    try:
        _ = pool.active  # Starts it.
    finally:
        os.environ[_SAFE_PATH] = before
    return pool


def stop_pool(pool: ProcessPool) -> None:
    """Ends the tasks that still run, too."""
    pool.stop()  # type: ignore[no-untyped-call]
    pool.join()


class _Worker(LokyProcess):  # type: ignore[misc]
    """Ends with its parent: the system then closes a pipe on which nothing is ever sent."""

    def start(self) -> None:
        self.env = {_SAFE_PATH: "1"}
        self.lifeline, parents_end = multiprocessing.Pipe(duplex=False)
        with _ctrl_c_held():
            super().start()
        self.parents_end = parents_end  # Only now, or the worker would get a copy.

    def run(self) -> None:
        del os.environ[_SAFE_PATH]  # The programs that a task starts are the user's.
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C stops.
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        if sys.platform == "linux":  # SIGIO ends even a call into C that holds up the thread.
            import fcntl

            fcntl.fcntl(self.lifeline, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(self.lifeline, fcntl.F_SETFL, os.O_ASYNC)
        threading.Thread(target=self._watch, daemon=True).start()
        super().run()

    def _watch(self) -> None:
        wait([self.lifeline])
        os._exit(1)


@contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """A process started meanwhile inherits that, so Ctrl-C cannot break into its imports."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # loky would start it, and that lets Ctrl-C through again.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _PipeLock:
    """The lock on a pool's pipes: whoever has read the one byte in this pipe holds it.

    The usual lock is a named semaphore, which stays behind when a signal ends its owner, as it
    ends a server and every worker with a pool of its own. A pipe goes with its processes.
    The lock is reentrant for a whole process, since Pebble takes it in one thread of each.
    """

    def __init__(self) -> None:
        self._reader, self._writer = multiprocessing.Pipe(duplex=False)
        os.set_blocking(self._reader.fileno(), False)
        self._depth = 1
        self.release()

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        while not (self._depth or self._take()):
            if not (block and self._reader.poll(timeout)):
                return False
        self._depth += 1
        return True

    def release(self) -> None:
        self._depth -= 1
        if not self._depth:
            os.write(self._writer.fileno(), b".")

    def _take(self) -> bool:
        try:
            return bool(os.read(self._reader.fileno(), 1))
        except BlockingIOError:
            return False
