"""Common subexpression elimination: work that is done twice is done once."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from passlens.runtime.checking.seeding import RANDOM
from passlens.runtime.graph.model import Node
from passlens.runtime.operators.same_attribute import fingerprint, without_defaults
from passlens.runtime.passes.basic.purity import is_pure
from passlens.runtime.passes.pattern import COMMUTATIVE
from passlens.runtime.passes.rule import graph_rule
from passlens.runtime.passes.wording import show_names
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace


@graph_rule
def merge_common_subexpression(graph: Workspace) -> Iterator[Patch]:
    """Two nodes that apply the same operator to the same inputs give the same results.

    The operands of a commutative operator may come in either order, an attribute left out equals
    its default, and omitted trailing inputs count for nothing. Each graph output needs a node of
    its own, so such a node stays, though its other readers move to its twin.
    """
    # Most nodes are alone with their operator and inputs, and need no full signature.
    first: dict[Hashable, Node] = {}
    seen: dict[Hashable, Node] = {}
    for node in graph.find():
        rival = first.setdefault((node.op_type, frozenset(node.inputs) - {""}), node)
        if rival is node or not is_pure(graph, node):
            continue
        seen.setdefault(_signature(graph, rival), rival)
        key = _signature(graph, node)
        twin = graph.nodes.get(seen.setdefault(key, node).id)
        if twin is None:
            seen[key] = node
        elif twin is not node and (patch := _merge(graph, node, twin)):
            yield patch


@graph_rule
def keep_random_draws_apart(graph: Workspace) -> Iterator[tuple[Node, Refusal]]:
    """Random operators are never merged, even with a seed: each node is a draw of its own."""
    seen: dict[Hashable, Node] = {}
    for node in graph.find(RANDOM):
        if (twin := seen.setdefault(_signature(graph, node), node)) is not node:
            yield node, Refusal(f"{node} looks like {twin}, but each draws its own random numbers.")


def _merge(graph: Workspace, node: Node, twin: Node) -> Patch | None:
    pairs = {old: new for old, new in zip(node.outputs, twin.outputs, strict=True) if old}
    if any(old in graph.outputs and new in graph.outputs for old, new in pairs.items()):
        if not (read := {old: new for old, new in pairs.items() if graph.is_read(old)}):
            return None
        reason = f"{node} repeats {twin}. It stays for its graph output, but its readers move."
        return Patch(reason, rewire=read)
    operands = f" from {names}" if (names := show_names(node.inputs)) else ""
    reason = f"{node} computes what {twin} already has{operands}."
    return Patch(reason, remove=[node], rewire=pairs)


def _signature(graph: Workspace, node: Node) -> Hashable:
    inputs = list(node.inputs)
    while inputs and not inputs[-1]:
        inputs.pop()
    # Max and Min are left out: which operand wins between 0.0 and -0.0, or a NaN, is open.
    if len(inputs) == 2 and graph.opset >= 7 and (node.op in COMMUTATIVE or node.op == "Sum"):
        inputs.sort()
    attributes = fingerprint(without_defaults(node, graph.opsets), strict=True)
    return node.op, tuple(inputs), attributes, tuple(map(bool, node.outputs))
