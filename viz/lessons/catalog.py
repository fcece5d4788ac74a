"""The lessons in sample_models/lessons. docs/lessons.md describes their files."""

from __future__ import annotations

import json
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from passlens.runtime.editing.recipe import FORMAT, VERSION
from passlens.runtime.passes.precision.settings import QuantizeSettings
from passlens.sample_models import FOLDER, SAMPLES


@dataclass(frozen=True)
class Experiment:
    """A suggested change to a lesson's model or to its passes."""

    name: str
    title: str
    explanation: str
    recipe: str
    passes: tuple[str, ...]
    quantization: QuantizeSettings | None


@dataclass(frozen=True)
class Lesson:
    """`text`, and each experiment's explanation, have fields that a `Tour` fills in."""

    name: str
    number: int
    title: str
    text: str
    model: Path
    recipe: str
    """Edits to the model. An experiment's recipe starts with them too."""
    passes: tuple[str, ...]
    quantization: QuantizeSettings | None
    rules: Path | None
    latency: bool
    experiments: tuple[Experiment, ...]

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
    edits = settings.get("edits", [])
    experiments = (
        Experiment(
            entry["name"],
            entry["title"],
            entry["explanation"],
            _recipe(edits + entry.get("edits", [])),
            tuple(entry.get("passes", settings["passes"])),
            _quantization(entry.get("quantize", settings.get("quantize"))),
        )
        for entry in settings["experiments"]
    )
    return Lesson(
        name=path.stem.removeprefix("lesson_"),
        number=settings["number"],
        title=heading.removeprefix("# "),
        text=text.strip(),
        model=SAMPLES[settings.get("sample", path.stem)].path,
        recipe=_recipe(edits),
        quantization=_quantization(settings.get("quantize")),
        passes=tuple(settings["passes"]),
        rules=path.with_name(settings["rules"]) if "rules" in settings else None,
        latency=settings.get("latency", False),
        experiments=tuple(experiments),
    )


def _recipe(edits: list[Any]) -> str:
    return json.dumps({"format": FORMAT, "version": VERSION, "steps": edits})


def _quantization(table: dict[str, Any] | None) -> QuantizeSettings | None:
    if table is None:
        return None
    table = table | {"keep": tuple(table.get("keep", ()))}
    return QuantizeSettings(**table)
