"""Inputs that ONNX allows and that runtimes often get wrong: negative indices and empty batches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from passlens.runtime.graph.model import Model
from passlens.runtime.inputs.dimensions import dims_of, symbolic_axes
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.inputs.roles import input_roles, negative_index_uses
from passlens.runtime.inputs.sizes import size_relations
from passlens.runtime.inputs.work import work_of

MOST_BATCHES = 3


@dataclass(frozen=True, eq=False)
class CornerCase:
    description: str
    """Such as "an empty batch"."""
    feeds: Mapping[str, Any]
    index: str = ""
    """The input that is negative, if one is."""

    def applies_to(self, model: Model) -> bool:
        """Not if `model` says that the index is a position or a token, which is never negative."""
        return not self.index or False not in negative_index_uses(model, self.index)


def corner_cases(
    model: Model, usual: Mapping[str, Any], most_seconds: float
) -> Iterator[CornerCase]:
    """Each differs in one respect from the `usual` inputs, on which the model runs."""
    cost = work_of(model).seconds(dims_of(model, usual))
    for count, case in enumerate(chain(_empty(model, usual), _negative(model, usual)), 1):
        if count * cost > most_seconds:
            return
        yield case


def _empty(model: Model, usual: Mapping[str, Any]) -> Iterator[CornerCase]:
    """One size at a time: with two of 0, a Reshape's target no longer says what was meant."""
    relations, sizes = size_relations(model), dims_of(model, usual)
    batches = [name for name, kind in relations.kinds.items() if kind == "batch"]
    for name in batches[:MOST_BATCHES]:
        axes = symbolic_axes(model)[name]
        emptied = {axis.input for axis in axes}
        solved = relations.solve({**relations.defaults, **sizes, name: 0}, keep=[name])
        if len(emptied) == len(axes) and [*solved.values()].count(0) == 1:
            # A switch stays as it was, since the model may refuse its other settings.
            kept = {n: usual[n] for n, r in input_roles(model).items() if r.cases and n in usual}
            yield CornerCase("an empty batch", generate_inputs(model, solved, given=kept))


def _negative(model: Model, usual: Mapping[str, Any]) -> Iterator[CornerCase]:
    for name, role in input_roles(model).items():
        values = usual.get(name)
        if not isinstance(values, np.ndarray) or values.dtype.kind != "i" or not values.size:
            continue
        if role.kind == "mask" or negative_index_uses(model, name) != {True}:
            continue
        first = role.low if role.kind == "index" and isinstance(role.low, int) else 0
        mirrored = np.array(2 * first - 1 - values, values.dtype)  # As far from the end.
        # -1 is a case of its own, since the place after it is 0.
        last = np.where(values == values.flat[0], first - 1, mirrored).astype(values.dtype)
        for indices in [last] if (last != first - 1).any() else [last, mirrored]:
            yield CornerCase(f'negative indices in "{name}"', {**usual, name: indices}, name)
