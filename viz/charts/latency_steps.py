"""Labels for the models of a trace, and for their runs in a benchmark."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from passlens.runtime.execution.options import Options
from passlens.runtime.execution.providers import short_provider
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.trace import Trace
from passlens.viz.tables import step_label

ORIGINAL, OPTIMIZED = "Original", "Optimized"


def models_after_each_pass(trace: Trace) -> dict[str, Model]:
    """The original, and the model after each step that changed something."""
    models = {ORIGINAL: trace.original}
    for step in trace.steps:
        if step.changed:
            label = f"after {step_label(step)}"
            while label in models:  # A pass may be listed twice in one round.
                label += " again"
            models[label] = step.after
    return models


def named_models(trace: Trace) -> dict[str, Model]:
    """Both ends of the trace, and then the models between them."""
    return {ORIGINAL: trace.original, OPTIMIZED: trace.model} | models_after_each_pass(trace)


def on_providers(
    models: Mapping[str, Model],
    feeds: Sequence[Mapping[str, Any]],
    providers: Mapping[str, Options],
) -> dict[str, Run]:
    """Each model, with its feeds, on each provider with its options."""
    return {
        f"{name} on {short_provider(provider)}" if len(providers) > 1 else name: Run(
            model, given, provider, options
        )
        for provider, options in providers.items()
        for (name, model), given in zip(models.items(), feeds, strict=True)
    }


def baselines(runs: Mapping[str, Run]) -> dict[str, str]:
    """What to measure each later run against: the first on its provider, or the very first."""
    firsts = {run.provider: name for name, run in reversed(list(runs.items()))}
    first, *others = runs
    return {
        name: first if name in firsts.values() else firsts[runs[name].provider] for name in others
    }
