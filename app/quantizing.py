"""One tab's quantization: what was chosen, and the jobs that follow from it.

Samples are read, then the quantizer calibrates and ranks, then the chosen layers are quantized and
scored, then the result is verified. A click that keeps a layer in float repeats only the last two.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from passlens.app.document import Document
from passlens.app.jobs import Job
from passlens.app.workbench import KEPT_TRACES, Workbench
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Verdict
from passlens.runtime.formats.tokenizer_file import tokenizer_finder
from passlens.runtime.inputs.images import ImageOptions
from passlens.runtime.inputs.samples import Samples, SampleSource, generated_samples, read_samples
from passlens.runtime.inputs.tokenizer import Tokenizer
from passlens.runtime.passes.blame import verify_before_lossy, verify_trace
from passlens.runtime.passes.manager import run_pipeline
from passlens.runtime.passes.precision.quantizer import Quantizer
from passlens.runtime.passes.precision.settings import QuantizeSettings
from passlens.runtime.passes.trace import Trace
from passlens.sample_models import sample_calibration


@dataclass(frozen=True, eq=False)
class SampleChoice:
    """Each is a new one, so a folder that is chosen again is read again."""

    label: str
    source: SampleSource | None = None
    image: ImageOptions | None = None
    sample_rate: int | None = None
    tokenizer: Tokenizer | None = None


NO_SAMPLES = SampleChoice("generated")


@dataclass
class QuantizeState:
    to: str = "int8"
    activations: str = "auto"
    samples: SampleChoice | None = None
    """None for those that come with the model, if any."""
    keep: tuple[str, ...] = ()
    min_sqnr: float | None = None
    in_timeline: bool = True
    """Whether the explorer goes on to the quantization's steps."""
    inspects_other: bool = False
    other: Document | None = None
    """The open model as another tool quantized it."""


@cache
def own_samples(sample: str | None) -> SampleChoice:
    path = sample_calibration(sample or "")
    return SampleChoice(path.name, path) if path else NO_SAMPLES


class Quantizing:
    """Holds nothing itself: the choices are the workbench's, and the results its jobs'."""

    def __init__(self, bench: Workbench) -> None:
        self.bench, self.state = bench, bench.page(QuantizeState)

    @property
    def choice(self) -> SampleChoice:
        return self.state.samples or own_samples(self.bench.document.sample)

    @property
    def settings(self) -> QuantizeSettings:
        """Those that calibration depends on."""
        to = self.state.to
        return QuantizeSettings(to, activations=self.state.activations if to == "int8" else "auto")

    def reading(self) -> Job[Samples]:
        model, choice = self.bench.model, self.choice
        dims = self.bench.values.check_settings(model).dims
        # An edited model keeps the tokenizer that came with the original.
        tokenizer_finder.known[model] = tokenizer_finder(self.bench.editor.original)

        def work(job: Job[Samples]) -> Samples:
            def on_progress(fraction: float | None, text: str) -> None:
                job.stop_if_cancelled()
                job.report(fraction, text)

            if choice.source is None:
                return generated_samples(model, dims)
            return read_samples(
                choice.source,
                model,
                dims=dims,
                image=choice.image,
                sample_rate=choice.sample_rate,
                tokenizer=choice.tokenizer,
                on_progress=on_progress,
            )

        return self.bench.jobs.get("samples", (model, choice, dims), work, KEPT_TRACES)

    def calibration(self) -> Job[Quantizer] | None:
        """It is long work, so only `calibrate` starts it."""
        return self.bench.jobs.find("quantizer", self._key())

    def calibrate(self) -> None:
        model, pipeline = self.bench.model, self.bench.pipeline.before_quantizing()
        reading, settings = self.reading(), self.settings

        def work(job: Job[Quantizer]) -> Quantizer:
            samples = job.result_of(reading)
            job.report(None, "Optimizing")
            optimized = run_pipeline(
                model, pipeline, lambda step: job.stop_if_cancelled(), cancel=job.cancel
            )
            return Quantizer(
                optimized, settings, samples, on_progress=job.report, cancel=job.cancel
            )

        self.bench.pause_verifying()
        self.bench.jobs.start("quantizer", self._key(), work, KEPT_TRACES)

    def quantizer(self) -> Quantizer | None:
        job = self.calibration()
        return job.result() if job and job.succeeded else None

    def for_timeline(self) -> Quantizer | None:
        """None if the explorer is to stop at the optimized model."""
        if not self.state.in_timeline or not (quantizer := self.quantizer()):
            return None
        tracing = self.tracing(quantizer)
        return None if tracing.done and not tracing.succeeded else quantizer

    def kept(self, quantizer: Quantizer) -> tuple[str, ...]:
        """A layer that was kept at another precision, or before an edit, may not be one now."""
        names = (layer.name for layer in quantizer.layers if layer.method)
        return tuple(name for name in names if name in self.state.keep)

    def tracing(self, quantizer: Quantizer) -> Job[Trace]:
        key = _, keep, min_sqnr = quantizer, self.kept(quantizer), self.state.min_sqnr

        def work(job: Job[Trace]) -> Trace:
            return quantizer.trace(keep, min_sqnr, on_progress=job.report, cancel=job.cancel)

        return self.bench.jobs.get("quantized", key, work, KEPT_TRACES)

    def verifying(self, quantizer: Quantizer) -> Job[Verdict]:
        bench, tracing, reading = self.bench, self.tracing(quantizer), self.reading()
        dims = bench.values.check_settings(bench.model).dims

        def settings(job: Job[Verdict]) -> CheckSettings:
            own = job.result_of(reading).for_verifying()
            return CheckSettings(own, {} if own else dims, cancel=job.cancel)

        def verify_start(job: Job[Verdict]) -> Verdict:
            return verify_before_lossy(quantizer.start, settings(job), True, job.report)

        def work(job: Job[Verdict]) -> Verdict:
            exact = job.result_of(start)
            return verify_trace(
                tracing.result(), settings(job), exact=exact, on_progress=job.report
            )

        start = bench.jobs.get("exact verdict", quantizer, verify_start, KEPT_TRACES)
        return bench.jobs.get("lossy verdict", (tracing, start), work, KEPT_TRACES)

    def _key(self) -> object:
        bench = self.bench
        dims = bench.values.check_settings(bench.model).dims
        return bench.model, bench.pipeline, self.choice, dims, self.settings
