"""Two verdicts on any two models: whether they are built alike, and whether they compute alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from passlens.runtime.checking.adapter import adapt, interface_mismatch
from passlens.runtime.checking.divergence import Divergence, first_divergence, first_layer_error
from passlens.runtime.checking.gate import Gate
from passlens.runtime.checking.loading import adds_custom_ops
from passlens.runtime.checking.quantized.analysis import errors_by_layer
from passlens.runtime.checking.quantized.forms import is_narrower
from passlens.runtime.checking.quantized.layer_errors import QuantizationErrors
from passlens.runtime.checking.seeding import seeded, seeded_like
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Cause, Feeds, Verdict
from passlens.runtime.diff.structure import ModelDiff, diff_models
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.feeds import accepts
from passlens.runtime.execution.onnxruntime_options import for_verifying
from passlens.runtime.execution.options import Options
from passlens.runtime.execution.runs import Run
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.kernels.interruption import Cancelled

_PAIRED = "The models' inputs or outputs are not the same by name and order, so they were paired."
_COMMON = "The models declare their inputs differently, so these are values that both take."


@dataclass(frozen=True, eq=False)
class ModelComparison:
    structure: ModelDiff
    results: Verdict
    divergence: Divergence | None = None
    untraced: str = ""
    """Why the search for the first diverging tensor failed, if it did."""
    quantization: QuantizationErrors | None = None
    """The error by layer, if one model is the other quantized."""

    @property
    def results_verdict(self) -> str:
        if self.quantization:
            return self.quantization.verdict
        if self.divergence and self.divergence.noise:
            return "different, by rounding noise"
        return "same" if self.results else self.results.status

    @property
    def restructured(self) -> bool:
        return bool(self.results) and not self.structure.same_structure


def compare_models(
    a: Source,
    b: Source,
    *,
    inputs: Feeds | None = None,
    dims: Mapping[str, int] | None = None,
    provider: str = "builtin",
    options: Options = None,
) -> ModelComparison:
    """What `passlens diff` finds. `inputs` and `dims` go by the first model's names.

    The result has `structure`, and `results`, a Verdict. Where those differ it has `divergence`,
    the first tensor that does, and for a quantized model `quantization`, the error by layer.
    """
    own = [] if inputs is None else [inputs]
    settings = CheckSettings(own, dims or {}, provider=provider, options=options)
    return compare_results(diff_models(load(a), load(b)), settings)


def compare_results(
    diff: ModelDiff,
    settings: CheckSettings | None = None,
    *,
    on_progress: Callable[[float | None, str], None] = lambda fraction, text: None,
) -> ModelComparison:
    """Run both on generated inputs and on the user's, which go by the first model's names."""
    first, second, settings = diff.a, diff.b, settings or CheckSettings()
    try:
        narrowed, adapter = adapt(diff)
    except PasslensError as error:
        return ModelComparison(diff, Verdict(Cause.NO_INPUTS, str(error)))
    notes = [_COMMON] if narrowed is not first or adapter.types else []
    if adapter.names or (adapter.outputs and interface_mismatch(first, second)):
        notes.append(_PAIRED)
    if narrowed is not first and (settings.inputs or settings.dims):
        own = [generate_inputs(first, settings.dims, given=f) for f in settings.inputs or [{}]]
        settings = replace(settings, inputs=own, dims={})
        if not all(
            accepts(v, f[v.name]) for f in own for v in narrowed.graph.inputs if v.name in f
        ):
            if settings.only_given_inputs:
                raise PasslensError("The sizes of the inputs given suit only the first model.")
            settings = replace(settings, inputs=())
            notes.append("Yours were left out, as their sizes suit only the first.")
    gate = Gate(narrowed, settings, adapter, on_progress)
    results = gate.check(second)
    if results.cause is Cause.RESULT_FAILS and adds_custom_ops(first, second):
        results = Verdict(Cause.CANNOT_RUN, results.reason)  # Its results may well be the same.
    results = replace(results, reason=" ".join([results.reason, *notes]))
    if settings.cancel and settings.cancel.is_set():
        raise Cancelled("The comparison was stopped.")
    if results.cause not in (Cause.OUTPUTS_DIFFER, Cause.AMPLIFIES_ROUNDING):
        return ModelComparison(diff, results)
    on_progress(None, "Looking for the first tensor that diverges")
    used = gate.judge_of(results).settings
    options = for_verifying(used.provider, used.options)
    run = Run(seeded(first), results.inputs or {}, used.provider, options, used.cancel)
    other = replace(run, model=seeded_like(first, second), feeds=adapter.for_second(run.feeds))
    try:
        if is_narrower(second, first) or is_narrower(first, second):
            given = settings.inputs[0] if settings.inputs else None
            # Ranges were chosen for ordinary inputs, and the verdict may rest on extreme ones.
            ordinary = generate_inputs(narrowed, settings.dims, settings.seed, given=given)
            for feeds in (adapter.held_by_both(ordinary), run.feeds):
                runs = replace(run, feeds=feeds), replace(other, feeds=adapter.for_second(feeds))
                swapped = not is_narrower(second, first)
                errors = errors_by_layer(
                    *(runs[::-1] if swapped else runs), generated=not given, on_progress=on_progress
                )
                if errors.layers:
                    errors = replace(errors, swapped=swapped)
                    return ModelComparison(diff, results, first_layer_error(errors), "", errors)
        return ModelComparison(diff, results, first_divergence(diff, run, other))
    except Cancelled:
        raise
    except PasslensError as error:
        return ModelComparison(diff, results, untraced=str(error))
