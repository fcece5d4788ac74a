"""Checking that one model is still optimized as its baseline says."""

from __future__ import annotations

import hashlib
import itertools
import os
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeAlias

from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Cause, Feeds, Verdict
from passlens.runtime.errors import OptimizerFailure, PasslensError, one_line
from passlens.runtime.formats.atomic import write_file
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.graph.model import Model
from passlens.runtime.inputs.dimensions import symbolic_axes
from passlens.runtime.inputs.images import ImageOptions
from passlens.runtime.inputs.samples import Samples, SampleSource, generated_samples, read_samples
from passlens.runtime.passes import manager
from passlens.runtime.passes.blame import verify_trace
from passlens.runtime.passes.deployment.cautions import unsupported_operators
from passlens.runtime.passes.pipeline import Pipeline
from passlens.runtime.passes.precision.settings import QuantizeSettings
from passlens.runtime.passes.precision.verdict import lossy_verdict
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.target import Target
from passlens.runtime.passes.trace import Step, Trace
from passlens.runtime.regression.baseline import (
    ORIGINAL,
    Baseline,
    BaselineError,
    format_baseline,
    format_pipeline,
    read_baseline,
    record,
)
from passlens.runtime.regression.canonical import Form, in_canonical_order, same_form
from passlens.runtime.regression.canonical_diff import FormDiff, diff_forms
from passlens.runtime.regression.lossy import samples_beside
from passlens.runtime.wording import counted

CheckStatus: TypeAlias = Literal["same", "recorded", "changed", "missing", "failed", "error"]
"""`failed`: the optimizer gave a wrong model or none. `error`: the check could not be made."""


@dataclass(frozen=True)
class Case:
    name: str
    source: Source
    baseline: Path


@dataclass(frozen=True)
class CheckResult:
    name: str
    baseline: Path
    status: CheckStatus
    summary: str
    step: str | None = None
    """The first step that differs, or that gave a wrong model."""
    differences: Sequence[str] = ()
    verification: tuple[str, str] = ("not checked", "")
    """The status and the reason."""
    seconds: float = 0.0
    forms: tuple[Form, Form] | None = field(default=None, repr=False)
    """The two graphs to show: expected and actual, or else before and after."""
    proposal: str = field(default="", repr=False)
    """The text of the baseline that would make this pass. A wrong model has none."""
    baseline_digest: str = ""
    """Of the file that the result was compared with."""

    @property
    def passed(self) -> bool:
        return self.status in ("same", "recorded")

    @cached_property
    def diff(self) -> FormDiff | None:
        return diff_forms(*self.forms) if self.forms else None


def accept(outcome: CheckResult) -> CheckResult:
    """Make the result the baseline."""
    if not outcome.proposal:
        raise PasslensError(f'The result for "{outcome.name}" cannot be made its baseline.')
    if _digest(outcome.baseline) != outcome.baseline_digest:
        raise PasslensError(
            f'The baseline "{outcome.baseline}" has changed since it was checked. Check again.'
        )
    try:
        outcome.baseline.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PasslensError(
            f'Cannot make "{outcome.baseline.parent}": {error.strerror}.'
        ) from error
    write_file(outcome.baseline, outcome.proposal)
    summary = "A new baseline." if outcome.status == "missing" else outcome.summary
    return replace(outcome, status="recorded", summary=summary, forms=None, proposal="")


def _digest(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return ""


@dataclass(frozen=True)
class Checker:
    pipeline: Pipeline | None = None
    """None for the one that each baseline records."""
    rules: Sequence[Rule] = ()
    commands: Sequence[str] = ()
    update: bool = False
    verify: bool = True
    inputs: Feeds | Sequence[Feeds] = ()
    cancel: threading.Event | None = None
    dims: Mapping[str, int] = field(default_factory=dict)
    """Each model takes those that it has. One that has none is verified as without them."""
    only_given_inputs: bool = False
    skip: Sequence[str] | None = None
    """In place of the passes and rules that the pipeline leaves out."""
    target: Target | None = None
    """In place of the pipeline's."""
    quantization: QuantizeSettings | None = None
    """In place of the pipeline's."""
    calibration: SampleSource | None = None
    """In place of the samples beside each model."""
    image: ImageOptions | None = None
    sample_rate: int | None = None

    def check(self, case: Case) -> CheckResult:
        """Never raises: what goes wrong with one model must not stop the others."""
        start = time.perf_counter()
        try:
            outcome = self._check(case)
            if self.update and outcome.proposal:
                outcome = accept(outcome)
        except OptimizerFailure as error:
            outcome = CheckResult(case.name, case.baseline, "failed", str(error), error.step)
        except PasslensError as error:
            outcome = CheckResult(case.name, case.baseline, "error", str(error))
        except Exception as error:
            summary = f"passlens failed on it: {type(error).__name__}: {one_line(error)}"
            outcome = CheckResult(case.name, case.baseline, "error", summary)
        return replace(outcome, seconds=time.perf_counter() - start)

    def _check(self, case: Case) -> CheckResult:
        model = in_canonical_order(loaded := load(case.source))
        digest, expected = _digest(case.baseline), self._expected(case.baseline)
        pipeline = self.pipeline_for(expected)
        dims = {name: size for name, size in self.dims.items() if name in symbolic_axes(model)}
        samples = self._samples(case, loaded, dims, expected) if pipeline.quantization else None
        trace = manager.run_pipeline(
            model,
            pipeline,
            self._stop_if_cancelled,
            self.commands,
            cancel=self.cancel,
            samples=samples,
        )
        actual = record(trace, pipeline)
        outcome = _compare(CheckResult(case.name, case.baseline, "same", ""), expected, actual)
        if not outcome.passed:
            outcome = replace(outcome, proposal=format_baseline(actual), baseline_digest=digest)
        if unsupported := unsupported_operators(trace):
            return replace(
                outcome, status="failed", summary=" ".join(map(str, unsupported[:5])), proposal=""
            )
        if trace.quantization:
            # Its figures are measured even where nothing else is verified.
            scored = lossy_verdict(trace.quantization, Verdict(Cause.SKIPPED, ""))
            outcome = replace(outcome, verification=(scored.status, scored.reason))
            if scored.refuses:
                step = trace.steps[-1].label
                return replace(
                    outcome, status="failed", summary=scored.reason, step=step, proposal=""
                )
        if not self.verify:
            return outcome
        inputs = [self.inputs] if isinstance(self.inputs, Mapping) else self.inputs
        if samples and not inputs and (inputs := samples.for_verifying()):
            dims = {}
        only_given = self.only_given_inputs and bool(inputs or dims)
        settings = CheckSettings(inputs, dims, only_given, cancel=self.cancel)
        verdict = verify_trace(trace, settings)
        outcome = replace(outcome, verification=(verdict.status, verdict.reason))
        return _blame(outcome, trace, verdict) if verdict.status == "different" else outcome

    def _samples(
        self, case: Case, model: Model, dims: Mapping[str, int], expected: Baseline | None
    ) -> Samples:
        """`model` is as it was loaded, when it still knows its tokenizer."""
        if source := self.calibration or samples_beside(case.source):
            return read_samples(
                source, model, dims=dims, image=self.image, sample_rate=self.sample_rate
            )
        if expected and expected.lossy and expected.lossy.samples:
            raise PasslensError(
                "Its baseline was made with calibration samples. Give them with --calibration, "
                "or put them beside the model as NAME.samples or NAME.samples.zip."
            )
        return generated_samples(model, dims)

    def _stop_if_cancelled(self, _: Step) -> None:
        if self.cancel and self.cancel.is_set():
            raise PasslensError("Stopped.")

    def _expected(self, path: Path) -> Baseline | None:
        try:
            return read_baseline(path) if os.path.lexists(path) else None
        except BaselineError:
            if self.update:
                return None
            raise

    def pipeline_for(self, expected: Baseline | None) -> Pipeline:
        chosen = self._chosen(expected)
        chosen = replace(chosen, target=self.target or chosen.target)
        chosen = replace(chosen, quantization=self.quantization or chosen.quantization)
        return chosen if self.skip is None else replace(chosen, skip=tuple(sorted({*self.skip})))

    def _chosen(self, expected: Baseline | None) -> Pipeline:
        rules = tuple(self.rules)
        if self.pipeline or not expected:
            return replace(self.pipeline or Pipeline(), rules=rules, commands=len(self.commands))
        recorded, given = expected.pipeline, [rule.name for rule in rules]
        if recorded.commands:
            raise PasslensError(
                "Its baseline was made with a command, which a file cannot supply. "
                "Run passlens check with the same --command."
            )
        if lacking := [name for name in recorded.rule_names if name not in given]:
            raise PasslensError(
                f'Its baseline was made with the rule "{lacking[0]}". Give its file with --rules, '
                "or choose another pipeline with --level."
            )
        return replace(recorded, rules=rules)


def _compare(outcome: CheckResult, expected: Baseline | None, actual: Baseline) -> CheckResult:
    first, last = actual.steps[0][1], actual.steps[-1][1]
    if expected is None:
        summary = "It has no baseline. Record one with --update."
        return replace(outcome, status="missing", summary=summary, forms=(first, last))
    notes = []
    if expected.pipeline != actual.pipeline:
        now, then = map(format_pipeline, (actual.pipeline, expected.pipeline))
        notes.append(f'The pipeline is "{now}", not "{then}".')
    for at, (wanted, found) in enumerate(itertools.zip_longest(expected.steps, actual.steps)):
        if wanted and found and wanted[0] == found[0] and same_form(wanted[1], found[1]):
            continue
        step, summary = _first_difference(wanted and wanted[0], found and found[0], actual)
        if same_form(expected.steps[-1][1], last):
            summary += " The final graph is the same."
        forms = _form_after(step, at, expected), _form_after(step, at, actual)
        return replace(
            outcome,
            status="changed",
            summary=" ".join([*notes, summary]),
            step=step,
            differences=diff_forms(*forms).descriptions,
            forms=forms,
        )
    if actual.lossy and expected.lossy and (change := actual.lossy.change_from(expected.lossy)):
        summary = " ".join([*notes, change, "The graphs are the same."])
        return replace(outcome, status="changed", summary=summary, step=actual.steps[-1][0])
    if notes:
        return replace(outcome, status="changed", summary=f"{notes[0]} The steps are the same.")
    before, after = (sum(form.op_counts.values()) for form in (first, last))
    return replace(outcome, summary=f"{before:,} -> {counted(after, 'node')}.")


def _first_difference(wanted: str | None, found: str | None, actual: Baseline) -> tuple[str, str]:
    """The name of the step that is to blame, and a sentence about it."""
    if wanted == found == ORIGINAL:
        return ORIGINAL, "The original model is not the one that was recorded."
    if wanted == found:
        return str(found), f'The step "{found}" gives another graph.'
    if wanted and wanted not in dict(actual.steps):
        return wanted, f'The step "{wanted}" no longer changes the graph.'
    return str(found), f'The step "{found}" changes the graph at a point where it did not.'


def _form_after(step: str, at: int, baseline: Baseline) -> Form:
    """A side on which `step` did nothing at that point stays as it was before."""
    return dict(baseline.steps[at : at + 1]).get(step, baseline.steps[at - 1][1])


def _blame(outcome: CheckResult, trace: Trace, verdict: Verdict) -> CheckResult:
    """A wrong model outranks any change, and is never offered as a baseline."""
    whole = Step("all", trace.original, trace.model)
    step = whole if verdict.guilty_step is None else trace.steps[verdict.guilty_step]
    forms = [form for _, form in record(Trace(step.before, (step,)), Pipeline()).steps]
    return replace(
        outcome,
        status="failed",
        summary=f"Verification failed. {verdict.reason}",
        step=step.name,
        differences=diff_forms(forms[0], forms[-1]).descriptions,
        forms=(forms[0], forms[-1]),
        proposal="",
    )
