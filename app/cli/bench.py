"""`passlens bench`: the latency of a model, or of two against each other."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from passlens.app.cli import options as shared
from passlens.app.cli.console import print_json, print_table, say
from passlens.app.cli.workloads import ContextLength, NewTokens, WorkloadKind, time_workloads
from passlens.runtime.errors import PasslensError

if TYPE_CHECKING:
    from passlens.runtime.timing.benchmarking import Benchmark


def bench(
    source: shared.ModelArgument,
    other: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="A model to time against it.")
    ] = None,
    level: Annotated[
        str | None,
        typer.Option("--level", metavar="LEVEL", help="Time it against its optimized self."),
    ] = None,
    passes: shared.Passes = None,
    skip: shared.Skip = None,
    opset: shared.Opset = None,
    operators: shared.Operators = None,
    rules: shared.Rules = None,
    optimizer: shared.Optimizer = None,
    each_pass: Annotated[
        bool, typer.Option("--each-pass", help="Time the model after every pass.")
    ] = False,
    seconds: Annotated[
        float, typer.Option("--seconds", metavar="S", help="The time budget, for all models.")
    ] = 3.0,
    provider: shared.Provider = "builtin",
    options: shared.ProviderOptions = None,
    kernels: shared.Kernels = None,
    archive: shared.InputArchive = None,
    files: shared.InputFiles = None,
    dims: shared.Dims = None,
    normalization: shared.Normalization = None,
    sample_rate: shared.SampleRate = None,
    texts: shared.Texts = None,
    tokenizer_path: shared.TokenizerPath = None,
    omitted: shared.Omitted = None,
    workload: WorkloadKind = None,
    context: ContextLength = None,
    new_tokens: NewTokens = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the samples: .csv or .json."),
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Measure latency; with two models or --level, before and after."""
    from passlens.runtime.formats.atomic import write_file
    from passlens.runtime.formats.reading import load
    from passlens.runtime.timing.benchmarking import model_names
    from passlens.runtime.timing.workload import WorkloadChoice, each_choice
    from passlens.viz.charts.latency_export import benchmark_csv, workloads_record
    from passlens.viz.charts.latency_steps import OPTIMIZED, ORIGINAL, models_after_each_pass

    options = shared.provider_options(provider, options, kernels)
    choice = WorkloadChoice(workload, context, new_tokens)
    optimizing = each_pass or any(
        option is not None for option in (level, passes, skip, rules, opset, operators, optimizer)
    )
    if other is not None and optimizing:
        raise PasslensError("Give either a second model or passes to optimize the first with.")
    if output:
        shared.check_output(output, ".csv", ".json")

    sources = [source] if other is None else [source, other]
    models = dict(zip(model_names(sources), map(load, sources), strict=True))
    first = next(iter(models.values()))
    tokenizer = shared.tokenizer_of(first, texts, tokenizer_path)
    given = shared.given_feeds(
        first, archive, files, dims, normalization, omitted, sample_rate, texts, tokenizer
    )
    sizes = shared.parse_dims(dims)
    if optimizing:
        level = "extended" if level is None else level
        pipeline = shared.pipeline_of(level, passes, rules, skip, opset, operators, optimizer)
        trace = shared.trace_of(first, pipeline)
        ends = {ORIGINAL: trace.original, OPTIMIZED: trace.model}
        models = models_after_each_pass(trace) if each_pass else ends
    choices = [choice] if each_pass else each_choice(first, given, sizes, choice)
    measured = time_workloads(
        models, given, sizes, choices, provider, options, seconds, tokenizer, both_ways=True
    )

    record = workloads_record(measured)
    if as_json:
        print_json(record)
    else:
        sections = [section for result, _ in measured for section in result.sections.items()]
        for at, (heading, result) in enumerate(sections):
            if at:
                say()
            _print(heading, result, stepwise=each_pass)
    if output:
        is_csv = output.suffix.lower() == ".csv"
        write_file(output, benchmark_csv(record) if is_csv else json.dumps(record, indent=2))


def _print(heading: str, result: Benchmark, *, stepwise: bool) -> None:
    from passlens.runtime.timing.table import (
        generation_table,
        legend,
        timing_table,
        token_verdicts,
        verdicts,
    )
    from passlens.viz.charts.latency_bins import text_histogram

    if title := ": ".join(filter(None, [heading, result.workload])):
        say(title, "bold underline")
    if result.generations:
        headers, *rows = generation_table(result.timings, result.generations)
        print_table(headers, rows)
    headers, *rows = timing_table(result.timings)
    print_table(headers, rows)
    for line in text_histogram(result.timings):
        say(line)
    say()
    for line in verdicts(result.timings, stepwise=stepwise):
        say(line, "bold")
    for line in token_verdicts(result.timings, result.generations):
        say(line)
    say(legend(result.timings), "dim")
    if result.note:
        say(result.note, "yellow")
