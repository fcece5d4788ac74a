"""Running Graphviz, with a time limit, in a few worker processes."""

from __future__ import annotations

import atexit
import json
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from passlens.runtime.errors import PasslensError
from passlens.runtime.limits import Limit

LAYOUT_SECONDS = Limit("PASSLENS_MAX_LAYOUT_SECONDS", 20, "seconds")

_slots = threading.Semaphore(3)
_idle: list[subprocess.Popen[bytes]] = []


def warm_up() -> None:
    """Start a worker now, so that the first layout need not wait for it."""
    if not _idle:
        _idle.append(_start())


def run_graphviz(source: str, form: str, program: str = "dot") -> bytes:
    """Raises LimitError if Graphviz does not finish, and PasslensError if there is none."""
    seconds = LAYOUT_SECONDS.value
    with _slots:
        worker = _take()
        assert worker.stdin
        assert worker.stdout
        with suppress(OSError, ValueError):  # The worker has died.
            worker.stdin.write(json.dumps([source, program, form, seconds]).encode() + b"\n")
            worker.stdin.flush()
            length = int(worker.stdout.readline())
            if len(result := worker.stdout.read(length)) == length:
                _idle.append(worker)
                return result
        _stop(worker)
        if _has_bundled_graphviz():
            raise LAYOUT_SECONDS.exceeded("Graphviz failed or took too long")
        return _run_system_dot(source, form, program, seconds)


def _take() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        while (worker := _idle.pop()).poll() is not None:
            _stop(worker)
        return worker
    return _start()


def _start() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("graphviz_worker.py"))]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)


def _stop(worker: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), worker:
        worker.kill()


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _stop(_idle.pop())


@cache
def _has_bundled_graphviz() -> bool:
    command = [sys.executable, "-P", "-c", "import pygraphviz"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def _run_system_dot(source: str, form: str, program: str, seconds: float) -> bytes:
    if not (dot := shutil.which("dot")):
        raise PasslensError(
            "Graphviz cannot be loaded. Install the libraries that pygraphviz needs (on Debian, "
            "libglib2.0-0 and libx11-6), or Graphviz itself, so that dot is on the PATH."
        )
    command = [dot, f"-K{program}", f"-T{form}"]
    try:
        return subprocess.run(
            command, input=source.encode(), capture_output=True, timeout=seconds, check=True
        ).stdout
    except subprocess.SubprocessError as error:
        raise LAYOUT_SECONDS.exceeded("Graphviz failed or took too long") from error
