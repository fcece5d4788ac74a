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
    policy, names = policy_for(original), [value.name for value in original.graph.outputs]
    worst, doubt, found = 0.0, "", {}
    for count, trial in enumerate(trials, 1):
        where = sizes_covered(original, [trial])
        try:
            outputs = run(trial.feeds)
        except INCONCLUSIVE as error:
            return Verdict(Cause.CANNOT_RUN, str(error), count - 1)
        except PasslensError as error:
            reason = f"Only the original runs{where}. {error}"
            return Verdict(Cause.RESULT_FAILS, reason, count, np.inf, trial.feeds)
        pairs = zip(names, trial.outputs, outputs, strict=True)
        found = {name: compare(expected, actual, policy) for name, expected, actual in pairs}
        worst = max([worst, *(difference.max_error for difference in found.values())])
        differing = [name for name in found if not found[name].equal]
        noisy = noisy_outputs(original, trial, outputs, run_original) if differing else set()
        for name in differing:
            reason = f'The output "{name}" {found[name].description}{where}.'
            if name not in noisy:
                return Verdict(Cause.OUTPUTS_DIFFER, reason, count, worst, trial.feeds, found)
            doubt = doubt or f"{reason} {_AMPLIFIES}"
    if reason := doubt or coverage_gap(original, trials):
        cause = Cause.AMPLIFIES_ROUNDING if doubt else Cause.UNINFORMATIVE
        return Verdict(cause, reason, len(trials), worst, outputs=found)
    runs = f"{len(trials)} sets of inputs" if len(trials) > 1 else "one set of inputs"
    closeness = f"within tolerance (largest error {worst:.1e})" if worst else "exactly"
    reason = f"The outputs agree {closeness} on {runs}{sizes_covered(original, trials)}."
    return Verdict(Cause.OUTPUTS_AGREE, reason, len(trials), worst, outputs=found)
