"""The lessons in sample_models/lessons. docs/lessons.md describes their files."""

from __future__ import annotations

import json
import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from passlens.runtime.editing.recipe import FORMAT, VERSION
from passlens.runtime.passes.external.catalog import OURS
from passlens.runtime.passes.precision.settings import QuantizeSettings
from passlens.sample_models import FOLDER, SAMPLES


@dataclass(frozen=True)
class Variant:
    """What is run: a lesson as it stands, or as an experiment changes it."""

    recipe: str
    """Edits to the model. An experiment's recipe starts with the lesson's."""
    sizes: tuple[tuple[str, int], ...]
    """The symbolic sizes that are fixed."""
    optimizer: str
    level: str
    passes: tuple[str, ...] | None
    """None for all those of the level."""
    quantization: QuantizeSettings | None
    inputs: str | None
    """The name of a file beside the lesson, with inputs that the check runs besides its own."""


@dataclass(frozen=True)
class Experiment:
    """A suggested change to a lesson's model or to its passes."""

    name: str
    title: str
    explanation: str
    variant: Variant


@dataclass(frozen=True)
class Lesson:
    """Its texts, and each experiment's explanation, have fields that a `Tour` fills in."""

    name: str
    number: int
    title: str
    text: str
    """It holds under every experiment."""
    outcome: str
    """It holds only for the lesson as it stands."""
    model: Path
    variant: Variant
    rules: Path | None
    latency: bool
    colour: str | None
    experiments: tuple[Experiment, ...]
    mentioned: frozenset[str]
    """The words that it writes as code, and the names in its edits. The graph shows those."""

    def experiment(self, name: str | None) -> Experiment | None:
        return next((known for known in self.experiments if known.name == name), None)


@cache
def lessons() -> dict[str, Lesson]:
    """By name, in the order in which they are taught."""
    found = map(read_lesson, (FOLDER / "lessons").glob("lesson_*.md"))
    return {lesson.name: lesson for lesson in sorted(found, key=lambda lesson: lesson.number)}


def read_lesson(path: Path) -> Lesson:
    _, header, markdown = path.read_text(encoding="utf-8").split("+++\n", 2)
    settings = tomllib.loads(header)
    heading, _, text = markdown.partition("\n")
    text, _, outcome = text.partition("\n---\n")
    entries = settings["experiments"]
    experiments = (
        Experiment(entry["name"], entry["title"], entry["explanation"], _variant(settings, entry))
        for entry in entries
    )
    edits = (edit for entry in entries for edit in entry.get("edits", ()))
    edited = {edit[field] for edit in edits for field in edit.keys() & {"node", "name", "value"}}
    return Lesson(
        name=path.stem.removeprefix("lesson_"),
        number=settings["number"],
        title=heading.removeprefix("# "),
        text=text.strip(),
        outcome=outcome.strip(),
        model=SAMPLES[settings.get("sample", path.stem)].path,
        variant=_variant(settings, {}),
        rules=path.with_name(settings["rules"]) if "rules" in settings else None,
        latency=settings.get("latency", False),
        colour=settings.get("colour"),
        experiments=tuple(experiments),
        mentioned=frozenset(edited | set(re.findall("`([^`]+)`", header + markdown))),
    )


def _variant(lesson: dict[str, Any], experiment: dict[str, Any]) -> Variant:
    settings = lesson | experiment
    sizes = settings.get("sizes", {})
    edits = [*lesson.get("edits", ()), *experiment.get("edits", ())]
    edits += ({"edit": "set_dim", "dim": name, "size": size} for name, size in sizes.items())
    return Variant(
        recipe=json.dumps({"format": FORMAT, "version": VERSION, "steps": edits}),
        sizes=tuple(sizes.items()),
        optimizer=settings.get("optimizer", OURS),
        level=settings.get("level", "extended"),
        passes=tuple(settings["passes"]) if "passes" in settings else None,
        quantization=_quantization(settings.get("quantize")),
        inputs=settings.get("inputs"),
    )


def _quantization(table: dict[str, Any] | None) -> QuantizeSettings | None:
    if table is None:
        return None
    table = table | {"keep": tuple(table.get("keep", ()))}
    return QuantizeSettings(**table)
