"""One table that compares optimizers on a model: nodes, size, verdict and latency."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from passlens.runtime.checking.gate import Gate
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Verdict
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.options import Options
from passlens.runtime.execution.providers import BUILTIN, CPU, available_providers
from passlens.runtime.execution.runs import Run, start_provider
from passlens.runtime.formats.hub import OnProgress
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.formats.streaming import serialized_pieces
from passlens.runtime.formats.writing import needs_data_file
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.kernels.interruption import Cancelled
from passlens.runtime.passes.blame import verify_trace
from passlens.runtime.passes.external.catalog import USUAL_CHAINS, parse_optimizers
from passlens.runtime.passes.external.optimizer import ExternalOptimizer, InOneStep
from passlens.runtime.passes.external.sharing import with_weights_of
from passlens.runtime.passes.manager import run_pipeline, run_stages, stages_of
from passlens.runtime.passes.pipeline import Pipeline, make_pipeline
from passlens.runtime.timing.benchmarking import aligned, check_budget, time_runs
from passlens.runtime.timing.statistics import Timing, format_seconds, speedup
from passlens.runtime.timing.table import kernels_line
from passlens.runtime.timing.workload import AUTOMATIC, make_workload, run_once_on
from passlens.runtime.wording import show_bytes

ORIGINAL = "original"


@dataclass(frozen=True)
class OptimizerResult:
    """One row. What could not be had is None, and `note` or the verdict says why."""

    name: str
    model: Model | None = None
    verdict: Verdict | None = None
    timing: Timing | None = None
    note: str = ""

    @property
    def nodes(self) -> int | None:
        return self.model.op_counts().total() if self.model else None

    @property
    def size(self) -> int | None:
        """Of its file in bytes, or of its weights alone where they need a data file."""
        if not self.model:
            return None
        if needs_data_file(self.model) or any(t.unavailable for t in stored_tensors(self.model)):
            return sum(tensor.nbytes for tensor in stored_tensors(self.model))
        return sum(memoryview(piece).nbytes for piece in serialized_pieces(self.model))


@dataclass(frozen=True, repr=False)
class OptimizerTable:
    """The original, and then each optimizer's result. It prints as a table."""

    results: tuple[OptimizerResult, ...]
    provider: str
    """The one that all were timed on."""

    def cells(self) -> list[list[str]]:
        """The headers, and then the rows."""
        first = self.results[0].timing
        rows = [["Optimizer", "Nodes", "Size", "Verdict", "Latency", "Against the original"]]
        for row in self.results:
            nodes, size, timing = row.nodes, row.size, row.timing
            unjudged = "" if row.model else "not run"
            rows.append(
                [
                    row.name,
                    "" if nodes is None else f"{nodes:,}",
                    "" if size is None else show_bytes(size),
                    unjudged if row.verdict is None else row.verdict.label,
                    format_seconds(timing.mean) if timing else "",
                    speedup(first, timing).verdict if first and timing and timing != first else "",
                ]
            )
        return rows

    @property
    def notes(self) -> list[str]:
        """Why a cell is empty or a verdict is not "equal", and how the latency was measured."""
        notes: list[str] = []
        for row in self.results:
            reason = "" if row.verdict is None or row.verdict else row.verdict.reason
            notes += (f"{row.name}: {text}" for text in (reason, row.note) if text)
        provider = self.provider.removesuffix("ExecutionProvider")
        how = kernels_line([row.timing for row in self.results if row.timing])
        return [
            *notes,
            f"The models were timed in turns, on the provider {provider}. {how}".strip(),
        ]

    def __repr__(self) -> str:
        return "\n".join([*aligned(self.cells()), *self.notes])


def compare_optimizers(
    model: Source,
    level: str = "extended",
    *,
    optimizers: Sequence[str | Sequence[str]] | None = None,
    inputs: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    seconds: float = 3.0,
    provider: str | None = None,
    options: Options = None,
) -> OptimizerTable:
    """Optimize `model` with each of `optimizers`, then verify and time the results.

    Each is as `optimizer` of `optimize`; by default all are tried. The models are timed on
    `provider`, by default onnxruntime's CPU, since only it runs all of their results.
    """
    settings = CheckSettings([inputs] if inputs else [], dims or {})
    pipelines = pipelines_for(make_pipeline(level), optimizers)
    return run_contest(load(model), pipelines, settings, seconds, provider, options)


def pipelines_for(
    base: Pipeline, optimizers: Sequence[str | Sequence[str]] | None = None
) -> list[Pipeline]:
    given = [optimizers] if isinstance(optimizers, str) else optimizers
    chains = map(parse_optimizers, given) if given else USUAL_CHAINS
    return [replace(base, optimizers=chain) for chain in dict.fromkeys(chains)]


def run_contest(
    original: Model,
    pipelines: Sequence[Pipeline],
    settings: CheckSettings,
    seconds: float,
    provider: str | None = None,
    options: Options = None,
    round_limit: float | None = None,
    on_progress: OnProgress = lambda fraction, text: None,
) -> OptimizerTable:
    check_budget(seconds)
    provider = provider or (CPU if CPU in available_providers() else BUILTIN)
    start_provider(provider, options)
    gate = Gate(original, replace(settings, allow_extensions=True))
    results = [OptimizerResult(ORIGINAL, original)]
    for done, pipeline in enumerate(pipelines):
        name = pipeline.optimizer_label
        while any(row.name == name for row in results):
            name += "'"
        on_progress(done / (len(pipelines) + 1), name)
        try:
            results.append(_result(name, pipeline, gate, settings))
        except Cancelled:
            raise
        except PasslensError as error:
            results.append(OptimizerResult(name, note=str(error)))

    on_progress(len(pipelines) / (len(pipelines) + 1), "timing")
    given, runs = settings.inputs[0] if settings.inputs else {}, {}
    for at, row in enumerate(results):
        if row.model and (row.verdict is None or not row.verdict.refuses):
            try:
                once = run_once_on(provider, options)
                work = make_workload([original, row.model], given, settings.dims, AUTOMATIC, once)
                run = Run(row.model, work.feeds[1], provider, options, settings.cancel, round_limit)
                run.outputs()
                runs[row.name] = run
            except Cancelled:
                raise
            except PasslensError as error:
                results[at] = replace(row, note=f"Not timed. {error}")
    if runs:
        timed = time_runs(runs, seconds, cancel=settings.cancel, round_limit=round_limit)
        timings = {timing.name: timing for timing in timed.timings}
        results = [replace(row, timing=timings.get(row.name)) for row in results]
    return OptimizerTable(tuple(results), provider)


def _result(name: str, pipeline: Pipeline, gate: Gate, settings: CheckSettings) -> OptimizerResult:
    """Another optimizer runs step by step only to name the guilty one."""
    original, cancel = gate.original, settings.cancel
    if cancel and cancel.is_set():
        raise Cancelled("The comparison was stopped.")
    stages = [
        InOneStep(stage, stage.name) if isinstance(stage, ExternalOptimizer) else stage
        for stage in stages_of(pipeline)
    ]
    trace = run_stages(original, stages, None, pipeline.target, cancel)
    is_external = any(step.optimizer for step in trace.steps)
    verdict = gate.check(trace.model) if is_external and not trace.failure else None
    if verdict is None or verdict.refuses:
        if is_external:
            trace = run_pipeline(original, pipeline, cancel=cancel, keep_failure=True)
        verdict = verify_trace(trace, settings)
    model = None if trace.failure else with_weights_of(original, trace.model)
    return OptimizerResult(name, model, verdict)
