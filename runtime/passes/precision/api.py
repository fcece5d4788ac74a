"""`passlens.quantize`"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from passlens.runtime.errors import BudgetError
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.inputs.samples import Samples, SampleSource, read_samples
from passlens.runtime.passes.manager import run_pipeline
from passlens.runtime.passes.pipeline import make_pipeline
from passlens.runtime.passes.precision.calibration import OnProgress
from passlens.runtime.passes.precision.settings import QuantizeSettings
from passlens.runtime.passes.precision.verdict import missed_budget
from passlens.runtime.passes.trace import Trace


def quantize(
    model: Source,
    to: str = "int8",
    *,
    calibration: SampleSource | Samples | None = None,
    min_sqnr: float | None = None,
    keep: Sequence[str] = (),
    activations: str = "auto",
    level: str = "extended",
    skip: Sequence[str] = (),
    opset: int | None = None,
    on_progress: OnProgress | None = None,
) -> Trace:
    """Optimize `model`, and lower its precision `to` "float16", "int8" or "int4".

    `calibration` is a folder or a zip with one sample a file, or a list of files or of mappings
    from input names to values. `keep` names nodes or groups that stay in float, and so do the
    fewest bytes that give `min_sqnr` decibels at the outputs. If none do, the error's `trace` has
    the nearest result. The figures and the ranked layers are in the trace's `quantization`.
    """
    names = tuple(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else keep
    settings = QuantizeSettings(to, min_sqnr, names, activations)  # type: ignore[arg-type]
    pipeline = replace(make_pipeline(level, skip=skip, opset=opset), quantization=settings)
    original, report = load(model), on_progress or (lambda fraction, text: None)
    if calibration is not None and not isinstance(calibration, Samples):
        calibration = read_samples(calibration, original, on_progress=report)
    trace = run_pipeline(original, pipeline, samples=calibration, on_progress=report)
    if trace.quantization and not trace.quantization.meets_budget:
        raise BudgetError(missed_budget(trace.quantization), trace)
    return trace
