"""One visitor's open model, with its edits, pipeline and inputs, and what is computed from them."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from passlens.app.input_values import InputValues
from passlens.app.jobs import Job
from passlens.runtime.checking.verdict import Verdict
from passlens.runtime.editing.editor import Editor
from passlens.runtime.execution.providers import first_provider
from passlens.runtime.formats.reading import SAMPLE_PREFIX, load
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.blame import verify_trace
from passlens.runtime.passes.manager import optimize
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.trace import Step, Trace
from passlens.sample_models import SAMPLES, sample_inputs

KEPT_TRACES = 3
"""Enough for undo, and for switching a level back, to be instant."""


@dataclass
class Document:
    name: str
    editor: Editor
    sample: str | None = None
    values: InputValues = field(default_factory=InputValues)
    drafts: WeakKeyDictionary[Model, str] = field(default_factory=WeakKeyDictionary)
    """Text that was typed over a model's, and not yet applied."""

    @property
    def has_edits(self) -> bool:
        return bool(self.editor.steps or self.editor.staged)


@dataclass(frozen=True)
class Other:
    """The model that the Compare page sets against the open one."""

    model: Model
    name: str
    is_earlier: bool = False


@dataclass
class Optimization:
    tracing: Job[Trace]
    verifying: Job[Verdict] | None = None
    verified_with: dict[str, Any] = field(default_factory=dict)

    def cancel(self) -> None:
        self.tracing.cancel.set()
        self.pause_verifying()

    def pause_verifying(self) -> None:
        if self.verifying and not self.verifying.done:
            self.verifying.cancel.set()


class Workbench:
    def __init__(self, document: Document, level: str, rules: Sequence[Rule]) -> None:
        self.document = document
        self.shelf: list[Document] = []
        """Models that had edits when another was opened."""
        self.level = level
        self.passes: tuple[str, ...] | None = None
        self.rules = tuple(rules)
        self.other: Other | None = None
        self.jobs: dict[str, Job[Any]] = {}
        """Pages keep their long work here, so that it stops when the visitor leaves."""
        self._optimizations: dict[Hashable, Optimization] = {}
        self._lock = threading.RLock()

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
        self.document, self.other = document, None

    def close(self) -> None:
        """Stop all work, and let go of its results."""
        with self._lock:
            for optimization in self._optimizations.values():
                optimization.cancel()
            for job in self.jobs.values():
                job.cancel.set()
            self._optimizations, self.jobs = {}, {}

    def pause_verifying(self) -> None:
        """Clear the processor for a measurement. `verifying` starts again when next asked."""
        with self._lock:
            for optimization in self._optimizations.values():
                optimization.pause_verifying()

    def inputs(self) -> dict[str, Any]:
        """The user's input values, completed by generated ones."""
        return self.values.completed(self.model)

    def tracing(self) -> Job[Trace]:
        return self._optimization().tracing

    def verifying(self) -> Job[Verdict]:
        with self._lock:
            optimization, feeds = self._optimization(), self.values.fitting(self.model)
            known, job = optimization.verified_with, optimization.verifying
            same = known.keys() == feeds.keys() and all(known[n] is feeds[n] for n in feeds)
            if job and same and not job.cancel.is_set():
                return job
            if job:
                job.cancel.set()
            tracing = optimization.tracing
            optimization.verified_with = feeds
            optimization.verifying = Job(
                lambda job: verify_trace(
                    tracing.result(),
                    inputs=[feeds] if feeds else (),
                    each_step=True,
                    provider=first_provider([tracing.result().original]),
                    cancel=job.cancel,
                    on_progress=job.report,
                )
            )
            return optimization.verifying

    def _optimization(self) -> Optimization:
        with self._lock:
            key = (self.model, self.level, self.passes)
            current = self._optimizations.pop(key, None) or Optimization(self._start_tracing())
            for other_key, other in list(self._optimizations.items()):
                if not other.tracing.done or len(self._optimizations) >= KEPT_TRACES:
                    self._optimizations.pop(other_key).cancel()
                else:
                    other.pause_verifying()
            self._optimizations[key] = current
            return current

    def _start_tracing(self) -> Job[Trace]:
        model, level, passes, rules = self.model, self.level, self.passes, self.rules
        if self.sample and not self.editor.steps:
            return Job(lambda _: _sample_trace(model, level, passes, rules))

        def work(job: Job[Trace]) -> Trace:
            def on_step(step: Step) -> None:
                job.stop_if_cancelled()
                job.report(None, f"round {step.round}, {step.name}")

            return optimize(model, level, passes=passes, rules=rules, on_step=on_step)

        return Job(work)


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
