"""Follows each element of a value's last axis back through slicing, joining and reshaping.

With it a rule matches what a graph does to features, however the exporter spelled the moves.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import Shape
from passlens.runtime.operators.shapes.rules import slice_range
from passlens.runtime.passes.forms import read_slice
from passlens.runtime.passes.operands import same_dims, scaling
from passlens.runtime.rewriting.workspace import Workspace

RESHAPES = ("Reshape", "Unsqueeze", "Squeeze")
MOST_FEATURES = 2048
MOST_MOVES = 40
"""Bounds the work at each node."""


class Feature(NamedTuple):
    """`sign * source[..., at]`."""

    source: str
    at: int
    sign: int = 1


Read: TypeAlias = Callable[[str, int], Array | None]
"""Gives an object for each element of a value's last few axes, or None."""


def trace_features(graph: Workspace, value: str, axes: int = 1) -> Array | None:
    """A `Feature` for each element of the last `axes` axes of `value`.

    The sources have the other axes of `value`, give or take some of size 1.
    """
    budget = iter(range(MOST_MOVES))

    def read(name: str, count: int) -> Array | None:
        sizes = last_sizes(graph, name, count)
        if sizes is None or next(budget, None) is None:
            return None
        node = graph.producer(name)
        if node and (negated := negated_operand(graph, node)):
            found = read(negated, count)
            found = None if found is None else each(lambda f: f._replace(sign=-f.sign), found)
        else:
            found = moved(graph, name, count, read)
        if found is None and count == 1:
            return each(lambda at: Feature(name, at), np.arange(sizes[0]))
        return found

    return read(value, axes)


def moved(graph: Workspace, value: str, axes: int, read: Read) -> Array | None:
    """The last `axes` axes of `value`, if its producer only rearranges what `read` gives."""
    node, sizes = graph.producer(value), last_sizes(graph, value, axes)
    if not node or not node.inputs or sizes is None:
        return None
    x, shape = node.inputs[0], graph.shape(value) or ()
    before, rows = graph.shape(x) or (), len(shape) - axes
    if node.op in RESHAPES:
        for count in range(1, len(before) + 1):
            if math.prod(last_sizes(graph, x, count) or (0,)) == math.prod(sizes):
                same = same_dims(without_ones(before[:-count]), without_ones(shape[:rows]))
                found = read(x, count) if same else None
                return None if found is None else found.reshape(sizes)
        return None
    if node.op not in ("Concat", "Expand", "Tile", "Slice", "Split", "Gather"):
        return None
    if len(before) <= rows or not same_dims(before[:rows], shape[:rows]):
        return None
    axis = graph.attribute(node, "axis", 0) % len(before) - rows
    if axis < 0 and node.op in ("Concat", "Split", "Gather"):
        return None
    if (found := read(x, len(before) - rows)) is None:
        return None
    match node.op:
        case "Concat":
            parts = [found, *(read(name, axes) for name in node.inputs[1:])]
            known = [part for part in parts if part is not None]
            return np.concatenate(known, axis) if len(known) == len(parts) else None
        case "Expand" | "Tile" if len(before) == len(shape):
            return np.tile(found, np.floor_divide(sizes, found.shape))
        case "Split":
            earlier = [
                last_sizes(graph, n, axes) for n in node.outputs[: node.outputs.index(value)]
            ]
            start = sum(part[axis] for part in earlier if part)
            return found.take(range(start, start + sizes[axis]), axis) if all(earlier) else None
        case "Gather" if (indices := graph.constant(node.inputs[1])) is not None:
            inside = ((-found.shape[axis] <= indices) & (indices < found.shape[axis])).all()
            return found.take(indices.reshape(-1), axis).reshape(sizes) if inside else None
        case "Slice" if cuts := read_slice(graph, node):
            for cut, start, end, step in cuts:
                if cut < rows or step < 1:
                    return None
                taken = slice_range(found.shape[cut - rows], start, end, step)
                found = found.take(taken, cut - rows)
            return found
    return None


def negated_operand(graph: Workspace, node: Node) -> str:
    """What `node` gives the negative of, or ""."""
    if node.op == "Neg":
        return node.inputs[0]
    x, factor = scaling(graph, node) or ("", 0)
    return x if factor == -1 else ""


def last_sizes(graph: Workspace, value: str, count: int) -> tuple[int, ...] | None:
    """The sizes of the last `count` axes, if they are fixed, and neither empty nor huge."""
    sizes = tuple(size for size in (graph.shape(value) or ())[-count:] if isinstance(size, int))
    return sizes if len(sizes) == count and 0 < math.prod(sizes) <= MOST_FEATURES else None


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def each(function: Callable[..., object], *arrays: Array) -> Array:
    """`function` of the elements of `arrays`, as an array of objects."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays))
