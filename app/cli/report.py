"""`passlens report`: an optimization as one HTML file."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path, PurePath
from typing import Annotated

import typer

from passlens.app.cli import options as shared
from passlens.app.cli import precision
from passlens.app.cli.console import progress, say
from passlens.app.cli.verdicts import cautions_of, say_cautions, say_verdict
from passlens.app.cli.workloads import ContextLength, NewTokens, WorkloadKind, time_workloads
from passlens.runtime.wording import show_bytes


def report(
    source: shared.ModelArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="F.html", help="The file to write.")
    ],
    level: shared.Level = "extended",
    passes: shared.Passes = None,
    skip: shared.Skip = None,
    opset: shared.Opset = None,
    operators: shared.Operators = None,
    rules: shared.Rules = None,
    optimizer: shared.Optimizer = None,
    quantize: precision.Precision = None,
    calibration: precision.SamplePaths = None,
    min_sqnr: precision.MinSqnr = None,
    keep: precision.Keep = None,
    activations: precision.Activations = "auto",
    no_verify: Annotated[bool, typer.Option("--no-verify", help="Compare no outputs.")] = False,
    latency: Annotated[
        bool, typer.Option("--latency", help="Also time the model, before and after.")
    ] = False,
    seconds: Annotated[
        float, typer.Option("--seconds", metavar="S", help="The time budget for --latency.")
    ] = 3.0,
    colours: Annotated[
        list[str] | None,
        typer.Option(
            "--colour",
            "--color",
            metavar="BY",
            help="Colour the graph by time, parameters, multiply-adds or error. Repeat for more.",
        ),
    ] = None,
    provider: shared.Provider = "builtin",
    options: shared.ProviderOptions = None,
    kernels: Annotated[
        str | None,
        typer.Option("--kernels", metavar="NAME", help="Time on these: auto, compiled or numpy."),
    ] = None,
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
    only_given: shared.OnlyGiven = False,
) -> None:
    """Write the optimization of a model as one HTML file that works offline."""
    from passlens.runtime.formats.atomic import write_file
    from passlens.runtime.formats.reading import load
    from passlens.runtime.passes.blame import verdict_without_running, verify_trace
    from passlens.runtime.timing.workload import AUTOMATIC, WorkloadChoice, each_choice
    from passlens.viz.colouring import Colouring, check_colour
    from passlens.viz.reports.optimization import trace_report

    shared.check_output(output, ".html", ".htm")
    colours = list(map(check_colour, colours or ()))
    lossy = precision.quantize_settings(quantize, min_sqnr, keep, activations)
    model = load(source)
    tokenizer = shared.tokenizer_of(model, texts, tokenizer_path)
    feeds = shared.given_feeds(
        model, archive, files, dims, normalization, omitted, sample_rate, texts, tokenizer
    )
    settings = shared.check_settings(feeds, dims, only_given, provider, options)
    timed_with = shared.provider_options(provider, options, kernels)
    choice = WorkloadChoice(workload, context, new_tokens)
    pipeline = shared.pipeline_of(level, passes, rules, skip, opset, operators, optimizer)
    samples = precision.samples_of(
        model, lossy, calibration, settings.dims, normalization, sample_rate, tokenizer_path
    )
    trace = shared.trace_of(
        model, replace(pipeline, quantization=lossy), samples, keep_failure=not no_verify
    )

    if samples and not settings.inputs and (own := samples.for_verifying()):
        settings = replace(settings, inputs=own, dims={})
    cautions = cautions_of(trace, fusions=not no_verify)
    verification, timings = None, []
    if not no_verify:
        with progress("Verifying") as advance:
            verification = verify_trace(trace, settings, each_step=True, on_progress=advance)
    elif lossy:
        verification = verdict_without_running(trace)
    if latency or kernels or choice != AUTOMATIC:
        ends = {"Before": model, "After": trace.model}
        choices = each_choice(model, feeds, settings.dims, choice)
        measured = time_workloads(
            ends, feeds, settings.dims, choices, provider, timed_with, seconds, tokenizer
        )
        timings = [result for result, _ in measured]
    with progress("Drawing"):
        name = PurePath(source.removeprefix("sample:")).name  # A shared file names no folder.
        given = next(iter(settings.inputs), {})
        colouring = Colouring(trace.original, given, settings.dims, provider, timed_with)
        loaded = pipeline.loaded_rules
        page = trace_report(
            trace, name, verification, timings, loaded, cautions, colours, colouring
        )
        write_file(output, page)

    say(f"Wrote {output} ({show_bytes(output.stat().st_size)})")
    if verification is not None:
        say_verdict(verification)
    say_cautions(cautions)
    refused = verification is not None and verification.refuses
    raise typer.Exit(int(refused or any(caution.misses_target for caution in cautions)))
