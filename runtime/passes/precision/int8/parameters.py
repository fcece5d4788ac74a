"""Chooses how each weight and its layers are quantized, and says why."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from onnx import TensorProto

from passlens.runtime.checking.accuracy import decibels
from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.graph.value_types import elem_name
from passlens.runtime.passes.precision.histogram import Distribution
from passlens.runtime.passes.precision.int8.ranges import Range, span
from passlens.runtime.passes.precision.int8.rounding import LARGEST, round_rows
from passlens.runtime.passes.precision.int8.smoothing import Smoothing
from passlens.runtime.passes.precision.int8.statistics import ChannelStatistics
from passlens.runtime.passes.precision.weights import Use, Weight

Form: TypeAlias = Literal["static", "dynamic", "table", "weight only"]

_SMALLEST_TABLE = 1024
_NARROWEST_TABLE = 8
_LONGEST_SUM = 2**17
"""A sum of more products may overflow int32."""
_LARGEST_BIAS = 2**28


@dataclass(eq=False)
class Int8Weight:
    """One weight, and all that is chosen for the nodes that read it."""

    weight: Weight
    forms: dict[Use, Form]
    why: str = ""
    """Why only the weight is quantized, if so."""
    seen: ChannelStatistics | None = None
    """The inputs of all its products."""
    inputs: Distribution = field(default_factory=Distribution)
    """The same, after any smoothing."""
    smoothing: Smoothing | None = None
    input_ranges: dict[Use, Range] = field(default_factory=dict)
    values: Tensor = field(init=False)
    """In the shape of the float weight."""
    scales: Array = field(init=False)
    sqnr: float = field(init=False)
    drift: Array | float = 0.0
    """What rounding the weight adds to each output channel, on average."""

    @property
    def axis(self) -> int:
        return self.weight.uses[0].channel_axis

    @property
    def is_convolution(self) -> bool:
        return self.weight.uses[0].node.op == "Conv"

    @property
    def nbytes(self) -> int:
        """Of the weight and what comes with it: scales, zero points, factors and bias scales."""
        forms, channels = self.forms.values(), len(self.scales)
        zeros = channels * ("static" in forms)
        factors = self.smoothing.factors.nbytes if self.smoothing else 0
        biases = sum(
            bool(use.node.input(2)) or bool(np.any(self.drift)) for use in self.input_ranges
        )
        return self.values.nbytes + 4 * channels * (1 + biases) + zeros + factors

    @property
    def products(self) -> list[Use]:
        return [use for use, form in self.forms.items() if form in ("static", "dynamic")]

    @property
    def factors(self) -> Array:
        """Those of the smoothing, in a shape that multiplies `blocks`."""
        if not self.smoothing:
            return np.ones(1, np.float32)
        return self.smoothing.factors.reshape(self._groups, 1, 1, -1)

    def blocks(self) -> Array:
        """As [groups, outputs, taps, channels]: onnxruntime sums the last two in that order."""
        array = np.moveaxis(np.moveaxis(self.weight.tensor.array, self.axis, 0), 1, -1)
        return array.reshape(self._groups, len(array) // self._groups, -1, array.shape[-1])

    def round(self) -> None:
        blocks, shape = self.blocks(), self.weight.tensor.shape
        groups, outputs, taps, channels = blocks.shape
        factors = self.smoothing.factors if self.smoothing else None
        power = None
        if self.seen and groups == 1:
            power = np.tile(
                self.seen.power / np.square(self.factors.reshape(-1), dtype=float), taps
            )
        if self.is_convolution:  # A matrix may be huge, so it is smoothed part by part instead.
            blocks, factors = blocks * self.factors, None
        is_depthwise = groups > 1 and outputs == channels == 1  # Its kernels sum in 32 bits.
        rounded = round_rows(
            blocks.reshape(groups * outputs, -1),
            paired=bool(self.products) and not is_depthwise,
            factors=factors,
            power=power,
            least_scales=self._least_scales(),
        )
        others = [size for axis, size in enumerate(shape) if axis != self.axis]
        values = rounded.values.reshape(-1, *others[1:], others[0])
        values = np.moveaxis(np.moveaxis(values, -1, 1), 0, self.axis)
        self.values, self.scales = Tensor.of(np.ascontiguousarray(values)), rounded.scales
        self.sqnr = decibels(rounded.signal, rounded.noise)
        if self.seen and self.is_convolution and len(self.forms) == 1:
            errors = (rounded.values * self.scales[:, None]).reshape(blocks.shape) - blocks
            means = self.seen.mean.reshape(groups, 1, 1, -1) / self.factors
            self.drift = (errors * means).sum((2, 3)).reshape(-1)

    @property
    def _groups(self) -> int:
        return self.weight.uses[0].node.attributes.get("group", 1) if self.is_convolution else 1

    def _least_scales(self) -> Array | None:
        """A bias is int32 with the product of two scales, so tiny weights would overflow it."""
        floors = [
            np.abs(bias) / (chosen.scale * _LARGEST_BIAS)
            for use, chosen in self.input_ranges.items()
            if (bias := bias_of(use)) is not None
        ]
        return np.max(floors, 0) if floors else None

    def reason(self, use: Use, result: Range | None) -> str:
        form, sentences = self.forms[use], []
        unit = "row" if form == "table" else "channel"
        limit = float(self.scales.max()) * LARGEST
        sentences.append(
            f"The weight is int8 within {span(-limit, limit)}, with a scale for each of its "
            f"{len(self.scales):,} {unit}s, from {self.scales.min():.3g} to "
            f"{self.scales.max():.3g} ({self.sqnr:.0f} dB)."
        )
        if len(self.forms) > 1:
            sentences.append(f"It is stored once for its {len(self.forms)} readers.")
        if self.smoothing and form != "table":
            sentences.append(
                f"Smoothing at strength {self.smoothing.strength:.1f} moves the input's outliers "
                f"into it, which gains about {self.smoothing.gain:.1f} dB."
            )
        if form == "static":
            sentences.append(f"The input {self.input_ranges[use]}.")
            if result:
                sentences.append(f"The result {result}.")
            elif self.is_convolution:
                sentences.append("Its result stays in float, so no integer kernel computes it.")
        elif form == "dynamic":
            seen = f"ranged over {span(self.inputs.low, self.inputs.high)}, and "
            sentences.append(
                f"The input {seen * bool(self.seen)}is uint8 with a scale that each run finds anew."
            )
        elif form == "weight only":
            sentences.append(f"The arithmetic stays in float: {self.why}.")
        return " ".join(sentences)


def bias_of(use: Use) -> Array | None:
    """The constant that the node adds to each output channel, if it has one."""
    bias = use.graph.constant(use.node.input(2))
    if bias is None or bias.size != (bias.shape or (1,))[-1]:
        return None
    beta = use.node.attributes.get("beta", 1.0)
    return np.broadcast_to(bias.reshape(-1) * np.float64(beta), use.shape[use.channel_axis])


def obstacle(weight: Weight) -> str:
    """Why the weight stays in float, if it must."""
    tensor, ops = weight.tensor, {use.node.op for use in weight.uses}
    producers = (use.graph.producer(use.node.inputs[0]) for use in weight.uses)
    if tensor.elem_type not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        return f"Its weight is {elem_name(tensor.elem_type)}, not float32 or float16."
    if recurrent := ops & {"LSTM", "GRU", "RNN"}:
        return f"Standard ONNX has no integer form of {recurrent.pop()}."
    if weight.stranger:
        return f"Its weight is also read by {weight.stranger}, and would be stored twice."
    if any(node and node.op == "DequantizeLinear" for node in producers):
        return "Its input is already quantized, and whoever did that left this weight in float."
    if ops == {"Gather"} and tensor.size < _SMALLEST_TABLE:
        return f"Its table has only {tensor.size:,} values, too few to be worth any error."
    if ops == {"Gather"} and tensor.shape[-1] < _NARROWEST_TABLE:
        return "Its table's rows are so short that their scales would take what is saved."
    if not np.isfinite([tensor.array.min(), tensor.array.max()]).all():
        return "Its weight holds infinity or NaN, which no scale covers."
    return ""


def choose_forms(weight: Weight, activations: str, calibrated: bool) -> Int8Weight:
    """Convolutions are static, because only that form has fast kernels. Matrix products are
    dynamic, because a range for each run clips nothing and their results stay in float."""
    forms: dict[Use, Form] = {}
    whys = [_why_only_the_weight(use, weight, activations, calibrated) for use in weight.uses]
    why = next(filter(None, whys), "")
    for use in weight.uses:
        form: Form = "static" if _wants_ranges(use, activations) else "dynamic"
        forms[use] = "weight only" if why else "table" if use.node.op == "Gather" else form
    return Int8Weight(weight, forms, why)


def _wants_ranges(use: Use, activations: str) -> bool:
    return use.node.op == "Conv" or activations == "static"


def _why_only_the_weight(use: Use, weight: Weight, activations: str, calibrated: bool) -> str:
    node, first, shape = use.node, weight.uses[0], weight.tensor.shape
    attributes = node.attributes
    groups = {other.node.attributes.get("group", 1) for other in weight.uses}
    kinds = {other.node.op == "Conv" for other in weight.uses}
    if use.channel_axis != first.channel_axis or len(groups) > 1 or len(kinds) > 1:
        return "the nodes that share the weight read it in different ways"
    if node.op == "Gather":
        is_lookup = len(shape) == 2 and attributes.get("axis", 0) in (0, -2)
        return "" if is_lookup else "it does not look up rows of a matrix"
    if node.op not in ("Conv", "MatMul", "Gemm"):
        return f"onnxruntime has no integer kernel for {node.op}"
    if node.op != "Conv" and (use.position != 1 or len(shape) != 2):
        return "the integer kernels want a matrix as the second operand"
    if attributes.get("transA", 0) or attributes.get("alpha", 1.0) != 1:
        return "it scales or transposes its input"
    if (bias := bias_of(use)) is None and node.input(2):
        return "its bias is not one constant for each channel"
    if weight.tensor.size // shape[use.channel_axis] > _LONGEST_SUM:
        return "its sums are so long that they could overflow int32"
    if node.op == "Conv" and activations == "dynamic":
        return "a convolution is fast only with static ranges"
    if not _wants_ranges(use, activations):
        return ""
    if bias is not None and not np.isfinite(bias).all():
        return "its bias holds infinity or NaN, which no scale covers"
    if use.graph.scope:
        return "it needs static ranges, which are not measured inside subgraphs"
    if weight.tensor.elem_type != TensorProto.FLOAT:
        return "it needs static ranges, whose integer kernels take float32"
    return "" if calibrated else "it needs static ranges, which come from calibration samples"
