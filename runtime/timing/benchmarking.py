"""Benchmarks that compare the latency of models."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePath
from typing import Any

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.onnxruntime_options import DEPLOYED, DRAWN, LEVEL, as_deployed
from passlens.runtime.execution.options import Options, ProviderOptions
from passlens.runtime.execution.providers import BUILTIN, resolve_provider
from passlens.runtime.execution.runs import Run, start_provider
from passlens.runtime.formats.hub import OnProgress
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.inputs.tokenizer import Tokenizer
from passlens.runtime.kernels.interruption import Cancelled
from passlens.runtime.timing.greedy import Generation, generate, typical
from passlens.runtime.timing.one_path import on_one_path
from passlens.runtime.timing.rounds import FEWEST_ROUNDS, take_turns
from passlens.runtime.timing.statistics import Speedup, Timing, speedup
from passlens.runtime.timing.table import (
    generation_table,
    timing_table,
    token_verdicts,
    verdicts,
)
from passlens.runtime.timing.workload import Workload, WorkloadChoice, make_workload, run_once_on

_TIMING = threading.Lock()
"""Two benchmarks at once would measure each other."""


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark:
    """The latency of each model, in the order given. It prints as a table."""

    timings: tuple[Timing, ...]
    workload: str = ""
    """What a decoder did in each call, in words."""
    generations: tuple[Generation, ...] = ()
    """For each model, if a call was a greedy loop."""
    deployed: Benchmark | None = None
    """On onnxruntime: the same models with its own optimizations on. `timings` has them off."""
    note: str = ""
    """Why `deployed` is missing, if it was tried."""

    @property
    def sections(self) -> dict[str, Benchmark]:
        """By heading. That is empty if the models were timed in only one way."""
        return {DRAWN: self, DEPLOYED: self.deployed} if self.deployed else {"": self}

    @property
    def speedups(self) -> tuple[Speedup, ...]:
        """Of each later model over the first."""
        return tuple(speedup(self.timings[0], timing) for timing in self.timings[1:])

    def __repr__(self) -> str:
        table, kernels = timing_table(self.timings), [timing.kernels for timing in self.timings]
        if any(kernels):
            table = [[*row, cell] for row, cell in zip(table, ["Kernels", *kernels], strict=True)]
        lines = [self.workload, *aligned(table)]
        if self.generations:
            lines += aligned(generation_table(self.timings, self.generations))
        lines += [*verdicts(self.timings), *token_verdicts(self.timings, self.generations)]
        if self.deployed:
            lines = [f"{DRAWN}:", *lines, f"{DEPLOYED}:", repr(self.deployed)]
        return "\n".join(filter(None, [*lines, self.note]))


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]


def benchmark(
    *models: Source,
    inputs: Mapping[str, Any] | None = None,
    seconds: float = 3.0,
    provider: str = "builtin",
    options: Options = None,
    workload: str | None = None,
    context: int | None = None,
    new_tokens: int | None = None,
) -> Benchmark:
    """Time the models, as given and in turns, for about `seconds` in all.

    Inputs that `inputs` lacks are generated. A decoder's `workload` is "prompt", "decode" or
    "generate": reading `context` tokens, one step after them, or a greedy loop of `new_tokens`.
    """
    if not models:
        raise PasslensError("benchmark takes at least one model.")
    choice = WorkloadChoice(workload, context, new_tokens)
    loaded = [load(model) for model in models]
    given = {} if inputs is None else inputs
    work = make_workload(loaded, given, {}, choice, run_once_on(provider, options))
    runs = [Run(m, feeds, provider, options) for m, feeds in zip(loaded, work.feeds, strict=True)]
    return time_both_ways(dict(zip(model_names(models), runs, strict=True)), seconds, workload=work)


def model_names(sources: Sequence[Source]) -> list[str]:
    """The names of the files where those tell the models apart."""
    names = [PurePath(s).name if isinstance(s, str | os.PathLike) else "" for s in sources]
    if all(names) and len(set(names)) == len(names):
        return names
    return ["Before", "After"] if len(names) == 2 else [f"Model {n + 1}" for n in range(len(names))]


def check_budget(seconds: float) -> None:
    if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise PasslensError(f"The time budget must be a positive number of seconds, not {seconds}.")


def time_runs(
    runs: Mapping[str, Run],
    seconds: float,
    *,
    workload: Workload | None = None,
    tokenizer: Tokenizer | None = None,
    cancel: threading.Event | None = None,
    round_limit: float | None = None,
    on_progress: OnProgress = lambda fraction, text: None,
) -> Benchmark:
    """Time named runs in turns. Once `cancel` is set, the samples so far are the result.

    `round_limit` bounds the time of one call of each, and so how long others have to wait.
    """
    check_budget(seconds)
    cancel = cancel or threading.Event()
    timeout = round_limit and round_limit / len(runs)
    calls: list[Callable[[], object]] = []
    planning, kernels, loops = [], [], []
    for name, run in zip(runs, on_one_path(runs.values()), strict=True):
        on_progress(None, f"preparing {name}")
        start_provider(run.provider, run.options)  # Else the first would be charged for that.
        start = time.perf_counter()
        session = run.open()
        planning.append(time.perf_counter() - start)
        kernels.append(session.kernels)
        if workload and workload.new_tokens:
            loop = partial(generate, session, workload.decoder_of(run.model), run.feeds)
            loops.append(_Kept(partial(loop, workload.new_tokens, cancel=cancel, timeout=timeout)))
            calls.append(loops[-1])
        else:
            calls.append(partial(session.run, None, run.feeds, cancel=cancel, timeout=timeout))
        # This call compiles. It comes before the lock, so that an endless one holds up nobody.
        calls[-1]()

    def proceed(fraction: float) -> bool:
        on_progress(fraction, "timing")
        return not cancel.is_set()

    with _alone(cancel, on_progress):
        samples, batches = take_turns(calls, seconds, proceed=proceed)
    if len(samples) < FEWEST_ROUNDS:
        raise Cancelled("The benchmark was stopped before it had any samples.")
    timed = (loop.results[-len(samples) :] for loop in loops)  # Without the warm-up.
    return Benchmark(
        tuple(map(Timing, runs, samples.T, batches, planning, kernels)),
        workload.name if workload else "",
        tuple(typical(results).spelled(tokenizer) for results in timed),
    )


def time_both_ways(runs: Mapping[str, Run], seconds: float, **how: Any) -> Benchmark:
    """As `time_runs`, and those on onnxruntime as deployed too, with half of the budget."""
    if not (deployed := deployed_runs(runs)):
        return time_runs(runs, seconds, **how)
    check_budget(seconds)
    drawn = time_runs(runs, seconds / 2, **how)
    try:
        return replace(drawn, deployed=time_runs(deployed, seconds / 2, **how))
    except PasslensError as error:
        return replace(drawn, note=f"Not timed as deployed. {error}")


def deployed_runs(runs: Mapping[str, Run]) -> dict[str, Run]:
    """Those on onnxruntime for which the user has chosen no level, with all its optimizations."""
    return {
        name: replace(run, options=as_deployed(run.options))
        for name, run in runs.items()
        if resolve_provider(run.provider) != BUILTIN and LEVEL not in ProviderOptions(run.options)
    }


@dataclass
class _Kept:
    """A greedy loop that keeps the result of each call."""

    loop: Callable[[], Generation]
    results: list[Generation] = field(default_factory=list)

    def __call__(self) -> None:
        self.results.append(self.loop())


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
