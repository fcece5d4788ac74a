"""`passlens optimizers`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from passlens.app.cli import options as shared
from passlens.app.cli.console import print_json, print_table, progress, say
from passlens.app.cli.verdicts import verdict_data

if TYPE_CHECKING:
    from passlens.runtime.passes.contest import OptimizerResult


def optimizers(
    model: shared.ModelArgument,
    level: shared.Level = "extended",
    optimizer: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="One row: names to chain, or a command. By default, all."),
    ] = None,
    seconds: Annotated[
        float, typer.Option("--seconds", metavar="S", help="The time budget, for all models.")
    ] = 3.0,
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help="To time on. By default cpu, if installed.")
    ] = None,
    options: shared.ProviderOptions = None,
    archive: shared.InputArchive = None,
    files: shared.InputFiles = None,
    dims: shared.Dims = None,
    only_given: shared.OnlyGiven = False,
    as_json: shared.Json = False,
) -> None:
    """Compare optimizers on a model: nodes, size, verdict and latency."""
    from passlens.runtime.formats.reading import load
    from passlens.runtime.passes.contest import pipelines_for, run_contest

    pipelines = pipelines_for(shared.pipeline_of(level), optimizer)
    original = load(model)
    feeds = shared.given_feeds(original, archive, files, dims)
    settings = shared.check_settings(feeds, dims, only_given, "builtin", None)
    with progress("Comparing") as report:
        table = run_contest(
            original, pipelines, settings, seconds, provider, options, on_progress=report
        )
    if as_json:
        print_json({"provider": table.provider, "results": [*map(_as_data, table.results)]})
    else:
        headers, *rows = table.cells()
        print_table(headers, rows)
        for note in table.notes:
            say(note)
    if any(row.verdict is not None and row.verdict.refuses for row in table.results):
        raise typer.Exit(1)


def _as_data(row: OptimizerResult) -> dict[str, Any]:
    return {
        "name": row.name,
        "nodes": row.nodes,
        "bytes": row.size,
        "verification": None if row.verdict is None else verdict_data(row.verdict),
        "seconds": row.timing and row.timing.mean,
        "note": row.note,
    }
