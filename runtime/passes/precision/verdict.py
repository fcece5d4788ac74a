"""The verdict on a quantized model: "lossy", with its figures."""

from __future__ import annotations

from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.passes.precision.records import Quantization
from passlens.runtime.wording import counted

GENERATED = (
    "The figures rest on generated inputs, and may be far from those on real data. "
    "Give calibration samples."
)


def lossy_verdict(record: Quantization, runs: Verdict) -> Verdict:
    """`runs` says whether the quantized model is valid and loads."""
    if runs.refuses:
        return runs
    accuracy = record.accuracy
    kind = "generated input" if record.generated else "held-back sample"
    cause, reason = Cause.LOSSY, f"{accuracy}, on {counted(accuracy.samples, kind)}."
    if accuracy.fault:
        cause, reason = Cause.OUTPUTS_DIFFER, f"That is more than noise: {accuracy.fault}"
    elif not record.meets_budget:
        cause, reason = Cause.OVER_BUDGET, missed_budget(record)
    notes = (*[GENERATED] * record.generated, *accuracy.notes, *record.notes, *runs.notes)
    judges = tuple(dict.fromkeys((record.runtime, *runs.judges)))
    trials, error = accuracy.samples, accuracy.max_error
    return Verdict(cause, reason, trials, error, judges=judges, notes=notes, accuracy=accuracy)


def missed_budget(record: Quantization) -> str:
    names = ", ".join(f'"{layer.name}"' for layer in record.layers if layer.quantized)
    return (
        f"The budget of {record.settings.min_sqnr:g} dB cannot be met. The nearest is "
        f"{record.accuracy.sqnr:.1f} dB, with only {names} in {record.settings.to}."
    )
