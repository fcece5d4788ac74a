"""Running the user's own commands: without a shell, within a time limit, leaving no process."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from passlens.runtime.errors import PasslensError

_POLL_SECONDS = 0.02
_KEPT_BYTES = 2**24


@dataclass(frozen=True)
class Ending:
    status: int | None
    """None if the program ran too long, and was killed."""
    output: str
    """The end of what it wrote to both streams."""

    def __str__(self) -> str:
        how = "ran too long" if self.status is None else f"ended with status {self.status}"
        return f"{how}. {' '.join(self.output[-400:].split())}".rstrip()


def split_command(command: str) -> list[str]:
    """Its words. No shell is involved, so a file's name can never become part of a command."""
    try:
        words = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise PasslensError(f'The command "{command}" cannot be split: {error}.') from error
    if not words or not shutil.which(words[0]):
        raise PasslensError(f'There is no program "{"".join(words[:1])}" to run.')
    return words


def fill_in(words: Sequence[str], paths: Mapping[str, Path]) -> list[str]:
    """With a path in place of each `{name}`."""
    return [re.sub(r"\{(\w+)\}", lambda m: str(paths.get(m[1], m[0])), word) for word in words]


def run_program(
    words: Sequence[str], seconds: float, on_wait: Callable[[], None] = lambda: None
) -> Ending:
    """`on_wait` is called as it runs, and may raise to end it."""
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryFile() as log, _process_group() as group:
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=group
            )
        except OSError as error:
            name = Path(words[0]).name
            raise PasslensError(f'Cannot start "{name}": {error.strerror}.') from error
        try:
            while (status := process.poll()) is None and time.monotonic() < deadline:
                on_wait()
                time.sleep(_POLL_SECONDS)
        finally:
            if os.name == "nt" and process.poll() is None:  # With the programs that it started.
                subprocess.run(
                    ["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True
                )
            process.kill()
            process.wait()
        log.seek(max(log.seek(0, os.SEEK_END) - _KEPT_BYTES, 0))
        return Ending(status, log.read().decode(errors="replace"))


@contextmanager
def _process_group() -> Iterator[int | None]:
    """A group whose leader ends all of it when its pipe closes: on leaving, or if we are killed."""
    if os.name == "nt":  # It has no process groups.
        yield None
        return
    words = [sys.executable, "-I", "-S", "-c", "import os; os.read(0, 1); os.killpg(0, 9)"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, process_group=0) as leader:
        yield leader.pid
