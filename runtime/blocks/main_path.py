"""The main path of a graph, and where along it every other node belongs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.wiring import Wiring

Stretch: TypeAlias = tuple[int, int]
"""The first and the last of some positions on a main path."""

_LARGEST_SETTING = 8
"""A constant of more elements than this is a weight, and not a shape or a list of axes."""
_WEIGHT_LENGTH = 100


class DataFlow:
    """Which nodes compute on the inputs' values, and not only on constants and sizes."""

    def __init__(self, wiring: Wiring, nodes: Sequence[Node]) -> None:
        """`nodes` are all those of the graph, producers first."""
        self.wiring = wiring
        self.producers: dict[int, list[int]] = {}
        self.lengths: dict[int, int] = {}
        """For each node that computes on values, what it adds to the length of a path."""
        makers: dict[str, int] = {}
        data, weights = {value.name for value in wiring.graph.required_inputs}, set()
        for name in {name for node in nodes for name in node.uses if not wiring.is_produced(name)}:
            tensor = wiring.weight(name) or wiring.stored(name)
            if tensor is None:
                data.add(name)
            elif tensor.size > _LARGEST_SETTING:
                weights.add(name)
        for node in nodes:
            uses = node.uses
            self.producers[node.id] = [makers[name] for name in uses if name in makers]
            makers.update(dict.fromkeys(node.outputs, node.id))
            if node.op_type in ("Shape", "Size"):
                continue
            has_weight = not weights.isdisjoint(uses)
            if not data.isdisjoint(uses):
                data.update(node.outputs)
                self.lengths[node.id] = _WEIGHT_LENGTH if has_weight else 1
            elif has_weight or (not uses and self._is_weight(node)):
                weights.update(node.outputs)

    def _is_weight(self, node: Node) -> bool:
        tensor = self.wiring.stored(node.outputs[0]) if node.outputs else None
        return tensor is not None and tensor.size > _LARGEST_SETTING


class MainPath:
    """The path through `nodes` that passes most weights, and then most nodes.

    Ties go by the order of inputs and outputs, so names and the order of nodes do not matter.
    """

    def __init__(self, flow: DataFlow, nodes: Sequence[Node]) -> None:
        self.nodes = _longest_path(flow, nodes)
        self.positions = {node.id: at for at, node in enumerate(self.nodes)}
        self.sources: dict[int, Stretch] = {}
        """For a node beside the path, the positions whose values flow into it."""
        self.skips = [0] * len(self.nodes)
        """For each position, how far ahead its value joins the path again, as a residual does."""
        self.stretches: dict[int, Stretch] = {}
        """For each node, the positions that it works for. A mask's are those of all layers."""
        self._follow_values(flow, nodes)
        self._follow_uses(flow, nodes)

    def _follow_values(self, flow: DataFlow, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.id not in flow.lengths:
                continue
            origins: list[int] = []
            for producer in flow.producers[node.id]:
                if producer in self.positions:
                    origins.append(self.positions[producer])
                else:
                    origins += self.sources.get(producer, ())
            if (at := self.positions.get(node.id)) is not None:
                for origin in origins:
                    self.skips[origin] = at - origin
            elif origins:
                self.sources[node.id] = min(origins), max(origins)

    def _follow_uses(self, flow: DataFlow, nodes: Sequence[Node]) -> None:
        end = max(len(self.nodes) - 1, 0)
        wanted: dict[int, Stretch] = {}
        for node in reversed(nodes):
            if (at := self.positions.get(node.id)) is not None:
                first = last = at
            elif node.id in wanted:
                first, last = wanted[node.id]
            else:  # It leads to another output, and goes with what follows its source.
                first = last = min(self.sources.get(node.id, (end, end))[1] + 1, end)
            self.stretches[node.id] = first, last
            for producer in flow.producers[node.id]:
                low, high = wanted.get(producer, (first, last))
                wanted[producer] = min(low, first), max(high, last)


def _longest_path(flow: DataFlow, nodes: Sequence[Node]) -> list[Node]:
    lengths: dict[int, int] = {}
    previous: dict[int, int | None] = {}
    for node in nodes:
        if node.id in flow.lengths:
            best, longest = None, 0
            for producer in flow.producers[node.id]:
                if lengths.get(producer, 0) > longest:
                    best, longest = producer, lengths[producer]
            previous[node.id], lengths[node.id] = best, longest + flow.lengths[node.id]
    outputs = (flow.wiring.producer(value.name) for value in flow.wiring.graph.outputs)
    ends = [*(node.id for node in outputs if node and node.id in lengths), *lengths]
    path, at = [], max(ends, key=lengths.__getitem__, default=None)
    while at is not None:
        path.append(flow.wiring.nodes[at])
        at = previous[at]
    return path[::-1]
