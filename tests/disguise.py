"""The same model as another exporter might write it."""

import itertools
import random
from dataclasses import replace

from passlens.runtime.graph.naming import rename_values
from passlens.runtime.graph.order import sort_nodes


def disguised(model, seed=0):
    """`model` with every node and value renamed, and its nodes in another valid order."""
    rng, numbers = random.Random(seed), itertools.count()

    def disguise(graph):
        nodes = [
            replace(
                node.with_subgraphs({key: disguise(g) for key, g in node.subgraphs.items()}),
                name=f"node#{next(numbers)}",
            ).with_new_id()
            for node in graph.nodes
        ]
        rng.shuffle(nodes)
        names = {name: f"value#{next(numbers)}" for name in sorted(graph.defined)}
        return rename_values(replace(graph, nodes=sort_nodes(nodes)), names)

    return replace(model, graph=disguise(model.graph))


def renamed_inside(model, seed):
    """Disguised, but for the names of its inputs and outputs."""
    other = disguised(model, seed).graph
    ours, theirs = ((*graph.inputs, *graph.outputs) for graph in (model.graph, other))
    names = {new.name: old.name for old, new in zip(ours, theirs, strict=True)}
    return replace(model, graph=rename_values(other, names))
