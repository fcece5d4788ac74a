"""The one path from the outputs of two models to a verdict."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from passlens.runtime.checking.comparer import Difference, Policy
from passlens.runtime.checking.coverage import Coverage, coverage_of, sizes_covered
from passlens.runtime.checking.noise import Noise
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.trials import INCONCLUSIVE, Evaluate, Trial
from passlens.runtime.checking.verdict import Cause, Feeds, Verdict
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.feeds import FeedChecker
from passlens.runtime.execution.providers import BUILTIN, first_provider, resolve_provider
from passlens.runtime.graph.model import Model
from passlens.runtime.wording import counted, listed

_AMPLIFIES = (
    "But the original differs as much from itself when the last bits of its values change, "
    "so this proves nothing. Extract and check the part before the rounding is amplified."
)


def judge(
    original: Model,
    trials: Sequence[Trial],
    run: Evaluate,
    settings: CheckSettings | None = None,
    cover: Callable[[Sequence[Trial]], Coverage] | None = None,
) -> Verdict:
    """Whether `run` gives the outputs that `original` gave in its `trials`, rounding apart.

    The noise is measured on the provider of `settings`, or else on one that can run `original`.
    `cover` tells what some trials leave out, where the caller knows which nodes have changed.
    """
    worst, by_noise = 0.0, False
    found: dict[str, Difference] = {}
    telling: list[Trial] = []
    doubts: list[Verdict] = []
    with Noise(original, settings or CheckSettings(provider=first_provider([original]))) as noise:
        for count, trial in enumerate(trials, 1):
            where = sizes_covered(original, [trial])
            try:
                found = noise.compare(trial, run(trial.feeds), Policy())
            except INCONCLUSIVE as error:
                return Verdict(Cause.CANNOT_RUN, str(error), count - 1)
            except PasslensError as error:
                reason = f"Only the original runs{where}. {error}"
                notes = _on_shared_names(original, trial.feeds, settings) if settings else ()
                return Verdict(Cause.RESULT_FAILS, reason, count, np.inf, trial.feeds, notes=notes)
            largest = max([worst, *(difference.max_error for difference in found.values())])
            told = {n: f'The output "{n}" {it.description}{where}.' for n, it in found.items()}
            for name in (name for name in found if not found[name].equal):
                return Verdict(Cause.OUTPUTS_DIFFER, told[name], count, largest, trial.feeds, found)
            if swamped := [name for name in found if found[name].swamped]:
                reason = f"{told[swamped[0]]} {_AMPLIFIES}"
                cause = Cause.AMPLIFIES_ROUNDING
                doubts.append(Verdict(cause, reason, len(trials), largest, trial.feeds, found))
            else:
                telling.append(trial)
                worst, by_noise = largest, by_noise or any(it.by_noise for it in found.values())
    if len(doubts) > len(telling):
        return doubts[0]
    coverage = cover(telling) if cover else coverage_of(original, None, telling)
    verdict = partial(Verdict, outputs=found, notes=coverage.notes, coverage=coverage)
    if coverage.gap:
        return verdict(Cause.UNINFORMATIVE, coverage.gap, len(trials), worst)
    runs = f"{len(telling)} sets of inputs" if len(telling) > 1 else "one set of inputs"
    bound = "the original's own rounding noise" if by_noise else "tolerance"
    closeness = f"within {bound} (largest error {worst:.1e})" if worst else "exactly"
    reason = f"The outputs agree {closeness} on {runs}{sizes_covered(original, telling)}."
    left_out = f"On {counted(len(doubts), 'more set')} of inputs, rounding swamps the outputs."
    notes = (*coverage.notes, left_out) if doubts else coverage.notes
    return verdict(Cause.OUTPUTS_AGREE, reason, len(telling), worst, notes=notes)


def _on_shared_names(original: Model, feeds: Feeds, settings: CheckSettings) -> tuple[str, ...]:
    """onnxruntime plans its memory by the names, so any rewrite can make such inputs fail."""
    arrays = {name: value for name, value in feeds.items() if isinstance(value, np.ndarray)}
    names = [f'"{name}"' for name in FeedChecker(original.graph).broken_names(arrays)]
    if not names or resolve_provider(settings.provider) == BUILTIN:
        return ()
    return (
        f"Axes named {listed(names)} have different sizes here, and onnxruntime takes them to be "
        "equal. If yours may differ, name them apart first, with passlens edit --shape. If not, "
        "verify with --dim and --only-given-inputs.",
    )
