"""Chooses the layers that stay in float, so that a budget is met with the fewest bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from passlens.runtime.passes.precision.records import Layer, Tradeoff

_LEVELS = 2000
"""How finely the knapsack divides the noise that is allowed."""
_TRIES = 6
_CLOSE_ENOUGH = 0.2
"""Decibels over the budget at which the search stops."""


def by_harm_per_byte(layers: Sequence[Layer]) -> list[Layer]:
    return sorted(layers, key=lambda layer: -layer.noise / max(layer.saved_bytes, 1))


def most_saving(layers: Sequence[Layer], allowed: float) -> list[Layer]:
    """The layers that save the most bytes while their noise adds up to at most `allowed`."""
    best, taken = np.zeros(_LEVELS + 1), []
    costs = [math.ceil(min(layer.noise / allowed, 2) * _LEVELS) for layer in layers]
    for layer, cost in zip(layers, costs, strict=True):
        with_it = np.full_like(best, -np.inf)
        if cost <= _LEVELS:  # A layer that saves nothing still runs faster.
            with_it[cost:] = best[: _LEVELS + 1 - cost] + max(layer.saved_bytes, 1)
        taken.append(with_it > best)
        best = np.maximum(best, with_it)
    chosen, room = [], _LEVELS
    for layer, cost, took in reversed([*zip(layers, costs, taken, strict=True)]):
        if took[room]:
            chosen.append(layer)
            room -= cost
    return chosen[::-1]


def within_budget(
    layers: Sequence[Layer], budget: float, measure: Callable[[Sequence[Layer]], float]
) -> list[Layer]:
    """The layers to quantize. If no choice meets the budget, the one that does the least harm.

    Harms add up only roughly, so each choice is measured, and corrects the next one.
    """
    if (sqnr := measure(layers)) >= budget:
        return list(layers)
    gentlest = [min(layers, key=lambda layer: layer.noise)]
    best: list[Layer] = []
    passing, failing = 0.0, sum(layer.noise for layer in layers)
    allowed = failing
    for tries in range(4 * _TRIES):
        if not failing or (best and (tries >= _TRIES or 0 <= sqnr - budget < _CLOSE_ENOUGH)):
            break
        allowed *= 10 ** (min(max(sqnr - budget - _CLOSE_ENOUGH / 2, -30), 30) / 10)
        if not passing < allowed < failing or (tries >= _TRIES // 2 and passing):
            allowed = math.sqrt(passing * failing) or failing / 2
        elif tries >= _TRIES:
            allowed = min(allowed, failing / 2)
        chosen = most_saving(layers, allowed) or gentlest
        if (sqnr := measure(chosen)) >= budget:
            passing, best = allowed, chosen
        elif chosen == gentlest:
            break
        else:
            failing = allowed
    return best or gentlest


def tradeoffs(
    layers: Sequence[Layer], float_bytes: int, chosen: Sequence[Layer], sqnr: float
) -> list[Tradeoff]:
    """The estimates are shifted so that they are right for `chosen`, which measured `sqnr`."""
    estimate = sum(layer.noise for layer in chosen)
    shift = sqnr + 10 * math.log10(estimate) if estimate and math.isfinite(sqnr) else 0.0
    order, points = by_harm_per_byte(layers), []
    for count in range(len(order)):
        noise = sum(layer.noise for layer in order[count:])
        size = float_bytes - sum(layer.saved_bytes for layer in order[count:])
        kept = tuple(layer.name for layer in order[:count])
        points.append(Tradeoff(kept, size, shift - 10 * math.log10(noise) if noise else math.inf))
    return points
