"""Two verdicts on any two models: whether they are built alike, and whether they compute alike."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from passlens.runtime.checking.adapter import adapt, interface_mismatch
from passlens.runtime.checking.divergence import Divergence, first_divergence
from passlens.runtime.checking.gate import Gate
from passlens.runtime.checking.loading import adds_custom_ops
from passlens.runtime.checking.seeding import seeded, seeded_like
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.diff.structure import ModelDiff
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.feeds import accepts
from passlens.runtime.execution.onnxruntime_options import for_verifying
from passlens.runtime.execution.runs import Run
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

    @property
    def results_verdict(self) -> str:
        if self.divergence and self.divergence.noise:
            return "different, by rounding noise"
        return "same" if self.results else self.results.status

    @property
    def restructured(self) -> bool:
        return bool(self.results) and not self.structure.same_structure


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
    used = gate.verifier_for(results).settings
    options = for_verifying(used.provider, used.options)
    run = Run(seeded(first), results.inputs or {}, used.provider, options, used.cancel)
    other = replace(run, model=seeded_like(first, second), feeds=adapter.for_second(run.feeds))
    try:
        return ModelComparison(diff, results, first_divergence(diff, run, other))
    except Cancelled:
        raise
    except PasslensError as error:
        return ModelComparison(diff, results, untraced=str(error))
