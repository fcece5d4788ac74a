"""`passlens profile`: time by operator and by node."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from passlens.app.cli import options as shared
from passlens.app.cli.console import print_json, print_table, progress, say
from passlens.app.cli.workloads import ContextLength, WorkloadKind

if TYPE_CHECKING:
    from passlens.runtime.timing.profile import Profile


def profile(
    model: shared.ModelArgument,
    provider: shared.Provider = "builtin",
    options: shared.ProviderOptions = None,
    kernels: shared.Kernels = None,
    level: shared.Level = "none",
    top: Annotated[
        int, typer.Option("--top", metavar="N", min=1, help="How many nodes to list.")
    ] = 15,
    archive: shared.InputArchive = None,
    files: shared.InputFiles = None,
    dims: shared.Dims = None,
    normalization: shared.Normalization = None,
    omitted: shared.Omitted = None,
    sample_rate: shared.SampleRate = None,
    texts: shared.Texts = None,
    tokenizer_path: shared.TokenizerPath = None,
    workload: WorkloadKind = None,
    context: ContextLength = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.json", help="Write a Chrome trace."),
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Time each operator and node. Fused nodes are traced back to the model's."""
    from passlens.runtime.execution.runs import Run
    from passlens.runtime.formats.atomic import write_file
    from passlens.runtime.formats.reading import load
    from passlens.runtime.timing.profile import profile_runs
    from passlens.runtime.timing.workload import WorkloadChoice, make_workload, run_once_on
    from passlens.viz.charts.profile import chrome_trace, profile_record

    options = shared.provider_options(provider, options, kernels)
    choice = WorkloadChoice(workload, context)
    if output:
        shared.check_output(output, ".json")
    original = load(model)
    loaded = shared.trace_of(original, shared.pipeline_of(level)).model
    tokenizer = shared.tokenizer_of(original, texts, tokenizer_path)
    given = shared.given_feeds(
        loaded, archive, files, dims, normalization, omitted, sample_rate, texts, tokenizer
    )
    with progress("Profiling"):
        sizes = shared.parse_dims(dims)
        work = make_workload([loaded], given, sizes, choice, run_once_on(provider, options))
        (found,) = profile_runs([Run(loaded, work.feeds[0], provider, options)])
    if output:
        write_file(output, chrome_trace({Path(model).name: found}))
    if as_json:
        print_json(profile_record(found) | ({"workload": work.name} if work.name else {}))
        return
    if work.name:
        say(work.name, "bold")
    _print(found, top)
    if output:
        say(f"Wrote {output}")


def _print(found: Profile, top: int) -> None:
    from passlens.viz.charts.profile import node_table, operator_table

    for header, rows in operator_table(found), node_table(found, top):
        share = header.index("Share")
        for row in rows:
            row[share - 1 : share + 1] = f"{row[share - 1]:.3f}", f"{row[share]:.1%}"
        print_table(header, rows)
    if len(found.costs) > top:
        say(f"... and {len(found.costs) - top:,} more nodes, which --top or --json lists.", "dim")
    say(str(found))
