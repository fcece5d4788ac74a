"""`passlens reduce`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from passlens.app.cli import options as shared
from passlens.app.cli.console import complain, print_json, progress, say
from passlens.runtime.wording import counted

_INTERRUPTED = 130


def reduce(
    model: shared.ModelArgument,
    test: Annotated[
        str,
        typer.Option(metavar="CMD", help='What fails: "CMD {input}". {inputs} is an .npz to feed.'),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="Where to save.")],
    pattern: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Text or a regex that the failure prints.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The time limit of each run.")
    ] = None,
    anonymize: Annotated[
        bool, typer.Option("--anonymize", help="Replace names and weights, for sharing.")
    ] = False,
    inputs: shared.InputArchive = None,
    files: shared.InputFiles = None,
    dims: shared.Dims = None,
    as_json: shared.Json = False,
) -> None:
    """Find a smallest model on which a command still fails. Ctrl-C keeps the best so far."""
    from passlens.runtime.editing.reduce.api import run_reducer
    from passlens.runtime.editing.reduce.command import FailingCommand
    from passlens.runtime.editing.reduce.reproducer import Reproducer
    from passlens.runtime.editing.reduce.search import Reducer
    from passlens.runtime.execution.results import named_arrays, save_arrays
    from passlens.runtime.formats.reading import load
    from passlens.runtime.inputs.generation import generate_inputs

    shared.check_output(output)
    command, loaded = FailingCommand(test, pattern, timeout), load(model)
    feeds = shared.given_feeds(loaded, inputs, files, dims)
    if feeds or dims:
        feeds = generate_inputs(loaded, shared.parse_dims(dims), given=feeds)
    original = Reproducer(loaded, feeds).completed()

    def still_fails(candidate: Reproducer) -> bool:
        fails = command.still_fails(candidate)
        if fails and not as_json and candidate.node_count < reducer.best.node_count:
            say(f"Run {reducer.runs}: {candidate}")
        return fails

    with progress("Running the command on the original") as report:
        command.require_failure(original)
        reducer = Reducer(original, still_fails, lambda text: report(None, text))
        reduction = run_reducer(reducer, anonymize=anonymize)
    result = reduction.result
    result.model.save(output)
    archive = output.with_suffix(".inputs.npz") if command.reads_inputs else None
    if archive:
        save_arrays(named_arrays(result.feeds), archive)

    if as_json:
        print_json(
            {
                "output": output,
                "inputs": archive,
                "nodes": {"before": original.node_count, "after": result.node_count},
                "op_counts": result.model.op_counts(),
                "runs": reduction.runs,
                "failure": f"The command {command.failure}",
                "warning": reduction.warning,
            }
        )
    else:
        say(f"From {original} to {result}, in {counted(reduction.runs, 'run')}.", "bold")
        say(f"On it, the command {command.failure}")
        say(f"Wrote {output}" + (f" and {archive}" if archive else ""))
    if reduction.warning:
        complain(reduction.warning, "Warning")
    if reduction.interrupted:
        raise typer.Exit(_INTERRUPTED)
