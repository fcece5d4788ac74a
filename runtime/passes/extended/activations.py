"""Fusing activation functions that exporters decompose into arithmetic."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.passes.extended.clip import bounds_of
from passlens.runtime.passes.extended.formula import (
    ONE,
    Formula,
    product,
    read_formula,
    results,
    sources,
)
from passlens.runtime.passes.operands import in_place_of, is_private, wrong_type
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace


@rule(op("Erf", "argument"))
def fuse_gelu(match: Match) -> Patch | Refusal | None:
    """`x * (1 + erf(x / sqrt(2))) / 2`, in any order, is Gelu."""
    return _gelu(match.graph, match.root)


@rule(op("Tanh", "argument"))
def fuse_gelu_tanh(match: Match) -> Patch | Refusal | None:
    """`x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2` is Gelu's tanh approximation."""
    return _gelu(match.graph, match.root)


@rule(op("Clip"))
def fuse_hard_sigmoid(match: Match) -> Patch | Refusal | None:
    """`clip(x + 3, 0, 6) / 6` is HardSigmoid, as is any other line clipped and scaled to [0, 1].

    Where `x` multiplies it, as in HardSwish, that one Mul stays.
    """
    graph, clip = match.graph, match.root
    bounds = bounds_of(graph, clip)
    if not bounds or bounds[0] != 0 or not 0 < (top := bounds[1]) < 1e4 or graph.opset < 7:
        return None
    gate = clip.outputs[0]
    for x in reversed([*sources(graph, clip.inputs[0])]):
        line = read_formula(graph, clip.inputs[0], x)
        if not line or not line.has_form({product(x): 1, ONE: 1}):
            continue
        slope = {"alpha": line.terms[product(x)] / top, "beta": line.terms[ONE] / top}
        for y in [*reversed(results(graph, gate)), gate]:
            tail = read_formula(graph, y, x, gate)
            if not tail:
                continue
            if tail.equals({product(gate): 1 / top}):
                new = [Node("HardSigmoid", (x,), (y,), slope)]
            elif tail.equals({product(x, gate): 1 / top}):
                unit = graph.fresh(f"{y}_gate")
                new = [Node("HardSigmoid", (x,), (unit,), slope), Node("Mul", (x, unit), (y,))]
            else:
                continue
            nodes = [*line.nodes.values(), clip, *tail.nodes.values()]
            if not is_private(graph, nodes, y):
                continue
            if refusal := wrong_type(graph, x, "HardSigmoid"):
                return refusal
            new[0] = in_place_of(clip, new[0])
            reason = (
                f'{len(nodes)} nodes around {clip} compute HardSigmoid of "{x}" '
                f"with alpha {slope['alpha']:.6g} and beta {slope['beta']:.6g}."
            )
            return Patch(reason, remove=nodes, add=new)
    return None


@rule(op("Mul", "x", op("HardSigmoid", "x", as_="gate")))
def fuse_hard_swish(match: Match) -> Patch | Refusal | None:
    """`x * HardSigmoid(x)` is HardSwish, if the slope is 1/6 and the offset 1/2."""
    graph, gate, x = match.graph, match["gate"], match.value("x")
    alpha, beta = graph.attribute(gate, "alpha"), graph.attribute(gate, "beta")
    if not math.isclose(alpha, 1 / 6, rel_tol=1e-5) or beta != 0.5:
        return Refusal(f"{gate} has alpha {alpha:.6g} and beta {beta:.6g}, not 1/6 and 1/2.")
    fused = in_place_of(gate, Node("HardSwish", (x,), match.root.outputs))
    reason = f'{gate} and {match.root} compute HardSwish of "{x}".'
    return wrong_type(graph, x, "HardSwish") or Patch(
        reason, remove=[gate, match.root], add=[fused]
    )


def ends_gelu(graph: Workspace, node: Node) -> bool:
    """Whether `node` is the last of a Gelu, which merging it with what follows would hide."""
    gates = (graph.producer(name) for name in sources(graph, node.outputs[0]))
    patches = (_gelu(graph, gate) for gate in gates if gate and gate.op in ("Erf", "Tanh"))
    return any(isinstance(patch, Patch) and node in patch.remove for patch in patches)


def _gelu(graph: Workspace, curve: Node) -> Patch | Refusal | None:
    (argument,), (gate,) = curve.inputs, curve.outputs
    near_miss, doubled = None, None
    for x in sources(graph, argument):
        wanted = {product(x): math.sqrt(0.5)}
        attributes: Mapping[str, Any] = {}
        if curve.op == "Tanh":
            slope = math.sqrt(2 / math.pi)
            wanted = {product(x): slope, product(x, x, x): 0.044715 * slope}
            attributes = {"approximate": "tanh"}
        head = read_formula(graph, argument, x)
        if not head or not head.has_form(wanted):
            continue
        halves = {product(x): 0.5, product(x, gate): 0.5}
        for y in results(graph, gate):
            tail = read_formula(graph, y, x, gate)
            if not tail or not tail.has_form(halves):
                continue
            if not head.equals(wanted):
                return Refusal(f"{curve} takes {head}, where Gelu has {Formula(wanted)}.")
            is_doubled = tail.equals(dict.fromkeys(halves, 1.0))
            if not is_doubled and not tail.equals(halves):
                near_miss = Refusal(f'"{y}" is {tail}, where Gelu has 0.5 for both factors.')
                continue
            nodes = [*head.nodes.values(), curve, *tail.nodes.values()]
            fused = in_place_of(curve, Node("Gelu", (x,), (y,), attributes))
            form = "the tanh form of Gelu" if attributes else "Gelu"
            reason = f'{len(nodes)} nodes around {curve} compute {form} of "{x}".'
            if refusal := wrong_type(graph, x, "Gelu"):
                return refusal
            if not is_doubled:
                return Patch(reason, remove=nodes, add=[fused])
            doubled = doubled or (reason, nodes, fused)
    return near_miss or (doubled and _twice(graph, *doubled))


def _twice(graph: Workspace, reason: str, nodes: list[Node], gelu: Node) -> Patch:
    """For a Gelu whose 0.5 an earlier run has moved into the next weights."""
    (result,), dtype = gelu.outputs, to_dtype(graph.elem_type(gelu.inputs[0]) or 0)
    half, two = graph.fresh(f"{result}_half"), graph.fresh(f"{result}_factor")
    return Patch(
        f"{reason} They lack its 0.5, so the result is doubled.",
        remove=nodes,
        add=[replace(gelu, outputs=(half,)), Node("Mul", (half, two), (result,))],
        initializers={two: np.array(2, dtype)},
    )
