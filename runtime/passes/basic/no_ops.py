"""Removes nodes whose result is their input."""

from __future__ import annotations

from dataclasses import replace

from passlens.runtime.graph.value_types import elem_name
from passlens.runtime.passes.basic.purity import is_training
from passlens.runtime.passes.forms import bypass, permutation, read_list, read_slice
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_list, show_sizes
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace


@rule(op("Identity", "x"))
def remove_identity(match: Match) -> Patch:
    """Identity only copies. It stays where a graph output needs a name of its own."""
    return bypass(match.root, match.value("x"), "only copies its input")


@rule(op("Dropout", "x", ...))
def remove_dropout(match: Match) -> Patch | Refusal:
    """Outside training, Dropout passes its input through."""
    if is_training(match.graph, match.root):
        return Refusal(f"{match.root} may be in training mode, where it drops values at random.")
    return bypass(match.root, match.value("x"), "drops nothing outside training")


@rule(op(("Cast", "CastLike"), "x", ...))
def remove_cast(match: Match) -> Patch | None:
    """A Cast to the type that a value already has does nothing."""
    graph, node, x = match.graph, match.root, match.value("x")
    target = node.attributes.get("to") or graph.elem_type(node.input(1))
    if not target or graph.elem_type(x) != target:
        return None
    if elem_name(target).startswith("float8"):
        return None  # Even this Cast saturates infinities.
    return bypass(node, x, f"casts {elem_name(target)} to {elem_name(target)}")


@rule(op(("Reshape", "Flatten", "Squeeze", "Expand", "Tile"), "x", ...))
def remove_same_shape(match: Match) -> Patch | None:
    """A Reshape, Flatten, Squeeze, Expand or Tile that keeps the shape keeps the values too.

    The shapes must be equal for every size of the symbolic dimensions.
    """
    graph, node, x = match.graph, match.root, match.value("x")
    if not _keeps_shape(graph, x, node.outputs[0]):
        return None
    return bypass(node, x, f"keeps the shape {show_sizes(graph.shape(x) or ())}")


@rule(op("Transpose", "x"))
def remove_transpose(match: Match) -> Patch | None:
    """A Transpose that leaves every axis in its place does nothing."""
    perm = permutation(match.graph, match.root)
    if perm is None or perm != sorted(perm):
        return None
    return bypass(match.root, match.value("x"), f"keeps the axes in order, {show_list(perm)}")


@rule(op("Slice", "x", ...))
def remove_full_slice(match: Match) -> Patch | None:
    """A Slice that takes every element, forwards, does nothing."""
    graph, node, x = match.graph, match.root, match.value("x")
    steps = read_list(graph, node, "steps", 4, [])
    if steps is None or any(step != 1 for step in steps):
        return None
    cuts = read_slice(graph, node)
    unbounded = cuts is not None and all(start == 0 and end >= 2**62 for _, start, end, _ in cuts)
    if unbounded or _keeps_shape(graph, x, node.outputs[0]):
        return bypass(node, x, "takes every element")
    return None


@rule(op("Pad", "x", ...))
def remove_empty_pad(match: Match) -> Patch | None:
    """A Pad of zero width on every side does nothing, whatever its mode."""
    pads = read_list(match.graph, match.root, "pads", 1)
    if pads is None or any(pads):
        return None
    return bypass(match.root, match.value("x"), f"pads by {show_list(pads)}")


@rule(op(("Concat", "Sum", "Mean", "Max", "Min"), "x"), op("Split", "x", ...))
def remove_single_part(match: Match) -> Patch | None:
    """Joining one tensor, or splitting into one, gives that tensor."""
    if len(match.root.outputs) > 1:
        return None
    return bypass(match.root, match.value("x"), "has only one part")


@rule(op("Concat"))
def drop_empty_parts(match: Match) -> Patch | None:
    """An input of length 0 along the axis adds nothing to a Concat."""
    graph, node = match.graph, match.root
    axis = node.attributes.get("axis", 1)

    def is_empty(name: str) -> bool:
        shape = graph.shape(name)
        return shape is not None and -len(shape) <= axis < len(shape) and shape[axis] == 0

    kept = tuple(name for name in node.inputs if not is_empty(name))
    if len(kept) in (0, len(node.inputs)):
        return None
    empty = next(name for name in node.inputs if is_empty(name))
    reason = f'"{empty}" is empty along axis {axis}, so {node} need not read it.'
    return Patch(reason, add=[replace(node, inputs=kept)])


def _keeps_shape(graph: Workspace, source: str, result: str) -> bool:
    shape = graph.facts(source).shape
    return shape is not None and shape == graph.facts(result).shape
