"""Rewrites the reference at the end of passes.md: `python docs/generate_passes.py`."""

from __future__ import annotations

from pathlib import Path

from passlens.runtime.passes.catalog import PASSES
from passlens.runtime.passes.opset.catalog import TARGET_PASSES

PAGE = Path(__file__).with_name("passes.md")
MARKER = "<!-- The rest of this page is written by generate_passes.py. -->"


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|").replace("*", r"\*").replace("<", "&lt;")


def reference() -> str:
    lines = ["## The passes, in order", "", "| Pass | Level | What it does |", "|---|---|---|"]
    lines += (f"| [`{p.name}`](#{p.name}) | {p.level} | {cell(p.summary)} |" for p in PASSES)
    lines += (
        f"| [`{p.name}`](#{p.name}) | [target](targets.md) | {cell(p.summary)} |"
        for p in TARGET_PASSES
    )
    for definition in (*PASSES, *TARGET_PASSES):
        lines += ["", f"### {definition.name}", "", cell(definition.summary)]
        if definition.rules:
            lines += ["", "| Rule | What it does |", "|---|---|"]
            lines += (f"| `{rule.name}` | {cell(rule.doc)} |" for rule in definition.rules)
    return "\n".join(lines)


def page() -> str:
    manual = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return f"{manual}{MARKER}\n\n{reference()}\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
