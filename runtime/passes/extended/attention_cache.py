"""Letting Attention append the new keys and values to a cache."""

from __future__ import annotations

from dataclasses import replace

from passlens.runtime.graph.model import Node
from passlens.runtime.passes.operands import same_dims
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_names, show_shape
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

KEYS = op("Concat", "past_key", "k", as_="keys")
VALUES = op("Concat", "past_value", "v", as_="values")


@rule(op("Attention", "q", KEYS, VALUES, ...))
def absorb_cache(match: Match) -> Patch | Refusal | None:
    """Given the past keys and values, Attention appends the new ones and returns them all.

    There must be one new key for each query, since onnxruntime fails on none. The past may be
    empty.
    """
    graph, attention, joins = match.graph, match.root, [match["keys"], match["values"]]
    if any(attention.inputs[4:]) or any(attention.outputs[1:]) or joins[0] is joins[1]:
        return None
    q, k, v, *past = map(match.value, ("q", "k", "v", "past_key", "past_value"))
    shapes = [graph.shape(name) or () for name in (q, k, v, *past)]
    if any(len(shape) != 4 for shape in shapes):
        return None
    if any(graph.attribute(join, "axis") not in (2, -2) for join in joins):
        return None
    windows = (graph.attribute(attention, f"{side}_window_size", -1) for side in ("left", "right"))
    if graph.attribute(attention, "is_causal") or max(windows) >= 0:
        return Refusal(f"With a past, {attention} would count its queries from the end of that.")
    for name, new, old in zip((k, v), shapes[1:3], shapes[3:], strict=True):
        if not same_dims(new[2:3], shapes[0][2:3]):
            return Refusal(f'"{name}" {show_shape(new)} may not have one row for each query.')
        # Concat lets an empty past have any shape, and Attention does not.
        if not same_dims((*old[:2], old[3]), (*new[:2], new[3])):
            return Refusal(f'The past {show_shape(old)} may not fit "{name}" {show_shape(new)}.')
    presents = [join.outputs[0] for join in joins]
    if reader := _needed_earlier(graph, presents, attention, joins):
        return Refusal(f"{reader} reads the joined cache, and {attention} needs its result.")
    fused = replace(
        attention,
        inputs=(q, k, v, attention.input(3), *past),
        outputs=(attention.outputs[0], *presents),
    )
    reason = f"{attention} appends to {show_names(past)} itself, and gives {show_names(presents)}."
    return Patch(reason, remove=joins, add=[fused])


def _needed_earlier(
    graph: Workspace, presents: list[str], attention: Node, joins: list[Node]
) -> Node | None:
    """A node that the fused Attention would both wait for and feed."""
    inputs = {attention.inputs[0], attention.input(3), *(n for j in joins for n in j.inputs)} - {""}
    seen = {attention.id}
    for present in presents:
        if present in inputs:
            return attention
        for reader in graph.consumers(present):
            pending = [reader]
            while pending:
                if (node := pending.pop()).id in seen:
                    continue
                if not inputs.isdisjoint(node.outputs):
                    return reader
                seen.add(node.id)
                pending += (later for name in node.outputs for later in graph.consumers(name))
    return None
