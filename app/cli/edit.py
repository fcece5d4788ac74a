"""`passlens edit`"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from passlens.app.cli import options as shared
from passlens.app.cli.console import complain, print_json, progress, say
from passlens.app.cli.verdicts import say_verdict, verdict_data
from passlens.runtime.errors import ModelError, PasslensError, unknown_name


def edit(
    model: shared.ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="Where to save.")],
    recipe: Annotated[
        Path | None,
        typer.Option("--recipe", metavar="FILE.json", help="Replay these edits first."),
    ] = None,
    dims: Annotated[
        list[str] | None,
        typer.Option(
            "--dim",
            metavar="NAME=N",
            help="Fix a symbolic dimension (batch=4), or free or resize an axis (0=batch).",
        ),
    ] = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option("--shape", metavar="NAME=DIMS", help="An input's shape: x=batch,3,224,224."),
    ] = None,
    input_types: Annotated[
        list[str] | None,
        typer.Option("--input-type", metavar="NAME=TYPE", help="Take another type, with a Cast."),
    ] = None,
    no_verify: Annotated[bool, typer.Option("--no-verify", help="Do not run the model.")] = False,
    as_json: shared.Json = False,
) -> None:
    """Make checked edits to a model. If one is refused, nothing is written."""
    from passlens.runtime.checking.loading import check_runs
    from passlens.runtime.checking.validity import check_without_running
    from passlens.runtime.editing.checking import faults, missing_data
    from passlens.runtime.editing.editor import Editor
    from passlens.runtime.graph.type_text import to_shape

    sizes = shared.parse_pairs(dims, "--dim NAME=N")
    new_shapes = shared.parse_pairs(shapes, "--shape NAME=DIMS")
    new_types = shared.parse_pairs(input_types, "--input-type NAME=TYPE")
    if not (recipe or sizes or new_shapes or new_types):
        raise PasslensError("Nothing to do. Give --recipe, --dim, --shape or --input-type.")
    shared.check_output(output)
    editor = Editor(model, verify=False)  # The gate sees the whole result once, below.
    original = editor.model
    idle: list[str] = []

    @contextmanager
    def option(flag: str) -> Iterator[None]:
        before = editor.model
        yield
        if editor.model is before:
            idle.append(f"{flag} changes nothing: the model is so already.")

    with progress("Editing") as report:
        if recipe:
            with option("--recipe"), warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # They are told at the end.
                editor.replay(recipe)
        for dim, size in sizes.items():
            with option(f"--dim {dim}={size}"):
                editor.set_dim(int(dim) if dim.isdecimal() and len(dim) < 4 else dim, size)
        if new_shapes:
            with option("--shape"):
                editor.set_shapes({name: to_shape(text) for name, text in new_shapes.items()})
        for name, element_type in new_types.items():
            if name not in (inputs := [value.name for value in editor.model.graph.inputs]):
                raise unknown_name("input", name, inputs)
            with option(f"--input-type {name}={element_type}"):
                editor.set_element_type(name, element_type)
        report(None, "Verifying")
        verdict = (check_without_running if no_verify else check_runs)(original, editor.model)
    if verdict.refuses:
        raise ModelError(f"Nothing was written. {verdict.reason}")
    editor.model.save(output)

    rewrites = [rewrite for step in editor.steps for rewrite in step.rewrites]
    problems = [problem.message for problem in faults(editor.model)]
    if as_json:
        graph = editor.model.graph
        print_json(
            {
                "output": output,
                "edits": [{"edit": rewrite.rule, "reason": rewrite.reason} for rewrite in rewrites],
                "inputs": {value.name: str(value.type) for value in graph.inputs},
                "outputs": {value.name: str(value.type) for value in graph.outputs},
                "problems": problems,
                "warnings": editor.warnings,
                "verification": verdict_data(verdict),
            }
        )
    else:
        for sentence in (*(rewrite.reason for rewrite in rewrites), *idle):
            say(sentence)
        say_verdict(verdict)
        say(f"Wrote {output}")
    for warning in editor.warnings:
        complain(warning, "Warning")
    if problems:
        complain(f"The model was invalid before, and still is: {problems[0]}", "Warning")
    if missing := missing_data(editor.model):
        complain(missing, "Warning")
