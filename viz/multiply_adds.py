"""The multiply-adds of a model whose inputs have free sizes: of one token, or of one image."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.inputs.dimensions import input_shape
from passlens.runtime.inputs.sizes import size_relations
from passlens.runtime.operators.cost import Cost, multiply_accumulates
from passlens.viz.drawing.inferred import types_of

_IMAGE_SIDE = 224


class SizedCost(NamedTuple):
    cost: Cost
    assumed: Mapping[str, int]
    """The sizes that nobody gave."""
    condition: str = ""
    """Those in a few words, such as "at size 224"."""


def multiply_adds(
    original: Model, model: Model, dims: Mapping[str, int] | None = None
) -> SizedCost:
    """Sizes that `dims` lacks go by `original`, so that all that was made from it has the same."""
    given, relations = dims or {}, size_relations(original)
    wishes = relations.wishes(1, 1, _IMAGE_SIDE) | dict.fromkeys(relations.caches, 0)
    sizes = relations.solve({**wishes, **given}, keep=given)
    costs = [multiply_accumulates(model, sizes, types_of(model))]
    if costs[0].uncounted and sizes:  # With numbers, inference sees through more than with symbols.
        inputs = tuple(_sized(value, sizes) for value in model.graph.inputs)
        sized = replace(model, graph=replace(model.graph, inputs=inputs))
        costs.append(multiply_accumulates(sized, sizes))
    assumed = {name: size for name, size in sizes.items() if name not in given}
    sides = [size for name, size in assumed.items() if relations.kinds[name] == "side" and size > 1]
    is_image = len(sides) > 1 or _IMAGE_SIDE in sides
    largest = max(assumed.values(), default=0)
    condition = f"at size {max(largest, 1)}" if is_image or largest <= 1 else "at min. size"
    best = min(costs, key=lambda cost: cost.uncounted)
    return SizedCost(best, assumed, condition if assumed else "")


def _sized(value: Value, sizes: Mapping[str, int]) -> Value:
    if not isinstance(value.type, TensorType) or value.type.shape is None:
        return value
    return replace(value, type=replace(value.type, shape=input_shape(value, sizes)))
