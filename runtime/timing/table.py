"""The table of a benchmark, as the library, the command line and the app all show it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from passlens.runtime.timing.greedy import Generation
from passlens.runtime.timing.statistics import Timing, fitting_unit, format_seconds, speedup
from passlens.runtime.wording import listed, show_kernels

_HEADERS = ("Model", "Mean", "Error", "StdDev", "p50", "p90", "p99", "Calls/s", "Planning")
_FEW_SAMPLES = 30


def timing_table(timings: Sequence[Timing]) -> list[list[str]]:
    """The headers and then a row for each timing, in one unit so that rows can be compared."""
    unit = fitting_unit(min(timing.mean for timing in timings))
    rows = [list(_HEADERS)]
    for timing in timings:
        figures = timing.mean, timing.error, timing.stddev, *map(timing.percentile, (50, 90, 99))
        rate = timing.throughput
        rows.append(
            [
                timing.name,
                *(format_seconds(figure, unit) for figure in figures),
                f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}",
                format_seconds(timing.planning),
            ]
        )
    return rows


def verdicts(timings: Sequence[Timing], *, stepwise: bool = False) -> list[str]:
    """Each timing against the first, or against the one before it."""
    pairs = pairwise(timings) if stepwise else [(timings[0], other) for other in timings[1:]]
    return [f"{new.name} against {old.name}: {speedup(old, new)}" for old, new in pairs]


def generation_table(
    timings: Sequence[Timing], generations: Sequence[Generation]
) -> list[list[str]]:
    """The headers and then a row for each model. The tokens are those of the first sequence."""
    unit = fitting_unit(min(generation.first_token for generation in generations))
    rows = [["Model", "First token", "Tokens/s", "Tokens"]]
    for timing, generation in zip(timings, generations, strict=True):
        first, rate = format_seconds(generation.first_token, unit), generation.tokens_per_second
        rows.append([timing.name, first, f"{rate:,.1f}", generation.shown[0]])
    return rows


def token_verdicts(timings: Sequence[Timing], generations: Sequence[Generation]) -> list[str]:
    """Whether each later model generated what the first did."""
    lines = []
    for timing, generation in zip(timings[1:], generations[1:], strict=False):
        differing = (generation.tokens != generations[0].tokens).any(axis=0).nonzero()[0]
        lines.append(
            f"{timing.name} departs from {timings[0].name} at token {differing[0] + 1}."
            if differing.size
            else f"{timing.name} generates the same tokens as {timings[0].name}."
        )
    return lines


def legend(timings: Sequence[Timing]) -> str:
    count = len(timings[0].samples)
    advice = " That is few: a larger time budget narrows the intervals." * (count < _FEW_SAMPLES)
    return (
        f"{count:,} samples each, taken in turns.{advice} Error is half of the 99.9% confidence "
        f"interval of the mean. Planning happens once, and is in no sample. {kernels_line(timings)}"
    ).rstrip()


def kernels_line(timings: Sequence[Timing]) -> str:
    """Empty if none ran on the built-in runtime."""
    used = [*dict.fromkeys(show_kernels(timing.kernels) for timing in timings if timing.kernels)]
    return f"The built-in runtime ran {listed(used)}." if used else ""
