"""How much arithmetic a model does."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from passlens.runtime.graph.model import Model
from passlens.runtime.graph.value_types import TensorType, ValueType
from passlens.runtime.operators.registry import find_operator
from passlens.runtime.operators.shapes.facts import FAILURES, UNKNOWN, Call, Facts
from passlens.runtime.operators.shapes.model_types import Types, infer_types, visible_in


@dataclass(frozen=True)
class Cost:
    total: int
    uncounted: int = 0
    """How many products were left out because their shapes are unknown."""
    by_node: Mapping[int, int] = field(default_factory=dict, compare=False, repr=False)


def multiply_accumulates(
    model: Model, dims: Mapping[str, int] | None = None, types: Types | None = None
) -> Cost:
    """Counts convolutions, matrix products, attention and recurrent layers.

    `dims` gives the symbolic sizes of the inputs, and those that it lacks are 1. Each subgraph
    counts once, whether it would run never or many times.
    """
    types = infer_types(model) if types is None else types
    declared = (value.type for value in model.graph.inputs)
    symbols = [d for t in declared if isinstance(t, TensorType) for d in t.shape or ()]
    assumed = {d: 1 for d in symbols if isinstance(d, str) and d not in (dims or {})}
    counts, uncounted = list[tuple[int, int]](), 0
    for scope, graph in model.graph.scopes():
        visible, sizes = visible_in(types, scope), {**assumed, **(dims or {})}
        for node in graph.nodes:
            if rule := find_operator(node.domain, node.op_type).cost_rule:
                inputs = [_fixed(visible.get(name), sizes) for name in node.inputs]
                try:
                    result = _fixed(visible.get(node.outputs[0]), sizes)
                    call = Call(node, inputs, model.opsets.get(node.domain, 0), result)
                    counts.append((node.id, rule(call)))
                except FAILURES:
                    uncounted += 1
    return Cost(sum(count for _, count in counts), uncounted, dict(counts))


def _fixed(value_type: ValueType | None, dims: Mapping[str, int]) -> Facts:
    if not isinstance(value_type, TensorType) or value_type.shape is None:
        return UNKNOWN
    try:
        shape = tuple(d if isinstance(d, int) else _product(d, dims) for d in value_type.shape)
    except KeyError:
        return UNKNOWN
    return Facts(value_type.elem_type, shape)


def _product(dim: str | None, dims: Mapping[str, int]) -> int:
    """A symbol, or a product such as `12*batch`."""
    if dim is not None and dim in dims:
        return dims[dim]
    factors = (factor.strip() for factor in (dim or "").split("*"))
    return math.prod(int(factor) if factor.isdecimal() else dims[factor] for factor in factors)
