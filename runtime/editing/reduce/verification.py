"""Reducing a model that a pipeline optimizes wrongly."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace

from passlens.runtime.checking.gate import Gate
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Verdict
from passlens.runtime.editing.reduce.reproducer import Reproducer
from passlens.runtime.editing.reduce.search import Reducer
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.feeds import accepts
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

    def verified(case: Reproducer, *, only_given: bool) -> Verdict:
        settings = CheckSettings([case.feeds], only_given_inputs=only_given, cancel=cancel)
        trace = run_pipeline(case.model, pipeline, cancel=cancel, keep_failure=True)
        if only_given and pipeline.optimizers == (OURS,):  # This spares the search for blame.
            return Gate(case.model, settings).check(trace.model)
        return verify_trace(trace, settings)

    def reduced(case: Reproducer, *, only_given: bool) -> Reproducer | None:
        def still_fails(candidate: Reproducer) -> bool:
            try:
                return verified(candidate, only_given=only_given).cause is verdict.cause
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
    found = _with_evidence(found, verified(found, only_given=False))
    return reduced(found, only_given=True) or found


def _with_evidence(case: Reproducer, verdict: Verdict) -> Reproducer:
    """With the inputs that show the difference, unless those are a single rewrite's."""
    feeds, declared = verdict.inputs or {}, {v.name: v for v in case.model.graph.inputs}
    fit = all(name in declared and accepts(declared[name], feeds[name]) for name in feeds)
    return replace(case, feeds=feeds).completed() if feeds and fit else case
