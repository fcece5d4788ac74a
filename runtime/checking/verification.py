"""Whether two models compute the same thing, judged by running both."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from passlens.runtime.checking.closeness import DEEP, compare_computed, is_float
from passlens.runtime.checking.common_inputs import Retyping
from passlens.runtime.checking.seeding import own_seeds, unseeded, with_seeds
from passlens.runtime.checking.sensitivity import is_rounding, nudged
from passlens.runtime.checking.trials import WANTED, candidate_inputs, overriding_defaults
from passlens.runtime.checking.verdict import Cause, Feeds, Verdict
from passlens.runtime.errors import LimitError, ModelError, PasslensError
from passlens.runtime.execution.failures import UnsupportedError
from passlens.runtime.execution.options import Options
from passlens.runtime.execution.runs import start_provider
from passlens.runtime.execution.session import Session
from passlens.runtime.execution.tensor_summary import arrays_in
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.inputs.generation import dims_of, generate_inputs
from passlens.runtime.kernels.interruption import Cancelled

_AMPLIFIES = (
    "But the original differs as much from itself when the last bits of its inputs change, "
    "so this proves nothing. Extract and check the part before the rounding is amplified."
)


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


@dataclass(frozen=True)
class _Trial:
    feeds: Feeds
    outputs: list[Any]


@dataclass
class Verifier:
    """Runs `original` once, and compares any number of other models with it."""

    original: Model
    inputs: Feeds | Sequence[Feeds] = ()
    provider: str = "builtin"
    options: Options = None
    seed: int = 0
    cancel: threading.Event | None = None
    retyping: Retyping = field(default_factory=Retyping)
    _references: dict[bool, list[_Trial] | str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        # A mistyped provider or option is the user's error, not a model that cannot be checked.
        start_provider(self.provider, self.options)

    def check(self, model: Model, *, quick: bool = False, by_position: bool = False) -> Verdict:
        """If `quick`, one set of inputs is enough. `by_position` lets outputs have other names."""
        if not by_position and (mismatch := _interface_mismatch(self.original, model)):
            return Verdict(Cause.INTERFACE_DIFFERS, mismatch)
        seeds = self._seeds_for(model)
        trials = self._reference(matched=seeds is not None)
        if isinstance(trials, str):
            return Verdict(Cause.CANNOT_RUN, trials)
        if quick and not _uninformative(self.original, trials[:1]):
            trials = trials[:1]
        try:
            session = self._open(with_seeds(model, seeds or {}))
        except PasslensError as error:
            weightless = any(tensor.unavailable for tensor in stored_tensors(model))
            if isinstance(error, ModelError) and not weightless:
                return Verdict(Cause.RESULT_FAILS, f"Only the original runs. {error}", 0, np.inf)
            return Verdict(Cause.CANNOT_RUN, f"The changed model cannot be run. {error}")
        return self._judge(session, trials, matched=seeds is not None)

    def _judge(self, session: Session, trials: list[_Trial], matched: bool) -> Verdict:
        worst, doubt = 0.0, ""
        for count, trial in enumerate(trials, 1):
            where = _describe(self.original, [trial])
            try:
                outputs = session.run(
                    None, self.retyping.for_second(trial.feeds), cancel=self.cancel
                )
            except PasslensError as error:
                if self._gave_up(error):
                    return Verdict(Cause.CANNOT_RUN, str(error), count - 1)
                reason = f"Only the original runs{where}. {error}"
                return Verdict(Cause.RESULT_FAILS, reason, count, np.inf, trial.feeds)
            differing = {}
            for at, (want, got) in enumerate(zip(trial.outputs, outputs, strict=True)):
                difference = compare_computed(self.original, want, got)
                worst = max(worst, difference.max_error)
                if not difference.equal:
                    name = self.original.graph.outputs[at].name
                    differing[at] = f'The output "{name}" {difference.description}{where}.'
            if not differing:
                continue
            noisy = self._decided_by_rounding(trial, outputs, matched)
            if reasons := [reason for at, reason in differing.items() if at not in noisy]:
                return Verdict(Cause.OUTPUTS_DIFFER, reasons[0], count, worst, trial.feeds)
            doubt = doubt or f"{next(iter(differing.values()))} {_AMPLIFIES}"
        if doubt := doubt or _uninformative(self.original, trials):
            return Verdict(Cause.UNINFORMATIVE, doubt, len(trials), worst)
        runs = f"{len(trials)} sets of inputs" if len(trials) > 1 else "one set of inputs"
        closeness = f"within tolerance (largest error {worst:.1e})" if worst else "exactly"
        reason = f"The outputs agree {closeness} on {runs}{_describe(self.original, trials)}."
        return Verdict(Cause.OUTPUTS_AGREE, reason, len(trials), worst)

    def _decided_by_rounding(self, trial: _Trial, outputs: list[Any], matched: bool) -> set[int]:
        """The positions of the `outputs` that are as close to the original's as it is to itself."""
        if self.original.op_counts().total() < DEEP:
            return set()
        try:
            session = self._open(self._seeded_original(matched))
            again = session.run(None, nudged(trial.feeds), cancel=self.cancel)
        except PasslensError:
            return set()
        triples = zip(trial.outputs, outputs, again, strict=True)
        return {at for at, triple in enumerate(triples) if is_rounding(*triple)}

    def _seeded_original(self, matched: bool) -> Model:
        return with_seeds(self.original, own_seeds(self.original) if matched else {})

    def _seeds_for(self, model: Model) -> dict[int, int] | None:
        """A seed of its own for each random node, so that merging two of them shows.

        None if a node has no counterpart in the original: then all must share one seed.
        """
        by_id = own_seeds(self.original)
        by_output = {node.outputs: by_id[node.id] for node in unseeded(self.original)}
        if len(by_output) < len(by_id):  # Sibling subgraphs may reuse a name.
            by_output = {}
        seeds = {n.id: by_id.get(n.id) or by_output.get(n.outputs, 0) for n in unseeded(model)}
        return seeds if all(seeds.values()) else None

    def _reference(self, matched: bool) -> list[_Trial] | str:
        """`matched` says that random nodes have seeds of their own, and not one for all."""
        if matched not in self._references:
            self._references[matched] = self._run_original(self._seeded_original(matched))
        return self._references[matched]

    def _run_original(self, model: Model) -> list[_Trial] | str:
        """The trials, or why there are none. The user's own inputs must run."""
        try:
            session = self._open(model)
        except PasslensError as error:
            return f"The original cannot be run. {error}"
        own = [self.inputs] if isinstance(self.inputs, Mapping) else self.inputs
        completed = [generate_inputs(model, seed=self.seed, given=feeds) for feeds in own]

        def run(feeds: Feeds) -> _Trial:
            feeds = self.retyping.held_by_both(feeds)
            return _Trial(feeds, session.run(None, feeds, cancel=self.cancel))

        given = list(map(run, completed))
        trials: list[_Trial] = []
        failures: list[PasslensError] = []

        def attempt(feeds: Feeds) -> None:
            try:
                trials.append(run(feeds))
            except PasslensError as error:
                if self._gave_up(error):
                    raise
                failures.append(error)

        try:
            for feeds in candidate_inputs(model, self.seed):
                attempt(feeds)
                if len(trials) == WANTED:
                    break
            if trials and (overriding := overriding_defaults(model, trials[0].feeds, self.seed)):
                attempt(overriding)
        except PasslensError as error:
            failures.append(error)
        return trials + given or (
            f"The original does not run on generated inputs; give inputs of your own. {failures[0]}"
        )

    def _open(self, model: Model) -> Session:
        return Session(model, self.provider, self.options)

    def _gave_up(self, error: PasslensError) -> bool:
        """Whether `error` says nothing about the model or its inputs."""
        return isinstance(error, LimitError | UnsupportedError | Cancelled)


def _interface_mismatch(before: Model, after: Model) -> str:
    """Inputs are given by name, so only the order of the outputs counts."""
    old, new = (sorted(f'"{v.name}"' for v in m.graph.required_inputs) for m in (before, after))
    kind = "inputs"
    if old == new:
        old, new = ([f'"{v.name}"' for v in m.graph.outputs] for m in (before, after))
        kind = "outputs"
    if old == new:
        return ""
    return f"The {kind} are {', '.join(new) or 'none'}, not {', '.join(old) or 'none'}."


def _uninformative(model: Model, trials: Sequence[_Trial]) -> str:
    """Why agreement on these trials would prove nothing, if so."""
    if not any(np.size(out) for trial in trials for out in arrays_in(trial.outputs)):
        return "Every output was empty, which proves nothing."
    for at, value in enumerate(model.graph.outputs):
        arrays = [out for trial in trials for out in arrays_in(trial.outputs[at]) if out.size]
        if arrays and all(is_float(out.dtype) and np.isnan(out).all() for out in arrays):
            return (
                f'The output "{value.name}" was all NaN, which proves nothing. '
                "Give inputs of your own."
            )
    return ""


def _describe(model: Model, trials: Sequence[_Trial]) -> str:
    sizes: dict[str, set[int]] = {}
    for trial in trials:
        for name, size in dims_of(model, trial.feeds).items():
            sizes.setdefault(name, set()).add(size)
    listed = [f"{name} = {', '.join(map(str, sorted(seen)))}" for name, seen in sizes.items()]
    return f" with {'; '.join(listed)}" if listed else ""
