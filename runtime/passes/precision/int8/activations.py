"""Calibrates the activations: one pass over the samples for smoothing, and one for the ranges."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from passlens.runtime.graph.tensor import Array
from passlens.runtime.passes.precision.calibration import Calibration
from passlens.runtime.passes.precision.histogram import Distribution
from passlens.runtime.passes.precision.int8.parameters import Int8Weight
from passlens.runtime.passes.precision.int8.ranges import Range, choose_range
from passlens.runtime.passes.precision.int8.regions import (
    MOVING,
    floor_of,
    last_node,
    quantized_results,
)
from passlens.runtime.passes.precision.int8.smoothing import Search, choose_smoothing
from passlens.runtime.passes.precision.int8.statistics import ChannelStatistics
from passlens.runtime.rewriting.known_graph import KnownGraph

_PRODUCTS = Search(strongest=1.0, least_gain=0.5, quietest=0.25)
_FEATURE_MAPS = Search(strongest=0.6, least_gain=6, quietest=0.5)
"""What a channel of a feature map holds depends much on the picture, so only large and clear
outliers are smoothed, and gently."""
_HEADROOM = 1.4
"""After smoothing, every channel is near the end of the range, and other samples reach further."""
_NO_RANGE = "Its input was empty or zero on every sample, so it has no range."


@dataclass(eq=False)
class _FeatureMap:
    """A uint8 value around convolutions, and what MaxPool makes of it, which has its scale."""

    names: list[str]
    rank: int
    readers: list[Int8Weight] = field(default_factory=list)
    seen: ChannelStatistics | None = None


class Activations:
    """Gives each of `weights` its statistics, smoothing and input ranges."""

    def __init__(self, graph: KnownGraph, weights: Sequence[Int8Weight]) -> None:
        self._graph, self._weights = graph, weights
        self._static = {
            use.node.id: chosen
            for chosen in weights
            for use, form in chosen.forms.items()
            if form == "static"
        }
        self.results = quantized_results(graph, self._static)
        self.ranges: dict[str, Range] = {}
        self.obstacles: dict[Int8Weight, str] = {}
        self._smoothed: dict[str, Array] = {}
        """The factors of feature maps, in a shape that broadcasts."""

    def calibrate(self, calibration: Calibration) -> None:
        maps = list(self._feature_maps())
        self._gather(calibration, maps)
        for chosen in calibration.each(self._weights, "Smoothing outliers"):
            if chosen.seen and not chosen.seen.is_finite:
                self.obstacles[chosen] = "Its input held infinity or NaN, which no scale covers."
            elif chosen.seen and not chosen.is_convolution:
                chosen.smoothing = choose_smoothing([chosen.blocks()], chosen.seen, _PRODUCTS)
        for feature_map in calibration.each(maps, "Smoothing outliers"):
            self._smooth(feature_map)
        self._choose_ranges(calibration)

    def _observe(
        self, calibration: Calibration, names: Iterable[str], text: str
    ) -> Iterator[dict[str, Array]]:
        """No part of a range is spent on values that its readers do not tell apart."""
        floors = {name: floor_of(self._graph, name) for name in names}
        for values in calibration.observe(self._graph.model, floors, text):
            raised = (name for name, floor in floors.items() if floor > -math.inf)
            yield values | {name: np.maximum(values[name], floors[name]) for name in raised}

    def _inputs(self) -> list[tuple[Int8Weight, str]]:
        """Those of the products, where they can be observed."""
        able = (chosen for chosen in self._weights if chosen not in self.obstacles)
        pairs = ((chosen, use) for chosen in able for use in chosen.products)
        return [(chosen, use.node.inputs[0]) for chosen, use in pairs if not use.graph.scope]

    def _feature_maps(self) -> Iterator[_FeatureMap]:
        """Those whose channels can each have a factor. A Clip's bounds cannot, nor an Add's."""
        graph, makers = self._graph, {name: at for at, name in self.results.items()}
        ranks = {}
        for node_id, chosen in self._static.items():
            if chosen.is_convolution:
                for name in filter(
                    None, (graph.nodes[node_id].inputs[0], self.results.get(node_id))
                ):
                    ranks[name] = len(chosen.weight.tensor.shape)
        for name, rank in ranks.items():
            maker = graph.nodes[makers[name]] if name in makers else None
            if maker and not (
                self._is_lone_conv(maker.id) and last_node(graph, maker).op != "Clip"
            ):
                continue
            found = _FeatureMap([name], rank)
            for reader in (node for each in found.names for node in graph.consumers(each)):
                if self._is_lone_conv(reader.id):
                    found.readers.append(self._static[reader.id])
                elif reader.op == "MaxPool" and reader.id in self.results:
                    found.names.append(reader.outputs[0])
                elif reader.id in self._static or reader.id in self.results:
                    break
            else:
                yield found

    def _is_lone_conv(self, node_id: int) -> bool:
        chosen = self._static.get(node_id)
        return chosen is not None and chosen.is_convolution and len(chosen.forms) == 1

    def _gather(self, calibration: Calibration, maps: Sequence[_FeatureMap]) -> None:
        watchers: dict[tuple[str, int], list[Int8Weight | _FeatureMap]] = defaultdict(list)
        for chosen, name in self._inputs():
            watchers[name, 1 if chosen.is_convolution else -1].append(chosen)
        for feature_map in maps:
            watchers[feature_map.names[0], 1].append(feature_map)
        names = (name for name, _ in watchers)
        for values in self._observe(calibration, names, "Calibrating"):
            for (name, axis), interested in watchers.items():
                if not values[name].size:
                    continue
                run = ChannelStatistics.of(values[name].astype(np.float32, copy=False), axis)
                for watcher in interested:
                    watcher.seen = watcher.seen.joined(run) if watcher.seen else run

    def _smooth(self, feature_map: _FeatureMap) -> None:
        seen, readers = feature_map.seen, feature_map.readers
        if not seen or not seen.is_finite:
            return
        if smoothing := choose_smoothing(
            [chosen.blocks() for chosen in readers], seen, _FEATURE_MAPS
        ):
            factors = smoothing.factors.reshape(-1, *[1] * (feature_map.rank - 2))
            self._smoothed |= dict.fromkeys(feature_map.names, factors)
            for chosen in readers:
                chosen.smoothing = smoothing

    def _choose_ranges(self, calibration: Calibration) -> None:
        """A smoothed matrix product has a uint8 input of its own. All others are shared."""
        inputs = self._inputs()
        own = [(c, name) for c, name in inputs if c.smoothing and not c.is_convolution]
        shared = [pair for pair in inputs if pair not in own]
        seen = {name: Distribution() for name in (*(n for _, n in shared), *self.results.values())}
        names = (*seen, *(name for _, name in own))
        for values in self._observe(calibration, names, "Choosing ranges"):
            for name, distribution in seen.items():
                factors = self._smoothed.get(name)
                distribution.add(values[name] if factors is None else values[name] / factors)
            for chosen, name in own:
                assert chosen.smoothing
                chosen.inputs.add(values[name] / chosen.smoothing.factors)
        for name, distribution in seen.items():
            if distribution.counts.any() and not distribution.non_finite:
                factors = self._smoothed.get(name)
                headroom = 1.0 if factors is None else _HEADROOM
                found = choose_range(distribution, headroom, floor_of(self._graph, name))
                self.ranges[name] = replace(found, factors=factors)
        for node_id, name in self.results.items():
            node = self._graph.nodes[node_id]
            if node.op in MOVING and node.inputs[0] in self.ranges:
                self.ranges[name] = self.ranges[node.inputs[0]]
        for chosen, name in reversed(shared):
            chosen.inputs = seen[name]
        for chosen in dict.fromkeys(chosen for chosen, _ in inputs):
            for use in (use for use in chosen.forms if use.node.id in self._static):
                if taken := self._input_range(chosen, use.node.inputs[0]):
                    chosen.input_ranges[use] = taken
                else:
                    self.obstacles[chosen] = _NO_RANGE

    def _input_range(self, chosen: Int8Weight, name: str) -> Range | None:
        if chosen.smoothing and not chosen.is_convolution:
            return replace(choose_range(chosen.inputs), factors=chosen.smoothing.factors)
        return self.ranges.get(name)
