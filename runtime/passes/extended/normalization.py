"""Fusing layer, RMS and instance normalization, matched from their mean of squares."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.passes.extended.formula import (
    ONE,
    product,
    read_formula,
    results,
)
from passlens.runtime.passes.extended.stddev import REDUCTIONS, StdDev, read_stddev
from passlens.runtime.passes.operands import (
    in_place_of,
    is_private,
    reduced_axes,
    wrong_type,
)
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_shape
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

MAX_NEW_SCALE = 2**14
"""The most elements in a scale or bias that the model did not have at that size."""


@rule(op(REDUCTIONS))
def fuse_layer_norm(match: Match) -> Patch | Refusal | None:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias` is LayerNormalization.

    The arithmetic may come in any order, and scale and bias are optional. The variance may be
    `mean(x^2) - mean^2`, as in Flax. Both means must be over the same last axes, and keep them.
    """
    stddev = read_stddev(match.graph, match.root)
    if not stddev or not stddev.variance.mean:
        return None
    return _fuse(match.graph, stddev, "LayerNormalization")


@rule(op(REDUCTIONS))
def fuse_rms_norm(match: Match) -> Patch | Refusal | None:
    """`x / sqrt(mean(x^2) + epsilon) * scale` is RMSNormalization, if over the last axes."""
    stddev = read_stddev(match.graph, match.root)
    if not stddev or stddev.variance.mean:
        return None
    return _fuse(match.graph, stddev, "RMSNormalization")


@rule(op(("ReduceMean", "GlobalAveragePool")))
def fuse_instance_norm(match: Match) -> Patch | Refusal | None:
    """The same over all the axes after the channels is InstanceNormalization.

    It is taken where their sizes are not fixed, as with time in speech, which rules out the others.
    """
    graph, stddev = match.graph, read_stddev(match.graph, match.root)
    if not stddev or not stddev.variance.mean or graph.opset < 7:
        return None
    x, variance = stddev.variance.x, stddev.variance
    match shape := graph.shape(x) or ():
        case (_, int(channels), *rest) if not all(isinstance(size, int) for size in rest):
            axes = _shared_axes(graph, stddev, "InstanceNormalization")
        case _:
            return None
    endings = (_ending(graph, stddev, y) for y in results(graph, stddev.root.outputs[0]))
    ending = next((e for e in endings if e and not e.scale and not e.bias), None)
    if not ending or axes != list(range(2, len(shape))) or not 0 < channels <= MAX_NEW_SCALE:
        return None
    if refusal := wrong_type(graph, x, "InstanceNormalization"):
        return refusal
    dtype = to_dtype(graph.elem_type(x) or 0)
    initializers = {
        graph.fresh(f"{ending.result}_{role}"): np.full(channels, value, dtype)
        for role, value in (("scale", ending.factor), ("bias", ending.offset))
    }
    attributes = {"epsilon": stddev.epsilon}
    fused = Node("InstanceNormalization", (x, *initializers), (ending.result,), attributes)
    nodes = _spelling(stddev, ending)
    reason = (
        f'{len(nodes)} nodes from "{x}" to "{ending.result}" compute InstanceNormalization '
        f"of {channels} channels with epsilon {stddev.epsilon:.6g}."
    )
    return Patch(
        reason, remove=nodes, add=[in_place_of(variance.squares, fused)], initializers=initializers
    )


@dataclass(frozen=True)
class _ScaleAndBias:
    """`result` is the normalized value * factor * scale + offset + bias; "" for none."""

    result: str
    nodes: list[Node]
    factor: float
    scale: str
    offset: float
    bias: str


def _fuse(graph: Workspace, stddev: StdDev, op_type: str) -> Patch | Refusal | None:
    x = stddev.variance.x
    endings = [
        e for y in results(graph, stddev.root.outputs[0]) if (e := _ending(graph, stddev, y))
    ]
    if not endings or graph.opset < 7:
        return None
    sizes = _normalized_sizes(graph, stddev, op_type)
    if isinstance(sizes, Refusal):
        return sizes
    if refusal := wrong_type(graph, x, op_type):
        return refusal

    # Take in as much as possible. With nothing private, the patch's refusal tells who reads what.
    fitting = [e for e in endings if all(_fits(graph, n, x, sizes) for n in (e.scale, e.bias) if n)]
    if not fitting:
        return Refusal(f'The scale or bias of "{endings[0].result}" is not of shape {[*sizes]}.')
    private = [e for e in fitting if is_private(graph, [*stddev.nodes, *e.nodes], e.result)]
    ending = private[-1] if private else fitting[0]

    inputs, initializers = [x], dict[str, Array]()
    parts = [("scale", ending.scale, ending.factor)]
    if ending.bias or ending.offset:
        parts.append(("bias", ending.bias, ending.offset or 1.0))
    for role, name, factor in parts:
        if name and factor == 1 and graph.shape(name) == sizes:
            inputs.append(name)
            continue
        values = graph.constant(name) if name else np.ones(())
        if values is None or math.prod(sizes) > max(MAX_NEW_SCALE, values.size):
            return Refusal(f"{op_type} needs a {role} of shape {[*sizes]}, which the model lacks.")
        values = values.reshape(values.shape[-len(sizes) :]).astype(np.float64) * factor
        inputs.append(graph.fresh(f"{ending.result}_{role}"))
        dtype = to_dtype(graph.elem_type(x) or 0)
        initializers[inputs[-1]] = np.broadcast_to(values, sizes).astype(dtype)
    epsilon = stddev.epsilon
    fused = Node(op_type, (*inputs,), (ending.result,), {"axis": -len(sizes), "epsilon": epsilon})
    nodes = _spelling(stddev, ending)
    reason = (
        f'{len(nodes)} nodes from "{x}" to "{ending.result}" compute {op_type} '
        f"over the last {[*sizes]} values with epsilon {epsilon:.6g}."
    )
    return Patch(
        reason,
        remove=nodes,
        add=[in_place_of(stddev.variance.squares, fused)],
        initializers=initializers,
    )


def _spelling(stddev: StdDev, ending: _ScaleAndBias) -> list[Node]:
    return list({node.id: node for node in (*stddev.nodes, *ending.nodes)}.values())


def _normalized_sizes(graph: Workspace, stddev: StdDev, op_type: str) -> tuple[int, ...] | Refusal:
    axes = _shared_axes(graph, stddev, op_type)
    if isinstance(axes, Refusal):
        return axes
    last = (graph.shape(stddev.variance.x) or ())[axes[0] :]
    sizes = tuple(size for size in last if isinstance(size, int) and size)
    if len(sizes) < len(axes):
        return Refusal(f"{op_type} needs fixed sizes, not {show_shape(last)}.")
    return sizes


def _shared_axes(graph: Workspace, stddev: StdDev, op_type: str) -> list[int] | Refusal:
    """The last axes of x, if the reductions are true means over just those."""
    variance = stddev.variance
    if not (shape := graph.shape(variance.x)):
        return Refusal(f'The rank of "{variance.x}" is unknown.')
    exponent = stddev.root.input(1)
    if exponent and len(graph.shape(exponent) or ()) > len(shape):
        return Refusal(f'"{exponent}" raises the rank of the result.')
    factor = stddev.radicand.terms[product(variance.value)]
    if variance.value != variance.squares.outputs[0] and not stddev.radicand.close(factor, 1):
        return Refusal(f'The variance "{variance.value}" is scaled by {factor:.6g}.')
    weights = [(variance.squares, variance.weight * factor)]
    weights += [(variance.mean, variance.centre)] if variance.mean else []
    reduced = []
    for node, weight in weights:
        if graph.attribute(node, "keepdims", 1) != 1:
            return Refusal(f"{node} has keepdims=0, so its result lines up with other axes.")
        if not (axes := reduced_axes(graph, node, len(shape))):
            return Refusal(f"{node} has no constant axes.")
        if axes != list(range(len(shape) - len(axes), len(shape))):
            return Refusal(f"{node} reduces the axes {axes}; {op_type} takes only the last ones.")
        summed = shape[axes[0] :] if node.op == "ReduceSum" else ()
        count = math.prod(size if isinstance(size, int) else math.nan for size in summed)
        if not stddev.radicand.close(weight * count, 1):
            return Refusal(f"{node} times {weight:.6g} is not the mean that {op_type} takes.")
        reduced.append(axes)
    if reduced[0] != reduced[-1]:
        return Refusal("The two means are over other axes.")
    return reduced[0]


def _ending(graph: Workspace, stddev: StdDev, result: str) -> _ScaleAndBias | None:
    x, mean, root = stddev.variance.x, stddev.variance.mean, stddev.root.outputs[0]
    means = mean.outputs[:1] if mean else ()
    if not (formula := read_formula(graph, result, x, root, *means)):
        return None
    main = next((term for term in formula.terms if (x, 1) in term), None)
    scales = [name for name, _ in main or () if name not in (x, root, *means)]
    if main is None or len(scales) > 1:
        return None
    factor = formula.terms[main]
    wanted = {stddev.normalized(x, *scales): factor}
    offset, bias = 0.0, ""
    if means:  # RMSNormalization has no bias.
        wanted[stddev.normalized(*means, *scales)] = -factor * stddev.variance.centre
        for term in formula.terms.keys() - wanted.keys():
            offset, bias = formula.terms[term], next((name for name, _ in term), "")
        if offset:
            wanted[product(bias) if bias else ONE] = offset
    if not formula.equals(wanted) or bias in (x, root, *means):
        return None
    return _ScaleAndBias(result, [*formula.nodes.values()], factor, "".join(scales), offset, bias)


def _fits(graph: Workspace, operand: str, x: str, sizes: tuple[int, ...]) -> bool:
    """Whether a scale or bias runs along the normalized axes alone."""
    shape = graph.shape(operand)
    if shape is None or graph.tensor(operand) is None:
        return shape == sizes
    full = (1,) * (len(graph.shape(x) or ()) - len(sizes)) + sizes
    pairs = zip(reversed(shape), reversed(full), strict=False)
    return len(shape) <= len(full) and all(size in (1, wanted) for size, wanted in pairs)
