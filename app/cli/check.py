"""`passlens check`"""

from __future__ import annotations

import itertools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from passlens.app.cli import precision
from passlens.app.cli.console import print_json, progress, say
from passlens.app.cli.options import (
    Dims,
    Json,
    Normalization,
    OnlyGiven,
    Operators,
    Opset,
    Optimizer,
    Passes,
    Rules,
    SampleRate,
    Skip,
    check_output,
    check_settings,
    parse_list,
    pipeline_of,
    rules_of,
)

if TYPE_CHECKING:
    from passlens.runtime.passes.pipeline import Pipeline
    from passlens.runtime.regression.check import CheckResult

_STYLES = {"same": "green", "recorded": "green", "missing": "yellow"}
_DIFFERENCES_SHOWN = 8


def check(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Models, or folders of them.")
    ],
    baselines: Annotated[Path, typer.Option(metavar="DIR", help="The folder of baselines.")],
    update: Annotated[bool, typer.Option("--update", help="Record what differs.")] = False,
    level: Annotated[
        str | None,
        typer.Option("--level", metavar="LEVEL", help="By default, as the baseline says."),
    ] = None,
    passes: Passes = None,
    skip: Skip = None,
    opset: Opset = None,
    operators: Operators = None,
    rules: Rules = None,
    optimizer: Optimizer = None,
    onnxruntime: Annotated[
        str | None, typer.Option(metavar="A,B", help="onnxruntime's levels: basic, extended, all.")
    ] = None,
    command: Annotated[
        list[str] | None,
        typer.Option(metavar="CMD", help='Another optimizer: "onnxsim {input} {output}".'),
    ] = None,
    quantize: precision.Precision = None,
    calibration: precision.SamplePaths = None,
    min_sqnr: precision.MinSqnr = None,
    keep: precision.Keep = None,
    activations: precision.Activations = "auto",
    normalization: Normalization = None,
    sample_rate: SampleRate = None,
    no_verify: Annotated[bool, typer.Option("--no-verify", help="Run no model.")] = False,
    dims: Dims = None,
    only_given: OnlyGiven = False,
    jobs: Annotated[int, typer.Option(min=1, metavar="N", help="How many processes.")] = 1,
    dask: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help='A Dask scheduler, or "local" for --jobs workers.'),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="F.html", help="Write pictures of the failures.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="F.xml", help="Write JUnit XML.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="F.md", help="Write a summary.")] = None,
    as_json: Json = False,
) -> None:
    """Fail if models are optimized differently from their baselines."""
    from passlens.runtime.formats.atomic import write_file
    from passlens.runtime.inputs.images import ImageOptions
    from passlens.runtime.passes.manager import stages_of
    from passlens.runtime.regression.check import Checker
    from passlens.runtime.regression.suite import find_suite, run_suite
    from passlens.viz.reports.check_summary import to_json, to_junit, to_markdown

    # A mistake in the arguments is reported once, before any work.
    if report:
        check_output(report, ".html", ".htm")
    if junit:
        check_output(junit, ".xml")
    if markdown:  # Any name will do, since a CI system gives its summary file none.
        check_output(markdown)
    own_rules, chosen = rules_of(rules), _pipeline(level, passes, onnxruntime, bool(command))
    if optimizer:
        chosen = pipeline_of(level or "extended", passes, rules, skip, optimizer=optimizer)
        chosen = replace(chosen, onnxruntime=tuple(parse_list(onnxruntime) or ()))
    settings = check_settings({}, dims, only_given, "builtin", None)
    checker = Checker(
        chosen,
        own_rules,
        command or (),
        update,
        not no_verify,
        dims=settings.dims,
        only_given_inputs=only_given,
        skip=parse_list(skip),
        target=pipeline_of("none", opset=opset, operators=operators).target,
        quantization=precision.quantize_settings(quantize, min_sqnr, keep, activations),
        calibration=calibration,
        image=ImageOptions(normalization=normalization) if normalization else None,
        sample_rate=sample_rate,
    )
    stages_of(checker.pipeline_for(None), checker.commands)
    suite = find_suite(paths, baselines)

    total, finished = len(suite.cases), itertools.count(1)
    with progress(f"Checked 0 of {total}") as advance:

        def on_outcome(outcome: CheckResult) -> None:
            count = next(finished)
            advance(count / total, f"Checked {count} of {total}")
            if not as_json:
                _show(outcome, f"[{count:{len(str(total))}}/{total}]")

        results = run_suite(
            suite, checker, jobs=jobs, dask=dask, rule_files=rules or (), on_outcome=on_outcome
        )

    if junit:
        write_file(junit, to_junit(results))
    if markdown:
        write_file(markdown, to_markdown(results))
    if report:
        from passlens.viz.reports.check import check_report

        write_file(report, check_report(results))
    if as_json:
        print_json(to_json(results))
    else:
        for path in results.stale:
            say(f"stale: {path} has no model. Delete it if the model is gone for good.", "yellow")
        say(results.headline, "bold")
    raise typer.Exit(results.exit_code)


def _pipeline(
    level: str | None, passes: str | None, onnxruntime: str | None, has_commands: bool
) -> Pipeline | None:
    """Beside another optimizer, our own passes run only when asked for."""
    from passlens.runtime.passes.pipeline import Pipeline

    if (level, passes, onnxruntime, has_commands) == (None, None, None, False):
        return None
    levels, names = tuple(parse_list(onnxruntime) or ()), parse_list(passes)
    if names is not None:
        return Pipeline(passes=tuple(names), onnxruntime=levels)
    return Pipeline("none" if level is None else level, onnxruntime=levels)


def _show(outcome: CheckResult, counter: str) -> None:
    from passlens.viz.reports.check_summary import listed_differences, remark

    line = f"{counter} {outcome.status:8} {outcome.name}: {remark(outcome)}"
    say(line, _STYLES.get(outcome.status, "red"))
    for difference in listed_differences(outcome, _DIFFERENCES_SHOWN):
        say(f"    {difference}")
