"""The table of a benchmark, as the library, the command line and the app all show it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from passlens.runtime.timing.statistics import Timing, fitting_unit, format_seconds, speedup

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


def legend(timings: Sequence[Timing]) -> str:
    count = len(timings[0].samples)
    advice = " That is few: a larger time budget narrows the intervals." * (count < _FEW_SAMPLES)
    return (
        f"{count:,} samples each, taken in turns.{advice} Error is half of the 99.9% confidence "
        "interval of the mean. Planning happens once, and is in no sample."
    )
