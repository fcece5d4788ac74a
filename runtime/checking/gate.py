"""The gate between a changed model and the disk or a download: onnx's checker and the judges."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from passlens.runtime.checking.adapter import Adapter
from passlens.runtime.checking.comparer import Policy
from passlens.runtime.checking.corners import CornerVerdicts, with_corners
from passlens.runtime.checking.noise import Noise
from passlens.runtime.checking.seeding import draws
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.trials import Trial
from passlens.runtime.checking.validity import CHECKER, check_without_running
from passlens.runtime.checking.verdict import Cause, Feeds, Verdict
from passlens.runtime.checking.verification import Verifier
from passlens.runtime.execution.isolated import warm_up
from passlens.runtime.execution.options import Options
from passlens.runtime.execution.providers import (
    BUILTIN,
    CPU,
    available_providers,
    resolve_provider,
)
from passlens.runtime.execution.runs import start_provider
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.graph.model import Model

_PLAINLY = Policy(1e-2)
"""Two runtimes round differently, so unless it decides the verdict only more than this is told."""
_NO_SPINNING = "session.intra_op.allow_spinning=0"
"""Idle threads would take the cores from the app, or from the other models of a check."""
_NO_SECOND_JUDGE = "Install passlens[onnxruntime] for a second, independent judge."


def verify(
    before: Source,
    after: Source,
    *,
    inputs: Feeds | Sequence[Feeds] | None = None,
    provider: str = "builtin",
    options: Options = None,
    seed: int = 0,
    dims: Mapping[str, int] | None = None,
    only_given_inputs: bool = False,
) -> Verdict:
    """Check `after`, and run both models on generated inputs and on your own `inputs` and `dims`.

    An optional input that is given as None is left out.
    """
    own: Sequence[Any] = (
        inputs if isinstance(inputs, list | tuple) else [] if inputs is None else [inputs]
    )
    settings = CheckSettings(own, dims or {}, only_given_inputs, seed, provider, options)
    return Gate(load(before), settings).check(load(after))


def judges_settings(settings: CheckSettings) -> list[CheckSettings]:
    """One for each judge. A provider that the user chose judges alone."""
    # A mistyped provider or option is the user's error, not a model that cannot be checked.
    start_provider(settings.provider, settings.options)
    if resolve_provider(settings.provider) == BUILTIN and CPU in available_providers():
        warm_up()
        return [settings, replace(settings, provider=CPU, options=_NO_SPINNING)]
    return [settings]


class Gate:
    """Asks of any number of changed models whether they can replace `original`."""

    def __init__(
        self,
        original: Model,
        settings: CheckSettings | None = None,
        adapter: Adapter | None = None,
        on_progress: Callable[[float | None, str], None] = lambda fraction, text: None,
    ) -> None:
        self.original, self.settings = original, settings or CheckSettings()
        self._on_progress, self._done = on_progress, 0.0
        self.judges: list[Verifier] = []
        for at, own in enumerate(judges_settings(self.settings)):
            leader = self.judges[0] if at else None
            report = partial(self._report, at)
            self.judges.append(Verifier(original, own, adapter or Adapter(), leader, report))

    def check(
        self, model: Model, *, quick: bool = False, suspects: Collection[int] | None = None
    ) -> Verdict:
        """If `quick`, one set of inputs is enough. `suspects` is as for `coverage_of`."""
        verdicts: list[Verdict] = []
        corners: CornerVerdicts = {}
        doubt = None
        for judge in self.judges:
            verdict = judge.check(
                model, quick=quick, suspects=suspects, corners=None if quick else corners
            )
            verdicts.append(verdict)
            # One judge's word stands, unless it is at odds with the other on the original.
            if verdict.refuses and (doubt is not None or (doubt := self._doubt(verdict)) is None):
                return verdict
        validity = check_without_running(self.original, model, self.settings.allow_extensions)
        if validity.refuses:
            return validity
        if doubt is not None:
            return doubt
        judge_count = sum(bool(verdict.judges) for verdict in verdicts)
        return with_corners(self._combined(verdicts), corners, judge_count)

    def verifier_for(self, verdict: Verdict) -> Verifier | Gate:
        """What to ask about other models, to find the same difference at the least cost."""
        cases = (case for judge in self.judges for case in judge.corner_cases)
        is_corner = any(case.feeds is verdict.inputs for case in cases)  # That takes all judges.
        return self if is_corner else self.judge_of(verdict)

    def judge_of(self, verdict: Verdict) -> Verifier | Gate:
        """The first that `verdict` rests on."""
        named = (judge for judge in self.judges if judge.settings.judge in verdict.judges)
        return next(named, self)

    def _combined(self, verdicts: Sequence[Verdict]) -> Verdict:
        """The verdict of judges of whom none objects."""
        first, last = verdicts[0], verdicts[-1]
        took_part = [verdict for verdict in verdicts if verdict.judges]
        if not took_part:
            return first if last.cause is Cause.CANNOT_RUN and not self._runs(-1) else last
        # The built-in runtime may lack an operator that a change brings in. onnxruntime may not.
        if last.cause is Cause.CANNOT_RUN and self._runs(-1):
            return last
        notes = [
            f"Not judged by {judge.settings.judge}. {verdict.reason}"
            for judge, verdict in zip(self.judges, verdicts, strict=True)
            if not verdict.judges
        ]
        if available_providers() == [BUILTIN]:
            notes.append(_NO_SECOND_JUDGE)
        # On extreme inputs runtimes part for good reasons, such as ties. The first are ordinary.
        if len(took_part) > 1 and (dispute := self._dispute(_PLAINLY, self._runs(0)[0].feeds)):
            notes.append(f"{dispute} Each was compared with itself.")
        best = max(took_part, key=lambda verdict: (bool(verdict), verdict.trials))
        # The second judge runs no other inputs, so it cannot reach what the first did not.
        if first.coverage and first.coverage.unexercised:
            best = first
        return replace(
            best,
            judges=(*(name for verdict in took_part for name in verdict.judges), CHECKER),
            notes=(*best.notes, *notes),
        )

    def _doubt(self, objection: Verdict) -> Verdict | None:
        """The verdict, if the judges differ on the original right where one of them objects."""
        outputs = [name for name, difference in objection.outputs.items() if not difference.equal]
        if not outputs or not (dispute := self._dispute(Policy(), objection.inputs, outputs)):
            return None
        reason = (
            f"{dispute} So one of them has a fault, and no pass is blamed for what only "
            f"{objection.judges[0]} finds in the result: {objection.reason}"
        )
        judges = tuple(judge.settings.judge for judge in self.judges)
        return replace(objection, cause=Cause.JUDGES_DISAGREE, reason=reason, judges=judges)

    def _dispute(self, policy: Policy, feeds: Feeds | None, outputs: Sequence[str] = ()) -> str:
        """A sentence, if on `feeds` the judges differ on the original by more than rounding.

        With `outputs`, all of those must differ.
        """
        trials = [t for at in range(len(self.judges)) for t in self._runs(at) if t.feeds is feeds]
        if len(trials) < 2 or draws(self.original):  # Each has its own generator.
            return ""
        first, second = (judge.settings for judge in self.judges)
        with Noise(self.original, first) as noise:
            found = noise.compare(trials[0], trials[1].outputs, policy)
        differing = [name for name in outputs or found if not found[name].equal]
        if len(differing) < max(len(outputs), 1):
            return ""
        return (
            f'The judges already disagree on the original: "{differing[0]}" under '
            f"{second.judge} {found[differing[0]].description}."
        )

    def _runs(self, judge: int) -> list[Trial]:
        trials = self.judges[judge].trials
        return trials if isinstance(trials, list) else []

    def _report(self, judge: int, share: float | None) -> None:
        # How many inputs will be tried is not known at first, so the bar creeps towards the half.
        self._done = self._done + (0.5 - self._done) / 8 if share is None else share
        fraction = (judge + self._done) / len(self.judges)
        self._on_progress(fraction, f"Verifying with {self.judges[judge].settings.judge}")
