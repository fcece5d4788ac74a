"""Measures quantized models against the original, as they would be deployed."""

from __future__ import annotations

import math
import pickle
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from passlens.runtime.checking.accuracy import Accuracy, AccuracyMeter
from passlens.runtime.checking.seeding import draws, own_seeds
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.errors import LimitError, PasslensError
from passlens.runtime.execution.onnxruntime_options import as_deployed
from passlens.runtime.execution.providers import BUILTIN, CPU, available_providers, first_provider
from passlens.runtime.execution.runs import Run
from passlens.runtime.execution.session import Session
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import weight_bytes
from passlens.runtime.inputs.dimensions import dims_of
from passlens.runtime.inputs.samples import Sample
from passlens.runtime.kernels.interruption import Interrupted
from passlens.runtime.operators.cost import multiply_accumulates
from passlens.runtime.passes.disputed_sizes import has_disputed_size
from passlens.runtime.passes.precision.calibration import Calibration
from passlens.runtime.passes.precision.records import Latency
from passlens.runtime.passes.precision.scheme import all_graphs
from passlens.runtime.rewriting.workspace import Workspace
from passlens.runtime.timing.benchmarking import time_runs
from passlens.runtime.wording import show_kernels

_MOST_HELD_BACK = 64
_ONLY_SAMPLE = (
    "The only sample both calibrated and scored, so the figures are too good. Give more samples."
)
_SELECTS = (
    "NonMaxSuppression selects and orders boxes, so a small error can move whole rows and count "
    "as a large one. The model cut before it gives more telling figures."
)
_WORK = 8e11
"""Multiply-adds that ranking may take: about 20 seconds of one core."""
_FEWEST, _ENOUGH, _MOST = 2, 12, 256
"""Samples for ranking. More than enough are used only where that takes an eighth of the work."""
_FEWEST_TIMINGS = 9
_TIMED_WORK = 2e8
"""A model that does this much is timed for a whole second, and a smaller one for less."""


def work_of(model: Model, sample: Sample) -> float:
    """Of one run, in multiply-adds. Reading a byte of weights takes as long as a few."""
    products = multiply_accumulates(model, dims_of(model, sample.read())).total
    return products + 4 * weight_bytes(model) + 1e5 * len(model.graph.nodes)


def affordable(model: Model, samples: Sequence[Sample], runs: int) -> list[Sample]:
    """Some of `samples`, for `runs` runs each. No clock is asked, so that results repeat."""
    count = int(_WORK / runs / work_of(model, samples[0]))
    count = min(max(min(count, _ENOUGH), count // 8, _FEWEST), _MOST, len(samples))
    return [samples[at * len(samples) // count] for at in range(count)]


class Scorer:
    """Holds some samples back, and runs the original on them once. Its outputs wait on disk."""

    def __init__(self, original: Model, given: Calibration) -> None:
        given.on_progress(0.0, "Running the original")
        runner, session = _opened(original, replace(given, seeds=own_seeds(original)))
        usable = _that_run(session, runner) if runner.generated else runner.samples
        # Files that are neighbours by name are often alike, so the held-back ones are spread out.
        count = min(math.ceil(len(usable) / 4), _MOST_HELD_BACK)
        held = {(2 * at + 1) * len(usable) // (2 * count) for at in range(count)}
        rest = [sample for at, sample in enumerate(usable) if at not in held]
        self.original, self.samples = original, [usable[at] for at in sorted(held)]
        self.calibration = replace(runner, samples=rest or self.samples)
        """With the other samples, and a provider that runs the model."""
        self.notes = (_ONLY_SAMPLE,) * (not rest and not runner.generated)
        self.notes += (_SELECTS,) * ("NonMaxSuppression" in original.op_counts())
        self.runtime = CheckSettings(provider=runner.provider).judge
        self._folder = tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True)
        for at, sample in enumerate(runner.each(self.samples, "Running the original")):
            self._file(at).write_bytes(pickle.dumps(runner.run(session, sample)))

    def score(self, model: Model, runner: Calibration, text: str = "Scoring") -> Accuracy:
        runner.on_progress(0.0, text)
        found = self._deployed(model, runner, text)
        if isinstance(found, Accuracy):
            return found
        if isinstance(own := self._deployed(self.original, runner, text), PasslensError):
            raise PasslensError(
                "The result cannot be measured, since the original too fails once onnxruntime "
                f"optimizes it. {own}"
            ) from own
        raise PasslensError(f"The quantized model does not run. {found}") from found

    def _deployed(self, model: Model, runner: Calibration, text: str) -> Accuracy | PasslensError:
        meter = AccuracyMeter(self.original)
        try:
            with runner.open_deployed(model) as run:
                for at, sample in enumerate(runner.each(self.samples, text)):
                    meter.add(pickle.loads(self._file(at).read_bytes()), run(sample.read()))
        except (Interrupted, LimitError):
            raise
        except PasslensError as error:
            return error
        return meter.result()

    def latency(self, model: Model, runner: Calibration) -> Latency:
        runner.on_progress(None, "Timing")
        feeds, provider = self.samples[0].read(), runner.provider
        options = {"threads": 1} if provider == BUILTIN else as_deployed({"threads": 1})
        models = {"before": self.original, "after": model}
        runs = {name: Run(timed, feeds, provider, options) for name, timed in models.items()}
        seconds = min(max(work_of(self.original, self.samples[0]) / _TIMED_WORK, 0.02), 1.0)
        timings = time_runs(runs, seconds, cancel=runner.cancel).timings
        if seconds < 1 and len(timings[0].samples) < _FEWEST_TIMINGS:
            # Another thread took the short budget, and the median of so few would be its doing.
            timings = time_runs(runs, 1.0, cancel=runner.cancel).timings
        before, after = (float(np.median(timing.samples)) for timing in timings)
        kernels = f" with {show_kernels(timings[0].kernels)}" if timings[0].kernels else ""
        return Latency(before, after, self.runtime + kernels)

    def _file(self, at: int) -> Path:
        return Path(self._folder.name, str(at))


def _opened(model: Model, runner: Calibration) -> tuple[Calibration, Session]:
    """On onnxruntime if it is there and takes the model: its integer kernels are what is deployed.

    But only the built-in runtime draws the same random numbers at each run. And where onnx infers
    a wrong size, onnxruntime fails once it optimizes the model, or has the node in a branch.
    """
    is_disputed = any(map(has_disputed_size, all_graphs(Workspace(model))))
    needs_builtin = draws(model) or (is_disputed and first_provider([model]) == BUILTIN)
    if CPU in available_providers() and not needs_builtin:
        with suppress(PasslensError):
            return (preferred := replace(runner, provider=CPU)), preferred.open(model)
    return runner, runner.open(model)


def _that_run(session: Session, runner: Calibration) -> list[Sample]:
    """A generator cannot know all that a model demands of its inputs."""
    found, failure = [], None
    for sample in runner.each(runner.samples, "Trying generated inputs"):
        try:
            runner.run(session, sample)
            found.append(sample)
        except (Interrupted, LimitError):
            raise
        except PasslensError as error:
            failure = failure or error
    if not found:
        raise PasslensError(f"No generated input fits, so give calibration samples. {failure}")
    return found
