"""Symbolic shape folding: removes shape arithmetic while batch and sequence stay dynamic."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.value_types import elem_name, to_dtype
from passlens.runtime.operators.registry import OPERATORS
from passlens.runtime.operators.shapes.facts import Entry, Facts
from passlens.runtime.operators.shapes.sizes import Size
from passlens.runtime.passes.basic.reshapes import constant_target
from passlens.runtime.passes.forms import successor, with_lists
from passlens.runtime.passes.operands import made_by
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import graph_rule, rule
from passlens.runtime.passes.wording import show_list, show_sizes
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

_FOLLOWED = {operator.name for operator in OPERATORS.values() if operator.element_rule}
_ARITHMETIC = sorted({*_FOLLOWED, "Split"})


@graph_rule
def fold_known_sizes(graph: Workspace) -> Iterator[Patch]:
    """Shape arithmetic that touches only fixed dimensions is constant, whatever the others are."""
    for node in graph.find(_ARITHMETIC):
        if all(map(graph.tensor, filter(None, node.inputs))):
            continue  # Plain constant folding.
        for name in node.outputs:
            facts = graph.facts(name) if graph.is_used(name) else None
            if not facts or not facts.elements or not all(type(e) is int for e in facts.elements):
                continue
            values = np.array(facts.elements, to_dtype(facts.elem_type))
            values = values.reshape(facts.fixed_shape or ())
            reason = f"{node} gives {_show(facts)} for inputs of any size."
            if len(node.outputs) == 1:
                yield Patch(reason, remove=[node], initializers={name: values})
            elif graph.is_read(name):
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


@rule(op("Expand", "x", op("Concat", "leading", "rest")))
def shorten_expand_target(match: Match) -> Patch | None:
    """Ones at the start of Expand's target change nothing, if its input has those axes."""
    graph, expand = match.graph, match.root
    source, ones = graph.facts(match.value("x")).shape, graph.facts(match.value("leading")).elements
    sizes = graph.facts(expand.inputs[1]).elements
    if source is None or not (sizes and ones) or set(ones) != {1} or len(source) < len(sizes):
        return None
    shorter = replace(expand, inputs=(expand.inputs[0], match.value("rest")))
    reason = f"{expand} has an input of rank {len(source)}, so its target needs no leading ones."
    return Patch(reason, add=[shorter])


@graph_rule
def reuse_computed_sizes(graph: Workspace) -> Iterator[Patch]:
    """Sizes that the graph has computed already are not computed again, by whatever route.

    A list of sizes that takes several nodes to build is gathered from an earlier Shape, or joined
    from single sizes, in one.
    """
    if not any(graph.find(["Shape", "Size"])) and graph.parent is None:
        return
    earliest: dict[Hashable, str] = {}
    lists: dict[Entry, list[str]] = {}
    for stale in sort_nodes(list(graph.find())):
        node = graph.nodes.get(stale.id)
        if node is None or node.op not in _FOLLOWED or not graph.is_used(node.outputs[0]):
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
        if patch := _gathered(graph, node, candidates) or _joined(graph, node, earliest):
            yield patch
        elif node.op == "Shape":
            for size in set(sizes):
                lists.setdefault(size, []).append(name)


def _gathered(graph: Workspace, node: Node, candidates: list[str]) -> Patch | None:
    """`node` as one Gather from a Shape, if that leaves something upstream unused."""
    facts = graph.facts(node.outputs[0])
    sizes = facts.elements or ()
    for source in filter(graph.defines, candidates[:8]):
        held = graph.facts(source)
        if held.elem_type != facts.elem_type or not set(sizes) <= set(held.elements or ()):
            continue
        if not (_frees_a_node(graph, node, [source]) or _frees_a_shape(graph, node, source)):
            return None
        indices = np.array([(held.elements or ()).index(size) for size in sizes], np.int64)
        stored = graph.fresh(f"{node.outputs[0]}_indices")
        gather = successor(node, "Gather", [source, stored])
        return Patch(
            f'{node} gives {_show(facts)}, which one Gather can take from "{source}".',
            remove=[node],
            add=[gather],
            initializers={stored: indices.reshape(facts.fixed_shape or ())},
        )
    return None


def _joined(graph: Workspace, node: Node, earliest: dict[Hashable, str]) -> Patch | None:
    """`node` as one Concat, if each of its dynamic sizes is at hand as a list of one."""
    facts = graph.facts(node.outputs[0])
    sizes = facts.elements or ()
    if node.op == "Concat" or facts.shape != (len(sizes),) or len(sizes) < 2:
        return None
    singles = {s: earliest.get((facts.elem_type, (1,), (s,)), "") for s in sizes if type(s) is Size}
    if not all(map(graph.defines, singles.values())):
        return None
    if not _frees_a_node(graph, node, singles.values()):
        return None
    parts, stored = [], {}
    for is_fixed, run in groupby(sizes, lambda size: size not in singles):
        if is_fixed:
            parts.append(graph.fresh(f"{node.outputs[0]}_part"))
            stored[parts[-1]] = np.array(list(run), to_dtype(facts.elem_type))
        else:
            parts += (singles[size] for size in run if isinstance(size, Size))
    concat = successor(node, "Concat", parts, axis=0)
    reason = f"{node} gives {_show(facts)}, which one Concat can put together."
    return Patch(reason, remove=[node], add=[concat], initializers=stored)


def _frees_a_node(graph: Workspace, node: Node, kept: Container[str]) -> bool:
    """Whether replacing `node` by one that reads `kept` leaves something upstream unused."""
    computed = (name for name in node.inputs if graph.producer(name) and not graph.tensor(name))
    return any(name not in kept and graph.reader_count(name) == 1 for name in computed)


def _frees_a_shape(graph: Workspace, node: Node, source: str) -> bool:
    """Whether `node` reads another Shape, all of whose readers could gather from `source`."""
    shape, held = made_by(graph, node.input(0), "Shape"), set(graph.facts(source).elements or ())
    if shape is None or shape.outputs[0] in (source, *graph.outputs):
        return False
    taken = [
        graph.facts(reader.outputs[0]).elements if reader.op == "Gather" else None
        for reader in graph.consumers(shape.outputs[0])
    ]
    return all(sizes and None not in sizes and held.issuperset(sizes) for sizes in taken)


@rule(op("CastLike", "x", "like"))
def resolve_cast_like(match: Match) -> Patch | None:
    """CastLike reads its second input only for its type, which is known beforehand."""
    node, elem_type = match.root, match.graph.elem_type(match.value("like"))
    if elem_type is None:
        return None
    cast = successor(node, "Cast", node.inputs[:1], **node.attributes, to=elem_type)
    reason = f'"{match.value("like")}" is {elem_name(elem_type)}, so {node} is a plain Cast.'
    return Patch(reason, remove=[node], add=[cast])


def _show(facts: Facts) -> str:
    shown = show_sizes(facts.elements or ())
    return shown if facts.shape else shown[1:-1]
