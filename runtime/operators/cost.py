"""How much arithmetic a model does."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from passlens.runtime.graph.model import Model, Node
from passlens.runtime.graph.value_types import TensorType, ValueType
from passlens.runtime.operators.shapes.model_types import Types, infer_types

_Sizes = Callable[[str], tuple[int, ...]]


@dataclass(frozen=True)
class Cost:
    total: int
    uncounted: int = 0
    """How many products were left out because their shapes are unknown."""
    assumed: tuple[str, ...] = ()
    """The symbolic sizes that were taken as 1."""


def multiply_accumulates(
    model: Model, dims: Mapping[str, int] | None = None, types: Types | None = None
) -> Cost:
    """Counts convolutions, matrix products, attention and recurrent layers.

    `dims` gives the symbolic sizes of the inputs. Each subgraph counts once, whether it would
    run never or many times.
    """
    types = infer_types(model) if types is None else types
    declared = (value.type for value in model.graph.inputs)
    symbols = [d for t in declared if isinstance(t, TensorType) for d in t.shape or ()]
    assumed = {d: 1 for d in symbols if isinstance(d, str) and d not in (dims or {})}
    total = uncounted = 0
    for scope, graph in model.graph.scopes():
        visible = ChainMap(*(types.get(scope[:n], {}) for n in range(len(scope), -1, -1)))
        sizes = _sizes_from(visible, {**assumed, **(dims or {})})
        for node in graph.nodes:
            try:
                total += _count(node, sizes)
            except (LookupError, TypeError, ZeroDivisionError):  # Unknown, or an invalid node.
                uncounted += 1
    return Cost(total, uncounted, tuple(assumed))


def _sizes_from(types: Mapping[str, ValueType], dims: Mapping[str, int]) -> _Sizes:
    def sizes(name: str) -> tuple[int, ...]:
        value_type = types[name]
        if not isinstance(value_type, TensorType) or value_type.shape is None:
            raise KeyError(name)
        return tuple(d if isinstance(d, int) else _product(d, dims) for d in value_type.shape)

    return sizes


def _product(dim: str | None, dims: Mapping[str, int]) -> int:
    """A symbol, or a product such as `12*batch`."""
    if dim is not None and dim in dims:
        return dims[dim]
    factors = (factor.strip() for factor in (dim or "").split("*"))
    return math.prod(int(factor) if factor.isdecimal() else dims[factor] for factor in factors)


def _count(node: Node, sizes: _Sizes) -> int:
    def elements(name: str) -> int:
        return math.prod(sizes(name))

    match node.op:
        case "MatMul" | "MatMulInteger" | "QLinearMatMul":
            return elements(node.outputs[0]) * sizes(node.inputs[0])[-1]
        case "Gemm":
            return elements(node.inputs[0]) * sizes(node.outputs[0])[1]
        case "Conv" | "ConvInteger" | "DeformConv" | "QLinearConv":
            weight = node.inputs[3 if node.op == "QLinearConv" else 1]
            return elements(node.outputs[0]) * math.prod(sizes(weight)[1:])
        case "ConvTranspose":
            return elements(node.inputs[0]) * math.prod(sizes(node.inputs[1])[1:])
        case "Attention":
            keys = sum(sizes(name)[-2] for name in (node.inputs[1], node.input(4)) if name)
            return (elements(node.inputs[0]) + elements(node.outputs[0])) * keys
        case "RNN" | "GRU" | "LSTM":
            steps = math.prod(sizes(node.inputs[0])[:2])
            return steps * (elements(node.inputs[1]) + elements(node.inputs[2]))
        case "Einsum" if len(node.inputs) == 2:
            terms = str(node.attributes["equation"]).replace(" ", "").split("->")[0].split(",")
            return _einsum_count(terms, [sizes(name) for name in node.inputs])
    return 0


def _einsum_count(terms: list[str], shapes: list[tuple[int, ...]]) -> int:
    """One for each combination of the indices."""
    extents: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=False):
        head, _, tail = term.partition("...")
        end = len(shape) - len(tail)
        unnamed = [f"...{end - at}" for at in range(len(head), end)]
        for index, size in zip([*head, *unnamed, *tail], shape, strict=False):
            extents[index] = max(size, extents.get(index, 0))
    return math.prod(extents.values())
