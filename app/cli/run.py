"""`passlens run`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from passlens.app.cli import options as shared
from passlens.app.cli.console import print_json, print_table, progress, say

PREVIEWED = 10


def run(
    model: shared.ModelArgument,
    archive: shared.InputArchive = None,
    files: shared.InputFiles = None,
    dims: shared.Dims = None,
    normalization: shared.Normalization = None,
    omitted: shared.Omitted = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT.npz", help="Save the outputs.")
    ] = None,
    level: shared.Level = "none",
    provider: shared.Provider = "builtin",
    options: shared.ProviderOptions = None,
    as_json: shared.Json = False,
) -> None:
    """Run a model once. Inputs that you do not give are generated."""
    from passlens.runtime.execution.results import describe_arrays, named_arrays, save_arrays
    from passlens.runtime.execution.session import Session
    from passlens.runtime.formats.reading import load
    from passlens.runtime.inputs.generation import generate_inputs

    if output:
        shared.check_output(output, ".npz")
    loaded = shared.trace_of(load(model), shared.pipeline_of(level)).model
    session = Session(loaded, provider, options)
    given = shared.given_feeds(loaded, archive, files, dims, normalization, omitted)
    feeds = generate_inputs(loaded, shared.parse_dims(dims), given=given)
    with progress("Running"):
        results = session.run(None, feeds)
    arrays = named_arrays({v.name: r for v, r in zip(loaded.graph.outputs, results, strict=True)})
    if output:
        save_arrays(arrays, output)

    generated = describe_arrays(named_arrays({n: v for n, v in feeds.items() if n not in given}))
    outputs = describe_arrays(arrays)
    if as_json:
        print_json({"generated_inputs": [*generated], "outputs": outputs, "output": output})
        return
    for name, facts in generated.items():
        say(f'Generated the input "{name}": {facts["type"]}')
    rows = [
        (name, facts["type"], *(_number(facts[key]) for key in ("min", "max")), _preview(facts))
        for name, facts in outputs.items()
    ]
    print_table(["Output", "Type", "Min", "Max", "Values"], rows)
    if output:
        say(f"Wrote {output}")


def _preview(facts: dict[str, Any]) -> str:
    shown = " ".join(map(_number, facts["values"][:PREVIEWED]))
    return shown + (" ..." if facts["size"] > PREVIEWED else "")


def _number(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else "" if value is None else str(value)
