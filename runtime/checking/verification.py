"""Whether two models compute the same thing, judged by running both."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Integral

import numpy as np

from passlens.runtime.checking.adapter import Adapter, interface_mismatch
from passlens.runtime.checking.coverage import coverage_gap
from passlens.runtime.checking.judge import judge
from passlens.runtime.checking.seeding import seeded, seeded_like
from passlens.runtime.checking.trials import Evaluate, Trial, generated_trials
from passlens.runtime.checking.verdict import Cause, Feeds, Verdict
from passlens.runtime.errors import ModelError, PasslensError
from passlens.runtime.execution.options import Options
from passlens.runtime.execution.runs import start_provider
from passlens.runtime.execution.session import Session
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.operators.problems import wiring_problems


def verify(
    before: Source,
    after: Source,
    *,
    inputs: Feeds | Sequence[Feeds] | None = None,
    provider: str = "builtin",
    options: Options = None,
    seed: int = 0,
) -> Verdict:
    """Run both models on generated inputs of several sizes, and on your own `inputs`."""
    if not isinstance(seed, Integral) or seed < 0:
        raise PasslensError(f"The seed must be a whole number of 0 or more, not {seed!r}.")
    own = inputs if isinstance(inputs, list | tuple) else [] if inputs is None else [inputs]
    if not all(isinstance(feeds, Mapping) for feeds in own):
        raise PasslensError("Give the inputs as a mapping from name to value, or a list of those.")
    return Verifier(load(before), own, provider, options, seed).check(load(after))


@dataclass
class Verifier:
    """Runs `original` once, and compares any number of other models with it."""

    original: Model
    inputs: Feeds | Sequence[Feeds] = ()
    provider: str = "builtin"
    options: Options = None
    seed: int = 0
    cancel: threading.Event | None = None
    adapter: Adapter = field(default_factory=Adapter)

    def __post_init__(self) -> None:
        # A mistyped provider or option is the user's error, not a model that cannot be checked.
        start_provider(self.provider, self.options)

    def check(self, model: Model, *, quick: bool = False) -> Verdict:
        """If `quick`, one set of inputs is enough."""
        if not self.adapter.outputs and (mismatch := interface_mismatch(self.original, model)):
            return Verdict(Cause.INTERFACE_DIFFERS, mismatch)
        verdict = self._run_and_judge(model, quick)
        # Cut wires are a fault even where nothing can be run.
        if verdict.status == "not checked" and not any(wiring_problems(self.original.graph)):
            for problem in wiring_problems(model.graph):
                return Verdict(Cause.RESULT_FAILS, f"The result is broken: {problem.message}")
        return verdict

    def _run_and_judge(self, model: Model, quick: bool) -> Verdict:
        if isinstance(trials := self._trials, Verdict):
            return trials
        if quick and not coverage_gap(self.original, trials[:1]):
            trials = trials[:1]
        try:
            run = self._open(seeded_like(self.original, model), self.adapter.outputs)
        except PasslensError as error:
            weightless = any(tensor.unavailable for tensor in stored_tensors(model))
            if isinstance(error, ModelError) and not weightless:
                return Verdict(Cause.RESULT_FAILS, f"Only the original runs. {error}", 0, np.inf)
            return Verdict(Cause.CANNOT_RUN, f"The changed model cannot be run. {error}")
        return judge(
            self.original,
            trials,
            run=lambda feeds: run(self.adapter.for_second(feeds)),
            run_original=lambda feeds: self._open(seeded(self.original))(feeds),
        )

    @cached_property
    def _trials(self) -> list[Trial] | Verdict:
        """The trials, or why there are none. The user's own inputs must run."""
        try:
            run = self._open(seeded(self.original))
        except PasslensError as error:
            return Verdict(Cause.CANNOT_RUN, f"The original cannot be run. {error}")

        def trial(feeds: Feeds) -> Trial:
            feeds = self.adapter.held_by_both(feeds)
            return Trial(feeds, run(feeds))

        own = [self.inputs] if isinstance(self.inputs, Mapping) else self.inputs
        given = [trial(generate_inputs(self.original, seed=self.seed, given=f)) for f in own]
        try:
            return generated_trials(self.original, self.seed, trial) + given
        except PasslensError as error:
            reason = "The original does not run on generated inputs; give inputs of your own."
            return given or Verdict(Cause.NO_INPUTS, f"{reason} {error}")

    def _open(self, model: Model, outputs: Sequence[str] = ()) -> Evaluate:
        return partial(Session(model, self.provider, self.options).run, outputs, cancel=self.cancel)
