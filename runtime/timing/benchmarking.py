"""Benchmarks that compare the latency of models."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import Any

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.options import Options
from passlens.runtime.execution.runs import Run, start_provider
from passlens.runtime.formats.hub import OnProgress
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.kernels.interruption import Cancelled
from passlens.runtime.timing.rounds import FEWEST_ROUNDS, take_turns
from passlens.runtime.timing.statistics import Speedup, Timing, speedup
from passlens.runtime.timing.table import timing_table, verdicts
from passlens.runtime.timing.workload import shared_inputs

_TIMING = threading.Lock()
"""Two benchmarks at once would measure each other."""


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark:
    """The latency of each model, in the order given. It prints as a table."""

    timings: tuple[Timing, ...]

    @property
    def speedups(self) -> tuple[Speedup, ...]:
        """Of each later model over the first."""
        return tuple(speedup(self.timings[0], timing) for timing in self.timings[1:])

    def __repr__(self) -> str:
        rows = timing_table(self.timings)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in rows
        ]
        return "\n".join([*lines, *verdicts(self.timings)])


def benchmark(
    *models: Source,
    inputs: Mapping[str, Any] | None = None,
    seconds: float = 3.0,
    provider: str = "builtin",
    options: Options = None,
) -> Benchmark:
    """Time the models, as given and in turns, for about `seconds` in all.

    Inputs that `inputs` lacks are generated.
    """
    if not models:
        raise PasslensError("benchmark takes at least one model.")
    loaded = [load(model) for model in models]
    runs = [
        Run(model, feeds, provider, options)
        for model, feeds in zip(
            loaded, shared_inputs(loaded, {} if inputs is None else inputs), strict=True
        )
    ]
    return time_runs(dict(zip(model_names(models), runs, strict=True)), seconds)


def model_names(sources: Sequence[Source]) -> list[str]:
    """The names of the files where those tell the models apart."""
    names = [PurePath(s).name if isinstance(s, str | os.PathLike) else "" for s in sources]
    if all(names) and len(set(names)) == len(names):
        return names
    return ["Before", "After"] if len(names) == 2 else [f"Model {n + 1}" for n in range(len(names))]


def time_runs(
    runs: Mapping[str, Run],
    seconds: float,
    *,
    cancel: threading.Event | None = None,
    round_limit: float | None = None,
    on_progress: OnProgress = lambda fraction, text: None,
) -> Benchmark:
    """Time named runs in turns. Once `cancel` is set, the samples so far are the result.

    `round_limit` bounds the time of one call of each, and so how long others have to wait.
    """
    if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise PasslensError(f"The time budget must be a positive number of seconds, not {seconds}.")
    cancel = cancel or threading.Event()
    timeout = round_limit and round_limit / len(runs)
    calls, planning = [], []
    for name, run in runs.items():
        on_progress(None, f"preparing {name}")
        start_provider(run.provider, run.options)  # Else the first would be charged for that.
        start = time.perf_counter()
        session = run.open()
        planning.append(time.perf_counter() - start)
        calls.append(partial(session.run, None, run.feeds, cancel=cancel, timeout=timeout))
        calls[-1]()  # Before taking the lock, so that a model that never ends holds up nobody.

    def proceed(fraction: float) -> bool:
        on_progress(fraction, "timing")
        return not cancel.is_set()

    with _alone(cancel, on_progress):
        samples, batches = take_turns(calls, seconds, proceed=proceed)
    if len(samples) < FEWEST_ROUNDS:
        raise Cancelled("The benchmark was stopped before it had any samples.")
    return Benchmark(tuple(map(Timing, runs, samples.T, batches, planning)))


@contextmanager
def _alone(cancel: threading.Event, on_progress: OnProgress) -> Iterator[None]:
    while not _TIMING.acquire(timeout=0.1):
        on_progress(None, "waiting for another benchmark to end")
        if cancel.is_set():
            raise Cancelled("The benchmark was stopped before it began.")
    try:
        yield
    finally:
        _TIMING.release()
