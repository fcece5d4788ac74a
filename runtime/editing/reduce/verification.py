"""Reducing a model that a pipeline optimizes wrongly, or on which two providers differ."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace

from passlens.runtime.checking.gate import Gate
from passlens.runtime.checking.provider_comparison import compare_runtimes
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Verdict
from passlens.runtime.editing.reduce.reproducer import Reproducer
from passlens.runtime.editing.reduce.search import Reducer
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.feeds import accepts
from passlens.runtime.execution.options import Options
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.blame import verify_trace
from passlens.runtime.passes.external.catalog import OURS
from passlens.runtime.passes.manager import run_pipeline
from passlens.runtime.passes.pipeline import Pipeline


def reduce_miscompile(
    model: Model,
    pipeline: Pipeline,
    verdict: Verdict,
    on_progress: Callable[[str], None] = lambda text: None,
    cancel: threading.Event | None = None,
) -> Reproducer:
    """A smallest part of `model` whose verification fails as it did in `verdict`."""

    def judge(part: Model, settings: CheckSettings) -> Verdict:
        trace = run_pipeline(part, pipeline, cancel=cancel, keep_failure=True)
        if settings.only_given_inputs and pipeline.optimizers == (OURS,):
            return Gate(part, settings).check(trace.model)  # This spares the search for blame.
        return verify_trace(trace, settings)

    return _reduce(model, verdict, judge, CheckSettings(cancel=cancel), on_progress)


def reduce_provider_difference(
    model: Model,
    first: tuple[str, Options],
    second: tuple[str, Options],
    verdict: Verdict,
    on_progress: Callable[[str], None] = lambda text: None,
    cancel: threading.Event | None = None,
) -> Reproducer:
    """A smallest part of `model` on which two providers, each with its options, still differ."""

    def judge(part: Model, settings: CheckSettings) -> Verdict:
        return compare_runtimes(part, settings, *second).results

    settings = CheckSettings(provider=first[0], options=first[1], cancel=cancel)
    return _reduce(model, verdict, judge, settings, on_progress)


def _reduce(
    model: Model,
    verdict: Verdict,
    judge: Callable[[Model, CheckSettings], Verdict],
    settings: CheckSettings,
    on_progress: Callable[[str], None],
) -> Reproducer:
    def judged(case: Reproducer, *, only_given: bool) -> Verdict:
        own = replace(settings, inputs=[case.feeds], only_given_inputs=only_given)
        return judge(case.model, own)

    def reduced(case: Reproducer, *, only_given: bool) -> Reproducer | None:
        def still_fails(candidate: Reproducer) -> bool:
            try:
                return judged(candidate, only_given=only_given).cause is verdict.cause
            except PasslensError:
                return False

        return Reducer(case, still_fails, on_progress).reduce() if still_fails(case) else None

    # One set of inputs is far quicker to judge. But a fault that was found in a rewrite alone
    # may show on no inputs of the whole model, and then each candidate is verified in full.
    start = _with_evidence(Reproducer(model), verdict).completed()
    if found := reduced(start, only_given=True):
        return found
    if not (found := reduced(start, only_given=False)):
        raise PasslensError("The failure did not happen again, so it cannot be reduced.")
    found = _with_evidence(found, judged(found, only_given=False))
    return reduced(found, only_given=True) or found


def _with_evidence(case: Reproducer, verdict: Verdict) -> Reproducer:
    """With the inputs that show the difference, unless those are a single rewrite's."""
    feeds, declared = verdict.inputs or {}, {v.name: v for v in case.model.graph.inputs}
    fit = all(name in declared and accepts(declared[name], feeds[name]) for name in feeds)
    return replace(case, feeds=feeds).completed() if feeds and fit else case
