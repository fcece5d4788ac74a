"""The gate for a change that is meant to alter results: the model must still be valid and run."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from passlens.runtime.checking.gate import judges_settings
from passlens.runtime.checking.sessions import open_model
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.trial_search import make_trials
from passlens.runtime.checking.trials import NoInputsError, Trial
from passlens.runtime.checking.validity import CHECKER, check_without_running
from passlens.runtime.checking.verdict import Cause, Feeds, Verdict
from passlens.runtime.checking.verification import is_inconclusive
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.runs import StopRun
from passlens.runtime.graph.model import Model
from passlens.runtime.operators.schema import schema_of


def check_runs(original: Model, model: Model, settings: CheckSettings | None = None) -> Verdict:
    """Whether `model` gets as far as `original` with the checker and with each judge.

    No outputs are compared, and the inputs may differ: those in `settings` are for `model`.
    """
    settings = settings or CheckSettings()
    if (validity := check_without_running(original, model)).refuses:
        return validity
    judges, notes = [], []
    for own in judges_settings(settings):
        reached, failure = _attempt(model, own)
        if failure is None:
            judges.append(own.judge)
            continue
        excused = is_inconclusive(failure, model) or adds_custom_ops(original, model)
        excused |= isinstance(failure, NoInputsError) and _takes_new_inputs(original, model)
        if not excused and _attempt(original, replace(own, inputs=(), dims={}))[0] > reached:
            reason = f"Only the original {'runs' if reached else 'loads'}. {failure}"
            return Verdict(Cause.RESULT_FAILS, reason, judges=(own.judge,))
        notes.append(f"Not run by {own.judge}. {failure}")
    if not judges:
        return Verdict(Cause.CANNOT_RUN, "The model could not be run.", notes=tuple(notes))
    reason = "The model loads and runs. Its outputs were not compared."
    return Verdict(Cause.RUNS, reason, 1, judges=(*judges, CHECKER), notes=tuple(notes))


def _attempt(model: Model, settings: CheckSettings) -> tuple[int, PasslensError | None]:
    """How many of the two stages, loading and running, `model` gets through, and what stops it."""
    with ExitStack() as stack:
        try:
            run = stack.enter_context(open_model(model, settings))
        except PasslensError as error:
            return 0, error

        def run_once(feeds: Feeds) -> Trial:
            run(feeds)
            raise StopRun

        try:
            make_trials(model, settings, run_once)
        except PasslensError as error:
            return 1, error
        except StopRun:
            pass
    return 2, None


def _takes_new_inputs(original: Model, model: Model) -> bool:
    """What was a weight or a result may need values that no generator finds, as a shape does."""
    known = {value.name for value in original.graph.required_inputs}
    return any(value.name not in known for value in model.graph.required_inputs)


def adds_custom_ops(original: Model, model: Model) -> bool:
    """Whether `model` brings in an operator that only the user's own runtime may have."""

    def custom(model: Model) -> set[str]:
        nodes = (node for node in model.graph.walk() if node.domain and not model.function(node))
        return {node.op for node in nodes if not schema_of(node, model.opsets)}

    return bool(custom(model) - custom(original))
