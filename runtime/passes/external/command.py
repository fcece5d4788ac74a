"""Any program that reads a model and writes one, as a stage."""

from __future__ import annotations

from pathlib import Path

from passlens.runtime.errors import OptimizerFailure, PasslensError
from passlens.runtime.kernels.interruption import Cancelled
from passlens.runtime.limits import RUN_SECONDS
from passlens.runtime.passes.external.optimizer import Cancel, ExternalOptimizer
from passlens.runtime.programs import fill_in, run_program, split_command


class CommandOptimizer(ExternalOptimizer):
    def __init__(self, command: str, name: str = "command") -> None:
        self.name, self.words = name, _parse(command)
        self.program = f'"{Path(self.words[0]).name}"'

    def convert(self, source: Path, target: Path, cancel: Cancel) -> None:
        def stop_if_cancelled() -> None:
            if cancel and cancel.is_set():
                raise Cancelled(f"{self.program} was stopped.")

        words = fill_in(self.words, {"input": source, "output": target})
        ending = run_program(words, RUN_SECONDS.value, stop_if_cancelled)
        if ending.status is None:
            raise OptimizerFailure(str(RUN_SECONDS.exceeded(f"{self.program} ran too long")))
        if ending.status:
            raise OptimizerFailure(f"{self.program} {ending}")


def _parse(command: str) -> list[str]:
    words = split_command(command)
    if "{input}" not in command and "{output}" not in command:
        return [*words, "{input}", "{output}"]
    if "{input}" not in command or "{output}" not in command:
        raise PasslensError(
            f'The command "{command}" needs both {{input}} and {{output}}, '
            'as in "onnxsim {input} {output}".'
        )
    return words
