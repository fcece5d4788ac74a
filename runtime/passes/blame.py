"""Verifying a whole trace, and finding the first rewrite that changed the results."""

from __future__ import annotations

import threading
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace

from passlens.runtime.checking.verdict import Feeds, Verdict
from passlens.runtime.checking.verification import Verifier
from passlens.runtime.execution.options import Options
from passlens.runtime.passes.trace import Step, Trace


def verify_trace(
    trace: Trace,
    *,
    inputs: Feeds | Sequence[Feeds] = (),
    each_step: bool = False,
    provider: str = "builtin",
    options: Options = None,
    cancel: threading.Event | None = None,
    on_progress: Callable[[float, str], None] = lambda fraction, text: None,
) -> Verdict:
    """Compare the result with the original, and on a difference name the first guilty rewrite.

    With `each_step`, every step that changed the model gets a verdict of its own.
    """
    verifier = Verifier(trace.original, inputs, provider, options, cancel=cancel)
    on_progress(0.0, "Checking the result")
    overall = verifier.check(trace.model)
    changed = {index: step for index, step in enumerate(trace.steps) if step.changed}
    if overall.status == "not checked":
        return replace(overall, steps=dict.fromkeys(changed, overall))
    if overall and not each_step:
        return overall

    verdicts: dict[int, Verdict] = {}
    result = overall
    for done, (index, step) in enumerate(changed.items()):
        on_progress(done / len(changed), f"Checking {step.name}")
        if overall and step.after is trace.model:
            verdicts[index] = overall
        else:
            verdicts[index] = verifier.check(step.after, quick=bool(overall))
        if verdicts[index].status != "different":
            continue
        if result.guilty_step is None:
            result = _blame(verdicts[index], verifier, step, index)
        if not each_step:
            break
        verifier = replace(verifier, original=step.after)  # Later steps answer only for themselves.
    return replace(result, steps=verdicts)


def _blame(verdict: Verdict, verifier: Verifier, step: Step, index: int) -> Verdict:
    def differs(count: int) -> bool:
        return verifier.check(step.after_rewrites(count)).status == "different"

    at, culprit = None, "."
    if rewrites := step.rewrites:
        at = bisect_left(range(1, len(rewrites)), True, key=differs)
        culprit = f", in the rewrite {rewrites[at].rule}: {rewrites[at].reason}"
    reason = f"{verdict.reason} The first guilty pass is {step.name}{culprit}"
    return replace(verdict, reason=reason, guilty_step=index, guilty_rewrite=at)
