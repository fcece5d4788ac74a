"""One judge: a runtime that runs the original and a changed model on the same inputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from passlens.runtime.checking.adapter import Adapter, interface_mismatch
from passlens.runtime.checking.corners import CornerVerdicts
from passlens.runtime.checking.coverage import Coverage, coverage_of
from passlens.runtime.checking.judge import judge
from passlens.runtime.checking.seeding import draws, seeded, seeded_like
from passlens.runtime.checking.sessions import open_model
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.trial_search import BUDGET, PAST_LIMITS_BUDGET, make_trials
from passlens.runtime.checking.trials import INCONCLUSIVE, Evaluate, NoInputsError, Trial
from passlens.runtime.checking.verdict import Cause, Feeds, Verdict
from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.functions import without_calls
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.inputs.boundaries import aimed_inputs, at_new_limits
from passlens.runtime.inputs.corner_cases import CornerCase, corner_cases


@dataclass
class Verifier:
    """Runs `original` once, and compares any number of other models with it."""

    original: Model
    settings: CheckSettings = field(default_factory=CheckSettings)
    adapter: Adapter = field(default_factory=Adapter)
    leader: Verifier | None = None
    """Another judge, whose inputs this one uses if it has any."""
    on_run: Callable[[float | None], None] = lambda share: None
    """Hears of each run, with the share of this judge's work that is done, where that is known."""
    corner_cases: list[CornerCase] = field(default_factory=list, init=False)
    """Known once `trials` is."""
    _corner_trials: dict[CornerCase, Trial] = field(default_factory=dict, init=False)
    """Those that the original accepts."""
    _loads: bool = field(default=False, init=False)

    def check(
        self,
        model: Model,
        *,
        quick: bool = False,
        suspects: Collection[int] | None = None,
        corners: CornerVerdicts | None = None,
    ) -> Verdict:
        """If `quick`, one set of inputs is enough. `suspects` is as for `coverage_of`.

        The verdicts on corner cases are added to `corners`, for the caller to weigh.
        """
        if not self.adapter.outputs and (mismatch := interface_mismatch(self.original, model)):
            return Verdict(Cause.INTERFACE_DIFFERS, mismatch)
        if isinstance(trials := self.trials, Verdict):
            return self._without_trials(model, trials)
        cover = partial(coverage_of, self.original, model, suspects=suspects)
        if quick and not cover(trials[:1]).gap:
            trials = trials[:1]
        elif not self.settings.only_given_inputs:
            trials = trials + self._aimed_trials(model, trials)
        verdict = self._compare(model, trials, cover, corners)
        took_part = verdict.cause is not Cause.CANNOT_RUN
        return replace(verdict, judges=(self.settings.judge,)) if took_part else verdict

    def _without_trials(self, model: Model, excuse: Verdict) -> Verdict:
        """Where the original loads but does not run, `model` must at least load."""
        if self._loads:
            try:
                with self._open(model):
                    pass
            except PasslensError as error:
                if not is_inconclusive(error, model):
                    reason = f"Only the original loads. {error}"
                    return Verdict(Cause.RESULT_FAILS, reason, judges=(self.settings.judge,))
        return excuse

    def _aimed_trials(self, model: Model, trials: Sequence[Trial]) -> list[Trial]:
        """Those that only this change calls for. The original may refuse any of them."""
        pair, tried = (
            (without_calls(self.original), without_calls(model)),
            [t.feeds for t in trials],
        )
        inputs, aimed = aimed_inputs(*pair, tried), []
        if not (self.adapter.names or self.adapter.types):
            with suppress(PasslensError):  # Running a broken model will tell what is wrong.
                inputs += at_new_limits(*pair, tried, PAST_LIMITS_BUDGET)
        if inputs:
            with suppress(PasslensError), self._open(seeded(self.original)) as run:
                for feeds in map(self.adapter.held_by_both, inputs):
                    with suppress(PasslensError):
                        aimed.append(Trial(feeds, run(feeds)))
        return aimed

    def _compare(
        self,
        model: Model,
        trials: Sequence[Trial],
        cover: Callable[[Sequence[Trial]], Coverage],
        corners: CornerVerdicts | None,
    ) -> Verdict:
        with ExitStack() as stack:
            try:
                opening = self._open(seeded_like(self.original, model), self.adapter.outputs)
                run = stack.enter_context(opening)
            except PasslensError as error:
                if is_inconclusive(error, model):
                    return Verdict(Cause.CANNOT_RUN, f"The changed model cannot be run. {error}")
                return Verdict(Cause.RESULT_FAILS, f"Only the original runs. {error}", 0, np.inf)
            shares = iter(np.linspace(0.5, 1, len(trials), endpoint=False))

            def adapted(feeds: Feeds) -> list[object]:
                self.on_run(float(next(shares, 1)))
                return run(self.adapter.for_second(feeds))

            verdict = judge(self.original, trials, adapted, self.settings, cover=cover)
            if (
                corners is not None
                and not verdict.refuses
                and verdict.cause is not Cause.CANNOT_RUN
            ):
                self._compare_corners(model, adapted, corners)
            return verdict

    def _compare_corners(self, model: Model, run: Evaluate, corners: CornerVerdicts) -> None:
        for case, trial in self._corner_trials.items():
            renamed = replace(case, index=self.adapter.names.get(case.index, case.index))
            if renamed.applies_to(without_calls(model)):
                found = judge(self.original, [trial], run, self.settings, lambda _: Coverage())
                if found or found.refuses:
                    corners.setdefault(case, []).append(
                        replace(found, judges=(self.settings.judge,))
                    )

    @cached_property
    def trials(self) -> list[Trial] | Verdict:
        """The trials, or why there are none. The user's own inputs must run."""
        with ExitStack() as stack:
            self.on_run(0.0)
            try:
                run = stack.enter_context(self._open(seeded(self.original)))
            except PasslensError as error:
                return Verdict(Cause.CANNOT_RUN, f"The original cannot be run. {error}")
            self._loads = True
            if self.leader and isinstance(led := self.leader.trials, list):
                trials, self.corner_cases = self._replayed(led, run), self.leader.corner_cases
            else:
                trials = self._own_trials(run)
            if isinstance(trials, list):
                self._run_corners(run, trials[0])
            return trials

    def _run_corners(self, run: Evaluate, usual: Trial) -> None:
        for case in self.corner_cases:
            with suppress(PasslensError):
                trial = Trial(case.feeds, run(case.feeds))
                if trial.non_finite <= usual.non_finite:  # The mean of nothing may be anything.
                    self._corner_trials[case] = trial

    def _own_trials(self, run: Evaluate) -> list[Trial] | Verdict:
        def trial(feeds: Feeds) -> Trial:
            self.on_run(None)
            feeds = self.adapter.held_by_both(feeds)
            return Trial(feeds, run(feeds))

        try:
            trials = make_trials(self.original, self.settings, trial)
        except NoInputsError as error:
            reason = "The original does not run on generated inputs; give inputs of your own."
            return Verdict(Cause.NO_INPUTS, f"{reason} {error}")
        except INCONCLUSIVE as error:
            return Verdict(Cause.CANNOT_RUN, f"The original cannot be run. {error}")
        if not self.settings.only_given_inputs:
            with suppress(PasslensError):
                for case in corner_cases(without_calls(self.original), trials[0].feeds, BUDGET / 3):
                    feeds = self.adapter.held_by_both(case.feeds)
                    self.corner_cases.append(replace(case, feeds=feeds))
        return trials

    def _replayed(self, led: Sequence[Trial], run: Evaluate) -> list[Trial] | Verdict:
        """Those of the leader's trials that this judge can run too."""
        trials, failure = [], ""
        for done, trial in enumerate(led):
            self.on_run(done / len(led) / 2)
            try:
                trials.append(replace(trial, outputs=run(trial.feeds)))
            except PasslensError as error:
                failure = failure or str(error)
                if isinstance(error, INCONCLUSIVE):
                    break
        return trials or Verdict(Cause.CANNOT_RUN, f"The original cannot be run. {failure}")

    def _open(self, model: Model, outputs: Sequence[str] = ()) -> AbstractContextManager[Evaluate]:
        return open_model(model, self.settings, outputs, draws=draws(model))


def is_inconclusive(error: PasslensError, model: Model) -> bool:
    """Whether a failure to open or run `model` leaves open that it is right."""
    return isinstance(error, INCONCLUSIVE) or any(t.unavailable for t in stored_tensors(model))
