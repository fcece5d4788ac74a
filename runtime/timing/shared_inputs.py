"""The same inputs for every model of a benchmark."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from passlens.runtime.diff.matching import pair_values
from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.execution.feeds import accepts
from passlens.runtime.graph.model import Model
from passlens.runtime.inputs.generation import generate_inputs, symbolic_dims


def shared_inputs(
    models: Sequence[Model], given: Mapping[str, Any], dims: Mapping[str, int] | None = None
) -> list[dict[str, Any]]:
    """Inputs for each model: those of the first, even under other names, as far as they fit."""
    check_names(models, given)

    def own(model: Model) -> dict[str, Any]:
        return {v.name: given[v.name] for v in model.graph.inputs if v.name in given}

    first = models[0].graph
    feeds = [generate_inputs(models[0], dims, given=own(models[0]))]
    for model in models[1:]:
        declared = {value.name: value for value in model.graph.inputs}
        passed = {
            theirs: feeds[0][ours]
            for ours, theirs in pair_values(first.inputs, model.graph.inputs).items()
            if ours in feeds[0] and accepts(declared[theirs], feeds[0][ours])
        }
        sizes = {name: size for name, size in (dims or {}).items() if name in symbolic_dims(model)}
        feeds.append(generate_inputs(model, sizes, given=passed | own(model)))
    return feeds


def check_names(models: Sequence[Model], given: Mapping[str, Any]) -> None:
    if not isinstance(given, Mapping):
        raise PasslensError("Give the inputs as a mapping from each name to its value.")
    known = {value.name for model in models for value in model.graph.inputs}
    for name in given.keys() - known:
        raise unknown_name("input", str(name), known)
