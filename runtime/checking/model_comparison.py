"""Two verdicts on any two models: whether they are built alike, and whether they compute alike."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from passlens.runtime.checking.adapter import adapt, interface_mismatch
from passlens.runtime.checking.divergence import Divergence, first_divergence
from passlens.runtime.checking.seeding import seeded, seeded_like
from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.checking.verification import Verifier
from passlens.runtime.diff.structure import ModelDiff
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.feeds import accepts
from passlens.runtime.execution.options import Options
from passlens.runtime.execution.providers import BUILTIN
from passlens.runtime.execution.runs import Run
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
    *,
    inputs: Mapping[str, Any] | None = None,
    provider: str = BUILTIN,
    options: Options = None,
    cancel: threading.Event | None = None,
    on_progress: Callable[[float | None, str], None] = lambda fraction, text: None,
) -> ModelComparison:
    """Run both on generated inputs and on `inputs`, which go by the first model's names."""
    on_progress(0.2, "running both models")
    first, second = diff.a, diff.b
    try:
        narrowed, adapter = adapt(diff)
    except PasslensError as error:
        return ModelComparison(diff, Verdict(Cause.NO_INPUTS, str(error)))
    notes = [_COMMON] if narrowed is not first or adapter.types else []
    if adapter.names or (adapter.outputs and interface_mismatch(first, second)):
        notes.append(_PAIRED)
    given = [(v, inputs[v.name]) for v in narrowed.graph.inputs if inputs and v.name in inputs]
    if narrowed is not first and not all(accepts(*pair) for pair in given):
        inputs = None
        notes.append("Yours were left out, as their sizes suit only the first.")
    verifier = Verifier(narrowed, inputs or (), provider, options, cancel=cancel, adapter=adapter)
    results = verifier.check(second)
    results = replace(results, reason=" ".join([results.reason, *notes]))
    if cancel and cancel.is_set():
        raise Cancelled("The comparison was stopped.")
    if results.cause is not Cause.OUTPUTS_DIFFER:
        return ModelComparison(diff, results)
    on_progress(0.6, "looking for the first tensor that diverges")
    run = Run(seeded(first), results.inputs or {}, provider, options, cancel)
    other = replace(run, model=seeded_like(first, second), feeds=adapter.for_second(run.feeds))
    try:
        return ModelComparison(diff, results, first_divergence(diff, run, other))
    except Cancelled:
        raise
    except PasslensError as error:
        return ModelComparison(diff, results, untraced=str(error))
