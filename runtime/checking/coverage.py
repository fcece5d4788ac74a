"""What a model's trials exercised, and what they did not."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from passlens.runtime.checking.comparer import is_float
from passlens.runtime.checking.trials import Trial
from passlens.runtime.execution.tensor_summary import arrays_in
from passlens.runtime.graph.model import Model
from passlens.runtime.inputs.generation import dims_of


def coverage_gap(model: Model, trials: Sequence[Trial]) -> str:
    """Why agreement on these trials would prove nothing, if so."""
    if not any(np.size(out) for trial in trials for out in arrays_in(trial.outputs)):
        return "Every output was empty, which proves nothing."
    for at, value in enumerate(model.graph.outputs):
        arrays = [out for trial in trials for out in arrays_in(trial.outputs[at]) if out.size]
        if arrays and all(is_float(out.dtype) and np.isnan(out).all() for out in arrays):
            return (
                f'The output "{value.name}" was all NaN, which proves nothing. '
                "Give inputs of your own."
            )
    return ""


def sizes_covered(model: Model, trials: Sequence[Trial]) -> str:
    """Such as " with N = 1, 2, 3", to end a sentence."""
    sizes: dict[str, set[int]] = {}
    for trial in trials:
        for name, size in dims_of(model, trial.feeds).items():
            sizes.setdefault(name, set()).add(size)
    listed = [f"{name} = {', '.join(map(str, sorted(seen)))}" for name, seen in sizes.items()]
    return f" with {'; '.join(listed)}" if listed else ""
