"""Calibrates a model for int8."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.driver import Pass
from passlens.runtime.passes.precision.calibration import Calibration
from passlens.runtime.passes.precision.histogram import Distribution, Histogram
from passlens.runtime.passes.precision.int8.parameters import Int8Weight, choose_forms, obstacle
from passlens.runtime.passes.precision.int8.patches import Int8Patches, Writer
from passlens.runtime.passes.precision.int8.ranges import Range, choose_range
from passlens.runtime.passes.precision.int8.regions import MOVING, quantized_results
from passlens.runtime.passes.precision.int8.rounding import LARGEST
from passlens.runtime.passes.precision.int8.smoothing import choose_smoothing
from passlens.runtime.passes.precision.int8.statistics import ChannelStatistics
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
        self._ranges: dict[str, Range] = {}
        self._results = quantized_results(self._graph, Int8Patches(self._able, {}).static)
        if not calibration.generated:
            self._smooth(model, calibration)
            self._choose_ranges(model, calibration)
        for chosen in calibration.each(self._able, "Rounding the weights"):
            chosen.round()
        self._weights = {self._layer(weight): weight for weight in weights}

    @property
    def layers(self) -> Sequence[Layer]:
        return list(self._weights)

    def alone(self, graph: KnownGraph, layer: Layer) -> Patch:
        chosen, writer = self._chosen[self._weights[layer]], Writer(graph)
        for use in (use for use in chosen.forms if use.graph.scope == graph.scope):
            writer.layer(chosen, use, use.node)
            # What the range clips below zero, a Relu that follows would have too.
            if result := self._ranges.get(self._results.get(use.node.id, "")):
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

    def _inputs(self) -> list[tuple[Int8Weight, str]]:
        """Those of the products, where they can be observed."""
        pairs = ((chosen, use) for chosen in self._able for use in chosen.products)
        return [(chosen, use.node.inputs[0]) for chosen, use in pairs if not use.graph.scope]

    def _smooth(self, model: Model, calibration: Calibration) -> None:
        inputs = self._inputs()
        for values in calibration.observe(model, (name for _, name in inputs), "Calibrating"):
            for chosen, name in inputs:
                if values[name].size:
                    axis = 1 if chosen.is_convolution else -1
                    chosen.seen = chosen.seen or ChannelStatistics(values[name].shape[axis])
                    chosen.seen.add(values[name].astype(np.float32, copy=False), axis)
        for chosen in calibration.each(self._able, "Smoothing outliers"):
            if chosen.seen and not chosen.seen.is_finite:
                self._give_up(chosen, "Its input held infinity or NaN, which no scale covers.")
            elif not chosen.seen and "static" in chosen.forms.values():
                self._give_up(chosen, "Its input was empty on every sample, so it has no range.")
            elif chosen.seen and not chosen.is_convolution:
                chosen.smoothing = choose_smoothing(chosen.rows(), chosen.seen)

    def _choose_ranges(self, model: Model, calibration: Calibration) -> None:
        inputs = self._inputs()
        plain = [name for chosen, name in inputs if not chosen.smoothing]
        seen = {name: Distribution() for name in (*plain, *self._results.values())}
        names = (*seen, *(name for _, name in inputs))
        for values in calibration.observe(model, names, "Choosing ranges"):
            for name, distribution in seen.items():
                distribution.add(values[name])
            for chosen, name in inputs:
                if chosen.smoothing:
                    chosen.inputs.add(values[name] / chosen.smoothing.factors)
        usable = {name: d for name, d in seen.items() if not d.is_empty and not d.non_finite}
        self._ranges = {name: choose_range(distribution) for name, distribution in usable.items()}
        for node_id, name in self._results.items():
            node = self._graph.nodes[node_id]
            if node.op in MOVING and node.inputs[0] in self._ranges:
                self._ranges[name] = self._ranges[node.inputs[0]]
        for chosen, name in reversed(inputs):
            if not chosen.smoothing:
                chosen.inputs = seen[name]
        for chosen in self._able:
            for use in (use for use, form in chosen.forms.items() if form == "static"):
                shared = None if chosen.smoothing else self._ranges.get(use.node.inputs[0])
                chosen.input_ranges[use] = shared or choose_range(chosen.inputs)

    def _give_up(self, chosen: Int8Weight, reason: str) -> None:
        self._obstacles[chosen.weight] = reason
        del self._chosen[chosen.weight]

    def _layer(self, weight: Weight) -> Layer:
        nodes, size = tuple(use.node for use in weight.uses), weight.tensor.nbytes
        scope = weight.uses[0].graph.scope
        if weight in self._obstacles:
            return Layer(nodes, size, size, reason=self._obstacles[weight], scope=scope)
        chosen = self._chosen[weight]
        use = (chosen.products or weight.uses)[0]
        result = self._ranges.get(self._results.get(use.node.id, ""))
        factors = chosen.smoothing.factors if chosen.smoothing else 1
        rows, limit = chosen.rows(), float(chosen.scales.max()) * LARGEST
        shown = rows[:: max(rows.size // _SHOWN_WEIGHTS, 1)] * factors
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
