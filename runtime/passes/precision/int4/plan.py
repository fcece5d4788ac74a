"""Calibrates a model for int4, and writes the form that onnxruntime turns into MatMulNBits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from onnx import TensorProto

from passlens.runtime.checking.accuracy import decibels
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.graph.value_types import elem_name
from passlens.runtime.passes.driver import Pass
from passlens.runtime.passes.precision.calibration import Calibration
from passlens.runtime.passes.precision.histogram import Distribution, Histogram
from passlens.runtime.passes.precision.int4.moments import Moments
from passlens.runtime.passes.precision.int4.rounding import (
    BLOCK,
    LARGEST,
    Blocks,
    compensate,
    result_power,
    round_to_nearest,
)
from passlens.runtime.passes.precision.int8.plan import Int8Plan
from passlens.runtime.passes.precision.records import Layer
from passlens.runtime.passes.precision.scheme import Scheme
from passlens.runtime.passes.precision.settings import QuantizeSettings
from passlens.runtime.passes.precision.weights import Use, Weight, find_weights
from passlens.runtime.passes.rule import graph_rule
from passlens.runtime.passes.stage import Stage
from passlens.runtime.rewriting.known_graph import KnownGraph
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace
from passlens.runtime.wording import counted

_SUMMARY = f"Stores the weights of matrix products in 4 bits, in blocks of {BLOCK}."
_FEWEST_INPUTS = 16
_SHOWN_WEIGHTS = 2**20


@dataclass(frozen=True, eq=False)
class Int4Weight:
    weight: Weight
    stored: tuple[Tensor, Tensor, Tensor]
    """The steps as [inputs, outputs], the scales and the zero points."""
    reason: str

    @property
    def is_transposed(self) -> bool:
        """Whether the float weight lies as [outputs, inputs]."""
        return self.weight.uses[0].channel_axis == 0


class Int4Plan:
    """Gather cannot read 4 bits, so embedding tables, and what is tied to them, become int8."""

    def __init__(self, model: Model, calibration: Calibration, settings: QuantizeSettings) -> None:
        self._tables = Int8Plan(model, calibration, settings, only=_is_table)
        weights = [weight for weight in find_weights(Workspace(model)) if not _is_table(weight)]
        obstacles = {weight: why for weight in weights if (why := _obstacle(weight))}
        able = [weight for weight in weights if weight not in obstacles]
        seen = {} if calibration.generated else _observe(model, calibration, able)
        self._chosen: dict[Layer, Int4Weight] = {}
        for weight in calibration.each(able, "Rounding the weights"):
            layer, chosen = _rounded(weight, seen.pop(weight, None))
            self._chosen[layer] = chosen
        order = {node.id: at for at, node in enumerate(model.graph.walk())}
        layers = [*self._tables.layers, *self._chosen]
        layers += (_layer(weight, reason=why) for weight, why in obstacles.items())
        self.layers = sorted(layers, key=lambda layer: order[layer.nodes[0].id])

    def alone(self, graph: KnownGraph, layer: Layer) -> Patch:
        if not (chosen := self._chosen.get(layer)):
            return self._tables.alone(graph, layer)
        uses = [use for use in chosen.weight.uses if use.graph.scope == graph.scope]
        return _patch(graph, chosen, uses)

    def stages(self, chosen: Sequence[Layer]) -> Sequence[Stage]:
        weights = [self._chosen[layer] for layer in chosen if layer in self._chosen]

        def quantize_int4(graph: Workspace) -> Iterator[Patch]:
            """A blocked DequantizeLinear before a product is one integer kernel to a runtime."""
            for it in weights:
                first, *others = it.weight.uses
                if not others and first.graph.scope == graph.scope:
                    yield _patch(graph, it, [first])
                elif others and it.weight.home.scope == graph.scope:
                    yield _shared_patch(graph, it)

        tables = self._tables.stages([layer for layer in chosen if layer not in self._chosen])
        return [Pass("quantize_int4", "none", _SUMMARY, (graph_rule(quantize_int4),)), *tables]


def _is_table(weight: Weight) -> bool:
    return any(use.node.op == "Gather" for use in weight.uses)


def _obstacle(weight: Weight) -> str:
    """Why the weight stays in float, if it must."""
    tensor, use = weight.tensor, weight.uses[0]
    if other := next((u.node for u in weight.uses if u.node.op not in ("MatMul", "Gemm")), None):
        hint = " int8 suits it." if other.op == "Conv" else ""
        return f"Runtimes have 4-bit kernels for matrix products, and none for {other.op}.{hint}"
    if tensor.elem_type not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        kind = elem_name(tensor.elem_type)
        return f"Its weight is {kind}, and int4 is made from float32 or float16."
    if len(tensor.shape) != 2 or any(use.position != 1 for use in weight.uses):
        return "The 4-bit kernels take one matrix of weights, as the second factor."
    if weight.stranger:
        return f"Its weight is also read by {weight.stranger}, and would be stored twice."
    if (inputs := tensor.shape[1 - use.channel_axis]) < _FEWEST_INPUTS:
        return f"It has only {counted(inputs, 'input')}, too few to share a scale."
    if not np.isfinite([tensor.array.min(), tensor.array.max()]).all():
        return "Its weight holds infinity or NaN, which no scale covers."
    return ""


@dataclass(frozen=True, eq=False)
class _Inputs:
    moments: Moments
    values: Distribution


def _observe(
    model: Model, calibration: Calibration, weights: Sequence[Weight]
) -> dict[Weight, _Inputs]:
    """Layers that read the same values share their statistics. Subgraphs cannot be observed."""
    shared: dict[tuple[tuple[str, bool], ...], _Inputs] = {}
    found = {}
    for weight in weights:
        axis = weight.uses[0].channel_axis
        reads = tuple(
            (use.node.inputs[0], bool(use.node.attributes.get("transA")))
            for use in weight.uses
            if use.channel_axis == axis and use.graph.home(use.node.inputs[0]) is use.graph.root
        )
        if reads and reads not in shared:
            shared[reads] = _Inputs(Moments(weight.tensor.shape[1 - axis]), Distribution())
        if reads:
            found[weight] = shared[reads]
    for values in calibration.observe(model, (name for reads in shared for name, _ in reads)):
        for reads, inputs in shared.items():
            for x in (values[name].T if flip else values[name] for name, flip in reads):
                inputs.moments.add(x.reshape(-1, x.shape[-1]))
                inputs.values.add(x)
    return found


def _rounded(weight: Weight, seen: _Inputs | None) -> tuple[Layer, Int4Weight]:
    values = weight.tensor.array.T if weight.uses[0].channel_axis == 0 else weight.tensor.array
    moments = seen.moments if seen and seen.moments.usable else None
    blocks = nearest = round_to_nearest(values, moments)
    signal = result_power(values, moments)

    def sqnr(of: Blocks) -> str:
        return f"{decibels(signal, result_power(of.real() - values, moments)):.1f} dB"

    low, high = float(values.min()), float(values.max())
    reason = (
        f"Its weights run from {low:.3g} to {high:.3g}. Each block of {BLOCK} gets 16 levels, "
        f"with scales up to {float(blocks.scales.max()):.3g}. "
    )
    if moments:
        blocks = compensate(values, nearest, moments)
        reason += (
            "Other weights make up for each rounding error, which takes its result from "
            f"{sqnr(nearest)} to {sqnr(blocks)} on the {counted(moments.rows, 'row')} calibrated."
        )
    else:
        reason += f"Its input was not seen, so each is rounded to the nearest, to {sqnr(nearest)}."
    if len(weight.uses) > 1:
        reason += (
            f" It is stored once for its {len(weight.uses)} readers, so onnxruntime expands it at "
            "each run: that saves bytes and no time."
        )
    if values.dtype == np.float16:
        reason += " onnxruntime 1.32 gives zeros for it at its extended level: use the default."
    stored = (
        Tensor.of(blocks.steps.view(ml_dtypes.uint4)),
        Tensor.of(blocks.scales),
        Tensor.of(blocks.zero_points.view(ml_dtypes.uint4)),
    )
    layer = replace(
        _layer(weight, reason),
        quantized_bytes=sum(tensor.nbytes for tensor in stored),
        method="int4, compensated" if moments else "int4",
        weight=Histogram.of(values[:: max(values.size // _SHOWN_WEIGHTS, 1)], _reach(blocks)),
        activation=seen.values.histogram() if seen and not seen.values.is_empty else None,
    )
    return layer, Int4Weight(weight, stored, reason)


def _reach(blocks: Blocks) -> tuple[float, float]:
    zeros: Array = blocks.zero_points.astype(np.float32)
    return -float((zeros * blocks.scales).max()), float(((LARGEST - zeros) * blocks.scales).max())


def _layer(weight: Weight, reason: str) -> Layer:
    nodes, size = tuple(use.node for use in weight.uses), weight.tensor.nbytes
    return Layer(nodes, size, size, reason=reason, scope=weight.uses[0].graph.scope)


def _dequantize(
    graph: KnownGraph, chosen: Int4Weight, result: str
) -> tuple[Node, dict[str, Tensor]]:
    stem = chosen.weight.name
    names = tuple(graph.fresh(f"{stem}_{part}") for part in ("uint4", "scale", "zero_point"))
    layout = {"axis": 0, "block_size": BLOCK}
    node = Node("DequantizeLinear", names, (result,), layout, graph.fresh(f"{stem}_dequantize"))
    return node, dict(zip(names, chosen.stored, strict=True))


def _patch(graph: KnownGraph, chosen: Int4Weight, uses: Sequence[Use]) -> Patch:
    """The kernel wants the weight as [inputs, outputs], so any transposing is done here, once."""
    floats = graph.fresh(f"{chosen.weight.name}_dequantized")
    dequantize, initializers = _dequantize(graph, chosen, floats)
    nodes = [dequantize]
    for use in uses:
        node, read = graph.nodes[use.node.id], floats
        if (use.channel_axis == 0) != chosen.is_transposed:
            nodes.append(Node("Transpose", (floats,), (read := graph.fresh(f"{floats}_T"),)))
        attributes = {name: value for name, value in node.attributes.items() if name != "transB"}
        inputs = (node.inputs[0], read, *node.inputs[2:])
        nodes.append(replace(node, inputs=inputs, attributes=attributes))
    return Patch(chosen.reason, add=nodes, initializers=initializers)


def _shared_patch(graph: Workspace, chosen: Int4Weight) -> Patch:
    """The weight keeps its name and layout, so that its readers in any graph stay as they are."""
    name, producer = chosen.weight.name, graph.producer(chosen.weight.name)
    floats = graph.fresh(f"{name}_dequantized") if chosen.is_transposed else name
    dequantize, initializers = _dequantize(graph, chosen, floats)
    nodes = [dequantize, *[Node("Transpose", (floats,), (name,))] * chosen.is_transposed]
    nodes += (graph.nodes[use.node.id] for use in chosen.weight.uses if use.node.id in graph.nodes)
    return Patch(
        chosen.reason,
        remove=[producer] if producer else [],
        add=nodes,
        initializers=initializers,
        remove_initializers=[] if producer else [name],
    )


INT4 = Scheme(Int4Plan, opset=21, ir_version=10)
