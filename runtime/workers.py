"""Pools of worker processes, whose tasks have time limits and can be cancelled as they run.

The pool is Pebble's. Its processes are started by loky, since those of `multiprocessing` would run
the caller's script again, be it a user's or a Streamlit page.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait

from loky.backend import get_context
from pebble import ProcessPool

_LIFELINE, _HELD_END = Pipe(duplex=False)
"""Nothing is ever sent. The system closes the held end when this process ends, however it does."""


def worker_pool(size: int) -> ProcessPool:
    """The workers start with the first task. One that dies fails only its task, and is replaced."""
    return ProcessPool(size, 0, _end_with_parent, [_LIFELINE], get_context("loky"))


def _end_with_parent(lifeline: Connection) -> None:
    # Pebble's handler is Python code, which would have to wait for a long call into C.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform == "linux":  # So would the thread below. SIGIO ends a process without it.
        import fcntl

        fcntl.fcntl(
            own := os.open(f"/dev/fd/{lifeline.fileno()}", os.O_NONBLOCK),
            fcntl.F_SETOWN,
            os.getpid(),
        )
        fcntl.fcntl(own, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        wait([lifeline])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
