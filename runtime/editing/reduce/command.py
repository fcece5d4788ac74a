"""A program's failure, as the test of a reduction."""

from __future__ import annotations

import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from passlens.runtime.editing.reduce.reproducer import Reproducer
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.results import named_arrays, save_arrays
from passlens.runtime.limits import RUN_SECONDS
from passlens.runtime.programs import Ending, fill_in, run_program, split_command


class FailingCommand:
    """A run that overruns counts as failing only if the original's did: then a hang is the bug."""

    def __init__(self, command: str, pattern: str | None, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise PasslensError(f"The timeout must be a positive number, not {timeout!r}.")
        if "{output}" in command:
            raise PasslensError("A test has no {output}. Name a file of your own in its place.")
        self.words = split_command(command) + ([] if "{input}" in command else ["{input}"])
        self.pattern, self.timeout = pattern, timeout
        self.failure = Ending(0, "")
        """How the last run that failed ended."""

    @property
    def reads_inputs(self) -> bool:
        return any("{inputs}" in word for word in self.words)

    def require_failure(self, original: Reproducer) -> None:
        start = time.perf_counter()
        self.failure = ending = self._run(original)
        if ending.status == 0:
            raise PasslensError(
                "The command does not fail on this model: it ended with status 0. "
                "There is nothing to reduce."
            )
        if not self._matches(ending.output):
            raise PasslensError(f'The command does not print "{self.pattern}". It {ending}')
        if self.timeout is None:
            self.timeout = min(30 + 10 * (time.perf_counter() - start), RUN_SECONDS.value)

    def still_fails(self, case: Reproducer) -> bool:
        ending = self._run(case)
        alike = (ending.status is None) == (self.failure.status is None)
        if fails := ending.status != 0 and alike and self._matches(ending.output):
            self.failure = ending
        return fails

    def _matches(self, output: str) -> bool:
        """As text too, since a pasted message is full of brackets."""
        if not self.pattern or self.pattern in output:
            return True
        with suppress(re.error):
            return bool(re.search(self.pattern, output, re.MULTILINE))
        return False

    def _run(self, case: Reproducer) -> Ending:
        with tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True) as folder:
            paths = {"input": Path(folder, "model.onnx"), "inputs": Path(folder, "inputs.npz")}
            case.model.save(paths["input"])
            if self.reads_inputs:
                save_arrays(named_arrays(case.feeds), paths["inputs"])
            return run_program(fill_in(self.words, paths), self.timeout or RUN_SECONDS.value)
