"""Folding Pad into a Conv or a pool, which can pad without copying its input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from passlens.runtime.graph.model import Node
from passlens.runtime.passes.extended.clip import bounds_of
from passlens.runtime.passes.forms import permutation, read_list
from passlens.runtime.passes.operands import made_by, not_constant, rank, scalar
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace


@rule(op("Conv", op("Pad", as_="pad"), ...))
def fold_pad_into_conv(match: Match) -> Patch | Refusal:
    """Conv can pad its spatial axes with zeros itself."""
    graph, pad, conv = match.graph, match["pad"], match.root
    pads = _joint_pads(graph, pad, conv, rank(graph, conv.input(1)))
    if isinstance(pads, Refusal):
        return pads
    if (fill := _fill(graph, pad)) != 0:
        return Refusal(f"{pad} fills with {fill:g}, and Conv pads only with zeros.")
    return _absorb(pad, conv, pads, pad.inputs[0])


@rule(op("Conv", op(("Transpose", "Unsqueeze"), op("Pad", as_="pad"), ..., as_="layout"), ...))
def move_pad_to_conv(match: Match) -> Patch | Refusal | None:
    """Conv also takes over a Pad from before the Transpose or Unsqueeze that lays out its input."""
    graph, pad, layout, conv = match.graph, match["pad"], match["layout"], match.root
    if graph.reader_count(layout.outputs[0]) > 1 or graph.reader_count(pad.outputs[0]) > 1:
        return None
    if not (count := rank(graph, layout.outputs[0])) or _fill(graph, pad) != 0:
        return None
    if layout.op == "Transpose":
        perm = permutation(graph, layout) or []
        places = [perm.index(axis) for axis in range(len(perm))]
    else:
        added = [axis % count for axis in read_list(graph, layout, "axes", 1) or range(count)]
        places = [axis for axis in range(count) if axis not in added]
    pads = _joint_pads(graph, pad, conv, count, places) if places else None
    if not isinstance(pads, list):
        return pads
    unpadded = graph.fresh(f"{layout.outputs[0]}_unpadded")
    moved = replace(layout, inputs=(pad.inputs[0], *layout.inputs[1:]), outputs=(unpadded,))
    patch = _absorb(pad, conv, pads, unpadded)
    return replace(patch, add=[moved, *patch.add])


@rule(op("AveragePool", op("Pad", as_="pad")))
def fold_pad_into_average_pool(match: Match) -> Patch | Refusal:
    """Zeros around an AveragePool's input are its own padding, if that counts in the average."""
    graph, pad, pool = match.graph, match["pad"], match.root
    pads = _pool_pads(graph, pad, pool)
    if isinstance(pads, Refusal):
        return pads
    if (fill := _fill(graph, pad)) != 0:
        return Refusal(f"{pad} fills with {fill:g}, and AveragePool pads only with zeros.")
    if graph.opset < 7:
        return Refusal("Before opset 7, AveragePool cannot count its padding.")
    if any(pool.attributes.get("pads", ())) and not graph.attribute(pool, "count_include_pad"):
        return Refusal(f"{pool} leaves its own padding out of the average, but not that of {pad}.")
    return _absorb(pad, pool, pads, pad.inputs[0], count_include_pad=1)


@rule(op("MaxPool", op("Pad", as_="pad")))
def fold_pad_into_max_pool(match: Match) -> Patch | Refusal:
    """MaxPool's own padding never wins, so it stands only for a fill that cannot win either.

    That is minus infinity, or no more than the least result of a Relu or Clip before it.
    """
    graph, pad, pool = match.graph, match["pad"], match.root
    pads = _pool_pads(graph, pad, pool)
    if isinstance(pads, Refusal):
        return pads
    if any(pool.outputs[1:]):
        return Refusal(f"The indices that {pool} returns count the padding of {pad}.")
    source = made_by(graph, pad.inputs[0], "Relu", "Clip")
    bounds = bounds_of(graph, source) if source else None
    if not (fill := _fill(graph, pad)) <= (bounds[0] if bounds else -math.inf):
        return Refusal(f"{pad} fills with {fill:g}, which may be the greatest value in a window.")
    return _absorb(pad, pool, pads, pad.inputs[0])


def _fill(graph: Workspace, pad: Node) -> float:
    fill = scalar(graph, pad.inputs[2]) if pad.input(2) else pad.attributes.get("value", 0.0)
    return math.nan if fill is None else float(fill)


def _pool_pads(graph: Workspace, pad: Node, pool: Node) -> list[int] | Refusal:
    kernel = pool.attributes.get("kernel_shape", ())
    pads = _joint_pads(graph, pad, pool, len(kernel) + 2)
    if isinstance(pads, Refusal):
        return pads
    if graph.attribute(pool, "ceil_mode"):
        return Refusal(f"With ceil_mode, {pool} drops a window that starts in its own padding.")
    dilated = any(step != 1 for step in pool.attributes.get("dilations", ()))
    if dilated or any(width >= size for width, size in zip(pads, (*kernel, *kernel), strict=True)):
        return Refusal(f"With the pads {pads}, a window of {pool} could hold only padding.")
    return pads


def _joint_pads(
    graph: Workspace, pad: Node, window: Node, count: int | None, places: Sequence[int] = ()
) -> list[int] | Refusal:
    """The `pads` with which `window`, on an input of rank `count`, does the work of `pad` too.

    `places` says where each axis of `pad` is by then, if they have moved.
    """
    if (mode := graph.attribute(pad, "mode")) != "constant":
        return Refusal(f'{pad} has the mode "{mode}", and {window.op} pads only with a constant.')
    if variable := next((name for name in pad.inputs[1:] if name and not graph.tensor(name)), ""):
        return not_constant(graph, variable)
    if (auto_pad := graph.attribute(window, "auto_pad")) not in ("NOTSET", "VALID"):
        return Refusal(f"{window} has auto_pad={auto_pad}, which rules out explicit pads.")
    if not (count := count or rank(graph, pad.inputs[0])):
        return Refusal(f'The rank of "{pad.inputs[0]}" is unknown.')
    places, shape = places or range(count), graph.shape(pad.inputs[0]) or ()
    if any(size == 0 and place > 1 for size, place in zip(shape, places, strict=False)):
        return Refusal(f'"{pad.inputs[0]}" is empty, which {window.op} does not take.')
    given = read_list(graph, pad, "pads", 1) or []
    axes = read_list(graph, pad, "axes", 3, range(len(places))) or []
    own = window.attributes.get("pads") if auto_pad == "NOTSET" else None
    own = own or [0] * 2 * (count - 2)
    if len(given) != 2 * len(axes) or len(own) != 2 * (count - 2):
        return Refusal(f"The pads of {pad} and {window} do not fit an input of rank {count}.")
    before, after = [0] * count, [0] * count
    for position, axis in enumerate(axes):
        place = places[axis % len(places)]
        before[place], after[place] = given[position], given[position + len(axes)]
    if min(given, default=0) < 0:
        return Refusal(f"{pad} has the pads {given}: {window.op} cannot crop.")
    if any(before[:2] + after[:2]):
        return Refusal(f"{pad} pads the batch or the channels, and {window.op} only other axes.")
    return [a + b for a, b in zip(before[2:] + after[2:], own, strict=True)]


def _absorb(pad: Node, window: Node, pads: list[int], x: str, **more: int) -> Patch:
    attributes = {key: value for key, value in window.attributes.items() if key != "auto_pad"}
    inputs = (x, *window.inputs[1:])
    fused = replace(window, inputs=inputs, attributes={**attributes, **more, "pads": pads})
    return Patch(f"{window} pads by {pads} itself, in place of {pad}.", add=[fused])
