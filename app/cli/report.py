"""`passlens report`: an optimization as one HTML file."""

from __future__ import annotations

from pathlib import Path, PurePath
from typing import Annotated

import typer

from passlens.app.cli import options as shared
from passlens.app.cli.console import progress, say
from passlens.app.cli.verdicts import cautions_of, say_cautions, say_verdict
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
    no_verify: Annotated[bool, typer.Option("--no-verify", help="Compare no outputs.")] = False,
    latency: Annotated[
        bool, typer.Option("--latency", help="Also time the model, before and after.")
    ] = False,
    seconds: Annotated[
        float, typer.Option("--seconds", metavar="S", help="The time budget for --latency.")
    ] = 3.0,
    provider: shared.Provider = "builtin",
    options: shared.ProviderOptions = None,
    archive: shared.InputArchive = None,
    files: shared.InputFiles = None,
    dims: shared.Dims = None,
    normalization: shared.Normalization = None,
    omitted: shared.Omitted = None,
    only_given: shared.OnlyGiven = False,
) -> None:
    """Write the optimization of a model as one HTML file that works offline."""
    from passlens.runtime.formats.atomic import write_file
    from passlens.runtime.formats.reading import load
    from passlens.runtime.inputs.generation import generate_inputs
    from passlens.runtime.passes.blame import verify_trace
    from passlens.runtime.timing.benchmarking import benchmark
    from passlens.viz.reports.optimization import trace_report

    shared.check_output(output, ".html", ".htm")
    model = load(source)
    feeds = shared.given_feeds(model, archive, files, dims, normalization, omitted)
    settings = shared.check_settings(feeds, dims, only_given, provider, options)
    if dims or omitted:
        feeds = generate_inputs(model, settings.dims, given=feeds)
    pipeline = shared.pipeline_of(level, passes, rules, skip, opset, operators)
    trace = shared.trace_of(model, pipeline)

    cautions = cautions_of(trace, fusions=not no_verify)
    verification = timings = None
    with progress("Verifying") as advance:
        if not no_verify:
            verification = verify_trace(trace, settings, each_step=True, on_progress=advance)
        if latency:
            advance(None, "Timing")
            timings = benchmark(
                model,
                trace.model,
                inputs=feeds,
                seconds=seconds,
                provider=provider,
                options=options,
            )
        advance(None, "Drawing")
        name = PurePath(source.removeprefix("sample:")).name  # A shared file names no folder.
        write_file(
            output,
            trace_report(trace, name, verification, timings, pipeline.loaded_rules, cautions),
        )

    say(f"Wrote {output} ({show_bytes(output.stat().st_size)}).")
    if verification is not None:
        say_verdict(verification)
    say_cautions(cautions)
    refused = verification is not None and verification.refuses
    raise typer.Exit(int(refused or any(caution.misses_target for caution in cautions)))
