"""Calls another optimizer's library in a child process, with a time limit."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from passlens.runtime.errors import LimitError, OptimizerFailure, PasslensError, one_line
from passlens.runtime.execution.isolated import Worker
from passlens.runtime.kernels.interruption import Cancelled
from passlens.runtime.passes.external.optimizer import Cancel


class OverLimit(OptimizerFailure):
    """It ran out of time or memory, which is too costly to provoke again."""


def call_in_child(
    program: str, cancel: Cancel, function: Callable[..., Any], source: Path, *arguments: Any
) -> Any:
    """`function(source, *arguments)`. What it prints is in `log_of(source)`, even after a crash."""
    try:
        with closing(Worker(cancel, program)) as worker:
            return worker.call(_logged, program, function, source, *arguments)
    except Cancelled:
        raise
    except PasslensError as error:
        raise (OverLimit if isinstance(error, LimitError) else OptimizerFailure)(
            str(error)
        ) from None


def log_of(source: Path) -> str:
    log = _log_file(source)
    return log.read_text("utf-8", errors="replace") if log.exists() else ""


def _log_file(source: Path) -> Path:
    return source.parent.with_name("log")


def _logged(program: str, function: Callable[..., Any], source: Path, *arguments: Any) -> Any:
    # C++ writes past sys.stderr, so the descriptors themselves are redirected.
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with _log_file(source).open("wb") as log:
        for descriptor in saved:
            os.dup2(log.fileno(), descriptor)
    try:
        return function(source, *arguments)
    except OptimizerFailure:
        raise
    except Exception as error:  # Its own kinds of error may not survive pickling.
        cause = f" {one_line(error.__cause__)}" if error.__cause__ else ""
        raise PasslensError(f"{program} cannot optimize it: {one_line(error)}{cause}") from None
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)
