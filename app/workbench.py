"""One browser tab's state, and the results that are derived from it."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, TypeVar, cast

from passlens.app.document import Document
from passlens.app.input_values import InputValues
from passlens.app.job_cache import JobCache
from passlens.app.jobs import Job
from passlens.app.shelf import Shelf
from passlens.runtime.checking.loading import check_runs
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.editing.editor import Editor
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.blame import verify_trace
from passlens.runtime.passes.deployment.cautions import Caution, check_deployment
from passlens.runtime.passes.external.catalog import OURS
from passlens.runtime.passes.manager import run_pipeline
from passlens.runtime.passes.pipeline import Pipeline
from passlens.runtime.passes.trace import Step, Trace

T = TypeVar("T")

KEPT_TRACES = 3
"""Enough for undo, and for switching a level back, to be instant."""


@dataclass(eq=False)
class Workbench:
    """Pages keep no copy of these fields, and no result but in `jobs`, under what it came from."""

    document: Document
    pipeline: Pipeline = field(default_factory=Pipeline)
    shelf: Shelf = field(default_factory=Shelf)
    providers: tuple[str, ...] = ()
    """If none is chosen, the first that can run the model is used."""
    provider_options: dict[str, str] = field(default_factory=dict)
    """As typed, by provider."""
    jobs: JobCache = field(default_factory=JobCache)
    editing: threading.RLock = field(default_factory=threading.RLock)
    """Held during an edit. A click starts a new run of the page without waiting for the last."""
    _pages: dict[type, object] = field(default_factory=dict)

    def copy(self) -> Workbench:
        """For a new tab, which starts where this one is."""
        options = dict(self.provider_options)
        return Workbench(self.document.copy(), self.pipeline, self.shelf, self.providers, options)

    def page(self, state: type[T]) -> T:
        """The one instance of a page's dataclass. It lasts until another model is opened."""
        return cast(T, self._pages.setdefault(state, state()))

    @property
    def name(self) -> str:
        return self.document.name

    @property
    def editor(self) -> Editor:
        return self.document.editor

    @property
    def model(self) -> Model:
        return self.editor.model

    @property
    def values(self) -> InputValues:
        return self.document.values

    def open(self, document: Document) -> None:
        """Passes that were picked for the last model give way to the whole level."""
        self.keep()
        self.release()
        self.document, self.pipeline = document, self.pipeline.at_level(self.pipeline.level)

    def keep(self) -> None:
        with self.editing:
            self.shelf.keep(self.document)

    def release(self) -> None:
        """Stop all work, and let go of its results."""
        self.jobs.forget()
        self._pages = {}

    def pause_verifying(self) -> None:
        """Clear the processor for a measurement."""
        for name in ("verdict", "exact verdict", "lossy verdict", "cautions"):
            self.jobs.stop(name)

    def inputs(self) -> dict[str, Any]:
        """The user's input values, completed by generated ones."""
        return self.values.completed(self.model)

    def tracing(self) -> Job[Trace]:
        key = model, pipeline = self.model, self.pipeline
        is_sample = self.document.sample and not self.editor.steps

        def work(job: Job[Trace]) -> Trace:
            def on_step(step: Step) -> None:
                job.stop_if_cancelled()
                job.report(
                    None, step.name if step.optimizer else f"round {step.round}, {step.name}"
                )

            if is_sample and pipeline.optimizers == (OURS,):
                return _sample_trace(model, pipeline)
            return run_pipeline(model, pipeline, on_step, cancel=job.cancel, keep_failure=True)

        if not self.jobs.find("trace", key):
            self.pause_verifying()
        return self.jobs.get("trace", key, work, KEPT_TRACES)

    def verifying(self) -> Job[Verdict]:
        tracing, chosen = self.tracing(), self.values.check_settings(self.model)

        def work(job: Job[Verdict]) -> Verdict:
            settings = replace(chosen, cancel=job.cancel)
            return verify_trace(tracing.result(), settings, each_step=True, on_progress=job.report)

        return self.jobs.get("verdict", (tracing, self.values.revision), work, KEPT_TRACES)

    def checking_edits(self) -> Job[Verdict]:
        original, model = self.editor.original, self.model

        def work(job: Job[Verdict]) -> Verdict:
            if model is original:
                return Verdict(Cause.SKIPPED, "Nothing was edited.")
            return check_runs(original, model, CheckSettings(cancel=job.cancel))

        return self.jobs.get("edits", model, work, KEPT_TRACES)

    def checking_deployment(self, trace: Trace) -> Job[list[Caution]]:
        def work(job: Job[list[Caution]]) -> list[Caution]:
            return check_deployment(trace, cancel=job.cancel)

        return self.jobs.get("cautions", trace, work, KEPT_TRACES)


@lru_cache(maxsize=64)
def _sample_trace(model: Model, pipeline: Pipeline) -> Trace:
    """All visitors share these."""
    return run_pipeline(model, pipeline)
