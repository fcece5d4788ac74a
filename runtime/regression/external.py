"""Other optimizers as steps of a trace: onnxruntime's levels, and commands."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from passlens.runtime.errors import PasslensError, one_line, unknown_name
from passlens.runtime.execution.providers import CPU, import_onnxruntime
from passlens.runtime.formats.reading import load
from passlens.runtime.graph.model import Model
from passlens.runtime.limits import RUN_SECONDS

ONNXRUNTIME_LEVELS = ("basic", "extended", "all")


class OptimizerFailure(PasslensError):
    """Another optimizer ran, and gave no model."""


def check_onnxruntime_level(level: str) -> None:
    if level not in ONNXRUNTIME_LEVELS:
        raise unknown_name("onnxruntime level", level, ONNXRUNTIME_LEVELS)
    if import_onnxruntime() is None:
        raise PasslensError("onnxruntime's levels need onnxruntime. Install passlens[onnxruntime].")


def run_onnxruntime(model: Model, level: str) -> Model:
    check_onnxruntime_level(level)
    onnxruntime = import_onnxruntime()

    def convert(source: Path, target: Path) -> None:
        options = onnxruntime.SessionOptions()
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = getattr(levels, f"ORT_ENABLE_{level.upper()}")
        options.optimized_model_filepath = str(target)
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        if len(list(source.parent.iterdir())) > 1:  # It came with a data file, so it needs one.
            key = "session.optimized_model_external_initializers_file_name"
            options.add_session_config_entry(key, f"{target.name}.data")
        try:
            onnxruntime.InferenceSession(str(source), options, providers=[CPU])
        except Exception as error:  # Its errors share no base class.
            raise OptimizerFailure(f"onnxruntime cannot optimize it: {one_line(error)}") from error

    return _through_files(model, convert, "onnxruntime")


def parse_command(command: str) -> list[str]:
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


def run_command(model: Model, command: str) -> Model:
    words = parse_command(command)

    def convert(source: Path, target: Path) -> None:
        _run([w.replace("{input}", str(source)).replace("{output}", str(target)) for w in words])

    return _through_files(model, convert, f'"{Path(words[0]).name}"')


def _run(words: Sequence[str]) -> None:
    name, seconds = f'"{Path(words[0]).name}"', RUN_SECONDS.value
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        except OSError as error:
            raise PasslensError(f"Cannot start {name}: {error.strerror}.") from error
        try:
            status = process.wait(seconds)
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


def _through_files(model: Model, convert: Callable[[Path, Path], None], name: str) -> Model:
    """The optimizer gets a copy, so it cannot harm the user's file."""
    with tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True) as folder:
        source, target = Path(folder, "input.onnx"), Path(folder, "output.onnx")
        model.save(source)
        convert(source, target)
        if not target.exists():
            raise OptimizerFailure(f"{name} wrote no output file.")
        try:
            return load(target)
        except PasslensError as error:
            raise OptimizerFailure(f"{name} wrote no sound model. {error}") from error
