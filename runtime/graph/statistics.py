"""How much a model stores."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.tensor import SparseTensor, Tensor


def stored_tensors(model: Model) -> Iterator[Tensor]:
    """The initializers and the values of Constant nodes, through subgraphs and functions."""
    for root in (model.graph, *(function.body for function in model.functions)):
        for _, graph in root.scopes():
            yield from graph.initializers.values()
            yield from (sparse.values for sparse in graph.sparse_initializers.values())
            for node in graph.nodes:
                if isinstance(sparse := node.attributes.get("sparse_value"), SparseTensor):
                    yield sparse.values
                elif tensor := constant_tensor(node):
                    yield tensor


def parameter_count(model: Model) -> int:
    return sum(tensor.size for tensor in stored_tensors(model))


def parameters_by_node(model: Model) -> dict[int, float]:
    """By node id. The readers of one initializer share it equally, so that it counts once."""
    counts: defaultdict[int, float] = defaultdict(float)
    for _, graph in model.graph.scopes():
        sparse = {name: tensor.values for name, tensor in graph.sparse_initializers.items()}
        stored = {**graph.initializers, **sparse}
        readers: defaultdict[str, set[int]] = defaultdict(set)
        for node in graph.walk() if stored else ():
            for name in stored.keys() & node.inputs:
                readers[name].add(node.id)
        for name, ids in readers.items():
            for node_id in ids:
                counts[node_id] += stored[name].size / len(ids)
        for node in graph.nodes:
            if tensor := constant_tensor(node):
                counts[node.id] += tensor.size
    return dict(counts)


def weight_bytes(model: Model) -> int:
    return sum(tensor.nbytes for tensor in stored_tensors(model))


def operator_counts(model: Model) -> Counter[str]:
    """By `Node.op`. Unlike `Model.op_counts`, this keeps namesakes of two domains apart."""
    return Counter(node.op for node in model.graph.walk())
