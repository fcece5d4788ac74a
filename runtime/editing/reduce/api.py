"""`passlens.reduce`"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass

from passlens.runtime.checking.verdict import Feeds
from passlens.runtime.editing.reduce.command import FailingCommand
from passlens.runtime.editing.reduce.reproducer import Reproducer
from passlens.runtime.editing.reduce.search import Reducer
from passlens.runtime.errors import PasslensError
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.graph.model import Model
from passlens.runtime.inputs.generation import generate_inputs


@dataclass(frozen=True)
class Reduction:
    result: Reproducer
    runs: int
    warning: str = ""
    interrupted: bool = False


def reduce(
    model: Source,
    test: str | Callable[[Model], object],
    *,
    pattern: str | None = None,
    timeout: float | None = None,
    anonymize: bool = False,
    inputs: Feeds | None = None,
    on_progress: Callable[[str], None] | None = None,
) -> Model:
    """A smallest valid model on which `test` still fails. Ctrl-C returns the best so far.

    `test` is a command with `{input}` for the model's path, which fails by a status other than 0,
    or a function that says whether a `Model` still fails. A command must also print `pattern`,
    and each of its runs may take `timeout` seconds. `anonymize` replaces names and weights.
    """
    loaded = load(model)
    case = Reproducer(loaded, generate_inputs(loaded, given=inputs) if inputs else {}).completed()
    if isinstance(test, str):
        (command := FailingCommand(test, pattern, timeout)).require_failure(case)
        reducer = Reducer(case, command.still_fails)
    elif not callable(test):
        raise PasslensError(f"The test must be a command or a function, not {test!r}.")
    elif pattern is not None or timeout is not None:
        raise PasslensError("pattern and timeout are for a command. A function sees to its own.")
    elif not test(loaded):
        raise PasslensError(
            "The test does not fail on this model, so there is nothing to reduce. "
            "It must return True for a model that fails."
        )
    else:
        reducer = Reducer(case, lambda candidate: bool(test(candidate.model)))
    reducer.on_progress = on_progress or reducer.on_progress
    reduction = run_reducer(reducer, anonymize=anonymize)
    if reduction.warning:
        warnings.warn(reduction.warning, stacklevel=2)
    return reduction.result.model


def run_reducer(reducer: Reducer, *, anonymize: bool) -> Reduction:
    try:
        reducer.reduce()
        warning = reducer.anonymize() if anonymize else ""
    except KeyboardInterrupt:
        private = " Its names and weights are not replaced." if anonymize else ""
        warning = f"Interrupted. This is the smallest model so far.{private}"
        return Reduction(reducer.best, reducer.runs, warning, interrupted=True)
    return Reduction(reducer.best, reducer.runs, warning)
