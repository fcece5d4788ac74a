"""Mending the nodes that hard-code an input's old size.

The main graph is run node by node at the old size and at another, side by side. A node that does
not follow the new size is rewritten on the spot, so that the run can go on to the next.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from passlens.runtime.editing.layouts import Layouts
from passlens.runtime.editing.references import Place
from passlens.runtime.editing.running import run_node
from passlens.runtime.editing.surgery import drop_unread_constants, with_main
from passlens.runtime.editing.weights import weights_of
from passlens.runtime.graph.errors import ModelError, PasslensError
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.graph.naming import Names
from passlens.runtime.graph.tensor import Tensor


@dataclass(frozen=True)
class Size:
    """An axis of a value, and how long it is in each of the two runs."""

    value: str
    axis: int
    old: int
    new: int


class Mender:
    """Call `run` once. `mended` then lists the nodes that were changed."""

    def __init__(
        self, model: Model, size: Size, old_feeds: Mapping[str, Any], new_feeds: Mapping[str, Any]
    ) -> None:
        self.model, self.size = model, size
        self.mended: list[Node] = []
        self._constants = weights_of(model.graph)
        # A value that does not depend on the resized inputs is one object in both runs.
        self._old, self._new = dict(old_feeds), dict(new_feeds)
        self._nodes: list[Node] = []
        self._initializers = dict(model.graph.initializers)
        self._names, self._layouts = Names(model.graph), Layouts()
        self._lengths: dict[Size, str] = {}

    def run(self) -> Model:
        graph = self.model.graph
        readers = Counter(name for node in graph.nodes for name in node.uses)
        readers[self.size.value] += 1  # A later mend may ask for its shape.
        for node in graph.nodes:
            self._visit(node)
            readers.subtract(node.uses)
            for name in node.uses:
                if not readers[name]:
                    self._old.pop(name, None)
                    self._new.pop(name, None)
        model = with_main(self.model, nodes=tuple(self._nodes), initializers=self._initializers)
        replaced = (name for node in self.mended for name in node.inputs)
        return drop_unread_constants(model, Place((), model.graph), replaced)

    def _visit(self, node: Node) -> None:
        try:
            for name in node.uses:
                if name not in self._old:
                    self._old[name] = self._new[name] = self._constants[name].array
            results = run_node(self.model, node, self._old)
        except (KeyError, PasslensError):
            self._pass_over(node)
            return
        self._old.update(zip(node.outputs, results, strict=True))
        if all(self._old[name] is self._new[name] for name in node.uses):
            self._new.update(zip(node.outputs, results, strict=True))
            self._nodes.append(node)
            return
        mended = node
        if node.op == "Reshape":
            mended = self._reshape(node)
        elif node.op == "Resize":
            mended = self._resize(node)
        try:
            self._emit(mended)
        except PasslensError as error:
            mended = self._after_failure(node, error)
        if mended is not node:
            self.mended.append(node)

    def _pass_over(self, node: Node) -> None:
        """Keep a node that cannot be run even at the old size, unless it is sure to be wrong."""
        target = self._constants.get(node.input(1)) if node.op == "Reshape" else None
        if target and not target.unavailable and node.input(0) not in self._constants:
            entries = target.array.ravel().tolist()
            if entries and min(entries) > 0:
                raise ModelError(
                    f"{node} has the fixed target {entries}, and the nodes before it cannot be run "
                    "to see how it must change. Set the entry that varies to 0 or -1 first."
                )
        self._nodes.append(node)

    # Mends

    def _reshape(self, node: Node) -> Node:
        data, result = node.inputs[0], self._old[node.outputs[0]].shape
        old, new = self._old[data].shape, self._new[data].shape
        if old == new or not node.input(1):
            return node
        target = self._new[node.inputs[1]].tolist()
        places = self._layouts.follow(old, new, result, target.index(-1) if -1 in target else None)
        if places is None:
            return node
        wanted = list(result)
        for axis, at in places.items():
            wanted[at] = wanted[at] * new[axis] // old[axis]
        stuck = {
            at
            for at in places.values()
            if target[at] == result[at] or (target[at] == 0 and new[at] != wanted[at])
        }
        if not stuck or math.prod(wanted) != math.prod(new):
            return node
        if target != self._old[node.inputs[1]].tolist():
            with suppress(PasslensError):  # A target that is computed, and works, knows best.
                run_node(self.model, node, self._new)
                return node

        shape = node.inputs[1]
        if shape in self._constants and 0 not in (target[at] for at in stuck):
            # 0 copies the input's size and -1 takes what is left: neither needs another node.
            may_copy = 0 not in target or not node.attributes.get("allowzero")
            for at in sorted(stuck):
                if may_copy and at < len(old) and (old[at], new[at]) == (result[at], wanted[at]):
                    target[at] = 0
                    attributes = {k: v for k, v in node.attributes.items() if k != "allowzero"}
                    node = replace(node, attributes=attributes)
                elif may_copy and -1 not in target:
                    target[at] = -1
            stuck = {at for at in stuck if target[at] > 0}
            shape = self._constant(f"{node.outputs[0]}_shape", target)
        for axis, at in places.items():
            if at in stuck:
                shape = self._scaled(shape, at, Size(data, axis, old[axis], new[axis]))
        return replace(node, inputs=(data, shape))

    def _resize(self, node: Node) -> Node:
        """Resize would quietly interpolate the batch down to the one that its sizes name."""
        data, sizes = node.inputs[0], node.input(3)
        old, new = len(self._old[data]), len(self._new[data])
        if not sizes or "axes" in node.attributes or old == new:
            return node
        if self._new[sizes][:1].tolist() != [old]:
            return node
        return replace(
            node, inputs=(*node.inputs[:3], self._scaled(sizes, 0, Size(data, 0, old, new)))
        )

    def _after_failure(self, node: Node, error: PasslensError) -> Node:
        mark = len(self._nodes), dict(self._initializers), dict(self._lengths)
        for candidate in self._candidates(node):
            try:
                self._emit(candidate)
            except PasslensError:
                del self._nodes[mark[0] :]
                self._initializers, self._lengths = dict(mark[1]), dict(mark[2])
            else:
                return candidate
        raise ModelError(
            f'The model fails once axis {self.size.axis} of "{self.size.value}" is '
            f"{self.size.new}, not {self.size.old}, and that cannot be mended: {error}"
        ) from error

    def _candidates(self, node: Node) -> Iterator[Node]:
        """Ways to grow an operand that was folded into a constant at the old size."""
        varying = [
            Size(name, axis, old, new)
            for name in filter(None, node.inputs)
            if isinstance(self._old[name], np.ndarray)
            for axis, (old, new) in enumerate(
                zip(self._old[name].shape, self._new[name].shape, strict=False)
            )
            if old != new
        ]
        if not varying or self.model.opset < 8:  # Expand came with opset 8.
            return
        size = varying[0]
        from_end = size.axis - self._old[size.value].ndim
        if node.op == "Expand" and len(target := self._new[node.inputs[1]]) >= -from_end:
            shape = self._scaled(node.inputs[1], len(target) + from_end, size)
            yield replace(node, inputs=(node.inputs[0], shape))
        for axis in (from_end, 0, 1):
            inputs = tuple(self._repeated(name, axis, size) for name in node.inputs)
            if inputs != node.inputs:
                yield replace(node, inputs=inputs)

    def _repeated(self, name: str, axis: int, size: Size) -> str:
        """`name` grown along `axis`, if it has the old size there and is the same all along it."""
        array = self._new.get(name)
        if not name or not isinstance(array, np.ndarray) or not -array.ndim <= axis < array.ndim:
            return name
        if array.shape[axis] != size.old or not (array == array.take([0], axis)).all():
            return name
        axis %= array.ndim
        if size.old > 1:
            name = self._add("Gather", name, self._constant("first", [0]), axis=axis)
        return self._add("Expand", name, self._vector(array.ndim, axis, size, 1))

    # Shape arithmetic

    def _scaled(self, shape: str, at: int, size: Size) -> str:
        """The vector `shape`, with its entry `at` growing as `size` does."""
        size = self._source(size)
        shape = self._add("Mul", shape, self._vector(len(self._new[shape]), at, size, size.old))
        if size.old == 1:
            return shape
        return self._add("Div", shape, self._constant("old_size", [size.old]))

    def _source(self, size: Size) -> Size:
        """The input's own axis where it will do, since a merged one may hold other free sizes."""
        return self.size if size.new * self.size.old == size.old * self.size.new else size

    def _vector(self, length: int, at: int, size: Size, filler: int) -> str:
        """`filler` throughout, but for the length of the axis `size` at `at`."""
        if (size.old, size.new) == (self.size.old, self.size.new):
            size = self.size
        if size not in self._lengths:
            shape, axis = self._add("Shape", size.value), self._constant("axis", [size.axis])
            self._lengths[size] = self._add("Gather", shape, axis)
        before, after = (
            [self._constant("filler", [filler] * count)] if count else []
            for count in (at, length - at - 1)
        )
        return self._add("Concat", *before, self._lengths[size], *after, axis=0)

    def _constant(self, hint: str, entries: Sequence[int]) -> str:
        name, array = self._names.fresh(hint), np.array(entries, np.int64)
        self._initializers[name], self._new[name] = Tensor.of(array), array
        return name

    def _add(self, op: str, *inputs: str, **attributes: Any) -> str:
        self._emit(node := Node(op, inputs, (self._names.fresh(op.lower()),), attributes))
        return node.outputs[0]

    def _emit(self, node: Node) -> None:
        self._new.update(zip(node.outputs, run_node(self.model, node, self._new), strict=True))
        self._nodes.append(node)
