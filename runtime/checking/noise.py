"""Compares a trial's outputs, and where they differ measures how far rounding moves them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from passlens.runtime.checking.comparer import Difference, Policy, compare
from passlens.runtime.checking.jitter import MOVES, jittered, random_moves, rounding_nodes
from passlens.runtime.checking.seeding import draws, seeded
from passlens.runtime.checking.sessions import open_model
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.trials import Evaluate, Trial
from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.tensor import Array
from passlens.runtime.kernels.interruption import Cancelled

_PAIRS = 8
"""Of reruns with opposite moves. A value near a step crosses it in one of the two."""
_FEW = 8
"""So few unexplained elements may be bad luck, and are worth every run."""
_SAMPLES = (8, 64)
"""About this many nodes are moved before all are, since a move costs more than most nodes do."""


class Noise(ExitStack):
    """The rounding noise of one model on one provider. Use it in a `with` block."""

    def __init__(self, model: Model, settings: CheckSettings) -> None:
        super().__init__()
        self._model, self._settings = model, settings
        self._runs: dict[int, Evaluate] = {}

    def compare(
        self, trial: Trial, outputs: Sequence[Any], policy: Policy
    ) -> dict[str, Difference]:
        """How each of `outputs` differs from the trial's. Reruns the model only while it helps."""
        found = [compare(*both, policy) for both in zip(trial.outputs, outputs, strict=True)]
        if not all(it.equal for it in found):
            # Some of the nodes make less noise than all, so what they explain needs no more.
            count = rounding_nodes(self._model)
            for stride in (*(count // size for size in _SAMPLES if count >= 3 * size), 1):
                explained = self._explained(trial, outputs, policy, found, stride)
                if all(it.equal for it in explained):
                    break
            found = explained
        return {value.name: it for value, it in zip(self._model.graph.outputs, found, strict=True)}

    def _explained(
        self,
        trial: Trial,
        outputs: Sequence[Any],
        policy: Policy,
        plain: Sequence[Difference],
        stride: int,
    ) -> list[Difference]:
        found = list(plain)
        reruns: dict[int, list[Any]] = {
            at: [] for at, it in enumerate(found) if it.kind not in (None, "type", "structure")
        }
        before = _unexplained(found)
        for seed, sign in itertools.product(range(_PAIRS), (1, -1)):
            if (
                not reruns
                or (rerun := self._rerun(trial, sign * random_moves(seed), stride)) is None
            ):
                break
            for at in list(reruns):
                reruns[at].append(rerun[at])
                found[at] = compare(trial.outputs[at], outputs[at], policy, reruns[at])
                if found[at].equal:
                    del reruns[at]
            if sign < 0:
                if seed and _unexplained(found) > max(_FEW, 0.8 * before):
                    break
                before = _unexplained(found)
        return found

    def _rerun(self, trial: Trial, moves: Array, stride: int) -> list[Any] | None:
        """None if the moved model fails, which leaves the tight bound standing."""
        try:
            if stride not in self._runs:
                moved = jittered(seeded(self._model), stride)
                opening = open_model(moved, self._settings, draws=draws(self._model))
                self._runs[stride] = self.enter_context(opening)
            return self._runs[stride]({**trial.feeds, MOVES: moves})
        except Cancelled:
            raise
        except PasslensError:
            return None


def _unexplained(found: Sequence[Difference]) -> int:
    return sum(difference.count for difference in found)
