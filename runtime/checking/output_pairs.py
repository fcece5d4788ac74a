"""The outputs of a model and of its optimized form, side by side."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from passlens.runtime.checking.comparer import Difference, compare
from passlens.runtime.checking.seeding import seeded, seeded_like
from passlens.runtime.checking.tolerance import policy_for
from passlens.runtime.execution.runs import Run
from passlens.runtime.execution.tensor_summary import arrays_in, count_non_finite


@dataclass(frozen=True, eq=False)
class OutputPair:
    name: str
    before: Any
    after: Any
    difference: Difference

    @property
    def is_empty(self) -> bool:
        return not any(array.size for array in arrays_in(self.before))

    @property
    def has_nan(self) -> bool:
        """NaN counts as equal to NaN, which says little about the models."""
        return any(count_non_finite(array)[0] for array in arrays_in(self.before))


def output_pairs(before: Run, after: Run) -> list[OutputPair]:
    """Run both. A random node draws the same numbers in both."""
    old = replace(before, model=seeded(before.model)).outputs()
    new = replace(after, model=seeded_like(before.model, after.model)).outputs()
    policy = policy_for(before.model)
    return [OutputPair(n, old[n], new[n], compare(old[n], new[n], policy)) for n in old]
