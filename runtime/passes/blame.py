"""Verifying a whole trace, and finding the first rewrite that changed the results."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

from passlens.runtime.checking.gate import Gate
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Verdict
from passlens.runtime.checking.verification import Verifier
from passlens.runtime.passes.trace import Step, Trace


def verify_trace(
    trace: Trace,
    settings: CheckSettings | None = None,
    *,
    each_step: bool = False,
    on_progress: Callable[[float | None, str], None] = lambda fraction, text: None,
) -> Verdict:
    """Compare the result with the original, and on a difference name the first guilty rewrite.

    With `each_step`, every step that changed the model gets a verdict of its own.
    """
    gate = Gate(trace.original, settings, on_progress=on_progress)
    overall = gate.check(trace.model)
    verifier = gate.verifier_for(overall)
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
        verifier = Gate(step.after, gate.settings)  # Later steps answer only for themselves.
    return replace(result, steps=verdicts)


def _blame(verdict: Verdict, verifier: Verifier | Gate, step: Step, index: int) -> Verdict:
    def differs(count: int) -> bool:
        return verifier.check(step.after_rewrites(count)).status == "different"

    at, culprit = None, "."
    if rewrites := step.rewrites:
        at = bisect_left(range(1, len(rewrites)), True, key=differs)
        culprit = f", in the rewrite {rewrites[at].rule}: {rewrites[at].reason}"
    reason = f"{verdict.reason} The first guilty pass is {step.name}{culprit}"
    return replace(verdict, reason=reason, guilty_step=index, guilty_rewrite=at)
