"""Writes docs/cli.md from the commands themselves."""

from pathlib import Path

import typer

from passlens.app.cli import build

INTRODUCTION = """\
# Command line

<!-- Written by docs/generate_cli.py. -->

```sh
passlens model.onnx                                # the app, on that model
passlens optimize model.onnx -o small.onnx --level all
passlens run small.onnx --dim batch=4 -o outputs.npz
passlens diff model.onnx small.onnx
```

A model is a file in one of the [formats](formats.md), `sample:NAME`, or
`hf://OWNER/REPO[@REVISION]/PATH` with the `hub` extra. `passlens --version` prints the version.

| Exit status | Meaning |
|---|---|
| 0 | Fine. `optimize` also ends so when it says "Not checked" and why. |
| 1 | A difference was found, or a verification failed. |
| 2 | Bad input or usage, with a one-line message. |
"""


def generate():
    parts = [INTRODUCTION]
    for name, command in typer.main.get_command(build()).commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        usage = " ".join([name, *(p.metavar or p.name.upper() for p in arguments)])
        summary = " ".join(command.help.split())
        rows = [_row(p) for p in command.params if p.param_type_name == "option"]
        parts.append(
            "\n".join([f"## `{usage}`\n\n{summary}\n", "| Option | |", "|---|---|", *rows, ""])
        )
    return "\n".join(parts)


def _row(option):
    flags = ", ".join(sorted(option.opts, key=len))
    value = "" if option.is_flag else f" {option.metavar or option.name.upper()}"
    default = f" Default: `{option.default}`." if option.default and not option.is_flag else ""
    cells = (f"`{flags}{value}`", f"{option.help or ''}{default}")
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    Path(__file__).with_name("cli.md").write_text(generate(), encoding="utf-8")
