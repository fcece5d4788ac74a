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
        super().start()
        self.parents_end = parents_end  # Only now, or the worker would get a copy.

    def run(self) -> None:
        del os.environ[_SAFE_PATH]  # The programs that a task starts are the user's.
        if sys.platform == "linux":  # SIGIO ends even a call into C that holds up the thread.
            import fcntl

            fcntl.fcntl(self.lifeline, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(self.lifeline, fcntl.F_SETFL, os.O_ASYNC)
        threading.Thread(target=self._watch, daemon=True).start()
        super().run()

    def _watch(self) -> None:
        wait([self.lifeline])
        os._exit(1)
