"""One visitor's open model, with its edits, pipeline and inputs, and what is computed from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, TypeVar, cast

from passlens.app.input_values import InputValues
from passlens.app.job_cache import JobCache
from passlens.app.jobs import Job
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Verdict
from passlens.runtime.editing.editor import Editor
from passlens.runtime.formats.reading import SAMPLE_PREFIX, load
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.blame import verify_trace
from passlens.runtime.passes.manager import optimize
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.trace import Step, Trace
from passlens.sample_models import SAMPLES, sample_inputs

T = TypeVar("T")

KEPT_TRACES = 3
"""Enough for undo, and for switching a level back, to be instant."""


@dataclass
class Document:
    name: str
    editor: Editor
    sample: str | None = None
    values: InputValues = field(default_factory=InputValues)
    drafts: dict[Model, str] = field(default_factory=dict)
    """Text that was typed over a model's, and not yet applied."""

    @property
    def has_edits(self) -> bool:
        return bool(self.editor.steps or self.editor.staged)


class Workbench:
    def __init__(self, document: Document, level: str, rules: Sequence[Rule]) -> None:
        self.document = document
        self.shelf: list[Document] = []
        """Models that had edits when another was opened."""
        self.level = level
        self.passes: tuple[str, ...] | None = None
        self.rules = tuple(rules)
        self.address: dict[str, str] = {}
        """The query that Explore last wrote. Any other is a link that was followed."""
        self.jobs = JobCache()
        self._pages: dict[type, object] = {}

    def page(self, state: type[T]) -> T:
        """The one instance of a page's dataclass. It lasts until another model is opened."""
        return cast(T, self._pages.setdefault(state, state()))

    @property
    def name(self) -> str:
        return self.document.name

    @property
    def sample(self) -> str | None:
        return self.document.sample

    @property
    def editor(self) -> Editor:
        return self.document.editor

    @property
    def model(self) -> Model:
        return self.editor.model

    @property
    def values(self) -> InputValues:
        return self.document.values

    @property
    def has_edits(self) -> bool:
        return self.document.has_edits or bool(self.shelf)

    def open(self, model: Model, name: str) -> None:
        self.switch_to(new_document(model, name))

    def open_sample(self, name: str) -> None:
        self.switch_to(sample_document(name))

    def switch_to(self, document: Document) -> None:
        self.shelf = [shelved for shelved in self.shelf if shelved is not document]
        if self.document.has_edits:
            self.shelf.append(self.document)
        self.close()
        self.document = document

    def close(self) -> None:
        """Stop all work, and let go of its results."""
        self.jobs.forget()
        self._pages = {}

    def pause_verifying(self) -> None:
        """Clear the processor for a measurement."""
        self.jobs.stop("verdict")

    def inputs(self) -> dict[str, Any]:
        """The user's input values, completed by generated ones."""
        return self.values.completed(self.model)

    def tracing(self) -> Job[Trace]:
        model, level, passes, rules = self.model, self.level, self.passes, self.rules
        is_sample = self.sample and not self.editor.steps

        def work(job: Job[Trace]) -> Trace:
            def on_step(step: Step) -> None:
                job.stop_if_cancelled()
                job.report(None, f"round {step.round}, {step.name}")

            if is_sample:
                return _sample_trace(model, level, passes, rules)
            return optimize(model, level, passes=passes, rules=rules, on_step=on_step)

        if not self.jobs.find("trace", key := (model, level, passes)):
            self.pause_verifying()
        return self.jobs.get("trace", key, work, KEPT_TRACES)

    def verifying(self) -> Job[Verdict]:
        tracing, feeds = self.tracing(), self.values.fitting(self.model)

        def work(job: Job[Verdict]) -> Verdict:
            settings = CheckSettings([feeds] if feeds else (), cancel=job.cancel)
            return verify_trace(tracing.result(), settings, each_step=True, on_progress=job.report)

        return self.jobs.get("verdict", (tracing, self.values.revision), work, KEPT_TRACES)


def new_document(model: Model, name: str) -> Document:
    """A sample's name is `sample:NAME`."""
    if name.startswith(SAMPLE_PREFIX) and name.removeprefix(SAMPLE_PREFIX) in SAMPLES:
        return sample_document(name.removeprefix(SAMPLE_PREFIX))
    return Document(name, Editor(model))


def sample_document(name: str) -> Document:
    document = Document(name, Editor(model := _sample_model(name)), name)
    if feeds := sample_inputs(name):
        document.values.give(model, feeds, "from the sample")
    return document


# A class looks at the same samples, so their traces, and with them their layouts, are shared.
@cache
def _sample_model(name: str) -> Model:
    return load(SAMPLE_PREFIX + name)


@lru_cache(maxsize=64)
def _sample_trace(
    model: Model, level: str, passes: tuple[str, ...] | None, rules: tuple[Rule, ...]
) -> Trace:
    return optimize(model, level, passes=passes, rules=rules)
