"""Tracing a graph at two input sizes while it is rebuilt node by node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlens.runtime.editing.running import run_node
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.graph.naming import Names
from passlens.runtime.graph.tensor import Tensor


@dataclass(frozen=True)
class SizePair:
    """An axis of a value, and how long it is in each of the two runs."""

    value: str
    axis: int
    old: int
    new: int


@dataclass
class TwoSizeTrace:
    """The values at the `old` size and the `new`, and the `nodes` that have run at the new one.

    A value that does not depend on the resized inputs is one object in both.
    """

    model: Model
    size: SizePair
    old: dict[str, Any]
    new: dict[str, Any]
    is_batch: bool

    def __post_init__(self) -> None:
        self.nodes: list[Node] = []
        self.initializers = dict(self.model.graph.initializers)
        self._names = Names(self.model.graph)
        self._lengths: dict[SizePair, str] = {}

    def resized_axes(self, names: Sequence[str]) -> list[SizePair]:
        return [
            SizePair(name, axis, old, new)
            for name in names
            if name and isinstance(self.old[name], np.ndarray)
            for axis, (old, new) in enumerate(
                zip(self.old[name].shape, self.new[name].shape, strict=False)
            )
            if old != new
        ]

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back all that is added from now on."""
        count, initializers, lengths = len(self.nodes), dict(self.initializers), dict(self._lengths)

        def roll_back() -> None:
            del self.nodes[count:]
            self.initializers, self._lengths = dict(initializers), dict(lengths)

        return roll_back

    def scaled(self, shape: str, at: int, size: SizePair) -> str:
        """The vector `shape`, with its entry `at` growing as `size` does."""
        size = self._source(size)
        shape = self.add("Mul", shape, self.vector(len(self.new[shape]), at, size, size.old))
        if size.old == 1:
            return shape
        return self.add("Div", shape, self.constant("old_size", [size.old]))

    def _source(self, size: SizePair) -> SizePair:
        """The input's own axis where it will do, since a merged one may hold other free sizes."""
        return self.size if size.new * self.size.old == size.old * self.size.new else size

    def vector(self, length: int, at: int, size: SizePair, filler: int) -> str:
        """`filler` throughout, but for the length of the axis `size` at `at`."""
        before, after = (
            [self.constant("filler", [filler] * count)] if count else []
            for count in (at, length - at - 1)
        )
        return self.add("Concat", *before, self.length(size), *after, axis=0)

    def length(self, size: SizePair) -> str:
        """A vector with one entry: how long the axis is when the model runs."""
        if (size.old, size.new) == (self.size.old, self.size.new):
            size = self.size
        if size not in self._lengths:
            shape, axis = self.add("Shape", size.value), self.constant("axis", [size.axis])
            self._lengths[size] = self.add("Gather", shape, axis)
        return self._lengths[size]

    def constant(self, hint: str, entries: int | Sequence[int]) -> str:
        name, array = self._names.fresh(hint), np.array(entries, np.int64)
        self.initializers[name], self.new[name] = Tensor.of(array), array
        return name

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.emit(node := Node(op, inputs, (self._names.fresh(op.lower()),), attributes))
        return node.outputs[0]

    def emit(self, node: Node) -> None:
        self.new.update(zip(node.outputs, run_node(self.model, node, self.new), strict=True))
        self.nodes.append(node)
