"""Verifying a whole trace, and finding the first rewrite that changed the results."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

from passlens.runtime.checking.gate import Gate
from passlens.runtime.checking.loading import check_runs
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.validity import check_without_running
from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.checking.verification import Verifier
from passlens.runtime.graph.model import Graph
from passlens.runtime.passes.local.checker import RewriteChecker
from passlens.runtime.passes.precision.verdict import lossy_verdict
from passlens.runtime.passes.trace import Step, Trace
from passlens.runtime.wording import counted

Progress: TypeAlias = Callable[[float | None, str], None]
RewriteVerdicts: TypeAlias = Mapping[int, Mapping[int, Verdict]]
"""By the index of a step, and then of a rewrite."""

_LOCAL_SHARE = 0.2
"""Of the progress bar."""


def verify_trace(
    trace: Trace,
    settings: CheckSettings | None = None,
    *,
    each_step: bool = False,
    exact: Verdict | None = None,
    on_progress: Progress = lambda fraction, text: None,
) -> Verdict:
    """Check each rewrite where it happens, and the result against the original.

    On a difference, the first guilty rewrite is named. With `each_step`, the steps that their
    rewrites do not settle are run whole, so that each has a verdict of its own.
    `exact` is the verdict on the steps before the first lossy one, if that is known.
    """
    if trace.failure:
        # A wrong step may be what the next one failed on.
        sound = replace(trace, steps=trace.steps[:-1])
        earlier = verify_trace(sound, settings, each_step=each_step, on_progress=on_progress)
        failed = verdict_without_running(trace)
        marks = {**earlier.steps, len(sound.steps): failed}
        if earlier.refuses:
            return replace(earlier, steps=marks, notes=(*earlier.notes, trace.failure))
        return replace(failed, steps=marks)
    if any(step.lossy for step in trace.steps):
        return _verify_lossy(trace, settings, each_step, exact, on_progress)
    return _verify_exact(trace, settings, each_step, on_progress)


def _verify_exact(
    trace: Trace,
    settings: CheckSettings | None,
    each_step: bool,
    on_progress: Progress,
    *,
    whole_on_given: bool = False,
) -> Verdict:
    """With `whole_on_given`, only single rewrites are run on generated inputs."""

    def after_rewrites(fraction: float | None, text: str) -> None:
        on_progress(fraction and _LOCAL_SHARE + (1 - _LOCAL_SHARE) * fraction, text)

    settings = settings or CheckSettings()
    checks_rewrites = not settings.only_given_inputs
    if _is_onnxruntimes(trace):
        settings = replace(settings, allow_extensions=True)
    if whole_on_given:
        settings = replace(settings, only_given_inputs=True)
    gate = Gate(trace.original, settings, on_progress=after_rewrites)
    changed = {index: step for index, step in enumerate(trace.steps) if step.changed}
    local: dict[int, dict[int, Verdict]] = {}
    checker = RewriteChecker(gate.settings.cancel)
    for done, (index, step) in enumerate(changed.items()):
        on_progress(_LOCAL_SHARE * done / len(changed), f"Checking the rewrites of {step.name}")
        local[index] = checker.check(step) if checks_rewrites else {}
    marks = {i: mark for i in changed if (mark := _mark(changed[i], local[i])) is not None}
    overall = gate.check(trace.model, suspects=_suspects(changed, local))

    if overall.refuses and all(marks.values()):
        marks = {}  # The fault lies where no excerpt shows it, so none of them vouches for a step.
    if overall.status == "not checked":
        marks = dict.fromkeys(changed, overall) | marks
    elif each_step or overall.refuses:
        marks = _with_whole_runs(gate, overall, changed, marks, each_step, on_progress)

    guilty = next((index for index, mark in marks.items() if mark.refuses), None)
    if guilty is None:
        return replace(overall, steps=marks, notes=(*overall.notes, *_tally(changed, local)))
    return replace(
        _blamed(overall, marks[guilty], trace.steps[guilty]), steps=marks, guilty_step=guilty
    )


def verify_before_lossy(
    trace: Trace, settings: CheckSettings | None, each_step: bool, on_progress: Progress
) -> Verdict:
    """For the steps that lead up to a quantization.

    A calibrated model is only meant for inputs like its samples, so if `settings` has some, the
    whole model is run on no others.
    """
    given = bool(settings and settings.inputs)
    return _verify_exact(trace, settings, each_step, on_progress, whole_on_given=given)


def _verify_lossy(
    trace: Trace,
    settings: CheckSettings | None,
    each_step: bool,
    earlier: Verdict | None,
    on_progress: Progress,
) -> Verdict:
    """The steps before the first lossy one must be equal. The result must be valid and run."""
    lossy = [index for index, step in enumerate(trace.steps) if step.lossy]
    exact = replace(trace, steps=trace.steps[: lossy[0]])
    marks: Mapping[int, Verdict] = {}
    notes: tuple[str, ...] = ()
    if exact.model is not exact.original:
        if earlier is None:
            earlier = verify_before_lossy(exact, settings, each_step, on_progress)
        if earlier.refuses:
            return earlier
        marks, notes = (
            earlier.steps,
            (f"The optimization before it is {earlier.status}. {earlier.reason}",),
        )
    on_progress(None, "Checking that the quantized model loads")
    verdict = check_runs(exact.model, trace.model, settings)
    if trace.quantization:
        verdict = lossy_verdict(trace.quantization, verdict)
    marks = {**marks, **dict.fromkeys(lossy, verdict)}
    guilty = lossy[-1] if verdict.status == "different" else None
    return replace(verdict, steps=marks, notes=(*verdict.notes, *notes), guilty_step=guilty)


def verdict_without_running(trace: Trace) -> Verdict:
    if trace.failure:
        return Verdict(Cause.OPTIMIZER_FAILS, trace.failure, guilty_step=len(trace.steps) - 1)
    validity = check_without_running(trace.original, trace.model, _is_onnxruntimes(trace))
    return lossy_verdict(trace.quantization, validity) if trace.quantization else validity


def _is_onnxruntimes(trace: Trace) -> bool:
    """Whoever asks for its optimizer asks for a model that perhaps only it can run."""
    return any(step.optimizer == "onnxruntime" for step in trace.steps)


def _mark(step: Step, verdicts: Mapping[int, Verdict]) -> Verdict | None:
    """The step's verdict, if those of its rewrites settle it."""
    for at, verdict in verdicts.items():
        if verdict.refuses:
            reason = f"A rewrite is wrong where it happens. {verdict.reason}"
            return replace(verdict, reason=reason, guilty_rewrite=at)
    if not step.rewrites or sum(map(bool, verdicts.values())) < len(step.rewrites):
        return None
    each = "its rewrite" if len(verdicts) == 1 else f"each of its {len(verdicts):,} rewrites"
    judges = dict.fromkeys(name for verdict in verdicts.values() for name in verdict.judges)
    reason = f"Run by itself, {each} gives the results of what it replaced."
    return Verdict(Cause.OUTPUTS_AGREE, reason, judges=(*judges,))


def _suspects(changed: Mapping[int, Step], local: RewriteVerdicts) -> set[int] | None:
    """The ids of the nodes whose change no local check covers. None if they are not known."""
    suspects: set[int] = set()
    for index, step in changed.items():
        if not step.rewrites or step.optimizer:
            return None
        for at, rewrite in enumerate(step.rewrites):
            nodes = Graph(nodes=(*rewrite.removed, *rewrite.added, *rewrite.changed))
            touched = {node.id for node in nodes.walk()}
            if not local[index].get(at) and not touched:
                return None
            if not local[index].get(at) or not touched.isdisjoint(suspects):
                suspects |= touched
    return suspects


def _with_whole_runs(
    gate: Gate,
    overall: Verdict,
    changed: Mapping[int, Step],
    settled: Mapping[int, Verdict],
    each_step: bool,
    on_progress: Progress,
) -> dict[int, Verdict]:
    """A verdict for each step, or without `each_step` for those up to the first guilty one."""
    marks: dict[int, Verdict] = {}
    verifier = gate.verifier_for(overall)
    for done, (index, step) in enumerate(changed.items()):
        if index in settled:
            mark = settled[index]
        elif overall and done == len(changed) - 1:
            mark = overall
        else:
            on_progress(done / len(changed), f"Checking {step.name}")
            mark = verifier.check(step.after, quick=bool(overall))
            if step.optimizer:
                mark = _external_mark(
                    step, mark, gate if verifier in gate.judges else None, overall
                )
            elif mark.refuses and step.rewrites:
                mark = replace(mark, guilty_rewrite=_first_difference(verifier, step))
        marks[index] = mark
        if mark.refuses:
            if not each_step:
                break
            verifier = Gate(step.after, gate.settings)  # Later steps answer only for themselves.
    return marks


def _external_mark(step: Step, mark: Verdict, gate: Gate | None, overall: Verdict) -> Verdict:
    """`gate` has the judges besides the one that gave `mark`."""
    if gate and mark.cause is Cause.CANNOT_RUN:  # It may hold what only onnxruntime can run.
        mark = gate.check(step.after, quick=bool(overall))
    if overall and mark.cause in (Cause.INVALID, Cause.RESULT_FAILS):
        reason = f"{step.optimizer} mends this model in a later step. {mark.reason}"
        return Verdict(Cause.CANNOT_RUN, reason)
    if mark.refuses:
        return replace(mark, guilty_rewrite=RewriteChecker().first_wrong(step))
    return mark


def _first_difference(verifier: Verifier | Gate, step: Step) -> int:
    def differs(count: int) -> bool:
        return verifier.check(step.after_rewrites(count)).refuses

    return bisect_left(range(1, len(step.rewrites)), True, key=differs)


def _blamed(overall: Verdict, mark: Verdict, step: Step) -> Verdict:
    """The evidence of the whole model if it has any, since that is in the user's terms."""
    verdict, at = overall if overall.refuses else mark, mark.guilty_rewrite
    reason = f"{verdict.reason} The first guilty pass is {step.name}"
    if step.optimizer and not step.name.startswith(step.optimizer):
        reason += f" of {step.optimizer}"
    if at is None:
        return replace(verdict, reason=f"{reason}.")
    rewrite = step.rewrites[at]
    if step.optimizer:
        return replace(verdict, reason=f"{reason}: {rewrite.reason}", guilty_rewrite=at)
    reason += f", in the rewrite {rewrite.rule}: {rewrite.reason.rstrip('.')}."
    return replace(
        verdict, reason=f"{reason} Avoid it with --skip {rewrite.rule}.", guilty_rewrite=at
    )


def _tally(changed: Mapping[int, Step], local: RewriteVerdicts) -> list[str]:
    total = sum(len(step.rewrites) for step in changed.values())
    sound = sum(bool(verdict) for verdicts in local.values() for verdict in verdicts.values())
    share = f"{sound:,} of {counted(total, 'rewrite')}"
    return [f"Checked where they happen, and found right: {share}."] if sound else []
