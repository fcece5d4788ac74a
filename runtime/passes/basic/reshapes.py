"""Merges neighbouring nodes that change only the shape, and leave the elements in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.naming import rename_node
from passlens.runtime.graph.value_types import elem_name
from passlens.runtime.operators.shapes.facts import Entry
from passlens.runtime.operators.shapes.rules import REDUCTIONS, UNARY
from passlens.runtime.passes.forms import bypass, permutation, read_list, successor, with_lists
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_list, show_names, show_sizes
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
_ONE_BY_ONE = frozenset(f"{UNARY} Cast Clip Add Sub Mul Div Pow".split())
"""Elementwise operators, as long as their other operands are scalars."""
FARTHEST = 8


def constant_target(graph: Workspace, source: str, node: Node) -> list[int] | None:
    """A Reshape target that gives `source` the shape of the result of `node`, for every size."""
    before, after = graph.facts(source).shape or (), graph.facts(node.outputs[0]).shape
    if after is None:
        return None
    target = []
    for axis, size in enumerate(after):
        if isinstance(size, int) and size > 0:
            target.append(size)
        else:
            target.append(0 if before[axis : axis + 1] == (size,) else -1)
    if -1 not in target:
        return target
    if target.count(-1) > 1 or after[target.index(-1)] == 0:
        return None
    given = graph.facts(node.input(1)).without_overflow.elements if node.op == "Reshape" else None
    if given is None or len(given) != len(target):
        return None if 0 in target or node.op == "Reshape" else target
    if None in given:
        return None  # An entry that is data may be 0, or have the run fail.
    if given[target.index(-1)] == -1:
        return target
    # A new -1 would fail beside a copied 0, or take over from one that resolves differently then.
    return None if 0 in target or -1 in given else target


@rule(op(_RESHAPES, op(_RESHAPES, "x", ..., as_="first"), ...))
def merge_reshapes(match: Match) -> Patch | None:
    """Reshape, Flatten, Squeeze and Unsqueeze in a row cancel or become one node.

    So does a Transpose that moves only axes of size 1. A 0 in a target copies from the node's own
    input, so the target is worked out anew.
    """
    return _merged(match.graph, match["first"], match.root, match.value("x"))


@rule(op(_RESHAPES, op(sorted(_ONE_BY_ONE)), ...))
def merge_reshapes_across(match: Match) -> Patch | None:
    """Two changes of shape also merge across operators that treat each element alike."""
    graph, second = match.graph, match.root
    between: list[Node] = []
    name = second.inputs[0]
    while (node := graph.producer(name)) and graph.reader_count(name) == 1:
        if node.op in _RESHAPES:
            break
        operands = [n for n in node.inputs if n and graph.shape(n) != ()]
        if node.op not in _ONE_BY_ONE or len(set(operands)) != 1 or len(between) == FARTHEST:
            return None
        between.insert(0, node)
        name = operands[0]
    else:
        return None
    names = {name: node.inputs[0]} | {n.outputs[0]: graph.fresh(n.outputs[0]) for n in between}
    if (patch := _merged(graph, node, second, names[second.inputs[0]])) is None:
        return None
    crossed = show_names(node.label for node in between)
    reason = f"{patch.reason} The shape makes no difference to {crossed} between them."
    return replace(
        patch, reason=reason, add=[*(rename_node(n, names) for n in between), *patch.add]
    )


@rule(op(_RESHAPES[:-1], op(REDUCTIONS.split(), as_="reduce"), ...))
def reshape_in_reduction(match: Match) -> Patch | None:
    """A reduction can keep or drop its axes itself, without a node that changes the shape."""
    graph, reduce, node = match.graph, match["reduce"], match.root
    shape, axes = graph.facts(reduce.inputs[0]).shape, read_list(graph, reduce, "axes", 1)
    if not shape or not axes or graph.reader_count(reduce.outputs[0]) > 1:
        return None
    reduced, keep = {axis % len(shape) for axis in axes}, 1 - reduce.attributes.get("keepdims", 1)
    other = tuple(1 if a in reduced else s for a, s in enumerate(shape) if keep or a not in reduced)
    if other != graph.facts(node.outputs[0]).shape:
        return None
    attributes = {**reduce.attributes, "keepdims": keep}
    reason = f"With keepdims={keep}, {reduce} gives the shape {show_sizes(other)} without {node}."
    changed = replace(reduce, outputs=node.outputs, attributes=attributes)
    return Patch(reason, remove=[node], add=[changed])


def _merged(graph: Workspace, first: Node, second: Node, source: str) -> Patch | None:
    """One step to the result of `second` from `source`, which has the shape that `first` reads."""
    if not (_keeps_order(graph, first) and _keeps_order(graph, second)):
        return None
    before, after = graph.facts(first.inputs[0]).shape, graph.facts(second.outputs[0]).shape
    if before is not None and before == after:
        why = f"restores the shape {show_sizes(before)} that {first} changed"
        return bypass(second, source, why)
    if (merged := _single_step(graph, first, second, first.inputs[0])) is None:
        return None
    op_type, name, values = merged
    if op_type != second.op_type and elem_name(graph.elem_type(source) or 0).startswith("float8"):
        return None  # Reshape took these types two opsets before Squeeze and Unsqueeze did.
    node = second if op_type == second.op_type else successor(second, op_type, [source])
    node, stored = with_lists(graph, node, source, **{name: values})
    reason = f"{first} and {second} are one {op_type} with the {name} {show_list(values)}."
    return Patch(reason, remove=[second], add=[node], initializers=stored)


def _single_step(
    graph: Workspace, first: Node, second: Node, x: str
) -> tuple[str, str, list[int]] | None:
    """The operator that does the work of both, with the name and the value of its list."""
    before, after = graph.facts(x).shape, graph.facts(second.outputs[0]).shape
    if before is not None and after is not None:
        if axes := _extra_ones(after, before):
            return "Unsqueeze", "axes", axes
        if axes := _extra_ones(before, after):
            return "Squeeze", "axes", axes
    if second.op == "Reshape":
        target = read_list(graph, second, "shape", 1)
        if target is not None and 0 not in target:
            return "Reshape", "shape", target
    elif first.op == second.op and first.op in ("Squeeze", "Unsqueeze"):
        inner, outer = (read_list(graph, node, "axes", 1) for node in (first, second))
        if inner and outer and min(inner + outer) >= 0:
            fewer, more = (outer, inner) if first.op == "Squeeze" else (inner, outer)
            others = [axis for axis in range(max(fewer) + len(more) + 1) if axis not in more]
            return first.op, "axes", sorted(more + [others[axis] for axis in fewer])
    target = constant_target(graph, x, second)
    return None if target is None else ("Reshape", "shape", target)


def _keeps_order(graph: Workspace, node: Node) -> bool:
    if node.op != "Transpose":
        return True
    perm, shape = permutation(graph, node), graph.facts(node.inputs[0]).shape
    if perm is None or shape is None or len(perm) != len(shape):
        return False
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def _extra_ones(longer: Sequence[Entry], shorter: Sequence[Entry]) -> list[int] | None:
    """The axes of size 1 without which `longer` is `shorter`."""
    axes, matched = [], 0
    for axis, size in enumerate(longer):
        if matched < len(shorter) and size == shorter[matched]:
            matched += 1
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return axes if matched == len(shorter) else None
