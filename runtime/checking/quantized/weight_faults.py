"""Compares a layer's quantized weights with the float ones, and tries the usual mistakes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from passlens.runtime.checking.comparer import is_float
from passlens.runtime.checking.quantized.forms import Operand, operands_of, packed_bits
from passlens.runtime.checking.quantized.layer_trial import LayerTrial
from passlens.runtime.checking.quantized.power import channel_power, gain, power
from passlens.runtime.graph.constants import weights_of
from passlens.runtime.graph.model import Graph, Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.wiring import Wiring
from passlens.runtime.wording import listed

_FITS = 0.3
"""Of a step squared: rounding errs by a twelfth on average, and by a quarter at most."""


@dataclass(frozen=True, eq=False)
class _Weight:
    """The scale and the zero point broadcast to `steps`."""

    name: str
    steps: Array
    scale: Array
    zero: Array

    @property
    def real(self) -> Array:
        return np.asarray((self.steps - self.zero) * self.scale)

    def fits(self, original: Array) -> bool:
        errors, steps = self.real - original, np.broadcast_to(self.scale, self.steps.shape)
        axis = next((at for at, size in enumerate(self.scale.shape) if size > 1), 0)
        by_channel = channel_power(errors, axis) <= _FITS * channel_power(steps, axis)
        return bool(by_channel.all()) and power(errors) <= 0.1 * power(original)


def weight_faults(trial: LayerTrial) -> Iterator[str]:
    """Yields nothing where the weights were changed on purpose, as by folding or smoothing."""
    wiring, constants = trial.runs.skeleton.wiring, weights_of(trial.wide).keys()
    may_be_folded = any(
        n.op in ("Mul", "Div") and constants & {*n.inputs} for n in trial.wide.nodes
    )
    for node in trial.narrow.nodes:
        for at, operand in enumerate(operands_of(node)):
            if weight := _stored_weight(wiring, trial, node, operand, is_bias=at == 2):
                originals = list(_originals(trial.wide, node, weight.steps.shape))
                if not any(map(weight.fits, originals)):
                    for original in originals:
                        yield from _mistakes(weight, original, node, may_be_folded)


def show_channels(channels: Array, count: int) -> str:
    if channels.size > 4:
        return f"{channels.size:,} of the {count:,} channels"
    return f"channel{'s' * (channels.size > 1)} {listed([str(at) for at in channels])}"


def _mistakes(weight: _Weight, original: Array, node: Node, may_be_folded: bool) -> Iterator[str]:
    """Where a constant factor `may_be_folded` into the weight, another scale is no mistake."""
    subject, shape = f'"{weight.name}"', weight.steps.shape
    axes = [at for at, size in enumerate(weight.scale.shape) if size > 1]
    if len(axes) == 1:
        for axis in (at for at, size in enumerate(shape) if size == shape[axes[0]]):
            scale, zero = (np.swapaxes(it, axes[0], axis) for it in (weight.scale, weight.zero))
            if replace(weight, scale=scale, zero=zero).fits(original):
                yield f"Wrong axis: the scales of {subject} belong to axis {axis}, not {axes[0]}."
    factor = gain(original, weight.real)
    if factor and not may_be_folded and replace(weight, scale=weight.scale / factor).fits(original):
        yield f"Wrong scale: that of {subject} is {factor:.3g} times what the float weights need."
    with np.errstate(all="ignore"):
        offsets = np.nan_to_num(weight.steps - original / weight.scale - weight.zero)
    if (shift := round(float(np.median(offsets)))) and (
        replace(weight, zero=weight.zero + shift).fits(original)
    ):
        way = "low" if shift > 0 else "high"
        yield f"Wrong zero point: that of {subject} is too {way} by {abs(shift)}."
    if packed_bits(node) == 4 and shape[-1] % 2 == 0:
        swapped = weight.steps.reshape(*shape[:-1], -1, 2)[..., ::-1].reshape(shape)
        if replace(weight, steps=swapped).fits(original):
            yield f"Wrong packing: the two halves of each byte of {subject} are swapped."
    if (
        len(shape) == 2
        and shape[0] == shape[1]
        and (weight.fits(original.T) or replace(weight, steps=weight.steps.T).fits(original))
    ):
        yield f"Wrong layout: {subject} is transposed."
    if axes and weight.steps.size >= 4 * shape[axes[0]]:
        yield from _channel_mistakes(weight, original, offsets, axes[0])


def _channel_mistakes(weight: _Weight, original: Array, offsets: Array, axis: int) -> Iterator[str]:
    others = tuple(at for at in range(original.ndim) if at != axis)
    count = original.shape[axis]
    rounding = channel_power(np.broadcast_to(weight.scale, original.shape), axis)
    wrong = np.flatnonzero(channel_power(weight.real - original, axis) > _FITS * rounding)
    where = f'{show_channels(wrong, count)} of "{weight.name}"'
    shifts = np.rint(np.median(offsets, others, keepdims=True))
    if wrong.size and replace(weight, zero=weight.zero + shifts).fits(original):
        yield f"Wrong zero point in {where}."
    factors = (weight.real * original).sum(others, keepdims=True)
    factors /= np.maximum(power(original) * 1e-20, np.square(original).sum(others, keepdims=True))
    rescaled = replace(weight, scale=weight.scale / np.where(factors == 0, 1, factors))
    # A factor in nearly every channel may as well be a normalization that was folded in.
    is_reordered = np.allclose(np.sort(rescaled.scale, None), np.sort(weight.scale, None), 0.02, 0)
    if wrong.size and rescaled.fits(original):
        if wrong.size <= count // 2:
            yield f"Wrong scale in {where}."
        elif is_reordered:
            yield f'Wrong order: the scales of "{weight.name}" belong to other channels.'


def _originals(layer: Graph, quantized: Node, shape: tuple[int, ...]) -> Iterator[Array]:
    """The float layer's weights, laid out as `quantized` has them, with normalizations folded."""
    floats = {name: it.array for name, it in weights_of(layer).items() if is_float(it.array.dtype)}
    by_rows = quantized.op_type == "MatMulNBits" or quantized.attributes.get("transB", 0)
    for node in layer.nodes:
        for values in (floats[name].astype("f") for name in node.inputs if name in floats):
            norms = (n for n in layer.nodes if n.op == "BatchNormalization")
            norm = next((n for n in norms if n.inputs[0] == node.outputs[0]), None)
            if node.op == "Conv" and norm and {*norm.inputs[1:]} <= floats.keys():
                variance = floats[norm.inputs[4]] + norm.attributes.get("epsilon", 1e-5)
                values = (values.T * floats[norm.inputs[1]] / np.sqrt(variance)).T
            if values.ndim == 2 and values.shape[0] != values.shape[1]:
                values = values if values.shape == shape else values.T
            elif values.ndim == 2 and quantized.op_type != "DequantizeLinear":
                was_by_rows = node.op == "Transpose" or node.attributes.get("transB", 0)
                values = values.T if bool(by_rows) != bool(was_by_rows) else values
            if values.shape == shape:
                yield values


def _stored_weight(
    wiring: Wiring, trial: LayerTrial, node: Node, operand: Operand, is_bias: bool
) -> _Weight | None:
    name = operand.data
    if (reader := wiring.producer(name)) and reader.op == "Gather":
        name = reader.inputs[0]  # A table whose rows are dequantized once they are chosen.
    scale_name = operand.scale
    if node.op_type in ("MatMulInteger", "ConvInteger"):
        scale_name = _scale_of_sums(wiring, trial)
    steps, scale, zero = map(wiring.stored, (name, scale_name, operand.zero_point))
    if is_bias or not steps or not scale or (operand.zero_point and not zero):
        return None
    scales = scale.array.astype(np.float32)
    try:
        if node.op_type == "MatMulNBits":
            return _blocked(name, node, steps.array, scales, zero.array if zero else None)
        if packed_bits(node) and steps.array.dtype == np.uint8:
            return None
        values = steps.array.astype(np.float32)
        zeros = zero.array.astype(np.float32) if zero else np.zeros(1, np.float32)
        return _Weight(name, values, _spread(scales, values, node), _spread(zeros, values, node))
    except (ValueError, IndexError):
        return None  # Its parameters have a layout that is not known here.


def _scale_of_sums(wiring: Wiring, trial: LayerTrial) -> str:
    """The constant that is multiplied by the input's scale, after an integer product."""
    for node in (node for node in trial.narrow.nodes if node.op == "Mul"):
        sources = [wiring.producer(name) for name in node.inputs]
        if any(source and source.op_type == "DynamicQuantizeLinear" for source in sources):
            return next((name for name in node.inputs if wiring.stored(name)), "")
    return ""


def _spread(parameter: Array, steps: Array, node: Node) -> Array:
    if parameter.size == 1:
        return parameter.reshape([1] * steps.ndim)
    if node.op_type == "DequantizeLinear":
        axis = node.attributes.get("axis", 1)
    elif node.op_type == "GatherBlockQuantized":
        axis = node.attributes.get("quantize_axis", 1)
    else:
        axis = 0 if "Conv" in node.op_type or node.attributes.get("transB") else -1
    if block := node.attributes.get("block_size"):
        spread = parameter.take(np.arange(steps.shape[axis]) // block, axis)
        return np.broadcast_to(spread, steps.shape)
    shape = [1] * steps.ndim
    shape[axis] = steps.shape[axis]
    return parameter.reshape(shape)


def _blocked(name: str, node: Node, packed: Array, scales: Array, zeros: Array | None) -> _Weight:
    """MatMulNBits' weight, with a row for each column of the result."""
    rows, width, bits = node.attributes["N"], node.attributes["K"], packed_bits(node)
    blocks = np.arange(width) // node.attributes["block_size"]

    def unpacked(values: Array) -> Array:
        if values.dtype == np.uint8:
            values = values.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype="B") & (2**bits - 1)
        return values.reshape(rows, -1).astype(np.float32)

    zero = np.full((1, 1), 2 ** (bits - 1), "f") if zeros is None else unpacked(zeros)[:, blocks]
    return _Weight(name, unpacked(packed)[:, :width], scales.reshape(rows, -1)[:, blocks], zero)
