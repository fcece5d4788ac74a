"""Terminal output in which a model's strings stay text: no markup and no escape sequences."""

from __future__ import annotations

import json
import math
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from passlens.runtime.errors import NoCompilerWarning
from passlens.runtime.execution.options import OptionWarning

VERDICT_STYLES = {
    "equal": "green",
    "different": "red",
    "not checked": "yellow",
    "valid": "green",
    "lossy": "cyan",
}

_NUMBER = re.compile(r"([-+−±]? ?(\d\S*|inf)( \S+)?)?")


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot steer the terminal."""
    encoding = sys.stdout.encoding or "utf-8"
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "", style: str = "") -> None:
    """Print one line. `style` is a rich style such as "bold" or "red"."""
    Console().print(Text(printable(text), style), soft_wrap=True)


def complain(text: str, label: str = "Error") -> None:
    line = Text.assemble((f"{label}: ", "bold red" if label == "Error" else "bold yellow"))
    Console(stderr=True).print(line + printable(text), soft_wrap=True)


@contextmanager
def showing_option_warnings() -> Iterator[None]:
    """Each once, as a line of ours. Other warnings keep Python's form."""
    usual, once = warnings.showwarning, cache(complain)

    def show(message: Warning | str, *rest: Any, **named: Any) -> None:
        if isinstance(message, OptionWarning | NoCompilerWarning):
            once(str(message), "Warning")
        else:
            usual(message, *rest, **named)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of numbers, with or without units, are set flush right."""
    cells = [[f"{v:,}" if isinstance(v, int) else str(v) for v in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for at, header in enumerate(headers):
        numeric = at > 0 and all(_NUMBER.fullmatch(row[at]) for row in cells)
        table.add_column(
            Text(printable(header)), justify="right" if numeric else "left", overflow="fold"
        )
    for row in cells:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=160)).print(table)
    say()


def print_json(data: Any) -> None:
    print(json.dumps(_strict(data), indent=2, default=str))


@contextmanager
def progress(label: str) -> Iterator[Callable[[float | None, str], None]]:
    """Shows a bar on a terminal's error stream. Yields `report(fraction, text)`."""
    console = Console(stderr=True)
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn())
    with Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(printable(label), total=None)

        def report(fraction: float | None, text: str = "") -> None:
            total = None if fraction is None else 1.0
            bar.update(task, total=total, completed=fraction, description=printable(text or label))

        yield report


def _strict(data: Any) -> Any:
    """JSON has no NaN or infinity, so they become strings."""
    if isinstance(data, dict):
        return {key: _strict(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_strict(value) for value in data]
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data
