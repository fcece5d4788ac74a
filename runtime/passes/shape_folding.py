"""Symbolic shape folding: removes shape arithmetic while batch and sequence stay dynamic."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from passlens.runtime.graph.facts import Entry, Facts
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.patch import Patch, Refusal
from passlens.runtime.graph.shape_elements import ELEMENT_RULES
from passlens.runtime.graph.sizes import Size
from passlens.runtime.graph.value_types import elem_name, to_dtype
from passlens.runtime.graph.workspace import Workspace
from passlens.runtime.passes.forms import with_lists
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.reshapes import constant_target
from passlens.runtime.passes.rule import Pass, graph_rule, rule
from passlens.runtime.passes.wording import show_list, show_sizes

_ARITHMETIC = sorted({*ELEMENT_RULES, "Split"})


@graph_rule
def fold_known_sizes(graph: Workspace) -> Iterator[Patch]:
    """Shape arithmetic that touches only fixed dimensions is a constant, whatever the others are."""
    for node in graph.find(_ARITHMETIC):
        if all(map(graph.tensor, filter(None, node.inputs))):
            continue  # Plain constant folding.
        for name in node.outputs:
            facts = graph.facts(name) if graph.is_used(name) else None
            if not facts or not facts.elements or not all(type(e) is int for e in facts.elements):
                continue
            values = np.array(facts.elements, to_dtype(facts.elem_type)).reshape(facts.shape)  # type: ignore[arg-type]
            reason = f"{node} gives {_show(facts)} for inputs of any size."
            if len(node.outputs) == 1:
                yield Patch(reason, remove=[node], initializers={name: values})
            elif graph.consumers(name):
                stored = graph.fresh(name)
                yield Patch(reason, initializers={stored: values}, rewire={name: stored})


@graph_rule
def fix_reshape_target(graph: Workspace) -> Iterator[Patch | tuple[Node, Refusal]]:
    """A computed Reshape target becomes a constant, in which 0 and -1 stand for dynamic sizes.

    0 copies the input's size on the same axis, and -1 takes what is left. The two are combined only
    if the target already had a -1, because nothing is left to divide when a copied size is 0.
    """
    for node in graph.find(["Reshape"]):
        if not node.input(1) or graph.tensor(node.inputs[1]):
            continue
        target = constant_target(graph, node.inputs[0], node)
        sizes = graph.facts(node.inputs[1]).elements
        if target is not None:
            fixed, stored = with_lists(graph, node, node.inputs[0], shape=target)
            shape = show_sizes(graph.facts(node.outputs[0]).shape or ())
            reason = (
                f"{node} gives {shape}, which the constant target {show_list(target)} says too."
            )
            yield Patch(reason, add=[fixed], initializers=stored)
        elif sizes and (source := graph.facts(node.inputs[0]).shape) is not None:
            change = f"{show_sizes(source)} into {show_sizes(sizes)}"
            yield node, Refusal(f"No constant target turns {change} for every size.")


@graph_rule
def fix_expand_target(graph: Workspace) -> Iterator[Patch]:
    """Expand need not be told the sizes that its input already has: 1 keeps them."""
    for node in graph.find(["Expand"]):
        source, sizes = graph.facts(node.input(0)).shape, graph.facts(node.input(1)).elements
        if source is None or not sizes or graph.tensor(node.inputs[1]):
            continue
        aligned = ((1,) * len(sizes) + source)[-len(sizes) :]
        kept = [1 if size == own else size for size, own in zip(sizes, aligned, strict=True)]
        if len(target := [size for size in kept if isinstance(size, int)]) == len(kept):
            fixed, stored = with_lists(graph, node, node.inputs[0], shape=target)
            reason = (
                f"{node} expands {show_sizes(source)} to {show_sizes(sizes)}, which the constant "
                f"{show_list(target)} does too."
            )
            yield Patch(reason, add=[fixed], initializers=stored)


@graph_rule
def reuse_computed_sizes(graph: Workspace) -> Iterator[Patch]:
    """Sizes that the graph has computed already are not computed again, by whatever route.

    A list of sizes that takes several nodes to build is gathered from an earlier list instead.
    """
    if not any(graph.find(["Shape", "Size"])) and graph.parent is None:
        return
    earliest: dict[Hashable, str] = {}
    lists: dict[Entry, list[str]] = {}
    for stale in sort_nodes(list(graph.find())):
        node = graph.nodes.get(stale.id)
        if node is None or node.op not in ELEMENT_RULES or not graph.is_used(node.outputs[0]):
            continue
        name = node.outputs[0]
        facts = graph.facts(name)
        sizes = facts.elements or ()
        if None in sizes or not any(isinstance(size, Size) for size in sizes):
            continue
        first = earliest.get(key := (facts.elem_type, facts.shape, sizes))
        if first and graph.defines(first):
            if name not in graph.outputs:
                reason = f'{node} gives {_show(facts)}, which "{first}" already holds.'
                yield Patch(reason, remove=[node], rewire={name: first})
            continue
        earliest[key] = name
        candidates = lists.get(next(size for size in sizes if isinstance(size, Size)), [])
        if patch := _gathered(graph, node, candidates):
            yield patch
        elif node.op == "Shape":
            for size in set(sizes):
                lists.setdefault(size, []).append(name)


def _gathered(graph: Workspace, node: Node, candidates: list[str]) -> Patch | None:
    """`node` as one Gather from a Shape, if that leaves something upstream unused."""
    facts = graph.facts(node.outputs[0])
    sizes = facts.elements or ()
    for source in candidates[:8]:
        held = graph.facts(source)
        if held.elem_type != facts.elem_type or not set(sizes) <= set(held.elements or ()):
            continue
        if not any(
            name != source and graph.producer(name) and graph.reader_count(name) == 1
            for name in node.inputs
            if not graph.tensor(name)
        ):
            return None
        indices = np.array([(held.elements or ()).index(size) for size in sizes], np.int64)
        stored = graph.fresh(f"{node.outputs[0]}_indices")
        gather = Node(
            "Gather", (source, stored), node.outputs, name=node.name, metadata=node.metadata
        )
        return Patch(
            f'{node} gives {_show(facts)}, which one Gather can take from "{source}".',
            remove=[node],
            add=[gather],
            initializers={stored: indices.reshape(facts.fixed_shape or ())},
        )
    return None


@rule(op("CastLike", "x", "like"))
def resolve_cast_like(match: Match) -> Patch | None:
    """CastLike reads its second input only for its type, which is known beforehand."""
    node, elem_type = match.root, match.graph.elem_type(match.value("like"))
    if elem_type is None:
        return None
    attributes = {**node.attributes, "to": elem_type}
    cast = replace(node, op_type="Cast", inputs=node.inputs[:1], attributes=attributes)
    reason = f'"{match.value("like")}" is {elem_name(elem_type)}, so {node} is a plain Cast.'
    return Patch(reason, remove=[node], add=[cast.with_new_id()])


def _show(facts: Facts) -> str:
    shown = show_sizes(facts.elements or ())
    return shown if facts.shape else shown[1:-1]


FOLD_SHAPES = Pass(
    "fold_shapes",
    "basic",
    "Turns shape arithmetic into constants while symbolic dimensions stay dynamic.",
    (
        fold_known_sizes,
        fix_reshape_target,
        fix_expand_target,
        reuse_computed_sizes,
        resolve_cast_like,
    ),
)
