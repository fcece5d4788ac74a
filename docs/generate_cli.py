"""Writes docs/cli.md from the commands themselves."""

import textwrap
from collections import Counter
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
| 1 | A difference, a failed verification or optimizer, or a missed target or budget. |
| 2 | Bad input or usage. The message names the cause. |
| 130 | Stopped by Ctrl-C. `app` ends with 0. |
"""


def generate():
    commands = typer.main.get_command(build()).commands
    options = {
        name: {_row(p): max(p.opts, key=len) for p in c.params if p.param_type_name == "option"}
        for name, c in commands.items()
    }
    uses = Counter(item for rows in options.values() for item in rows.items())
    common = {}  # By flag. Where its meanings differ, the commonest stands here.
    for (row, flag), count in uses.most_common():
        if count >= 3:
            common.setdefault(flag, row)
    shared = list(dict.fromkeys(row for row, flag in uses if common.get(flag) == row))
    parts = [INTRODUCTION, "## Common options\n", _table(shared)]
    for name, command in commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        usage = " ".join([name, *(p.metavar or p.name.upper() for p in arguments)])
        parts.append(f"## `{usage}`\n\n{' '.join(command.help.split())}\n")
        if own := [row for row in options[name] if row not in shared]:
            parts.append(_table(own))
        if flags := [f"`{flag}`" for row, flag in options[name].items() if row in shared]:
            parts.append(
                textwrap.fill(f"Common options: {', '.join(flags)}.", 100, break_on_hyphens=False)
                + "\n"
            )
    return "\n".join(parts)


def _table(rows):
    return "\n".join(["| Option | |", "|---|---|", *rows, ""])


def _row(option):
    flags = ", ".join(sorted(option.opts, key=len))
    value = "" if option.is_flag else f" {option.metavar or option.name.upper()}"
    default = f" Default: `{option.default}`." if option.default and not option.is_flag else ""
    cells = (f"`{flags}{value}`", f"{option.help or ''}{default}")
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    Path(__file__).with_name("cli.md").write_text(generate(), encoding="utf-8")
