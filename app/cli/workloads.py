"""A decoder's workloads on the command line: their options, and timing each of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from passlens.app.cli.console import progress

if TYPE_CHECKING:
    from passlens.runtime.execution.runs import Run
    from passlens.runtime.graph.model import Model
    from passlens.runtime.inputs.tokenizer import Tokenizer
    from passlens.runtime.timing.benchmarking import Benchmark
    from passlens.runtime.timing.workload import WorkloadChoice

WorkloadKind = Annotated[
    str | None,
    typer.Option("--workload", metavar="NAME", help="For a decoder: prompt, decode or generate."),
]
ContextLength = Annotated[
    int | None,
    typer.Option("--context", metavar="N", help="The tokens in a decoder's prompt or cache."),
]
NewTokens = Annotated[
    int | None,
    typer.Option("--new-tokens", metavar="N", help="The tokens that a decoder is to generate."),
]


def time_workloads(
    models: Mapping[str, Model],
    given: Mapping[str, Any],
    dims: Mapping[str, int],
    choices: Sequence[WorkloadChoice],
    provider: str,
    options: str | None,
    seconds: float,
    tokenizer: Tokenizer | None,
    *,
    both_ways: bool = False,
) -> list[tuple[Benchmark, dict[str, Run]]]:
    """The workloads share the time budget. `both_ways` is as drawn and as deployed."""
    from passlens.runtime.timing.benchmarking import time_both_ways, time_runs
    from passlens.runtime.timing.workload import make_workload, run_once_on
    from passlens.viz.charts.latency_steps import on_providers

    measured, timer = [], time_both_ways if both_ways else time_runs
    with progress("Timing") as report:
        run = run_once_on(provider, options)
        workloads = [make_workload([*models.values()], given, dims, c, run) for c in choices]
        for workload in workloads:
            runs = on_providers(models, workload.feeds, {provider: options})
            share = seconds / len(workloads)
            result = timer(runs, share, workload=workload, tokenizer=tokenizer, on_progress=report)
            measured.append((result, runs))
    return measured
