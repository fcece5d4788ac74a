"""Says what is wrong with a layer whose error rounding does not explain."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from passlens.runtime.checking.quantized.forms import Operand, operands_of
from passlens.runtime.checking.quantized.layer_trial import LayerTrial
from passlens.runtime.checking.quantized.power import comparable, gain, power
from passlens.runtime.checking.quantized.skeleton import Grid
from passlens.runtime.checking.quantized.weight_faults import show_channels, weight_faults
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.naming import Names
from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.graph.wiring import Wiring

_LEFT = 0.1
"""A cause is named only if it leaves at most this share of the error's power."""


def diagnose(trial: LayerTrial) -> str:
    """The most specific cause that fits, as a sentence, or ""."""
    want, got = trial.results
    if want.shape != got.shape:
        return f"Its result has the shape {list(got.shape)}, not {list(want.shape)}."
    if not np.isfinite(got).all():
        return _overflow(trial)
    for find in (_misread, weight_faults, _changed_nodes, _result_pattern):
        if cause := next(find(trial), ""):
            return cause
    return ""


def hidden_fault(trial: LayerTrial) -> str:
    """A mistake that the parameters show, though its error alone could pass for noise."""
    causes = [_misread(trial), weight_faults(trial) if trial.error > 2 * trial.expected else ()]
    return next(chain(*causes), "")


def _overflow(trial: LayerTrial) -> str:
    want, got = trial.results
    lost = ~np.isfinite(got)
    dtype = trial.runs.stored[trial.partner].dtype
    return (
        f"{np.count_nonzero(lost):,} of its values are NaN or infinite in {dtype}, where the float "
        f"model has up to {np.abs(want[lost]).max():.3g}. Keep it in float32."
    )


def _misread(trial: LayerTrial) -> Iterator[str]:
    """A tensor that is dequantized with another scale or zero point than it was quantized with.

    A constant may have been folded in that way, so reading it as it was written must do better.
    """
    for node in trial.narrow.nodes:
        for operand in operands_of(node):
            if operand.scale and (grid := trial.runs.skeleton.grids.get(operand.data)):
                cause = next(_mismatches(trial.runs.skeleton.wiring, node, operand, grid), "")
                if cause and _error_if_read_right(trial, node, operand, grid) < trial.error:
                    yield cause


def _mismatches(wiring: Wiring, node: Node, operand: Operand, grid: Grid) -> Iterator[str]:
    scale, zero = map(wiring.stored, operand[1:])
    if not scale or (operand.zero_point and not zero):
        return
    for what, read, written in (
        ("scale", scale.array, grid.scale),
        ("zero point", zero.array if zero else np.zeros(1), grid.zero_point),
    ):
        if _differ(read, written):
            yield (
                f'{node} reads "{operand.data}" with the {what} {_show(read)}, but {grid.node} '
                f"wrote it with {_show(written)}."
            )
    axes = [it.attributes.get("axis", 1) for it in (node, grid.node)]
    if grid.scale.size > 1 and axes[0] != axes[1]:
        yield f"Wrong axis: {node} has {axes[0]}, but {grid.node} has {axes[1]}."


def _error_if_read_right(trial: LayerTrial, node: Node, operand: Operand, grid: Grid) -> float:
    layer, names = trial.narrow, Names(trial.narrow)
    scale, zero = names.fresh("scale"), names.fresh("zero_point")
    at = node.inputs.index(operand.scale, node.inputs.index(operand.data))
    inputs = [*node.inputs, ""] if node.op_type == "DequantizeLinear" else [*node.inputs]
    inputs[at] = scale
    if operand.zero_point or node.op_type == "DequantizeLinear":
        inputs[node.inputs.index(operand.zero_point, at) if operand.zero_point else 2] = zero
    if node.op_type == "DequantizeLinear":
        axis = {"axis": grid.node.attributes.get("axis", 1)} if grid.scale.size > 1 else {}
        node = replace(node, attributes={**node.attributes, **axis})
        del inputs[3:]
    nodes = tuple(replace(node, inputs=(*inputs,)) if n.id == node.id else n for n in layer.nodes)
    weights = {**layer.initializers, scale: Tensor.of(grid.scale), zero: Tensor.of(grid.zero_point)}
    mended = trial.runs.narrow.run(
        replace(layer, nodes=nodes, initializers=weights), trial.runs.stored
    )
    want, got = comparable(trial.raw_results[0], trial.runs.real(trial.partner, mended))
    return power(got - want)


def _differ(one: Array, other: Array) -> bool:
    one, other = (values.reshape(-1).astype(np.float64) for values in (one, other))
    return (1 not in (one.size, other.size) and one.size != other.size) or bool(
        (one != other).any()
    )


def _show(values: Array) -> str:
    return f"{float(values.item()):.4g}" if values.size == 1 else f"of {values.size:,} channels"


def _changed_nodes(trial: LayerTrial) -> Iterator[str]:
    """An attribute that differs, on a node that the quantizer left as it was."""
    ours, theirs = ({node.id: node for node in g.walk()} for g in (trial.wide, trial.narrow))
    if {node.op for node in ours.values()} - {node.op for node in theirs.values()} - {"Constant"}:
        return  # A node was fused away, which changes attributes for good reason.
    for change in trial.runs.diff.changes:
        if change.kind == "attribute" and change.before and change.before.id in ours:
            real = change.after and theirs.get(change.after.id)
            if real and real.op == change.before.op:
                yield f"{change}."


def _result_pattern(trial: LayerTrial) -> Iterator[str]:
    """What the result alone shows, where the weights cannot be compared."""
    want, got = trial.within_range, trial.results[1]
    error = power(got - want)
    allowed = _LEFT * error + 2 * trial.expected
    if allowed < error and power(got - (factor := gain(want, got)) * want) <= allowed:
        yield f"Its result is {factor:.3g} times what it should be, as from a wrong scale."
    if want.ndim < 2:
        return
    axis = trial.channel_axis % want.ndim
    wrong, others = trial.wrong_channels, tuple(at for at in range(want.ndim) if at != axis)
    if 0 < wrong.size <= want.shape[axis] // 4:
        rest = power(np.delete(got - want, wrong, axis))
        if rest <= allowed:
            yield f"The error is in {show_channels(wrong, want.shape[axis])} of its result."
    if want.size >= 8 * want.shape[axis]:
        if power(got - want - (got - want).mean(others, keepdims=True)) <= _LEFT * error:
            yield "Each channel of its result is off by a constant, as from a wrong bias."
        factors = (got * want).sum(others, keepdims=True)
        factors /= np.maximum(np.square(want).sum(others, keepdims=True), 1e-30)
        if power(got - factors * want) <= _LEFT * error:
            yield "Each channel of its result is off by a factor of its own, as from wrong scales."
