"""Lets a model that was read from a file share weights and node ids with the one it came from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from passlens.runtime.graph.model import Graph, Model, Node
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.graph.tensor import Tensor

_SAMPLED = 16


def with_weights_of(earlier: Model, model: Model) -> Model:
    """`model`, holding the very tensors of `earlier` wherever it has the same bits."""
    known = defaultdict[object, list[Tensor]](list)
    for tensor in filter(_is_shareable, stored_tensors(earlier)):
        known[_sample(tensor)].append(tensor)

    def shared(tensor: Tensor) -> Tensor:
        twins = known[_sample(tensor)] if _is_shareable(tensor) else ()
        return next((t for t in twins if np.array_equal(_bits(t), _bits(tensor))), tensor)

    def node_of(node: Node) -> Node:
        tensors = {k: shared(v) for k, v in node.attributes.items() if isinstance(v, Tensor)}
        node = replace(node, attributes={**node.attributes, **tensors})
        return node.with_subgraphs({key: graph_of(body) for key, body in node.subgraphs.items()})

    def graph_of(graph: Graph) -> Graph:
        stored = {name: shared(tensor) for name, tensor in graph.initializers.items()}
        return replace(graph, nodes=tuple(map(node_of, graph.nodes)), initializers=stored)

    return replace(model, graph=graph_of(model.graph))


def with_ids(graph: Graph, ids: Mapping[int, int]) -> Graph:
    """Names stay as they are, so the model is still exactly the one that was read."""

    def node_of(node: Node) -> Node:
        bodies = {key: with_ids(body, ids) for key, body in node.subgraphs.items()}
        return replace(node.with_subgraphs(bodies), id=ids.get(node.id, node.id))

    return replace(graph, nodes=tuple(map(node_of, graph.nodes)))


def _is_shareable(tensor: Tensor) -> bool:
    return not tensor.unavailable and tensor.size > _SAMPLED and tensor.array.dtype != object


def _bits(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.array).reshape(-1).view(f"u{min(tensor.array.itemsize, 8)}")


def _sample(tensor: Tensor) -> object:
    """Tells nearly all weights apart, at a fraction of the cost of hashing them."""
    return tensor.type, _bits(tensor)[:: tensor.size // _SAMPLED].tobytes()
