"""A quantization's figures, ranking and colours, as the app, reports and lessons show them."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from passlens.runtime.checking.accuracy import Accuracy
from passlens.runtime.checking.quantized.layer_errors import (
    LayerError,
    QuantizationErrors,
    show_sqnr,
)
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.precision.records import Latency, Layer, Quantization
from passlens.runtime.passes.trace import Rewrite
from passlens.runtime.timing.statistics import fitting_unit, format_seconds
from passlens.runtime.wording import show_bytes
from passlens.viz.drawing.heat import Heat
from passlens.viz.tables import Table

FLOAT = "float"
HARM_BOXES = 90
"""Fewer than usual, so that the overview of a transformer compares its blocks."""


class Figure(NamedTuple):
    label: str
    value: str
    remark: str = ""
    meaning: str = ""


def figures_of(record: Quantization) -> list[Figure]:
    figures = [size_figure(record.bytes_before, record.bytes_after)]
    figures += [latency_figure(record.latency)] if record.latency else []
    able = [layer for layer in record.layers if layer.method]
    done = sum(layer.quantized for layer in able)
    kept = f"{len(able) - done:,} kept in float" * (done < len(able))
    layers = Figure("Layers quantized", f"{done:,} of {len(able):,}", kept)
    return [*figures, *accuracy_figures(record.accuracy), layers]


def size_figure(before: int, after: int) -> Figure:
    sizes = f"{show_bytes(before)} → {show_bytes(after)}"
    return Figure("Weights", sizes, _ratio(before, after, "smaller", "larger"))


def latency_figure(latency: Latency) -> Figure:
    unit = fitting_unit(latency.after)
    before, after = (format_seconds(time, unit) for time in (latency.before, latency.after))
    return Figure(
        "Latency",
        f"{before.split()[0]} → {after}",
        _ratio(latency.before, latency.after, "faster", "slower"),
        f"The median for one sample, on one thread of {latency.runtime}.",
    )


def accuracy_figures(accuracy: Accuracy) -> list[Figure]:
    sqnr = "The power of the outputs over that of their error. 6 dB more is half the error."
    if len(accuracy.by_output) > 1:
        sqnr += f' This is the worst output, "{accuracy.output}".'
    figures = [
        Figure("SQNR", show_sqnr(accuracy.sqnr), meaning=sqnr),
        Figure("Cosine similarity", f"{accuracy.cosine:.5f}"),
    ]
    if accuracy.top1 is not None:
        meaning = "How often the highest score is the one that the float model gives."
        figures.append(Figure("Top-1 agreement", f"{accuracy.top1:.1%}", meaning=meaning))
    return figures


def _ratio(before: float, after: float, less: str, more: str) -> str:
    if not before or not after:
        return ""
    ratio = f"{max(before / after, after / before):.1f}"
    return "" if ratio == "1.0" else f"{ratio}× {less if after < before else more}"


def harm_heat(layers: Sequence[Layer], kept: Collection[Layer] = ()) -> Heat:
    """By the power of each layer's error, which adds up where decibels would not."""
    noise: dict[int, float] = {}
    for layer in layers:
        if layer.sqnr is not None:
            noise[layer.nodes[0].id] = noise.get(layer.nodes[0].id, 0.0) + layer.noise
    tags = {node.id: FLOAT for layer in kept for node in layer.nodes}
    return Heat("Harm", noise, _noise_as_sqnr, tags)


def record_heat(record: Quantization) -> Heat:
    """For `record.float_model`."""
    kept = [layer for layer in record.layers if layer.method and not layer.quantized]
    return harm_heat(record.layers, kept)


def _noise_as_sqnr(noise: float) -> str:
    return f"{-10 * math.log10(noise):.1f} dB" if noise else "none"


def as_layers(errors: QuantizationErrors, model: Model) -> dict[Layer, LayerError]:
    """Another tool's layers in the form of our own, ranked. `model` is the float one."""
    nodes = {node.id: node for node in model.graph.walk()}

    def as_layer(error: LayerError) -> Layer:
        others = (nodes[at] for at in error.node_ids if at in nodes and at != error.node.id)
        return Layer((error.node, *others), method=error.cause, sqnr=error.output_sqnr)

    return {as_layer(error): error for error in errors.ranked}


def layer_of(rewrite: Rewrite, record: Quantization) -> Layer | None:
    """The layer that a lossy rewrite quantizes."""
    ids = {node.id for node in (*rewrite.changed, *rewrite.removed)}
    found = (layer for layer in record.layers if any(node.id in ids for node in layer.nodes))
    return next((layer for layer in found if layer.quantized), None)


def harm_shares(layers: Sequence[Layer]) -> list[float]:
    total = sum(layer.noise for layer in layers)
    return [layer.noise / total if total else 0.0 for layer in layers]


def layer_table(record: Quantization) -> Table:
    rows = [
        [
            layer.name,
            layer.nodes[0].op_type,
            layer.method if layer.quantized else FLOAT,
            show_sqnr(layer.sqnr),
            f"{share:.1%}" if layer.method else "",
            show_bytes(layer.quantized_bytes if layer.quantized else layer.float_bytes),
            layer.reason,
        ]
        for layer, share in zip(record.layers, harm_shares(record.layers), strict=True)
    ]
    return Table(["Layer", "Operator", "Stored as", "SQNR alone", "Harm", "Weights", "Why"], rows)
