"""Calibrates a model for int8."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.driver import Pass
from passlens.runtime.passes.precision.calibration import Calibration
from passlens.runtime.passes.precision.histogram import Histogram
from passlens.runtime.passes.precision.int8.activations import Activations
from passlens.runtime.passes.precision.int8.parameters import Int8Weight, choose_forms, obstacle
from passlens.runtime.passes.precision.int8.patches import Int8Patches, Writer
from passlens.runtime.passes.precision.int8.rounding import LARGEST
from passlens.runtime.passes.precision.records import Layer
from passlens.runtime.passes.precision.scheme import Scheme
from passlens.runtime.passes.precision.settings import QuantizeSettings
from passlens.runtime.passes.precision.weights import Weight, find_weights
from passlens.runtime.passes.rule import graph_rule
from passlens.runtime.passes.stage import Stage
from passlens.runtime.rewriting.known_graph import KnownGraph
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace

_SUMMARY = "Stores weights in int8, and multiplies them with uint8 activations."
_SHOWN_WEIGHTS = 2**20


class Int8Plan:
    def __init__(
        self,
        model: Model,
        calibration: Calibration,
        settings: QuantizeSettings,
        only: Callable[[Weight], bool] = lambda weight: True,
    ) -> None:
        if settings.activations == "static" and calibration.generated:
            raise PasslensError("Static activations need calibration samples. Give some.")
        self._graph = Workspace(model)
        weights = list(filter(only, find_weights(self._graph)))
        self._obstacles = {weight: why for weight in weights if (why := obstacle(weight))}
        self._chosen = {
            weight: choose_forms(weight, settings.activations, not calibration.generated)
            for weight in weights
            if weight not in self._obstacles
        }
        activations = Activations(self._graph, self._able)
        if not calibration.generated:
            activations.calibrate(calibration)
        self._ranges, self._results = activations.ranges, activations.results
        for failed, why in activations.obstacles.items():
            self._obstacles[failed.weight] = why
            del self._chosen[failed.weight]
        for chosen in calibration.each(self._able, "Rounding the weights"):
            chosen.round()
        self._weights = {self._layer(weight): weight for weight in weights}

    @property
    def layers(self) -> Sequence[Layer]:
        return list(self._weights)

    def alone(self, graph: KnownGraph, layer: Layer) -> Patch:
        chosen, writer = self._chosen[self._weights[layer]], Writer(graph)
        for use in (use for use in chosen.forms if use.graph.scope == graph.scope):
            result = self._ranges.get(self._results.get(use.node.id, ""))
            writer.layer(chosen, use, use.node, result)
            # What the range clips below zero, a Relu that follows would have too.
            if result:
                writer.quantize_result(use.node, result)
        return writer.patch(layer.reason)

    def stages(self, chosen: Sequence[Layer]) -> Sequence[Stage]:
        patches = Int8Patches([self._chosen[self._weights[la]] for la in chosen], self._ranges)

        def quantize_int8(graph: Workspace) -> Iterator[Patch]:
            return patches(graph)

        return [Pass("quantize_int8", "none", _SUMMARY, (graph_rule(quantize_int8),))]

    @property
    def _able(self) -> list[Int8Weight]:
        return list(self._chosen.values())

    def _layer(self, weight: Weight) -> Layer:
        nodes, size = tuple(use.node for use in weight.uses), weight.tensor.nbytes
        scope = weight.uses[0].graph.scope
        if weight in self._obstacles:
            return Layer(nodes, size, size, reason=self._obstacles[weight], scope=scope)
        chosen = self._chosen[weight]
        use = (chosen.products or weight.uses)[0]
        result = self._ranges.get(self._results.get(use.node.id, ""))
        blocks, limit = chosen.blocks(), float(chosen.scales.max()) * LARGEST
        shown = blocks[:, :: max(blocks.size // _SHOWN_WEIGHTS, 1)] * chosen.factors
        inputs, static = chosen.inputs, chosen.input_ranges.get(use)
        clip = static.ends if static else (inputs.low, inputs.high)
        return Layer(
            nodes,
            size,
            chosen.nbytes,
            f"int8, {chosen.forms[use]}{', smoothed' * bool(chosen.smoothing)}",
            chosen.reason(use, result),
            Histogram.of(shown, (-limit, limit)),
            None if inputs.is_empty else inputs.histogram(clip),
            scope,
        )


INT8 = Scheme(Int8Plan, opset=13)
