"""What two excerpts have in common when checking one is as good as checking both."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from passlens.runtime.checking.comparer import is_float
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.operators.same_attribute import fingerprint
from passlens.runtime.operators.shapes.sizes import Atom
from passlens.runtime.passes.local.excerpt import Excerpt
from passlens.runtime.passes.local.sizes import size_form

SAMPLED = 16


def form_of(excerpt: Excerpt) -> tuple[Hashable, tuple[Tensor, ...]]:
    """The excerpt without its names and weights, and the weights that the rewrite replaced.

    A weight that both models share takes no part: the rewrite only passes it on.
    """
    numbers: dict[str, int] = {}
    symbols: dict[Atom, int] = {}
    weights: dict[Tensor, int] = {}

    def numbered(*names: str) -> Hashable:
        return tuple(name and numbers.setdefault(name, len(numbers)) for name in names)

    def constant(tensor: Tensor) -> Hashable:
        if _is_weight(tensor):
            return tensor.type, weights.setdefault(tensor, len(weights))
        return tensor.digest

    def form(model: Model) -> Hashable:
        graph = model.graph
        nodes = tuple(
            (n.op, n.overload, fingerprint(n.attributes), numbered(*n.inputs), numbered(*n.outputs))
            for n in graph.nodes
        )
        stored = tuple((numbered(name), constant(t)) for name, t in graph.initializers.items())
        outputs = numbered(*(value.name for value in graph.outputs))
        return nodes, stored, outputs, model.functions, frozenset(model.opsets.items())

    inputs = tuple(
        (
            numbered(name),
            facts.container or facts.elem_type,
            facts.shape is None,
            *(size_form(size, symbols) for size in facts.shape or ()),
        )
        for name, facts in excerpt.inputs.items()
    )
    models = (excerpt.before, excerpt.after)
    whole = (inputs, *map(form, models))
    old, new = ({*model.graph.initializers.values()} for model in models)
    return whole, tuple(tensor for tensor in weights if (tensor in old) != (tensor in new))


def _is_weight(tensor: Tensor) -> bool:
    """Whether it holds varied floats. Zeros, ones and masks can hide a fault, or justify a rule."""
    if tensor.size < SAMPLED or not is_float(tensor.array.dtype):
        return False
    return len(np.unique(tensor.array.flat[:SAMPLED])) > SAMPLED // 2
