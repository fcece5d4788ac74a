"""Which nodes always give the same results for the same inputs."""

from __future__ import annotations

from passlens.runtime.checking.seeding import RANDOM
from passlens.runtime.graph.model import Node
from passlens.runtime.operators.schema import NEWEST_OPSET, schema_of
from passlens.runtime.rewriting.workspace import Workspace


def is_known(graph: Workspace, node: Node) -> bool:
    """Whether the standard says what `node` does. An opset from the future may redefine it."""
    return schema_of(node, graph.opsets) is not None and graph.opset <= NEWEST_OPSET


def is_training(graph: Workspace, dropout: Node) -> bool:
    """Whether a Dropout may drop anything."""
    if graph.opset < 7:
        return not dropout.attributes.get("is_test")
    if not dropout.input(2):
        return False
    mode = graph.constant(dropout.input(2))
    return mode is None or bool(mode.any())


def is_pure(graph: Workspace, node: Node) -> bool:
    """False for random operators, seeded or not, and for those that we know nothing about."""
    if node.op in RANDOM or not is_known(graph, node):
        return False
    if node.op == "Dropout":
        return not is_training(graph, node)
    return all(
        inner.op not in RANDOM and inner.op != "Dropout" and is_known(graph, inner)
        for subgraph in node.subgraphs.values()
        for inner in subgraph.walk()
    )
