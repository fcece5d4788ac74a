"""A lesson run through the real optimizer, and cut into one stop for each rewrite."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, cached_property
from types import SimpleNamespace

from passlens.runtime.checking.gate import verify
from passlens.runtime.checking.quantized.layer_errors import show_sqnr
from passlens.runtime.checking.verdict import Verdict
from passlens.runtime.editing.editor import Editor
from passlens.runtime.execution.runs import Run
from passlens.runtime.formats.hub import OnProgress
from passlens.runtime.graph.model import Model
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.inputs.samples import read_samples
from passlens.runtime.passes.blame import verify_trace
from passlens.runtime.passes.catalog import find_rule
from passlens.runtime.passes.manager import run_pipeline
from passlens.runtime.passes.pipeline import make_pipeline
from passlens.runtime.passes.precision.records import Layer, Quantization
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.trace import NearMiss, Rewrite, Step, Trace
from passlens.runtime.passes.user_rules import load_rules
from passlens.runtime.timing.benchmarking import Benchmark, time_runs
from passlens.runtime.wording import counted, show_bytes
from passlens.sample_models import sample_calibration
from passlens.viz.explorer.timeline import standing_misses
from passlens.viz.lessons.catalog import Experiment, Lesson
from passlens.viz.quantization import layer_of

MEASURING_SECONDS = 1.5


@dataclass(frozen=True, eq=False)
class Stop:
    """The original alone, one rewrite, or the original beside the result."""

    name: str
    """What a link calls it: "original", the rewrite's number, or "all"."""
    before: Model
    after: Model | None = None
    rewrite: Rewrite | None = None
    step: Step | None = None
    lossy: Trace | None = None
    """The whole trace, if a lossy step comes into this stop. It is judged as one."""

    @cached_property
    def verification(self) -> Verdict | None:
        if self.lossy:
            return verify_trace(self.lossy)
        return None if self.after is None else verify(self.before, self.after)

    @property
    def layer(self) -> Layer | None:
        """The one that this stop's rewrite quantizes."""
        if not (self.lossy and self.lossy.quantization and self.rewrite):
            return None
        return layer_of(self.rewrite, self.lossy.quantization)

    def node_id(self, label: str | None) -> int | None:
        models = (model for model in (self.after, self.before) if model)
        return next((n.id for m in models for n in m.graph.walk() if n.label == label), None)


@dataclass(frozen=True)
class _Counts:
    """Lets a lesson write `{before.nodes}` and `{before.Conv}`."""

    model: Model

    def __getattr__(self, name: str) -> int:
        counts = self.model.op_counts()
        return counts.total() if name == "nodes" else counts[name]


def _lossy_fields(record: Quantization) -> SimpleNamespace:
    quantized = sum(layer.quantized for layer in record.layers)
    return SimpleNamespace(
        sqnr=show_sqnr(record.accuracy.sqnr),
        before=show_bytes(record.bytes_before),
        after=show_bytes(record.bytes_after),
        quantized=counted(quantized, "layer"),
        kept=counted(len(record.layers) - quantized, "layer"),
        worst=record.layers[0].name,
        calibration=record.calibration_samples,
        held_back=record.accuracy.samples,
    )


class Tour:
    def __init__(self, lesson: Lesson, experiment: Experiment | None) -> None:
        editor = Editor(lesson.model)
        editor.replay((experiment or lesson).recipe)
        self.passes = (experiment or lesson).passes
        self.rules = load_rules(lesson.rules) if lesson.rules else []
        self.quantization = (experiment or lesson).quantization
        pipeline = make_pipeline(passes=self.passes, rules=self.rules)
        source = sample_calibration(lesson.model.stem) if self.quantization else None
        self.trace = run_pipeline(
            editor.model,
            replace(pipeline, quantization=self.quantization),
            samples=read_samples(source, editor.model) if source else None,
        )
        self.stops = [Stop("original", self.trace.original)]
        for step in self.trace.steps:
            for done, rewrite in enumerate(step.rewrites):
                models = step.after_rewrites(done), step.after_rewrites(done + 1)
                lossy = self.trace if step.lossy else None
                self.stops.append(Stop(str(len(self.stops)), *models, rewrite, step, lossy))
        self.fired = Counter(stop.rewrite.rule for stop in self.stops if stop.rewrite)
        if self.fired.total() > 1:
            lossy = self.trace if self.quantization else None
            self.stops.append(Stop("all", self.trace.original, self.trace.model, lossy=lossy))

    def position(self, name: str | None) -> int:
        """Of the stop that a link names. A name that this tour lacks means the start."""
        if name == "all":
            return len(self.stops) - 1
        return next((at for at, stop in enumerate(self.stops) if stop.name == name), 0)

    def rule_at(self, position: int) -> Rule | None:
        """The rule of a stop. At the end it is the one that refused, and else the first to fire."""
        names = [miss.rule for miss in self.near_misses if position == len(self.stops) - 1]
        rewrite = self.stops[position].rewrite
        name = rewrite.rule if rewrite else next(iter([*names, *self.fired]), "")
        return find_rule(name, self.rules)

    def measure(self, cancel: threading.Event, on_progress: OnProgress) -> Benchmark:
        feeds = generate_inputs(self.trace.original)
        runs = {"Before": Run(self.trace.original, feeds), "After": Run(self.trace.model, feeds)}
        return time_runs(runs, MEASURING_SECONDS, cancel=cancel, on_progress=on_progress)

    @cached_property
    def near_misses(self) -> list[NearMiss]:
        """The refusals that still stand in the result."""
        return [miss for miss in standing_misses(self.trace.steps) if miss.node]

    def fill(self, text: str) -> str:
        """`text` with this tour's own figures in its fields."""
        return text.format(
            before=_Counts(self.trace.original),
            after=_Counts(self.trace.model),
            lossy=self.trace.quantization and _lossy_fields(self.trace.quantization),
            rewrites=self.fired.total(),
            rounds=max((step.round for step in self.trace.steps if step.changed), default=0),
        )


@cache  # Lessons are few and small, and a tour never changes, so all visitors share them.
def tour_of(lesson: Lesson, experiment: Experiment | None) -> Tour:
    return Tour(lesson, experiment)
