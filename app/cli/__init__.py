"""The command line. Exit 0: fine; 1: a difference or a failed verification; 2: bad input.

Each command imports the engine inside its function, so that `--help` is quick.
"""

from __future__ import annotations

import importlib
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import typer

from passlens.app.cli.console import complain, showing_option_warnings
from passlens.runtime.errors import OptimizerFailure, PasslensError

COMMANDS = (
    *("app", "inspect", "optimize", "optimizers", "passes", "run", "bench", "profile"),
    *("edit", "diff", "render", "report", "check", "reduce", "quantize"),
)


def build() -> typer.Typer:
    cli = typer.Typer(
        help="See what an optimizer does to an ONNX model. `passlens MODEL` opens it in the app.",
        epilog="`passlens COMMAND -h` has its options, and `passlens --version` the version.",
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in COMMANDS:
        command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
        cli.command(name, short_help=command.__doc__)(command)  # Else it is cut to one line.
    return cli


def main(args: Sequence[str] | None = None) -> None:
    args = list(sys.argv[1:] if args is None else args)
    if args == ["--version"]:
        from importlib.metadata import version

        print(f"passlens {version('passlens')}")
        return
    if _means_app(args):
        args.insert(0, "app")
    try:
        with showing_option_warnings(), nullcontext() if args[0] == "app" else _clearing_up():
            build()(args, prog_name="passlens")
    except PasslensError as error:
        complain(str(error))
        sys.exit(1 if isinstance(error, OptimizerFailure) else 2)
    except MemoryError:
        complain("There is not enough memory for this model at this size.")
        sys.exit(2)


@contextmanager
def _clearing_up() -> Iterator[None]:
    """SIGTERM unwinds the command as Ctrl-C does, so that its temporary files go."""

    class Terminated(BaseException):
        """Not SystemExit, which counts as the fault of a user's rule if it arrives in one."""

    def terminate(*_: object) -> None:
        raise Terminated

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    except Terminated:
        sys.exit(128 + signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, before)


def _means_app(args: Sequence[str]) -> bool:
    """With no command, a model or an option is meant for the app. A bare word is a typo."""
    if not args:
        return True
    first = args[0]
    if first in (*COMMANDS, "-h", "--help"):
        return False
    return not first.isalpha() or Path(first).is_file()
