"""Interleaved timing of several calls, so that machine noise affects all alike."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Sequence

import numpy as np

from passlens.runtime.graph.tensor import Array
from passlens.runtime.kernels.interruption import Cancelled

SHORT_CALL = 100e-6
"""A call shorter than this is timed in batches: reading the clock would be too much of it."""
FEWEST_ROUNDS = 2
MOST_ROUNDS = 20_000
WARM_UP_SHARE = 0.1
LONGEST_WARM_UP = 1.0

_BATCH_SECONDS = 250e-6
_LONGEST_BATCH = 5e-3
_TICK = 1e-9


def take_turns(
    calls: Sequence[Callable[[], object]],
    seconds: float,
    *,
    proceed: Callable[[float], bool] = lambda fraction: True,
    clock: Callable[[], float] = time.perf_counter,
) -> tuple[Array, list[int]]:
    """Warm up, then time each call once a round until `seconds` are spent.

    Returns the seconds of a call, by round and call, and the size of each call's batches.
    `proceed` hears the fraction spent after each round, and ends the timing by returning False.
    """

    def time_batch(call: Callable[[], object], count: int) -> float:
        repeats = range(count)
        begin = clock()
        for _ in repeats:
            call()
        return max(clock() - begin, _TICK) / count

    start = clock()
    shortest = [math.inf] * len(calls)
    for _ in range(MOST_ROUNDS):
        shortest = [min(best, time_batch(c, 1)) for best, c in zip(shortest, calls, strict=True)]
        spent = (clock() - start) / seconds
        if spent >= min(WARM_UP_SHARE, LONGEST_WARM_UP / seconds) or not proceed(spent):
            break
    batches = _batch_sizes(shortest)

    rows: list[list[float]] = []
    order = list(range(len(calls)))
    shuffler = random.Random(0)
    while proceed(min(spent, 1)) and len(rows) < MOST_ROUNDS:
        # A fixed order would always give one call the caches that another left behind.
        shuffler.shuffle(order)
        row = [0.0] * len(calls)
        began = clock()
        try:
            for at in order:
                row[at] = time_batch(calls[at], batches[at])
        except Cancelled:
            break  # The rounds that are whole still count.
        rows.append(row)
        now = clock()
        spent = (now - start) / seconds
        if len(rows) >= FEWEST_ROUNDS and spent + (now - began) / seconds > 1:
            break
    return np.array(rows).reshape(-1, len(calls)), batches


def _batch_sizes(durations: Sequence[float]) -> list[int]:
    """One size for all, as far as it is affordable: the later calls of a batch run warmer."""
    if min(durations) >= SHORT_CALL:
        return [1] * len(durations)
    size = math.ceil(_BATCH_SECONDS / min(durations))
    return [max(1, min(size, int(_LONGEST_BATCH / duration))) for duration in durations]
