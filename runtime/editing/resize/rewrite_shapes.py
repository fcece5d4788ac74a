"""Rewriting the nodes that hard-code an input's old size.

The main graph is run node by node at the old size and at another, side by side. A node that does
not follow the new size is rewritten on the spot, so that the run can go on to the next.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from passlens.runtime.editing.references import Place
from passlens.runtime.editing.resize.batch_axes import batch_axes
from passlens.runtime.editing.resize.layouts import Layouts
from passlens.runtime.editing.resize.trace_two_sizes import SizePair, TwoSizeTrace
from passlens.runtime.editing.running import run_node
from passlens.runtime.editing.surgery import drop_unread_constants, with_main
from passlens.runtime.errors import ModelError, PasslensError
from passlens.runtime.graph.constants import weights_of
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.inputs.generation import symbolic_dims
from passlens.runtime.operators.shapes.rules import REDUCTIONS


class ShapeRewriter(TwoSizeTrace):
    """Call `run` once. `mended` then lists the nodes that were changed."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.mended: list[Node] = []
        self.suspects: list[Node] = []
        """Nodes that pick as many elements as ever from a value that has grown."""
        self._constants, self._layouts = weights_of(self.model.graph), Layouts()
        self._fed = set(self.old)
        """What depends on the inputs' values, and so may not be repeated for each sample."""

    def run(self) -> Model:
        graph = self.model.graph
        readers = Counter(name for node in graph.nodes for name in node.uses)
        readers[self.size.value] += 1  # A later mend may ask for its shape.
        for node in graph.nodes:
            self._visit(node)
            readers.subtract(node.uses)
            for name in node.uses:
                if not readers[name]:
                    self.old.pop(name, None)
                    self.new.pop(name, None)
        model = with_main(self.model, nodes=tuple(self.nodes), initializers=self.initializers)
        replaced = (name for node in self.mended for name in node.inputs)
        return drop_unread_constants(model, Place((), model.graph), replaced)

    def _visit(self, node: Node) -> None:
        if node.op not in ("Shape", "Size") and not self._fed.isdisjoint(node.uses):
            self._fed.update(filter(None, node.outputs))
        try:
            for name in node.uses:
                if name not in self.old:
                    self.old[name] = self.new[name] = self._constants[name].array
            results = run_node(self.model, node, self.old)
        except (KeyError, PasslensError):
            self._pass_over(node)
            return
        self.old.update(zip(node.outputs, results, strict=True))
        if all(self.old[name] is self.new[name] for name in node.uses):
            self.new.update(zip(node.outputs, results, strict=True))
            self.nodes.append(node)
            return
        mended = node
        if node.op == "Reshape":
            mended = self._reshape(node)
        elif node.op == "Resize":
            mended = self._resize(node)
        elif node.op in ("Gather", "GatherND"):
            mended = self._gather(node)
        elif self.is_batch and node.op in ("Loop", "Scan") and self.model.opset >= 9:
            mended = self._carried_states(node)
        elif self.is_batch and batch_axes(node):
            mended = self._batch_operands(node)
        elif self.is_batch and self.size.old == 1:
            mended = self._over_one_sample(node)
        try:
            self.emit(mended)
        except PasslensError as error:
            mended = self._after_failure(node, error)
        if mended is not node:
            self.mended.append(node)
        picks = node.op.startswith(("Gather", "Slice")) and self.resized_axes(node.inputs[:1])
        if picks and not self.resized_axes(node.outputs):
            self.suspects.append(node)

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
        self.nodes.append(node)

    # Mends

    def _reshape(self, node: Node) -> Node:
        data, result = node.inputs[0], self.old[node.outputs[0]].shape
        old, new = self.old[data].shape, self.new[data].shape
        if old == new or not node.input(1):
            return node
        target = self.new[node.inputs[1]].tolist()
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
        if target != self.old[node.inputs[1]].tolist():
            with suppress(PasslensError):  # A target that is computed, and works, knows best.
                run_node(self.model, node, self.new)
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
            shape = self.constant(f"{node.outputs[0]}_shape", target)
        for axis, at in places.items():
            if at in stuck:
                shape = self.scaled(shape, at, SizePair(data, axis, old[axis], new[axis]))
        return replace(node, inputs=(data, shape))

    def _resize(self, node: Node) -> Node:
        """Resize would quietly interpolate the batch down to the one that its sizes name."""
        data, sizes = node.inputs[0], node.input(3)
        old, new = len(self.old[data]), len(self.new[data])
        if not sizes or "axes" in node.attributes or old == new:
            return node
        if self.new[sizes][:1].tolist() != [old]:
            return node
        return replace(
            node, inputs=(*node.inputs[:3], self.scaled(sizes, 0, SizePair(data, 0, old, new)))
        )

    def _gather(self, node: Node) -> Node:
        """Indices that count through the old batch, as in a transformer's folded mask."""
        data, name = node.inputs
        indices, old = self.old[name], self.size.old
        grown = self.resized_axes([data])
        if self.size.axis or self.model.opset < 11:  # Range came with opset 11.
            return node
        if any(node.attributes.values()) or [size.axis for size in grown] != [0]:
            return node
        if indices is not self.new[name] or indices.ndim < 2 or len(indices) != old:
            return node
        stride = grown[0].old // old
        step = [stride] if node.op == "Gather" else [stride] + [0] * (indices.shape[-1] - 1)
        rows = [-1] + [1] * (indices.ndim - 1)
        counts = np.array_equal(indices, indices[:1] + np.arange(old).reshape(rows) * step)
        if not counts or indices.dtype != np.int64 or (indices < 0).any():
            return node
        if stride > 1 and symbolic_dims(self.model):
            return node  # The stride might hold another free size.
        length = self.add("Reshape", self.length(self.size), self.constant("scalar", []))
        samples = self.add("Range", self.constant("zero", 0), length, self.constant("one", 1))
        column = self.add("Reshape", samples, self.constant("column", rows))
        offsets = self.add("Mul", column, self.constant("step", step))
        first = self.add("Gather", name, self.constant("first", [0])) if old > 1 else name
        return replace(node, inputs=(data, self.add("Add", first, offsets)))

    def _batch_operands(self, node: Node) -> Node:
        """Repeats what has the old batch beside what has the new, as a recurrent state does."""
        places = {at: (node.inputs[at], axis) for at, axis in batch_axes(node).items()}
        grown = {(size.value, size.axis): size for size in self.resized_axes(node.inputs)}
        size = next((grown[place] for place in places.values() if place in grown), None)
        if size is None or self.model.opset < 8:
            return node
        inputs = list(node.inputs)
        for at, (name, axis) in places.items():
            if node.op == "com.microsoft.RotaryEmbedding" and self.new[name].ndim == 1:
                continue  # The position at which every sample starts.
            if (name, axis) not in grown:
                inputs[at] = self._repeated(name, axis, size)
                if inputs[at] == name and self.new[name].shape[axis:][:1] == (size.old,):
                    cause = "comes from an input" if name in self._fed else "differs along it"
                    raise ModelError(
                        f'{node} needs the batch in axis {axis} of "{name}", which {cause}, so '
                        "that cannot be mended. Give that axis the new size too."
                    )
        return node if inputs == list(node.inputs) else replace(node, inputs=tuple(inputs))

    def _carried_states(self, node: Node) -> Node:
        """Repeats a loop's first states that would grow to the batch only by broadcasting."""
        try:
            results = run_node(self.model, node, self.new)
        except PasslensError:
            return node
        inputs = list(node.inputs)
        scanned = node.attributes.get("num_scan_inputs", 0)
        states = range(2 if node.op == "Loop" else 0, len(inputs) - scanned)
        for at, last in zip(states, results, strict=False):
            shapes = (getattr(state, "shape", ()) for state in (self.new[inputs[at]], last))
            for axis, sizes in enumerate(zip(*shapes, strict=False)):
                if sizes == (self.size.old, self.size.new):
                    inputs[at] = self._repeated(inputs[at], axis, self.size)
        return node if inputs == list(node.inputs) else replace(node, inputs=tuple(inputs))

    def _over_one_sample(self, node: Node) -> Node:
        """With a batch of one, to flatten or reduce everything is to do so to one sample."""
        grown = self.resized_axes(node.inputs[:1])
        if len(grown) != 1 or grown[0].old != 1:
            return node
        batch, rank = grown[0].axis, self.old[node.inputs[0]].ndim
        if node.op == "Flatten" and batch == 0 and node.attributes.get("axis") in (0, -rank):
            return replace(node, attributes={"axis": 1})
        if node.op not in REDUCTIONS.split() or not node.attributes.get("keepdims", 1):
            return node
        given = self.new[node.inputs[1]].tolist() if node.input(1) else node.attributes.get("axes")
        if not given and node.attributes.get("noop_with_empty_axes"):
            return node
        axes = {axis % rank for axis in given or range(rank)}
        if batch not in axes or not (others := sorted(axes - {batch})):
            return node
        if self.model.opset < (13 if node.op == "ReduceSum" else 18):
            return replace(node, attributes={**node.attributes, "axes": tuple(others)})
        return replace(node, inputs=(node.inputs[0], self.constant("axes", others)))

    def _after_failure(self, node: Node, error: PasslensError) -> Node:
        roll_back = self.checkpoint()
        for candidate in self._candidates(node):
            try:
                self.emit(candidate)
            except PasslensError:
                roll_back()
            else:
                return candidate
        raise ModelError(
            f'The model fails once axis {self.size.axis} of "{self.size.value}" is '
            f"{self.size.new}, not {self.size.old}, and that cannot be mended: {error}"
        ) from error

    def _candidates(self, node: Node) -> Iterator[Node]:
        """Ways to grow an operand that was folded into a constant at the old size."""
        varying = self.resized_axes(node.uses)
        if not varying or self.model.opset < 8:  # Expand came with opset 8.
            return
        size = varying[0]
        from_end = size.axis - self.old[size.value].ndim
        if node.op == "Expand" and len(target := self.new[node.inputs[1]]) >= -from_end:
            shape = self.scaled(node.inputs[1], len(target) + from_end, size)
            yield replace(node, inputs=(node.inputs[0], shape))
        if not self.is_batch and self.size.old == 1:
            return  # Anything is the same along an axis of one, and only a batch can be proved.
        for axis in (from_end, 0, 1):
            inputs = tuple(self._repeated(name, axis, size) for name in node.inputs)
            if inputs != node.inputs:
                yield replace(node, inputs=inputs)

    def _repeated(self, name: str, axis: int, size: SizePair) -> str:
        """`name` grown along `axis`, if it has the old size there and is the same all along it."""
        array = self.new.get(name)
        if name in self._fed or not isinstance(array, np.ndarray):
            return name
        if not -array.ndim <= axis < array.ndim:
            return name
        if array.shape[axis] != size.old or not (array == array.take([0], axis)).all():
            return name
        axis %= array.ndim
        if size.old > 1:
            name = self.add("Gather", name, self.constant("first", [0]), axis=axis)
        return self.add("Expand", name, self.vector(array.ndim, axis, size, 1))
