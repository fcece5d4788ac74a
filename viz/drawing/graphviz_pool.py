"""Running Graphviz with a time limit, in worker processes since it holds the GIL throughout."""

from __future__ import annotations

import os
import shutil
import subprocess
import threading
from contextlib import closing
from pathlib import Path

from pebble import ProcessPool

from passlens.runtime.errors import PasslensError
from passlens.runtime.limits import Limit
from passlens.runtime.workers import worker_pool

LAYOUT_SECONDS = Limit("PASSLENS_MAX_LAYOUT_SECONDS", 20, "seconds")

_lock = threading.Lock()
_pools: dict[int, ProcessPool] = {}
"""By process id, since a forked process cannot use its parent's."""
_size = 1


def warm_up(workers: int = 1) -> ProcessPool:
    """Start the workers now, so that the first layout need not wait for them."""
    global _size
    with _lock:
        pool, _size = _pools.get(os.getpid()), max(_size, workers)
        if not (pool and pool.active):  # Pebble gives up when an idle worker is killed.
            pool = _pools[os.getpid()] = worker_pool(_size)
            pool.schedule(_draw, ("digraph {}", "plain", "dot"))
        return pool


def run_graphviz(source: str, form: str, program: str = "dot") -> bytes:
    """Raises LimitError if Graphviz does not finish, and PasslensError if there is none."""
    seconds = LAYOUT_SECONDS.value
    task = warm_up().schedule(_draw, (source, form, program), timeout=seconds)
    try:
        return task.result() or _run_system_dot(source, form, program, seconds)
    except PasslensError:
        raise
    except Exception as error:  # A timeout, a crash and Graphviz's errors share no base class.
        raise LAYOUT_SECONDS.exceeded("Graphviz failed or took too long") from error


def _draw(source: str, form: str, program: str) -> bytes | None:
    """None if the Graphviz that pygraphviz bundles cannot be loaded."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)  # Its warnings are no use to anyone.
    try:
        import pygraphviz
    except ImportError:
        return None
    with closing(pygraphviz.AGraph(string=source)) as graph:
        return bytes(graph.draw(format=form, prog=program))


def _run_system_dot(source: str, form: str, program: str, seconds: float) -> bytes:
    if not (dot := shutil.which("dot")):
        raise PasslensError(
            "Graphviz cannot be loaded. Install the libraries that pygraphviz needs (on Debian, "
            "libglib2.0-0 and libx11-6), or Graphviz itself, so that dot is on the PATH."
        )
    command = [dot, f"-K{program}", f"-T{form}"]
    return subprocess.run(
        command, input=source.encode(), capture_output=True, timeout=seconds, check=True
    ).stdout
