"""Cancels Transposes across the operators that do not care about the order of axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.operators.shapes.rules import ARITHMETIC, PREDICATES, UNARY
from passlens.runtime.passes.forms import permutation, read_list, read_slice, with_lists
from passlens.runtime.passes.rule import graph_rule
from passlens.runtime.passes.wording import show_list, show_names
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace
from passlens.runtime.wording import counted

_ELEMENTWISE = frozenset(
    f"{UNARY} {ARITHMETIC} {PREDICATES} Cast Clip IsInf IsNaN PRelu Where".split()
)
_ONE_OPERAND = ("Clip", "Split", "Slice", "Pad")
_ALONG_AN_AXIS = frozenset({"Concat", "Split", "Softmax", "LogSoftmax"})
COPIED_SIZE = 256
"""A constant that is also read elsewhere is copied only up to this many elements."""


@graph_rule
def cancel_transposes_around(graph: Workspace) -> Iterator[Patch]:
    """Elementwise operators, Concat, Split, Softmax, Slice and Pad work in any order of axes.

    So a connected group of them that follows a Transpose can work on the untransposed tensors,
    with its constants rearranged. That is done when it leaves fewer Transposes.
    """
    seen: set[tuple[int, tuple[int, ...]]] = set()
    for transpose in graph.find(["Transpose"]) if graph.opset >= 7 else ():
        if not (perm := permutation(graph, transpose)):
            continue
        for start in graph.consumers(transpose.outputs[0]):
            if (start.id, (*perm,)) in seen or graph.nodes.get(start.id) is not start:
                continue
            group = _group(graph, start, len(perm))
            seen.update((node.id, (*perm,)) for node in group)
            if group and (patch := _Move(graph, group, perm).patch()):
                yield patch


def _group(graph: Workspace, start: Node, rank: int) -> list[Node]:
    """The movable nodes that are connected to `start`, in order."""
    found: dict[int, Node] = {}
    visited: set[str] = set()
    pending = [start]
    while pending:
        node = pending.pop()
        if node.id in found or not _is_movable(graph, node, rank):
            continue
        found[node.id] = node
        for name in (*_operands(node), *node.outputs):
            if name in visited or _is_uniform(graph, name) or graph.tensor(name):
                continue
            visited.add(name)
            pending += (n for n in graph.consumers(name) if _is_operand(n, name))
            pending += filter(None, [graph.producer(name)])
    return sorted(found.values(), key=lambda node: graph.positions[node.id])


def _is_operand(reader: Node, name: str) -> bool:
    return reader.op not in _ONE_OPERAND or reader.inputs[0] == name


def _operands(node: Node) -> Sequence[str]:
    return node.inputs[:1] if node.op in _ONE_OPERAND else node.inputs


def _is_uniform(graph: Workspace, name: str) -> bool:
    """Whether a value has one element, which broadcasts alike in any order of axes."""
    shape = graph.facts(name).shape
    return shape is not None and all(size == 1 for size in shape)


def _can_reorder_axes(graph: Workspace, node: Node, rank: int) -> bool:
    if node.op == "Slice":
        return bool(read_slice(graph, node))
    if node.op == "Pad":
        return not node.input(3) and len(read_list(graph, node, "pads", 1) or ()) == 2 * rank
    if node.op.endswith("Softmax") and graph.opset < 13:
        return False  # It then works on all the axes from `axis` on.
    return node.op in _ELEMENTWISE or node.op in _ALONG_AN_AXIS


def _is_movable(graph: Workspace, node: Node, rank: int) -> bool:
    if not _can_reorder_axes(graph, node, rank):
        return False
    if not all(node.outputs) or len(graph.facts(node.outputs[0]).shape or ()) != rank:
        return False
    return not _is_uniform(graph, node.outputs[0]) and all(
        len(graph.facts(name).shape or ()) == rank or _is_uniform(graph, name) or graph.tensor(name)
        for name in _operands(node)
    )


class _Move:
    """A group of nodes rewritten to work before the Transpose by `perm`, rather than after it."""

    def __init__(self, graph: Workspace, group: list[Node], perm: list[int]) -> None:
        self.graph, self.group, self.perm = graph, group, perm
        self.inverse = [perm.index(axis) for axis in range(len(perm))]
        self.inside = {node.id for node in group}
        self.results = {name: None for node in group for name in node.outputs}
        self.entries = {
            name: None
            for node in group
            for name in _operands(node)
            if name not in self.results and not _is_uniform(graph, name)
        }

    def patch(self) -> Patch | None:
        saved = self._saved()
        if saved <= 0:
            return None
        graph = self.graph
        moved: dict[str, str] = {}
        added: list[Node] = []
        stored: dict[str, Array] = {}
        for name in self.entries:
            source, order = self._origin(name)
            if (values := graph.constant(name)) is not None:
                moved[name] = graph.fresh(f"{name}_transposed")
                full_rank = np.expand_dims(values, tuple(range(len(self.perm) - values.ndim)))
                stored[moved[name]] = full_rank.transpose(self.inverse)
            elif order == sorted(order):
                moved[name] = source
            else:
                moved[name] = graph.fresh(f"{name}_transposed")
                added.append(Node("Transpose", (source,), (moved[name],), {"perm": (*order,)}))
        moved.update((name, graph.fresh(f"{name}_transposed")) for name in self.results)
        added += (self._rewritten(node, moved, stored) for node in self.group)

        removed, rewire = [], {}
        for name in self.results:
            transposes, read_as_is = self._exits(name)
            if read_as_is:
                added.append(Node("Transpose", (moved[name],), (name,), {"perm": (*self.perm,)}))
            for node, order in transposes:
                if order == sorted(order):
                    removed.append(node)
                    rewire[node.outputs[0]] = moved[name]
                else:
                    added.append(replace(node, inputs=(moved[name],), attributes={"perm": order}))
        labels = show_names(node.label for node in self.group)
        reason = (
            f"{labels} can run before the Transpose by {show_list(self.perm)} as well as after "
            f"it, which saves {counted(saved, 'Transpose')}."
        )
        return Patch(reason, remove=removed, add=added, initializers=stored, rewire=rewire)

    def _saved(self) -> int:
        """How many Transposes fewer there would be; 0 if the move cannot be made."""
        graph, saved = self.graph, 0
        for name in self.entries:
            private = name not in graph.outputs and graph.defines(name)
            private = private and graph.reader_count(name) <= len(self.group)
            private = private and all(node.id in self.inside for node in graph.consumers(name))
            if tensor := graph.tensor(name):
                if not private and tensor.size > COPIED_SIZE:
                    return 0
                continue
            source, order = self._origin(name)
            if source in self.results:
                return 0  # The group reads its own result through a Transpose.
            saved += (source != name and private) - (order != sorted(order))
        for name in self.results:
            transposes, read_as_is = self._exits(name)
            saved += sum(order == sorted(order) for _, order in transposes) - read_as_is
        return saved

    def _origin(self, name: str) -> tuple[str, list[int]]:
        """A value, and the Transpose of it that gives `name` in the group's new order of axes."""
        producer = self.graph.producer(name)
        if producer and producer.op == "Transpose":
            order = permutation(self.graph, producer)
            if order and len(order) == len(self.perm):
                return producer.inputs[0], [order[axis] for axis in self.inverse]
        return name, self.inverse

    def _exits(self, name: str) -> tuple[list[tuple[Node, list[int]]], bool]:
        """The Transposes that read a result, with new perms, and whether anything else does."""
        transposes, read_as_is = [], name in self.graph.outputs
        for node in self.graph.consumers(name):
            order = permutation(self.graph, node) if node.op == "Transpose" else None
            if order and len(order) == len(self.perm):
                transposes.append((node, [self.perm[axis] for axis in order]))
            elif node.id not in self.inside:
                read_as_is = True
        return transposes, read_as_is

    def _rewritten(self, node: Node, moved: dict[str, str], stored: dict[str, Array]) -> Node:
        """`node` in the new order of axes. The constants that it then needs go into `stored`."""
        graph, outputs = self.graph, tuple(moved[name] for name in node.outputs)
        operands = [moved.get(name, name) for name in _operands(node)]
        new = replace(node, inputs=(*operands, *node.inputs[len(operands) :]), outputs=outputs)
        if node.op in _ALONG_AN_AXIS:
            axis = self.perm[graph.attribute(node, "axis", 0)]
            return replace(new, attributes={**node.attributes, "axis": axis})
        if node.op == "Slice":
            axes, starts, ends, steps = zip(*read_slice(graph, node) or (), strict=True)
            lists = {"starts": starts, "ends": ends, "axes": [self.perm[a] for a in axes]}
            new, constants = with_lists(graph, new, operands[0], **lists, steps=steps)
            stored.update(constants)
        elif node.op == "Pad":
            widths = np.reshape(read_list(graph, node, "pads", 1) or [], (2, -1))[:, self.inverse]
            bare, constants = with_lists(graph, new, operands[0], pads=widths.ravel().tolist())
            stored.update(constants)
            attributes = {**node.attributes, **bare.attributes}
            return replace(bare, inputs=bare.inputs + node.inputs[2:], attributes=attributes)
        return new
