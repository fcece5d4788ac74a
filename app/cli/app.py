"""`passlens app`"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

import typer

from passlens.app.cli.options import (
    MODEL_HELP,
    Level,
    Operators,
    Opset,
    Optimizer,
    Rules,
    Skip,
    pipeline_of,
)
from passlens.runtime.errors import PasslensError

_PREFIX = re.compile(r"/|(/?[\w~-][\w.~-]*+)+/?", re.ASCII)


def app(
    model: Annotated[str | None, typer.Argument(metavar="[MODEL]", help=MODEL_HELP)] = None,
    port: Annotated[
        int, typer.Option(min=1, max=65535, metavar="N", help="If it is busy, the next free one.")
    ] = 8501,
    host: Annotated[
        str,
        typer.Option(metavar="H", help="The address to serve on. Off loopback implies --shared."),
    ] = "127.0.0.1",
    shared: Annotated[
        bool, typer.Option("--shared", help="Keep visitors from the server's files and each other.")
    ] = False,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Open no browser.")] = False,
    window: Annotated[
        bool, typer.Option("--window", help="Open a window of its own. Needs the desktop extra.")
    ] = False,
    base_path: Annotated[
        str | None, typer.Option(metavar="PATH", help="Serve under this prefix, behind a proxy.")
    ] = None,
    level: Level = "extended",
    skip: Skip = None,
    opset: Opset = None,
    operators: Operators = None,
    rules: Rules = None,
    optimizer: Optimizer = None,
    models: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The models for the Review page.")
    ] = None,
    baselines: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The baselines for the Review page.")
    ] = None,
) -> None:
    """Open the app in the browser, or in a window of its own."""
    from passlens.app.server import is_loopback, serve
    from passlens.app.settings import Settings
    from passlens.runtime.formats.reading import load
    from passlens.runtime.passes.manager import stages_of

    if base_path and not _PREFIX.fullmatch(base_path):
        raise PasslensError(
            f'--base-path takes the path of a URL, such as /tools/passlens, not "{base_path}".'
        )
    settings = Settings(
        pipeline=pipeline_of(level, None, rules, skip, opset, operators, optimizer),
        model=load(model) if model else None,
        source=model or "",
        shared=shared or not is_loopback(host),
        models=models,
        baselines=baselines,
    )
    stages_of(settings.pipeline)  # A missing optimizer is reported before the server starts.
    serve(settings, host, port, open_browser=not no_browser, in_window=window, prefix=base_path)
