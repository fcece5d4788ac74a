"""The one path from the outputs of two models to a verdict."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from passlens.runtime.checking.comparer import compare
from passlens.runtime.checking.coverage import coverage_gap, sizes_covered
from passlens.runtime.checking.tolerance import noisy_outputs, policy_for
from passlens.runtime.checking.trials import INCONCLUSIVE, Evaluate, Trial
from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Model

_AMPLIFIES = (
    "But the original differs as much from itself when the last bits of its inputs change, "
    "so this proves nothing. Extract and check the part before the rounding is amplified."
)


def judge(
    original: Model, trials: Sequence[Trial], run: Evaluate, run_original: Evaluate | None = None
) -> Verdict:
    """Whether `run` gives the outputs that `original` gave in its `trials`.

    With `run_original`, a difference that rounding alone explains is not called one.
    """
    policy, worst, doubt = policy_for(original), 0.0, ""
    for count, trial in enumerate(trials, 1):
        where = sizes_covered(original, [trial])
        try:
            outputs = run(trial.feeds)
        except INCONCLUSIVE as error:
            return Verdict(Cause.CANNOT_RUN, str(error), count - 1)
        except PasslensError as error:
            reason = f"Only the original runs{where}. {error}"
            return Verdict(Cause.RESULT_FAILS, reason, count, np.inf, trial.feeds)
        differing = {}
        for at, (expected, actual) in enumerate(zip(trial.outputs, outputs, strict=True)):
            difference = compare(expected, actual, policy)
            worst = max(worst, difference.max_error)
            if not difference.equal:
                differing[at] = difference
        noisy = noisy_outputs(original, trial, outputs, run_original) if differing else set()
        for at, difference in differing.items():
            name = original.graph.outputs[at].name
            reason = f'The output "{name}" {difference.description}{where}.'
            if at not in noisy:
                return Verdict(Cause.OUTPUTS_DIFFER, reason, count, worst, trial.feeds, difference)
            doubt = doubt or f"{reason} {_AMPLIFIES}"
    if doubt:
        return Verdict(Cause.AMPLIFIES_ROUNDING, doubt, len(trials), worst)
    if gap := coverage_gap(original, trials):
        return Verdict(Cause.UNINFORMATIVE, gap, len(trials), worst)
    runs = f"{len(trials)} sets of inputs" if len(trials) > 1 else "one set of inputs"
    closeness = f"within tolerance (largest error {worst:.1e})" if worst else "exactly"
    reason = f"The outputs agree {closeness} on {runs}{sizes_covered(original, trials)}."
    return Verdict(Cause.OUTPUTS_AGREE, reason, len(trials), worst)
