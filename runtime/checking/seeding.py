"""Makes random operators repeat themselves, so that two models can be compared."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from passlens.runtime.graph.model import Graph, Model, Node

RANDOM = frozenset(
    {
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
)


def unseeded(model: Model) -> list[Node]:
    """The nodes, outside functions, whose draws differ from run to run."""
    return [node for node in model.graph.walk() if _draws(node)]


def own_seeds(model: Model) -> dict[int, int]:
    """By node id, a different seed, from 1 up, for each unseeded node."""
    return {node.id: seed for seed, node in enumerate(unseeded(model), 1)}


def with_seeds(model: Model, seeds: Mapping[int, int]) -> Model:
    """`model` with each unseeded node given the seed for its id, or 0 if it has none."""
    graph = _seed(model.graph, seeds)
    functions = tuple(replace(f, body=_seed(f.body, {})) for f in model.functions)
    if graph is model.graph and not functions:
        return model
    return replace(model, graph=graph, functions=functions)


def _draws(node: Node) -> bool:
    may_train = node.op == "Dropout" and bool(node.input(2))
    return (may_train or node.op in RANDOM) and "seed" not in node.attributes


def _seed(graph: Graph, seeds: Mapping[int, int]) -> Graph:
    nodes = []
    for node in graph.nodes:
        if _draws(node):
            seed = seeds.get(node.id, 0)
            attributes = {**node.attributes, "seed": seed if node.op == "Dropout" else float(seed)}
            node = replace(node, attributes=attributes)
        elif inner := {
            key: seeded
            for key, subgraph in node.subgraphs.items()
            if (seeded := _seed(subgraph, seeds)) is not subgraph
        }:
            node = node.with_subgraphs(inner)
        nodes.append(node)
    return graph if tuple(nodes) == graph.nodes else replace(graph, nodes=tuple(nodes))
