"""The bins of latency histograms, and their drawing in a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from passlens.runtime.graph.tensor import Array
from passlens.runtime.timing.statistics import Timing, format_seconds
from passlens.runtime.wording import counted

_BLOCKS = " ▁▂▃▄▅▆▇█"


@dataclass(frozen=True)
class Bins:
    edges: Array
    counts: list[Array]
    """For each timing."""
    beyond: int
    """How many samples lie past the last edge."""


def shared_bins(timings: Sequence[Timing], most: int, *, log: bool = False) -> Bins:
    """One set of bins for all. A linear axis ends where the outliers begin; a log axis has all."""
    low = min(float(timing.samples.min()) for timing in timings)
    high = max(float(timing.samples.max()) if log else _fence(timing) for timing in timings)
    high = max(high, low * 1.01)
    count = min(most, max(20, len(timings[0].samples)))
    edges = (np.geomspace if log else np.linspace)(low, high, count + 1)
    counts = [np.histogram(timing.samples, edges)[0] for timing in timings]
    return Bins(edges, counts, sum(int((timing.samples > high).sum()) for timing in timings))


def _fence(timing: Timing) -> float:
    """The slowest sample that is no outlier: by Tukey's outer fence, kept near the median."""
    lower, median, upper, p90 = map(timing.percentile, (25, 50, 75, 90))
    limit = max(upper + 3 * (upper - lower), 1.25 * median, min(1.05 * p90, 2 * median))
    return float(timing.samples[timing.samples <= min(limit, 4 * median)].max())


def chart_notes(timings: Sequence[Timing], beyond: int) -> list[str]:
    """What a histogram of these timings has to say about itself."""
    notes = []
    if (batch := max(timing.batch for timing in timings)) > 1:
        bound = "" if all(timing.batch == batch for timing in timings) else "up to "
        notes.append(f"timed in batches of {bound}{batch} calls")
    if beyond:
        slowest = format_seconds(max(float(timing.samples.max()) for timing in timings))
        notes.append(f"{counted(beyond, 'slower sample')} not drawn, up to {slowest}")
    return notes


def text_histogram(timings: Sequence[Timing], width: int = 50) -> list[str]:
    """A line of block characters for each timing, over one axis."""
    bins = shared_bins(timings, width)
    repeat = width // (len(bins.edges) - 1)
    indent = max(len(timing.name) for timing in timings)
    lines = []
    for timing, counts in zip(timings, bins.counts, strict=True):
        levels = np.ceil(counts / counts.max() * (len(_BLOCKS) - 1)).astype(int)
        lines.append(f"{timing.name:{indent}} |{''.join(_BLOCKS[n] * repeat for n in levels)}|")
    low, high = format_seconds(bins.edges[0]), format_seconds(bins.edges[-1])
    lines.append(f"{'':{indent}} {low}{high:>{len(lines[0]) - indent - 1 - len(low)}}")
    if notes := chart_notes(timings, bins.beyond):
        lines.append(f"{'':{indent}} ({'; '.join(notes)})")
    return lines
