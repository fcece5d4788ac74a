"""Any program that reads a model and writes one, as a stage."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from passlens.runtime.errors import PasslensError
from passlens.runtime.limits import RUN_SECONDS
from passlens.runtime.passes.external.optimizer import ExternalOptimizer, OptimizerFailure


class CommandOptimizer(ExternalOptimizer):
    def __init__(self, command: str, name: str = "command") -> None:
        self.name, self.words = name, _parse(command)
        self.program = f'"{Path(self.words[0]).name}"'

    def convert(self, source: Path, target: Path) -> None:
        words = (word.replace("{input}", str(source)) for word in self.words)
        _run([word.replace("{output}", str(target)) for word in words], self.program)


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


def _run(words: Sequence[str], name: str) -> None:
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        except OSError as error:
            raise PasslensError(f"Cannot start {name}: {error.strerror}.") from error
        try:
            status = process.wait(RUN_SECONDS.value)
        except subprocess.TimeoutExpired:
            raise OptimizerFailure(str(RUN_SECONDS.exceeded(f"{name} ran too long"))) from None
        finally:
            if process.poll() is None:
                with suppress(AttributeError, OSError):  # Windows has no process groups.
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
                process.wait()
        if status:
            log.seek(max(log.seek(0, os.SEEK_END) - 400, 0))
            last = " ".join(log.read().decode(errors="replace").split())
            raise OptimizerFailure(f"{name} ended with status {status}. {last}".rstrip())
