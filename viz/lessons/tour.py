"""A lesson run through the real optimizer, and cut into one stop for each rewrite."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from types import SimpleNamespace

from passlens.runtime.checking.gate import Gate
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Feeds, Verdict
from passlens.runtime.editing.editor import Editor
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.runs import Run
from passlens.runtime.formats.hub import OnProgress
from passlens.runtime.graph.model import Model
from passlens.runtime.inputs.api import read_inputs
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.inputs.samples import read_samples
from passlens.runtime.passes.blame import verify_trace
from passlens.runtime.passes.catalog import find_rule
from passlens.runtime.passes.external.catalog import OURS
from passlens.runtime.passes.manager import run_pipeline
from passlens.runtime.passes.pipeline import make_pipeline
from passlens.runtime.passes.precision.records import Layer
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.trace import NearMiss, Rewrite, Step, Trace
from passlens.runtime.passes.user_rules import load_rules
from passlens.runtime.timing.benchmarking import Benchmark, time_runs
from passlens.sample_models import sample_calibration
from passlens.viz.colouring import Colouring
from passlens.viz.drawing.heat import Heat
from passlens.viz.explorer.timeline import standing_misses
from passlens.viz.lessons.catalog import Experiment, Lesson
from passlens.viz.lessons.fields import fields_of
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
    """The last that leads to `after`."""
    lossy: Trace | None = None
    """The whole trace, if a lossy step comes into this stop. It is judged as one."""
    inputs: tuple[Feeds, ...] = ()
    """What the check runs besides generated inputs."""

    @cached_property
    def verification(self) -> Verdict | None:
        if self.lossy:
            return verify_trace(self.lossy)
        if self.after is None:
            return None
        is_external = bool(self.step and self.step.optimizer)
        settings = CheckSettings(self.inputs, allow_extensions=is_external)
        return Gate(self.before, settings).check(self.after)

    @property
    def layer(self) -> Layer | None:
        """The one that this stop's rewrite quantizes."""
        if not (self.lossy and self.lossy.quantization and self.rewrite):
            return None
        return layer_of(self.rewrite, self.lossy.quantization)

    def node_id(self, label: str | None) -> int | None:
        models = (model for model in (self.after, self.before) if model)
        return next((n.id for m in models for n in m.graph.walk() if n.label == label), None)


class Tour:
    def __init__(self, lesson: Lesson, experiment: Experiment | None) -> None:
        self.lesson, self.experiment = lesson, experiment
        self.variant = variant = (experiment or lesson).variant
        editor = Editor(lesson.model)
        editor.replay(variant.recipe)
        self.rules = load_rules(lesson.rules) if lesson.rules else []
        self.quantization = variant.quantization
        source = sample_calibration(lesson.model.stem) if self.quantization else None
        samples = read_samples(source, editor.model) if source else None
        self.trace, self.unavailable = Trace(editor.model), ""
        """Why the lesson's optimizer did not run, if it did not."""
        try:
            pipeline = make_pipeline(
                variant.level, variant.passes, self.rules, optimizer=variant.optimizer
            )
            pipeline = replace(pipeline, quantization=self.quantization)
            self.trace = run_pipeline(editor.model, pipeline, samples=samples)
        except PasslensError as error:
            if variant.optimizer == OURS:
                raise
            self.unavailable = str(error)
        self.colouring = Colouring(self.trace.original)
        self.stops = [Stop("original", self.trace.original)]
        for step in self.trace.steps:
            for done, rewrite in enumerate([*_as_one(step)] if step.optimizer else step.rewrites):
                models = step.after_rewrites(done), step.after_rewrites(done + 1)
                lossy = self.trace if step.lossy else None
                self.stops.append(Stop(str(len(self.stops)), *models, rewrite, step, lossy))
        self.fired = Counter(stop.rewrite.rule for stop in self.stops if stop.rewrite)
        if self.fired.total() > 1:
            lossy = self.trace if self.quantization else None
            last = self.stops[-1].step
            self.stops.append(Stop("all", self.trace.original, self.trace.model, None, last, lossy))
        if variant.inputs:
            given = read_inputs(editor.model, lesson.model.with_name(variant.inputs))
            self.stops = [replace(stop, inputs=(given,)) for stop in self.stops]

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

    def mentioned(self, stop: Stop) -> frozenset[str]:
        """The names to draw at a stop: the lesson's, and those in the reasons shown there."""
        reasons = [miss.reason for miss in self.near_misses if stop is self.stops[-1]]
        reasons += [stop.rewrite.reason] if stop.rewrite else []
        return self.lesson.mentioned.union(re.findall('"([^"]+)"', " ".join(reasons)))

    def fill(self, text: str) -> str:
        """`text` with this tour's own figures in its fields."""
        usual = tour_of(self.lesson, None).fields if "{usual." in text else {}
        verdict = self.stops[-1].verification if "{verdict}" in text else None
        reason = "" if verdict is None else verdict.reason
        return text.format(**self.fields, usual=SimpleNamespace(**usual), verdict=reason)

    @cached_property
    def fields(self) -> dict[str, object]:
        return fields_of(self.trace, self.fired.total(), dict(self.variant.sizes))

    @cached_property
    def text(self) -> str:
        """The lesson's. Under an experiment, what came of that takes the place of its outcome."""
        outcome = "" if self.unavailable else self.lesson.outcome
        if outcome and self.experiment:
            outcome = "With the experiment on, no rule fires, and all {before.nodes} nodes stay."
            if self.fired:
                outcome = "With the experiment on, the graph goes from {before.nodes:node} to "
                outcome += "{after.nodes} in {rewrites:rewrite}."
        return self.fill(f"{self.lesson.text}\n\n{outcome}".strip())

    def heat(self, stop: Stop) -> Heat | None:
        colour = self.lesson.colour
        return (
            self.colouring.heat(colour, [stop.before, stop.after or stop.before])
            if colour
            else None
        )


def _as_one(step: Step) -> Iterator[Rewrite]:
    """Another optimizer's changes cannot be replayed one by one."""
    if step.rewrites:
        yield Rewrite(step.name, " ".join(rewrite.reason for rewrite in step.rewrites))


@cache  # Lessons are few and small, and a tour never changes, so all visitors share them.
def tour_of(lesson: Lesson, experiment: Experiment | None) -> Tour:
    return Tour(lesson, experiment)
