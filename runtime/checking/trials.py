"""The inputs on which two models are compared, and the original's outputs on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

from passlens.runtime.checking.reach import Reach
from passlens.runtime.checking.verdict import Feeds
from passlens.runtime.errors import LimitError, PasslensError
from passlens.runtime.execution.failures import UnsupportedError
from passlens.runtime.execution.tensor_summary import arrays_in, count_non_finite
from passlens.runtime.kernels.interruption import Cancelled

Evaluate: TypeAlias = Callable[[Feeds], list[Any]]
INCONCLUSIVE = (LimitError, UnsupportedError, Cancelled)
"""Errors that say nothing about a model or its inputs."""


class NoInputsError(PasslensError):
    """The model accepts none of the generated inputs."""


@dataclass(frozen=True)
class Trial:
    feeds: Feeds
    outputs: list[Any]
    reach: Reach | None = None
    """None if the run was not watched, as it need not be once everything has been reached."""

    @property
    def non_finite(self) -> set[str]:
        """Which of "NaN" and "infinity" its outputs hold."""
        counts = [count_non_finite(array) for array in arrays_in(self.outputs)]
        return {kind for at, kind in enumerate(("NaN", "infinity")) if any(c[at] for c in counts)}


def reach_of(trials: Sequence[Trial]) -> Reach | None:
    watched = [trial.reach for trial in trials if trial.reach]
    return reduce(Reach.__or__, watched) if watched else None
