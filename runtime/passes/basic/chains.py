"""Merges two nodes of one kind, of which the second reads the first."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.value_types import elem_name, to_dtype
from passlens.runtime.operators.shapes.sizes import LARGEST
from passlens.runtime.passes.forms import bypass, permutation, read_slice, successor, with_lists
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_list, show_names
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

MOST_PARTS = 256
"""Merging a long chain of Concats link by link would otherwise take quadratic time."""

_SIGNIFICANT_BITS: dict[int, int] = {
    TensorProto.BFLOAT16: 8,
    TensorProto.FLOAT16: 11,
    TensorProto.FLOAT: 24,
    TensorProto.DOUBLE: 53,
}
_WHOLE_NUMBERS: dict[int, tuple[int, int]] = {
    TensorProto.BOOL: (0, 1),
    **{
        elem_type: (int(np.iinfo(to_dtype(elem_type)).min), int(np.iinfo(to_dtype(elem_type)).max))
        for sign in ("INT", "UINT")
        for elem_type in (TensorProto.DataType.Value(f"{sign}{bits}") for bits in (8, 16, 32, 64))
    },
}


@rule(op("Transpose", op("Transpose", "x", as_="first")))
def merge_transposes(match: Match) -> Patch | None:
    """Two Transposes are one, or none if the second undoes the first."""
    graph, first, second, x = match.graph, match["first"], match.root, match.value("x")
    if not first.attributes and not second.attributes:
        return bypass(second, x, f"reverses the axes that {first} reversed")
    inner, outer = permutation(graph, first), permutation(graph, second)
    if inner is None or outer is None or len(inner) != len(outer):
        return None
    perm = [inner[axis] for axis in outer]
    if perm == sorted(perm):
        return bypass(second, x, f"undoes {first}")
    merged = replace(second, inputs=(x,), attributes={"perm": tuple(perm)})
    return Patch(f"{first} and {second} are one Transpose by {show_list(perm)}.", add=[merged])


@rule(op("Cast", op("Cast", "x", as_="first")))
def merge_casts(match: Match) -> Patch | Refusal | None:
    """A Cast to a type that holds every value exactly can be skipped on the way to another."""
    first, second, x = match["first"], match.root, match.value("x")
    source = match.graph.elem_type(x) or 0
    middle, target = first.attributes.get("to", 0), second.attributes.get("to", 0)
    if not {source, middle, target} <= _SIGNIFICANT_BITS.keys() | _WHOLE_NUMBERS.keys():
        return None
    if not _holds(middle, source):
        return Refusal(f"{first} may lose something: {elem_name(source)} to {elem_name(middle)}.")
    # An integer that is out of range wraps, but a float that is out of range is undefined.
    via_float = source in _WHOLE_NUMBERS and middle in _SIGNIFICANT_BITS
    if via_float and target in _WHOLE_NUMBERS and not _holds(target, source):
        return None
    route = f"{elem_name(middle)} holds every {elem_name(source)}"
    if source == target:
        return bypass(second, x, f"undoes {first}, as {route}")
    return Patch(
        f"{second} need not go through {first}: {route}.", add=[replace(second, inputs=(x,))]
    )


def _holds(wide: int, narrow: int) -> bool:
    if narrow in _SIGNIFICANT_BITS:
        wider = _SIGNIFICANT_BITS.get(wide, 0) > _SIGNIFICANT_BITS[narrow]
        return wide == narrow or (wider and wide != TensorProto.FLOAT16)
    limit = 2 ** _SIGNIFICANT_BITS.get(wide, 0)
    (low, high), (least, most) = _WHOLE_NUMBERS[narrow], _WHOLE_NUMBERS.get(wide, (-limit, limit))
    return least <= low and high <= most


@rule(op("Slice", op("Slice", "x", ..., as_="first"), ...))
def merge_slices(match: Match) -> Patch | None:
    """Two Slices are one if they cut different axes, or count forwards from the start of one."""
    graph, first, second = match.graph, match["first"], match.root
    inner, outer = read_slice(graph, first), read_slice(graph, second)
    if not inner or not outer or min(cut[0] for cut in inner + outer) < 0:
        return None
    cuts = {axis: (start, end, step) for axis, start, end, step in inner}
    for axis, start, end, step in outer:
        if axis in cuts:
            offset, limit, stride = cuts[axis]
            if min(start, end, offset, limit) < 0 or min(step, stride) < 1:
                return None
            start, end = (min(offset + at * stride, limit) for at in (start, end))
            step = min(step * stride, LARGEST)
        cuts[axis] = (start, end, step)
    axes = sorted(cuts)
    starts, ends, steps = ([cuts[axis][at] for axis in axes] for at in range(3))
    lists = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
    merged, stored = with_lists(graph, second, match.value("x"), **lists)
    reason = (
        f"{first} and {second} are one Slice of the axes {show_list(axes)}, "
        f"from {show_list(starts)} to {show_list(ends)}."
    )
    return Patch(reason, remove=[first], add=[merged], initializers=stored)


@rule(op("Slice", "x", ...))
def slices_to_split(match: Match) -> Patch | None:
    """Slices that together cover one axis of a value, without overlap, are one Split."""
    graph, x = match.graph, match.value("x")
    opening = _piece(graph, match.root) if 1 < graph.reader_count(x) <= MOST_PARTS else None
    if opening is None or opening[1].start != 0:
        return None
    axis, pieces = opening[0], {0: (match.root, len(opening[1]))}
    for node in graph.consumers(x):
        piece = _piece(graph, node) if node.op == "Slice" and node.inputs[0] == x else None
        if piece and piece[0] == axis:
            pieces.setdefault(piece[1].start, (node, len(piece[1])))
    slices, sizes = [], list[int]()
    while following := pieces.get(sum(sizes)):
        slices.append(following[0])
        sizes.append(following[1])
    if len(slices) < 2 or sum(sizes) != (graph.shape(x) or ())[axis]:
        return None
    split, stored = with_lists(graph, successor(match.root, "Split", [x]), x, split=sizes)
    outputs = tuple(node.outputs[0] for node in slices)
    split = replace(split, outputs=outputs, attributes={**split.attributes, "axis": axis})
    reason = f'{show_names(outputs)} are one Split of "{x}" into {show_list(sizes)} on axis {axis}.'
    return Patch(reason, remove=slices, add=[split], initializers=stored)


def _piece(graph: Workspace, node: Node) -> tuple[int, range] | None:
    """The axis and the indices of a Slice that takes one run along one axis of fixed size."""
    cuts, shape = read_slice(graph, node), graph.shape(node.inputs[0])
    if not cuts or len(cuts) > 1 or not shape or not 0 <= cuts[0][0] < len(shape):
        return None
    axis, start, end, step = cuts[0]
    size = shape[axis]
    if step != 1 or not isinstance(size, int) or not (indices := range(size)[start:end]):
        return None
    return axis, indices


@rule(op("Concat"))
def merge_concats(match: Match) -> Patch | None:
    """A Concat takes over the parts of another along the same axis, if nothing else reads that."""
    graph, outer = match.graph, match.root
    for name in outer.inputs if len(outer.inputs) <= MOST_PARTS else ():
        inner = graph.producer(name)
        if inner is None or inner.op != "Concat" or graph.reader_count(name) > 1:
            continue
        if not _same_axis(graph, name, inner.attributes.get("axis"), outer.attributes.get("axis")):
            continue
        parts = [p for given in outer.inputs for p in (inner.inputs if given == name else [given])]
        if len(parts) <= MOST_PARTS:
            reason = f"{inner} and {outer} join along the same axis, so one joins all {len(parts)}."
            return Patch(reason, remove=[inner], add=[replace(outer, inputs=tuple(parts))])
    return None


@rule(op("Concat", op("Split", "x", ..., as_="split"), ...))
def cancel_split_concat(match: Match) -> Patch | None:
    """Joining all the parts of a Split, in order and along its axis, gives back its input."""
    split, concat, x = match["split"], match.root, match.value("x")
    axes = split.attributes.get("axis", 0), concat.attributes.get("axis")
    if concat.inputs != split.outputs or not _same_axis(match.graph, x, *axes):
        return None
    return bypass(concat, x, f"joins what {split} took apart")


def _same_axis(graph: Workspace, name: str, a: int | None, b: int | None) -> bool:
    if a is None or b is None or a == b:
        return a == b
    shape = graph.shape(name)
    return shape is not None and abs(a - b) == len(shape)
