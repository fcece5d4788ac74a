"""Builds the inputs of RotaryEmbedding: the heads, and tables with one column for each pair."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.value_types import Shape
from passlens.runtime.passes.extended.builder import PatchBuilder
from passlens.runtime.passes.extended.features import Feature, trace_features
from passlens.runtime.passes.forms import read_list
from passlens.runtime.passes.operands import rank, scaling
from passlens.runtime.rewriting.workspace import Workspace

DEEPEST = 10


class RotaryInputs(PatchBuilder):
    """`rows` are the axes that a result has before its last, which only add or drop some 1s."""

    def features(self, near: str, features: Sequence[Feature], rows: Shape) -> str:
        """A value that holds `features`: one from which `near` is made, or else a new Slice."""
        graph, value = self.graph, near
        for _ in range(DEEPEST):
            held = trace_features(graph, value)
            if held is not None and list(held) == list(features):
                return self._reshaped(value, value, rows)
            if value == features[0].source or not (node := graph.producer(value)):
                break
            value = node.input(0)
        source, columns = features[0].source, [feature.at for feature in features]
        if columns == list(range(columns[0], columns[-1] + 1)):
            part = self.add("Slice", source, [columns[0]], [columns[-1] + 1], [-1])
        else:
            part = self.add("Gather", source, columns, axis=-1)
        return self._reshaped(part, source, rows)

    def table(
        self,
        near: str,
        first: Sequence[Feature],
        second: Sequence[Feature],
        rows: Shape,
        depth: int = 0,
    ) -> str:
        """A value that holds the features `first`, or "" unless they equal those in `second`.

        Most exports double the angles before they take cos and sin. The nodes after the doubling
        are then repeated on half as many columns.
        """
        graph, source = self.graph, first[0].source
        if any((feature.source, feature.sign) != (source, 1) for feature in (*first, *second)):
            return ""
        left, right = ([feature.at for feature in features] for features in (first, second))
        values = graph.constant(source)
        if left == right or (
            values is not None and np.array_equal(values[..., left], values[..., right])
        ):
            return self.features(near, first, rows)
        node = graph.producer(source)
        x = _columnwise_operand(graph, node) if node and depth < DEEPEST else ""
        if not node or not x or (inner := trace_features(graph, x)) is None:
            return ""
        inner_rows = (graph.shape(x) or ())[:-1]
        if not (half := self.table(x, [*inner[left]], [*inner[right]], inner_rows, depth + 1)):
            return ""
        inputs = (half if name == x else name for name in node.inputs)
        result = self.add(node.op, *inputs, **node.attributes)
        self.nodes[-1] = replace(self.nodes[-1], name=node.name, metadata=node.metadata)
        return self._reshaped(result, source, rows)

    def _reshaped(self, value: str, like: str, rows: Shape) -> str:
        """`value`, which has the rows of `like`, with `rows`."""
        own = (self.graph.shape(like) or ())[:-1]
        if own != rows:
            for op_type, shape in (("Squeeze", own), ("Unsqueeze", rows)):
                if axes := [axis for axis, size in enumerate(shape) if size == 1]:
                    value = self.add(op_type, value, axes)
        return value


def _columnwise_operand(graph: Workspace, node: Node) -> str:
    """The operand of `node`, if it treats each column of that alike and keeps its place."""
    if scaled := scaling(graph, node):
        return scaled[0]
    axes = {
        "Cos": [],
        "Sin": [],
        "Cast": [],
        "Gather": [graph.attribute(node, "axis")],
        "Slice": read_list(graph, node, "axes", 3),
    }.get(node.op)
    count = rank(graph, node.input(0))
    if axes is None or not count or any(axis % count == count - 1 for axis in axes):
        return ""
    return node.inputs[0]
