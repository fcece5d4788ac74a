"""Folding into Attention the nodes that split, repeat and merge its heads."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.operators.shapes.facts import Entry
from passlens.runtime.operators.shapes.sizes import Size
from passlens.runtime.passes.extended.builder import PatchBuilder
from passlens.runtime.passes.extended.norm_operands import NORMALIZATIONS
from passlens.runtime.passes.forms import permutation, read_list, read_slice
from passlens.runtime.passes.operands import in_place_of, made_by, only_reader, rank, same_dims
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_shape
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

SWAP_HEADS = [0, 2, 1, 3]
"""Between [batch, sequence, head, size] and [batch, head, sequence, size]."""
PACKED = [2, 0, 3, 1, 4]
"""From [batch, sequence, 3, head, size] to [3, batch, head, sequence, size]."""


@rule(op("Transpose", op("Attention", as_="attention")))
def absorb_attention_heads(match: Match) -> Patch | Refusal | None:
    """Given [batch, sequence, hidden] inputs, Attention splits and joins the heads itself.

    So does a RotaryEmbedding before it.
    """
    graph, attention, join = match.graph, match["attention"], match.root
    paths = [_head_path(graph, name) for name in attention.inputs[:3]]
    if len(paths) < 3 or not all(paths) or permutation(graph, join) != SWAP_HEADS:
        return None
    new, heads, sizes = PatchBuilder(graph, attention.outputs[0]), [], []
    joined: dict[str, str] = {}
    for name, path in zip(attention.inputs, paths, strict=False):
        _, count, _, size = shape = graph.shape(name) or (None,) * 4
        if not (isinstance(count, int) and isinstance(size, int) and count and size):
            return Refusal(f'The heads of "{name}" {show_shape(shape)} are not of fixed size.')
        if name not in joined:  # Q, K and V may be one value.
            joined[name] = _side_by_side(new, path, count, size)
        heads.append(count)
        sizes.append(size)

    old = [*(node for path in paths for node in path if node.op == "Transpose"), join]
    last = only_reader(graph, result := join.outputs[0], "Reshape")
    batch, _, length, _ = graph.shape(attention.inputs[0]) or (None,) * 4
    if last and same_dims(graph.shape(last.outputs[0]) or (), (batch, length, heads[0] * sizes[2])):
        old.append(last)
        result = last.outputs[0]
    else:
        result, target = graph.fresh(f"{result}_joined"), new.constant([0, 0, heads[0], sizes[2]])
        new.nodes.append(Node("Reshape", (result, target), join.outputs))
    fused = replace(
        attention,
        inputs=(*(joined[name] for name in attention.inputs[:3]), *attention.inputs[3:]),
        outputs=(result, *attention.outputs[1:]),
        attributes={**attention.attributes, "q_num_heads": heads[0], "kv_num_heads": heads[1]},
    )
    reason = f"{attention} splits and joins its {heads[0]} heads of size {sizes[0]} itself."
    return Patch(reason, remove=old, add=[fused, *new.nodes], initializers=new.initializers)


def _head_path(graph: Workspace, value: str) -> list[Node]:
    """The node that moves the heads before the sequence, and those from there to `value`."""
    path: list[Node] = []
    for ops in (["RotaryEmbedding"], NORMALIZATIONS):
        node = made_by(graph, value, *ops)
        if node and graph.reader_count(value) == 1 and _treats_heads_alike(graph, node):
            path.insert(0, node)
            value = node.inputs[0]
    if not (first := made_by(graph, value, "Transpose", "Unsqueeze", "Reshape")):
        return []
    if first.op == "Transpose":
        return [first, *path] if permutation(graph, first) == SWAP_HEADS else []
    match graph.shape(first.inputs[0]):
        case (batch, length, size) if same_dims(graph.shape(value) or (), (batch, 1, length, size)):
            return [first, *path]  # A single head needs no Transpose.
    return []


def _treats_heads_alike(graph: Workspace, node: Node) -> bool:
    if node.op == "RotaryEmbedding":
        return True
    vectors = all(rank(graph, name) == 1 for name in node.inputs[1:] if name)
    return vectors and graph.attribute(node, "axis") in (-1, 3) and not any(node.outputs[1:])


def _side_by_side(new: PatchBuilder, path: list[Node], heads: int, size: int) -> str:
    """What `path` gives, as [batch, sequence, heads * size]."""
    graph, (first, *rest) = new.graph, path

    def redo(node: Node, x: str, **changed: int) -> str:
        result = graph.fresh(f"{node.outputs[0]}_joined")
        inputs, attributes = (x, *node.inputs[1:]), {**node.attributes, **changed}
        new.nodes.append(replace(node, inputs=inputs, outputs=(result,), attributes=attributes))
        return result

    value = first.inputs[0]
    source, apart = made_by(graph, value, "Reshape"), graph.shape(value) or ()
    if normalized := bool(rest and rest[0].op in NORMALIZATIONS):
        value = redo(rest.pop(0), value, axis=-1)
    if first.op == "Transpose":
        before = graph.shape(source.inputs[0]) if source and not normalized else None
        if source and same_dims(before or (), (*apart[:2], heads * size)):
            value = source.inputs[0]
        else:
            value = new.add("Reshape", value, [0, 0, heads * size])
    return redo(rest[0], value, num_heads=heads) if rest else value


@rule(op("Attention"))
def absorb_repeated_heads(match: Match) -> Patch | None:
    """Where groups of query heads share K and V, Attention needs no copy of them for each."""
    graph, attention = match.graph, match.root
    if len(attention.inputs) < 3 or any(attention.inputs[4:]) or any(attention.outputs[1:]):
        return None
    k, v = (_unrepeated(graph, name) for name in attention.inputs[1:3])
    if not k or not v or k[1] != v[1] or "kv_num_heads" in attention.attributes:
        return None
    fused = replace(attention, inputs=(attention.inputs[0], k[0], v[0], *attention.inputs[3:]))
    reason = f'{attention} reads "{k[0]}" and "{v[0]}" without repeating each head {k[1]} times.'
    return Patch(reason, add=[fused])


@rule(op("Reshape", op("Transpose", op("Reshape", "x", ..., as_="flat"), as_="transpose"), ...))
def transpose_without_flattening(match: Match) -> Patch | None:
    """To transpose each matrix of a batch, Transpose does not need the batch flattened."""
    graph, transpose, x = match.graph, match["transpose"], match.value("x")
    before, flat = graph.facts(x).shape, _asked_shape(graph, match["flat"])
    if not before or not flat or len(before) < 3 or permutation(graph, transpose) != [0, 2, 1]:
        return None
    # If a computed size is 0 and so copies a different one, one of the two Reshapes fails.
    if flat[1:] != before[-2:] or _asked_shape(graph, match.root) != (*before[:-2], *flat[:0:-1]):
        return None
    perm = [*range(len(before) - 2), len(before) - 1, len(before) - 2]
    direct = replace(transpose, inputs=(x,), outputs=match.root.outputs, attributes={"perm": perm})
    reason = f'{transpose} swaps the last axes of "{x}" with perm {perm}, and needs no Reshapes.'
    return Patch(reason, remove=[match.root], add=[direct])


@rule(op("Transpose", op("Attention", as_="attention")))
def split_packed_heads(match: Match) -> Patch | None:
    """Where one projection holds Q, K and V, a Split of it stands for picking them from a stack.

    That leaves the usual Reshape and Transpose on each, which Attention then absorbs.
    """
    graph, attention = match.graph, match["attention"]
    picks = [pick for name in attention.inputs[:3] if (pick := _picked(graph, name))]
    if [index for _, index, _ in picks] != [0, 1, 2] or len({stack for stack, _, _ in picks}) > 1:
        return None
    transpose = made_by(graph, picks[0][0], "Transpose")
    reshape = transpose and made_by(graph, transpose.inputs[0], "Reshape")
    if not transpose or not reshape or permutation(graph, transpose) != PACKED:
        return None
    if permutation(graph, match.root) != SWAP_HEADS:
        return None
    match graph.shape(reshape.outputs[0]):
        case (batch, length, 3, int(heads), int(size)) if heads and size:
            x = reshape.inputs[0]
        case _:
            return None
    if not same_dims(graph.shape(x) or (), (batch, length, 3 * heads * size)):
        return None
    target = graph.fresh(f"{x}_heads")
    parts, apart, ready = ([graph.fresh(f"{x}_{r}{hint}") for r in "qkv"] for hint in ("", 4, "t"))
    nodes = [in_place_of(reshape, Node("Split", (x,), (*parts,), {"axis": 2, "num_outputs": 3}))]
    for part, middle, result in zip(parts, apart, ready, strict=True):
        nodes.append(Node("Reshape", (part, target), (middle,)))
        nodes.append(Node("Transpose", (middle,), (result,), {"perm": SWAP_HEADS}))
    nodes.append(replace(attention, inputs=(*ready, *attention.inputs[3:])))
    old = {node.id: node for _, _, picking in picks for node in (*picking, transpose, reshape)}
    reason = f'{attention} takes Q, K and V as thirds of "{x}", not picked from {transpose}.'
    return Patch(
        reason,
        remove=[*old.values()],
        add=nodes,
        initializers={target: np.array([0, 0, heads, size], np.int64)},
    )


def _asked_shape(graph: Workspace, reshape: Node) -> tuple[Entry, ...]:
    """The shape that a Reshape gives as long as no computed size in its target is 0."""
    shape, target = graph.facts(reshape.outputs[0]).shape, graph.facts(reshape.input(1)).elements
    if not shape or not target:
        return shape or ()
    pairs = zip(target, shape, strict=True)
    return tuple(asked if isinstance(asked, Size) else size for asked, size in pairs)


def _picked(graph: Workspace, value: str) -> tuple[str, int, list[Node]] | None:
    """If `value` is `stack[index]`: the stack, the index, and the nodes that pick it."""
    last = made_by(graph, value, "Gather", "Squeeze", "Reshape")
    if last and last.op == "Gather":
        index = graph.constant(last.inputs[1])
        if index is None or index.ndim or graph.attribute(last, "axis"):
            return None
        return last.inputs[0], int(index) % 3, [last]
    if not last or not (first := graph.producer(last.inputs[0])) or not first.inputs:
        return None
    shape, whole = graph.shape(value) or (), graph.shape(first.inputs[0]) or ()
    if not same_dims(graph.shape(last.inputs[0]) or (), (1, *shape)) or whole[1:] != shape:
        return None
    if first.op == "Split" and len(first.outputs) == 3:
        if read_list(graph, first, "split", 1, [1, 1, 1]) == [1, 1, 1]:
            return first.inputs[0], first.outputs.index(last.inputs[0]), [last, first]
    elif first.op == "Slice":
        match read_slice(graph, first):
            case [(0, start, _, 1)] if start >= 0:
                return first.inputs[0], start, [last, first]
    return None


def _unrepeated(graph: Workspace, value: str) -> tuple[str, int] | None:
    """If `value` is some x with each head repeated n times in a row: (x, n)."""
    reshape = made_by(graph, value, "Reshape")
    expand = reshape and made_by(graph, reshape.inputs[0], "Expand")
    unsqueeze = expand and made_by(graph, expand.inputs[0], "Unsqueeze", "Reshape")
    if not reshape or not expand or not unsqueeze:
        return None
    match graph.shape(expand.outputs[0]):
        case (batch, int(heads), int(repeats), length, size):
            wanted = {
                unsqueeze.inputs[0]: (batch, heads, length, size),
                unsqueeze.outputs[0]: (batch, heads, 1, length, size),
                value: (batch, heads * repeats, length, size),
            }
            if all(same_dims(graph.shape(name) or (), shape) for name, shape in wanted.items()):
                return unsqueeze.inputs[0], repeats
    return None
