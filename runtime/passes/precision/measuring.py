"""Measures a model that another tool quantized, as the quantizer measures its own."""

from __future__ import annotations

from dataclasses import replace

from passlens.runtime.checking.accuracy import Accuracy
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.precision.calibration import Calibration
from passlens.runtime.passes.precision.histogram import Distribution, Histogram
from passlens.runtime.passes.precision.records import Latency
from passlens.runtime.passes.precision.scoring import Scorer

_HISTOGRAM_SAMPLES = 8


def measure_quantized(
    original: Model, quantized: Model, runner: Calibration
) -> tuple[Accuracy, Latency]:
    """On the samples that the quantizer would hold back, so that the figures compare."""
    scorer = Scorer(original, runner)
    runner = scorer.calibration
    return scorer.score(quantized, runner), scorer.latency(quantized, runner)


def histogram_of(
    model: Model, name: str, clip: tuple[float, float] | None, runner: Calibration
) -> Histogram:
    """Of a value of the main graph, on the first few of the runner's samples."""
    distribution = Distribution()
    for values in replace(runner, samples=runner.samples[:_HISTOGRAM_SAMPLES]).observe(
        model, [name]
    ):
        distribution.add(values[name])
    return distribution.histogram(clip)
