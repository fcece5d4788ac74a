"""Reductions that leave smaller tensors and fewer weights."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from passlens.runtime.editing.reduce.nodes import is_bookkeeping
from passlens.runtime.editing.reduce.reproducer import Reproducer, with_fields
from passlens.runtime.editing.surgery import without
from passlens.runtime.graph.constants import constant_tensor, weights_of
from passlens.runtime.graph.model import Node, Value
from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.graph.value_types import TensorType

SMALL_WEIGHT_BYTES = 256
"""Up to this size, a weight says more in the model than it costs."""


def fix_sizes(case: Reproducer) -> Reproducer:
    if case.has_fixed_sizes:
        return case
    inputs = tuple(
        replace(value, type=seen.type)
        if isinstance(value.type, TensorType) and (seen := case.tensor(value.name))
        else value
        for value in case.model.graph.inputs
    )
    return case.changed(with_fields(case.model, inputs=inputs))


def store_constants(case: Reproducer) -> Reproducer:
    """Constant nodes become initializers."""
    graph = case.model.graph
    stored = {node.outputs[0]: t for node in graph.nodes if (t := constant_tensor(node))}
    nodes = tuple(node for node in graph.nodes if stored.keys().isdisjoint(node.outputs))
    initializers = {**graph.initializers, **stored}
    return case.changed(with_fields(case.model, nodes=nodes, initializers=initializers))


def large_weights(case: Reproducer) -> list[str]:
    weights = case.model.graph.initializers.items()
    return [n for n, t in weights if t.nbytes > SMALL_WEIGHT_BYTES and not is_bookkeeping(t)]


def drop_weights(case: Reproducer, names: Collection[str]) -> Reproducer:
    """They become inputs, which are fed the same values."""
    graph = case.model.graph
    dropped = {name: tensor for name, tensor in graph.initializers.items() if name in names}
    inputs = {name: Value(name, tensor.type) for name, tensor in dropped.items()}
    model = with_fields(
        case.model,
        inputs=(*graph.inputs, *without(inputs, (v.name for v in graph.inputs)).values()),
        initializers=without(graph.initializers, dropped),
    )
    return case.changed(model, {n: seen.array for n in dropped if (seen := case.tensor(n))})


def axis_sizes(case: Reproducer) -> list[int]:
    """The sizes over 1 that the inputs and the weights have, largest first."""
    return sorted({n for t in _given(case).values() for n in t.shape if n > 1}, reverse=True)


def smaller_ranges(size: int) -> Iterator[range]:
    """The parts of an axis to try. The failure may hang on the values in either half."""
    half = (size + 1) // 2
    ranges = (range(1), range(2), range(half), range(size - half, size))
    return (part for part in dict.fromkeys(ranges) if len(part) < size)


def shrink(case: Reproducer, parts: Mapping[int, range]) -> Reproducer:
    """Of each axis whose size is among `parts`, only that part is kept.

    Axes that must agree have one size, so all of a size shrink together, and so do the numbers
    that spell it out in a shape. Where that guess is wrong, the result does not run.
    """
    graph, given = case.model.graph, _given(case)
    sizes = {size: len(part) for size, part in parts.items()}
    lookups = {node.input(1): node for node in graph.nodes if node.op == "Gather"}

    def shrunk(name: str, tensor: Tensor) -> Array:
        array = tensor.array
        if name in lookups and (rows := _rows(case, lookups[name])) in sizes:
            array = np.asarray(array % sizes[rows], array.dtype)
        elif name not in lookups and array.dtype == np.int64 and array.ndim == 1 and array.size < 9:
            return np.array([sizes.get(number, number) for number in array.tolist()], np.int64)
        for axis, size in enumerate(array.shape):
            if size in parts:
                array = array.take(parts[size], axis)
        return array

    arrays = {name: shrunk(name, tensor) for name, tensor in given.items()}

    def declared(value: Value) -> Value:
        if not isinstance(value.type, TensorType) or not value.type.shape:
            return value
        dims = value.type.shape
        new = arrays[value.name].shape if value.name in arrays else dims
        shape = (n if isinstance(dim, int) else dim for dim, n in zip(dims, new, strict=True))
        return replace(value, type=TensorType(value.type.elem_type, tuple(shape)))

    def resized(node: Node) -> Node:
        if node.op == "Constant" and node.outputs[0] in arrays:
            return replace(node, attributes={"value": Tensor.of(arrays[node.outputs[0]])})
        changes: dict[str, object] = {}
        for key, value in node.attributes.items():
            if key in ("group", "hidden_size") and value in sizes:
                changes[key] = sizes[value]
            elif key in ("kernel_shape", "split") and (node.op == "Split" or node.input(1)):
                changes[key] = tuple(sizes.get(n, n) for n in value)
        return replace(node, attributes={**node.attributes, **changes})

    model = with_fields(
        case.model,
        nodes=tuple(map(resized, graph.nodes)),
        inputs=tuple(map(declared, graph.inputs)),
        initializers={
            name: Tensor.of(arrays[name]) if name in arrays else tensor
            for name, tensor in graph.initializers.items()
        },
    )
    return case.changed(model, {n: arrays[n] for n in case.feeds if n in arrays}).redeclared()


def _given(case: Reproducer) -> dict[str, Tensor]:
    graph = case.model.graph
    weights = {n: t for n, t in weights_of(graph).items() if not t.unavailable}
    fed = {name: tensor for name in case.feeds if (tensor := case.tensor(name))}
    return without(weights, graph.sparse_initializers) | fed


def _rows(case: Reproducer, gather: Node) -> int:
    table = case.tensor(gather.inputs[0])
    return table.shape[gather.attributes.get("axis", 0)] if table else 0
