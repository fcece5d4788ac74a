"""The errors that passlens raises on purpose."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any

_MOST_LISTED = 12


class PasslensError(Exception):
    """Bad input or usage. The message names the thing, the cause and the way out."""


class ModelError(PasslensError):
    """A model cannot be read, written or changed as asked."""


class LimitError(PasslensError):
    """The work would pass one of the adjustable limits."""


class NoCompilerWarning(UserWarning):
    """The built-in runtime uses its NumPy kernels, because it cannot compile here."""


class OptimizerFailure(PasslensError):
    """Another optimizer ran, and gave no model. `trace` has its steps, up to the guilty `step`."""

    def __init__(self, reason: str, step: str = "", trace: Any = None) -> None:
        super().__init__(reason)
        self.step, self.trace = step, trace


class BudgetError(PasslensError):
    """No quantization is as accurate as was asked. `trace` has the one that came nearest."""

    def __init__(self, reason: str, trace: Any = None) -> None:
        super().__init__(reason)
        self.trace = trace


class TextError(ModelError):
    """A fault in ONNX text. `line` counts from 1, and is 0 where it is not known."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(f"Line {line}: {message}" if line else message)
        self.line = line


def unknown_name(kind: str, name: str, known: Iterable[str]) -> PasslensError:
    """The error for a name that is not among `known`, suggesting the nearest one that is."""
    names = list(known)
    likeness = 0.6 if len(names) <= _MOST_LISTED else 0.5  # A whole list beats a poor guess.
    if nearest := difflib.get_close_matches(str(name), names, n=1, cutoff=likeness):
        return PasslensError(f'There is no {kind} "{name}". Did you mean "{nearest[0]}"?')
    listed = ", ".join(names[:_MOST_LISTED]) + (", ..." if len(names) > _MOST_LISTED else "")
    return PasslensError(f'There is no {kind} "{name}".' + (f" Known: {listed}." if names else ""))


def missing_extra(subject: str, extra: str) -> PasslensError:
    return PasslensError(
        f'{subject} needs the {extra} extra. Install it with: pip install "passlens[{extra}]"'
    )


def one_line(error: BaseException) -> str:
    """Another library's error message, fit to be quoted in one of ours."""
    message = error.args[0] if len(error.args) == 1 else error
    text = message.decode(errors="replace") if isinstance(message, bytes) else str(message)
    return " ".join(text.split())[:400] or type(error).__name__
