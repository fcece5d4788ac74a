"""The quantizer: calibrates and ranks once, then quantizes any choice of layers."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import weight_bytes
from passlens.runtime.inputs.samples import Samples, generated_samples
from passlens.runtime.passes.opset.upgrade import NAME as RAISE_OPSET
from passlens.runtime.passes.opset.upgrade import upgrade_model
from passlens.runtime.passes.opset.upgrade_operators import CannotUpgrade
from passlens.runtime.passes.pipeline import Pipeline
from passlens.runtime.passes.precision.budget import tradeoffs, within_budget
from passlens.runtime.passes.precision.calibration import (
    Calibration,
    OnProgress,
)
from passlens.runtime.passes.precision.catalog import SCHEMES
from passlens.runtime.passes.precision.harm import measure_harm
from passlens.runtime.passes.precision.keep import Ancestry
from passlens.runtime.passes.precision.records import Layer, Quantization
from passlens.runtime.passes.precision.scheme import LayerPlan
from passlens.runtime.passes.precision.scoring import Scorer, affordable
from passlens.runtime.passes.precision.settings import QuantizeSettings
from passlens.runtime.passes.stage import PassContext
from passlens.runtime.passes.trace import NearMiss, Rewrite, Step, Trace

_SURPRISE = 6
"""Decibels by which the whole may measure better than its worst layer, without a remark."""
_OLDEST_OPSET = 9
"""In which constants need not be listed as inputs."""


@dataclass(frozen=True)
class Quantize:
    """The stage."""

    settings: QuantizeSettings

    def run(self, model: Model, context: PassContext) -> Iterator[Step]:
        original = context.steps[0].before if context.steps else model
        so_far = Trace(original, (*context.steps,), pipeline=Pipeline(target=context.target))
        quantizer = Quantizer(
            so_far,
            self.settings,
            context.samples,
            on_progress=context.on_progress,
            cancel=context.cancel,
        )
        whole = quantizer.trace(self.settings.keep, self.settings.min_sqnr)
        yield from whole.steps[len(so_far.steps) :]


class Quantizer:
    """Making one is the slow part. `trace` is quick, and several threads may call it."""

    def __init__(
        self,
        optimized: Trace,
        settings: QuantizeSettings,
        samples: Samples | None = None,
        *,
        on_progress: OnProgress = lambda fraction, text: None,
        cancel: threading.Event | None = None,
    ) -> None:
        scheme = SCHEMES[settings.to]
        self.settings = settings
        raised = _at_opset(optimized, max(scheme.opset, _OLDEST_OPSET), settings.to)
        self.start = _at_ir_version(raised, scheme.ir_version, settings.to)
        self._ancestry = Ancestry(self.start)
        self._ancestry.check(settings.keep)
        given = samples or generated_samples(optimized.original)
        runner = Calibration(given.samples, given.generated, on_progress=on_progress, cancel=cancel)
        self._scorer = Scorer(optimized.original, runner)
        self._calibration, self._notes = self._scorer.calibration, given.notes + self._scorer.notes
        self._plan: LayerPlan = scheme.plan(self.start.model, self._calibration, settings)
        self._proposed = self._ranked()
        """Each layer with its harm, and the same as the plan knows it."""

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Ranked as in a record, before any is chosen."""
        return _by_harm([*self._proposed])

    def trace(
        self,
        keep: Sequence[str] = (),
        min_sqnr: float | None = None,
        *,
        timed: bool = True,
        on_progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> Trace:
        """From the original to the quantized model. If the budget cannot be met, the nearest.

        Measuring the latency takes a second or two, unless not `timed`.
        """
        settings = replace(self.settings, keep=tuple(keep), min_sqnr=min_sqnr)
        runner = self._calibration
        if on_progress or cancel:
            runner = replace(runner, on_progress=on_progress or (lambda *_: None), cancel=cancel)
        pinned = self._ancestry.pinned(keep, [*self._proposed])
        able = [layer for layer in self._proposed if layer.method]
        chosen = [layer for layer in able if layer not in pinned]
        if not chosen:
            raise PasslensError("Every layer is kept in float, so there is nothing to quantize.")
        if min_sqnr is not None:
            chosen = self._within_budget(chosen, min_sqnr, runner)
        steps = self._steps(chosen)
        model = steps[-1].after
        accuracy = self._scorer.score(model, runner)
        layers = [_decided(layer, layer in chosen, pinned, min_sqnr) for layer in self._proposed]
        record = Quantization(
            settings,
            self.start.model,
            _by_harm(layers),
            accuracy,
            weight_bytes(self.start.original),
            weight_bytes(model),
            len(runner.samples),
            runner.generated,
            self._scorer.runtime,
            tuple(tradeoffs(able, weight_bytes(self.start.model), chosen, accuracy.sqnr)),
            self._scorer.latency(model, runner) if timed else None,
            (*self._notes, *_doubts(chosen, accuracy.sqnr)),
        )
        steps = [_with_harms(step, chosen) for step in steps]
        last = steps[-1]
        in_float = (layer for layer in layers if not layer.quantized)
        misses = (NearMiss(last.name, la.reason, la.nodes[0], la.scope) for la in in_float)
        steps[-1] = replace(last, refusals=(*last.refusals, *misses), quantization=record)
        pipeline = self.start.pipeline and replace(self.start.pipeline, quantization=settings)
        return replace(self.start, steps=(*self.start.steps, *steps), pipeline=pipeline)

    def _ranked(self) -> dict[Layer, Layer]:
        layers = self._plan.layers
        if not (able := [layer for layer in layers if layer.method]):
            why = _why_no_layer(self.start.model, layers)
            raise PasslensError(f"The model has no layer to quantize to {self.settings.to}. {why}")
        model = self.start.model
        samples = affordable(model, self._calibration.samples, runs=len(able))
        found = measure_harm(model, self._plan, able, self._calibration, samples)
        harms = dict(zip(able, found, strict=True))
        return {replace(layer, sqnr=harms.get(layer)): layer for layer in layers}

    def _steps(self, chosen: Sequence[Layer]) -> list[Step]:
        model, steps = self.start.model, []
        context = PassContext(round=max((step.round for step in self.start.steps), default=0) + 1)
        for stage in self._plan.stages([self._proposed[layer] for layer in chosen]):
            for step in stage.run(model, context):
                steps.append(replace(step, lossy=step.changed))
                model = step.after
        return [step for step in steps if step.changed] or steps

    def _within_budget(
        self, layers: Sequence[Layer], budget: float, runner: Calibration
    ) -> list[Layer]:
        """The harms choose the layers. The held-back samples only accept a choice or reject it."""
        measured: dict[tuple[Layer, ...], float] = {}

        def measure(chosen: Sequence[Layer]) -> float:
            if (key := tuple(chosen)) not in measured:
                text = f"Trying {len(layers) - len(chosen)} of {len(layers)} layers in float"
                model = self._steps(chosen)[-1].after
                measured[key] = self._scorer.score(model, runner, text).sqnr
            return measured[key]

        return within_budget(layers, budget, measure)


def _why_no_layer(model: Model, layers: Sequence[Layer]) -> str:
    if layers:
        return f"{layers[0].nodes[0]}: {layers[0].reason}"
    if any(re.search("Quantize|Integer|QLinear|NBits", op) for op in model.op_counts()):
        return "It is quantized already. Start from its float version."
    return "It has no convolution, matrix product or table with float weights."


def _doubts(chosen: Sequence[Layer], sqnr: float) -> list[str]:
    worst = max(chosen, key=lambda layer: layer.noise)
    if worst.sqnr is None or not sqnr > worst.sqnr + _SURPRISE:
        return []
    return [
        f'On the samples that ranked the layers, "{worst.name}" alone left only {worst.sqnr:.1f} '
        "dB. So the error varies much with the sample, and more samples would give surer figures."
    ]


def _with_harms(step: Step, chosen: Sequence[Layer]) -> Step:
    """Adds a layer's harm to the reason of each rewrite that is about that layer only."""
    layers = {node.id: layer for layer in chosen for node in layer.nodes}

    def told(rewrite: Rewrite) -> Rewrite:
        about = {layers[n.id] for n in (*rewrite.removed, *rewrite.changed) if n.id in layers}
        if len(about) != 1:
            return rewrite
        return replace(rewrite, reason=f"{rewrite.reason} {_harm(about.pop())}")

    return replace(step, rewrites=tuple(map(told, step.rewrites)))


def _harm(layer: Layer) -> str:
    if not layer.noise:
        return "Quantized alone, it changed no output on the samples."
    return f"Quantized alone, it leaves {layer.sqnr:.1f} dB at the outputs."


def _by_harm(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    return tuple(sorted(layers, key=lambda layer: (not layer.method, -layer.noise)))


def _decided(layer: Layer, chosen: bool, pinned: dict[Layer, str], budget: float | None) -> Layer:
    if chosen or not layer.method:
        return replace(layer, quantized=chosen)
    why = f'as "{pinned[layer]}" asks' if layer in pinned else f"to meet {budget:g} dB"
    return replace(layer, reason=f"It is kept in float, {why}. {_harm(layer)}")


def _at_opset(trace: Trace, opset: int, precision: str) -> Trace:
    model = trace.model
    if model.opset >= opset or not model.opset:
        return trace
    if trace.pipeline and trace.pipeline.target.opset:
        raise PasslensError(f"{precision} needs opset {opset}, but the target is {model.opset}.")
    try:
        after, rewrites = upgrade_model(model, opset)
    except CannotUpgrade as obstacle:
        raise PasslensError(
            f"{precision} needs opset {opset}, and opset {model.opset} cannot rise: {obstacle}"
        ) from None
    why = Rewrite(RAISE_OPSET, f"The opset rose from {model.opset} to {opset}, for {precision}.")
    summary = "Raises the opset to one that has the operators of this precision."
    return _raised(trace, after, (why, *rewrites), summary)


def _at_ir_version(trace: Trace, version: int, precision: str) -> Trace:
    if (before := trace.model.ir_version) >= version:
        return trace
    why = Rewrite(RAISE_OPSET, f"The IR version rose from {before} to {version}, for {precision}.")
    summary = "Raises the IR version to one that has the types of this precision."
    return _raised(trace, replace(trace.model, ir_version=version), (why,), summary)


def _raised(trace: Trace, after: Model, rewrites: tuple[Rewrite, ...], summary: str) -> Trace:
    at = max((step.round for step in trace.steps), default=1)
    step = Step(RAISE_OPSET, trace.model, after, rewrites, (), at, summary)
    return replace(trace, steps=(*trace.steps, step))
