"""Replacing what a model may give away: its names, its notes and its weights."""

from __future__ import annotations

import itertools
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from passlens.runtime.checking.comparer import is_float
from passlens.runtime.editing.reduce.reproducer import Reproducer, roots
from passlens.runtime.graph.model import Function, Graph, Model, Node, Value
from passlens.runtime.graph.naming import renamed
from passlens.runtime.graph.tensor import Array, SparseTensor, Tensor
from passlens.runtime.graph.value_types import OptionalType, SequenceType, TensorType, ValueType

_LOCAL = "local"
_LONGEST_SHAPE = 8


def without_notes(case: Reproducer) -> Reproducer:
    """Less its doc string, metadata and unused domains, and the types of inner values."""
    model = case.model
    used = {"", *(node.domain for graph in roots(model) for node in graph.walk())}
    opsets = {domain: version for domain, version in model.opsets.items() if domain in used}
    graph = replace(model.graph, value_info=(), doc="", rest=b"")
    return case.changed(Model(graph, opsets, model.ir_version, model.functions))


def rename_all(case: Reproducer) -> Reproducer:
    """Built anew from the fields that carry meaning, so that no other can slip through."""
    model = case.model
    values, dims, functions = _numbered("v"), _numbered("d"), _numbered("f")
    values[""] = ""

    def typed(old: ValueType | None) -> ValueType | None:
        if isinstance(old, SequenceType | OptionalType):
            return replace(old, element=typed(old.element))
        if isinstance(old, TensorType) and old.shape:
            shape = (dims[dim] if isinstance(dim, str) else dim for dim in old.shape)
            return replace(old, shape=tuple(shape))
        return old

    def declared(old: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(Value(values[value.name], typed(value.type)) for value in old)

    def bare(held: Any) -> Any:
        if isinstance(held, SparseTensor):
            return replace(held, values=bare(held.values), indices=bare(held.indices))
        return Tensor.of(held.array) if isinstance(held, Tensor) else held

    def node_of(old: Node) -> Node:
        old = old.with_subgraphs({key: graph_of(inner) for key, inner in old.subgraphs.items()})
        inputs, outputs = (tuple(values[n] for n in names) for names in (old.inputs, old.outputs))
        attributes = {key: bare(held) for key, held in old.attributes.items()}
        called = model.function(old)
        op, domain = (functions[called], _LOCAL) if called else (old.op_type, old.domain)
        return Node(op, inputs, outputs, attributes, domain=domain)

    def graph_of(old: Graph) -> Graph:
        return Graph(
            inputs=declared(old.inputs),
            initializers={values[name]: bare(t) for name, t in old.initializers.items()},
            sparse_initializers={values[n]: bare(t) for n, t in old.sparse_initializers.items()},
            nodes=tuple(map(node_of, old.nodes)),
            outputs=declared(old.outputs),
            value_info=declared(tuple(v for v in old.value_info if v.name in old.defined)),
        )

    graph = graph_of(model.graph)
    bodies = [graph_of(function.body) for function in model.functions]
    used = {"", *(node.domain for root in (graph, *bodies) for node in root.walk())}
    versions = [{_LOCAL: 1}, *(function.opsets for function in model.functions), model.opsets]
    opsets = {domain: n for known in versions for domain, n in known.items() if domain in used}
    local = tuple(
        Function(_LOCAL, functions[f], body, opsets, f.parameters, f.defaults)
        for f, body in zip(model.functions, bodies, strict=True)
    )
    feeds = dict(zip(renamed((*case.feeds,), values), case.feeds.values(), strict=True))
    return replace(case, model=Model(graph, opsets, model.ir_version, local), feeds=feeds)


def private_data(case: Reproducer) -> list[str]:
    """The weights, tables and fed values that `randomize` replaces, each by its label."""
    labels: dict[str, None] = {}
    _with_data(case, lambda label, array: labels.setdefault(label))
    return list(labels)


def randomize(case: Reproducer, labels: Collection[str]) -> Reproducer:
    return _with_data(case, lambda label, array: _random(label, array) if label in labels else None)


def _with_data(case: Reproducer, change: Callable[[str, Array], Array | None]) -> Reproducer:
    """`change` gives the new values, or None to keep the old."""

    def held(label: str, old: Any) -> Any:
        if isinstance(old, SparseTensor):
            return replace(old, values=held(label, old.values))
        if isinstance(old, list):
            return [held(label, member) for member in old]
        if isinstance(old, Tensor) and not old.unavailable:
            return Tensor.of(held(label, old.array))
        if not isinstance(old, np.ndarray) or not _is_private(old):
            return old
        return old if (new := change(label, old)) is None else new

    def attribute(node: Node, key: str, old: Any) -> Any:
        label = f"{key} of {node}"
        is_table = node.op == "Constant" or node.domain == "ai.onnx.ml"
        if is_table and isinstance(old, tuple) and old and key != "nodes_modes":
            if isinstance(old[0], float | str):
                array = np.array(old, object if isinstance(old[0], str) else np.float32)
                return tuple(held(label, array).tolist())
            if key == "value_ints":
                return tuple(held(label, np.array(old)).tolist())
        return held(label, old)

    def node_of(old: Node) -> Node:
        old = old.with_subgraphs({key: graph_of(inner) for key, inner in old.subgraphs.items()})
        return replace(old, attributes={k: attribute(old, k, v) for k, v in old.attributes.items()})

    def graph_of(old: Graph) -> Graph:
        return replace(
            old,
            nodes=tuple(map(node_of, old.nodes)),
            initializers={n: held(f'"{n}"', t) for n, t in old.initializers.items()},
            sparse_initializers={n: held(f'"{n}"', t) for n, t in old.sparse_initializers.items()},
        )

    functions = tuple(replace(f, body=graph_of(f.body)) for f in case.model.functions)
    model = replace(case.model, graph=graph_of(case.model.graph), functions=functions)
    feeds = {name: held(f'the input "{name}"', value) for name, value in case.feeds.items()}
    return replace(case, model=model, feeds=feeds)


def _is_private(array: Array) -> bool:
    """Single numbers, shapes and axes belong to the structure."""
    if array.dtype.kind in "OU":
        return array.size > 0
    is_shape = array.dtype in (np.int32, np.int64) and array.ndim == 1
    return array.size > (_LONGEST_SHAPE if is_shape else 1)


def _random(label: str, array: Array) -> Array:
    """Of the same range, so that indices stay valid and variances positive."""
    if array.dtype.kind in "OU":
        return np.array([f"s{at}" for at in range(array.size)], object).reshape(array.shape)
    rng = np.random.default_rng(zlib.crc32(label.encode()))
    if not is_float(array.dtype) and array.dtype.kind != "c":
        low, high = int(array.min()), min(int(array.max()), 2**62)
        return rng.integers(min(low, high), high, array.shape, endpoint=True).astype(array.dtype)
    numbers = np.nan_to_num(array.real.astype(np.float64), posinf=0, neginf=0)
    scale = 2 ** np.floor(np.log2(np.abs(numbers).max() or 1))
    drawn = rng.uniform(0.5 if numbers.min() >= 0 else -1, 1, array.shape)
    return np.asarray(drawn * scale).astype(array.dtype)


def _numbered(prefix: str) -> defaultdict[Any, str]:
    return defaultdict(map(f"{prefix}{{}}".format, itertools.count()).__next__)
