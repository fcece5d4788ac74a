"""Makes random operators repeat themselves, so that two models can be compared."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from passlens.runtime.diff.structure import diff_models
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


def draws(model: Model) -> bool:
    """Whether the model has a random node, with a seed or without."""
    bodies = [function.body for function in model.functions]
    return any(_is_random(node) for graph in (model.graph, *bodies) for node in graph.walk())


def seeded(model: Model) -> Model:
    """`model` with a seed of its own for each random node, so that merging two of them shows."""
    return with_seeds(model, own_seeds(model))


def seeded_like(original: Model, model: Model) -> Model:
    """`model` with each random node drawing what its counterpart in `seeded(original)` does."""
    seeds, nodes = own_seeds(original), own_seeds(model).keys()
    if seeds and not nodes <= seeds.keys():  # It was loaded apart, or a random node was replaced.
        pairs = diff_models(original, model).matching.pairs
        moved = {at if at in nodes else pairs.get(at): seed for at, seed in seeds.items()}
        paired = {at: moved[at] for at in nodes if at in moved}
        spare = iter(sorted({*seeds.values()} - {*paired.values()}))  # The rest pair in order.
        seeds = {at: paired.get(at) or next(spare, 0) for at in nodes}
    return with_seeds(model, seeds)


def own_seeds(model: Model) -> dict[int, int]:
    """By node id, a number from 1 up for each node whose draws differ from run to run."""
    if any(_draws(node) for function in model.functions for node in function.body.walk()):
        return {}  # Once inlined, they cannot be told from the others, so all share the seed 0.
    return {node.id: seed for seed, node in enumerate(filter(_draws, model.graph.walk()), 1)}


def with_seeds(model: Model, seeds: Mapping[int, int]) -> Model:
    """`model` with each unseeded node given the seed for its id, or 0 if it has none."""
    graph = _seed(model.graph, seeds)
    functions = tuple(replace(f, body=_seed(f.body, {})) for f in model.functions)
    if graph is model.graph and not functions:
        return model
    return replace(model, graph=graph, functions=functions)


def _is_random(node: Node) -> bool:
    may_train = node.op == "Dropout" and bool(node.input(2))
    return may_train or node.op in RANDOM


def _draws(node: Node) -> bool:
    return _is_random(node) and "seed" not in node.attributes


def _seed(graph: Graph, seeds: Mapping[int, int]) -> Graph:
    def seed(node: Node) -> Node:
        if not _draws(node):
            return node.with_subgraphs({k: _seed(g, seeds) for k, g in node.subgraphs.items()})
        number = seeds.get(node.id, 0)
        attributes = {**node.attributes, "seed": number if node.op == "Dropout" else float(number)}
        return replace(node, attributes=attributes)

    unseeded = any(map(_draws, graph.walk()))
    return replace(graph, nodes=tuple(map(seed, graph.nodes))) if unseeded else graph
