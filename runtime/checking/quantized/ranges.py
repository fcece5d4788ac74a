"""Ranges that do not suit the values: too narrow, which clips, or too wide, which wastes steps.

The quantizer computes as it should in both cases, so only the evidence around can make one a fault.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from passlens.runtime.checking.accuracy import decibels
from passlens.runtime.checking.quantized.layer_errors import LayerCause, LayerError
from passlens.runtime.checking.quantized.layer_trial import RangeFit

_NOTICEABLE, _SEVERE = 25.0, 15.0
"""SQNRs of what a range does to its own tensor."""
_WIDE, _FAR_TOO_WIDE, _FAR_TOO_NARROW = 4, 8, 2.5
"""Factors between the range and the values."""
_DOMINANT = 2
"""A faulty range costs this many times what all the sound layers do together, or less if it is
further off."""


@dataclass(frozen=True)
class Misfit:
    cause: LayerCause
    explanation: str
    excess: float
    """Above 1, it is further off than other samples of the same kind would make it."""
    at_input: bool


def worst_misfit(fits: Iterable[RangeFit]) -> Misfit | None:
    return max(filter(None, map(_misfit, fits)), key=lambda it: it.excess, default=None)


def _misfit(fit: RangeFit) -> Misfit | None:
    assert fit.grid.range
    low, high = fit.grid.range
    values = (
        f"{fit.grid.node} covers {low:.3g} to {high:.3g}, and the values run from {fit.low:.3g} "
        f"to {fit.high:.3g}."
    )
    span, used = high - low, fit.high - fit.low
    clipping, rounding = decibels(fit.signal, fit.clipped), decibels(fit.signal, fit.rounded)
    if clipping < _NOTICEABLE and fit.clipped > 10 * fit.rounded:
        beyond = max(fit.high / max(high, span / 256), fit.low / min(low, -span / 256))
        excess = beyond / _FAR_TOO_NARROW * (clipping < _SEVERE)
        return Misfit("clipping", f"The range clips: {values}", excess, fit.at_input)
    if rounding < _NOTICEABLE and 0 < _WIDE * used < span:
        return Misfit(
            "coarse", f"The range is too wide: {values}", span / used / _FAR_TOO_WIDE, fit.at_input
        )
    return None


def with_range_faults(
    layers: Sequence[LayerError], misfits: Mapping[str, Misfit], generated: bool
) -> list[LayerError]:
    """A range is a fault if it is far off and does much of the harm.

    Generated inputs may be unlike the samples that chose it. They say nothing about an input's
    own range, and count for a later one only if they suit those before it and most of the rest.
    """
    sound = sum(layer.noise for layer in layers if layer.cause == "noise")
    ranged = sum(layer.range is not None or layer.tensor in misfits for layer in layers)
    typical = 8 * (len(misfits) - 1) <= ranged
    judged, suited_so_far = [], True
    for layer in layers:
        misfit = misfits.get(layer.tensor)
        trusted = not generated or (typical and suited_so_far and not (misfit and misfit.at_input))
        if (
            misfit
            and misfit.excess > 1
            and trusted
            and layer.noise * misfit.excess > _DOMINANT * sound
        ):
            blame = "That does much of the harm: its scale or zero point is wrong for these values."
            layer = replace(layer, cause="fault", explanation=f"{misfit.explanation} {blame}")
        elif misfit:
            suited_so_far = False
        judged.append(layer)
    return judged
