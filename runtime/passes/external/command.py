"""Any program that reads a model and writes one, as a stage."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from passlens.runtime.errors import OptimizerFailure, PasslensError
from passlens.runtime.kernels.interruption import Cancelled
from passlens.runtime.limits import RUN_SECONDS
from passlens.runtime.passes.external.optimizer import Cancel, ExternalOptimizer

_POLL_SECONDS = 0.02


class CommandOptimizer(ExternalOptimizer):
    def __init__(self, command: str, name: str = "command") -> None:
        self.name, self.words = name, _parse(command)
        self.program = f'"{Path(self.words[0]).name}"'

    def convert(self, source: Path, target: Path, cancel: Cancel) -> None:
        words = (word.replace("{input}", str(source)) for word in self.words)
        _run([word.replace("{output}", str(target)) for word in words], self.program, cancel)


def _parse(command: str) -> list[str]:
    """Its words. No shell is involved, so a file's name can never become part of a command."""
    try:
        words = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise PasslensError(f'The command "{command}" cannot be split: {error}.') from error
    if not words or not shutil.which(words[0]):
        raise PasslensError(f'There is no program "{"".join(words[:1])}" to run.')
    if "{input}" not in command and "{output}" not in command:
        return [*words, "{input}", "{output}"]
    if "{input}" not in command or "{output}" not in command:
        raise PasslensError(
            f'The command "{command}" needs both {{input}} and {{output}}, '
            'as in "onnxsim {input} {output}".'
        )
    return words


def _run(words: Sequence[str], name: str, cancel: Cancel) -> None:
    deadline = time.monotonic() + RUN_SECONDS.value
    with tempfile.TemporaryFile() as log, _process_group() as group:
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=group
            )
        except OSError as error:
            raise PasslensError(f"Cannot start {name}: {error.strerror}.") from error
        try:
            while (status := process.poll()) is None:
                if cancel and cancel.is_set():
                    raise Cancelled(f"{name} was stopped.")
                if time.monotonic() > deadline:
                    raise OptimizerFailure(str(RUN_SECONDS.exceeded(f"{name} ran too long")))
                time.sleep(_POLL_SECONDS)
        finally:
            process.kill()
            process.wait()
        if status:
            log.seek(max(log.seek(0, os.SEEK_END) - 400, 0))
            last = " ".join(log.read().decode(errors="replace").split())
            raise OptimizerFailure(f"{name} ended with status {status}. {last}".rstrip())


@contextmanager
def _process_group() -> Iterator[int | None]:
    """A group whose leader ends all of it when its pipe closes: on leaving, or if we are killed."""
    if os.name == "nt":  # It has no process groups.
        yield None
        return
    words = [sys.executable, "-I", "-S", "-c", "import os; os.read(0, 1); os.killpg(0, 9)"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, process_group=0) as leader:
        yield leader.pid
