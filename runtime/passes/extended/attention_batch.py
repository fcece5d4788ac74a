"""Lets Attention take operands whose axes share a name, and yet may broadcast.

MatMul and Add stretch a batch of 1, and Attention does not. An Expand does it in their place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.naming import rename_node
from passlens.runtime.graph.value_types import Shape
from passlens.runtime.operators.shapes.sizes import (
    Amount,
    SizeName,
    as_declared,
    broadcast,
    input_axis,
    least,
    substitute,
)
from passlens.runtime.passes.forms import read_list
from passlens.runtime.passes.operands import rank
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace

Stretch = tuple[str, int, int]
"""A value, the axis of it whose size is wanted, and the axis of the operand that gets that size."""


def declared_view(shape: Shape) -> Shape:
    """`shape` if axes of one name are equal. Where they are not, `stretched` makes up for it."""
    sizes = (as_declared(dim.size) if isinstance(dim, SizeName) else dim for dim in shape)
    return tuple(
        size if size is None or isinstance(size, int | str) else size.name for size in sizes
    )


def stretched(
    graph: Workspace, fusion: Patch, operands: Sequence[str], masks: Sequence[str]
) -> Patch:
    """`fusion`, which ends in Attention, with Q, K and V expanded to the sizes of its result.

    `operands` are those of the two MatMuls.
    """
    *nodes, attention = fusion.add
    groups: defaultdict[tuple[Stretch, ...], list[int]] = defaultdict(list)
    for at, name in enumerate(operands):
        stretches = _stretches(graph, name, operands, masks, is_query=at == 0)
        if at == 1:
            stretches += _one_key(graph, operands, masks)
        if stretches:
            groups[stretches].append(at)
    made = {node.outputs[0]: node for node in nodes}
    initializers, added, inputs = dict(fusion.initializers), list[Node](), [*attention.inputs]

    def add(op_type: str, *inputs: str, **attributes: int) -> str:
        result = graph.fresh(f"{inputs[0]}_{op_type.lower()}")
        added.append(Node(op_type, inputs, (result,), attributes))
        return result

    def target(value: str, axis: int, trailing: int) -> str:
        """The size of that axis, followed by ones."""
        if (graph.shape(value) or ())[axis + 1 : axis + 1 + trailing] == (1,) * trailing:
            return add("Shape", value, start=axis, end=axis + 1 + trailing)
        initializers[ones := graph.fresh(f"{value}_ones")] = np.ones(trailing, np.int64)
        return add("Concat", add("Shape", value, start=axis, end=axis + 1), ones, axis=0)

    for stretches, positions in groups.items():
        values = [inputs[at] for at in positions]
        is_batch = all(axis == 0 for _, _, axis in stretches)
        sources, between = _upstream(graph, values, made) if is_batch else (values, [])
        renames = {name: graph.fresh(name) for node in between for name in node.outputs}
        for source in dict.fromkeys(sources):
            count, result = rank(graph, source) or rank(graph, operands[0]) or 0, source
            for value, theirs, ours in stretches:
                result = add("Expand", result, target(value, theirs, count - ours - 1))
            renames[source] = result
        added += (rename_node(node, renames).with_new_id() for node in between)
        nodes = [node for node in nodes if node not in between]
        for at in positions:
            inputs[at] = renames[inputs[at]]
    if not added:
        return fusion
    return replace(
        fusion,
        reason=f"{fusion.reason} Some sizes may broadcast from 1, so Expand does that first.",
        add=[*nodes, *added, replace(attention, inputs=(*inputs,))],
        initializers=initializers,
    )


def _stretches(
    graph: Workspace, name: str, operands: Sequence[str], masks: Sequence[str], *, is_query: bool
) -> tuple[Stretch, ...]:
    """Along batch and heads, every other operand may be the larger; along queries, a mask."""
    shape, found = graph.shape(name) or (), []
    for axis, dim in enumerate(shape[: -1 if is_query else -2]):
        if not isinstance(dim, SizeName):
            continue
        size: Amount = dim.size
        for other in (*masks, *(operands if axis < len(shape) - 2 else ())):
            theirs = graph.shape(other) or ()
            at = axis + len(theirs) - len(shape)
            wanted = theirs[at] if at >= 0 else 1
            if isinstance(wanted, SizeName) and broadcast(size, wanted.size) != size:
                found.append((other, at, axis))
                size = broadcast(size, wanted.size)
    return tuple(found)


def _one_key(
    graph: Workspace, operands: Sequence[str], masks: Sequence[str]
) -> tuple[Stretch, ...]:
    """A mask may stretch the scores of a single key to all the rows of V."""
    keys, values = (graph.shape(name) or () for name in operands[1:])
    widens = any((graph.shape(mask) or (1,))[-1] != 1 for mask in masks)
    if not widens or isinstance(keys[-1], int) or keys[-1] == values[-2]:
        return ()
    if isinstance(keys[-1], SizeName) and declared_view(keys[-1:]) == declared_view(values[-2:-1]):
        # A cache and a new key are one row only if the cache is empty, and then so is that of V.
        filled = substitute(keys[-1].size, lambda a: a.origin and input_axis(*a.origin, at_least=1))
        if least(filled) > 1:
            return ()
    return ((operands[2], len(values) - 2, len(values) - 2),)


def _upstream(
    graph: Workspace, values: list[str], made: dict[str, Node]
) -> tuple[list[str], list[Node]]:
    """Where the batch of `values` can be expanded instead, and the nodes from there to them.

    One Expand then serves all three, and leaves the splitting of heads for Attention to absorb.
    """
    sources, between = [], dict[int, Node]()
    for name in values:
        while (node := made.get(name) or graph.producer(name)) and graph.reader_count(name) < 2:
            if not (data := _read_by_sample(graph, node)):
                break
            between[node.id], name = node, data
        sources.append(name)
    inside = {*values, *(name for node in between.values() for name in node.inputs)}
    if any(graph.is_used(n) and n not in inside for node in between.values() for n in node.outputs):
        return values, []
    return sources, [*between.values()]


def _read_by_sample(graph: Workspace, node: Node) -> str:
    """The input that holds the batch, if `node` treats each sample of it alone."""
    count = rank(graph, node.input(0)) or 0
    match node.op:
        case "Add" | "Mul":
            low, high = sorted(node.inputs, key=lambda name: rank(graph, name) or 0)
            return high if rank(graph, low) in range(rank(graph, high) or 0) else ""
        case "MatMul" | "MatMulInteger":
            keeps = count > 2 and all(rank(graph, name) in (0, 1, 2) for name in node.inputs[1:])
        case "Transpose":
            keeps = node.attributes.get("perm", [1])[0] == 0
        case "Reshape":
            first = (read_list(graph, node, "shape", 1) or [])[:1]
            keeps = first == [0] and not node.attributes.get("allowzero")
        case "Split":
            keeps = graph.attribute(node, "axis") not in (0, -count)
        case _:
            keeps = node.op == "Cast"
    return node.inputs[0] if keeps and count else ""
