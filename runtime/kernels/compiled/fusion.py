"""Finding the nodes that one compiled kernel runs together.

The work of every node is still done on every run. Only the tensors between them are never stored.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.graph.wiring import Wiring
from passlens.runtime.kernels.compiled.formulas import FORMULAS, Activation, swish
from passlens.runtime.kernels.compiled.registry import COMPILED, Prepared
from passlens.runtime.kernels.registry import Array, Kernel

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Group:
    """Nodes that run as one step, where the last of them would have run."""

    nodes: tuple[Node, ...]
    """In order. The step makes the outputs of the last."""
    main: Node
    """The one whose name the step has. Other groups may share the nodes before it."""
    inputs: tuple[str, ...]
    """All that the nodes read from outside, in the order in which `prepare` takes it."""
    prepare: Callable[..., Prepared | None] | None = None
    activation: Activation = field(default_factory=Activation)
    by_value: tuple[int, ...] = ()

    @classmethod
    def of(cls, node: Node) -> Group:
        return cls((node,), node, node.inputs)

    @property
    def step(self) -> Node:
        """A node that stands for them all."""
        if len(self.nodes) == 1:
            return self.main
        return replace(self.main, inputs=self.inputs, outputs=self.nodes[-1].outputs)


class PlannedGraph(Wiring):
    """The graph being planned, and which of its nodes are still free to join a group."""

    def __init__(
        self, model: Model, constants: Mapping[str, Array], references: Mapping[int, Kernel]
    ) -> None:
        """`references` has the NumPy kernel of each node that runs on one, by the node's id."""
        super().__init__(model)
        self.constants, self.references = constants, references
        self.taken: set[int] = set()

    def opset(self, node: Node) -> int:
        return self.model.opsets.get(node.domain, 0)

    def bind(self, function: Callable[..., Any], node: Node) -> Callable[..., Any] | None:
        """With the node's attributes as its keywords. None if they do not fit."""
        try:
            return Kernel(function, since=1).bind(node, self.opset(node))
        except ModelError:
            return None

    def is_free(self, node: Node) -> bool:
        return node.id not in self.taken and node.id in self.references

    def source(self, name: str, op: str) -> Node | None:
        """The free node that makes `name`, if it is an `op`."""
        node = self.producer(name)
        return node if node and node.op == op and self.is_free(node) else None

    def readers(self, node: Node) -> list[Node]:
        """Those of its one output, if they are all free and nothing else needs it."""
        if len(node.outputs) != 1 or node.outputs[0] in self.outputs:
            return []
        readers = self.consumers(node.outputs[0])
        return readers if all(map(self.is_free, readers)) else []

    def follower(self, node: Node) -> Node | None:
        """Its only reader, if that reads it once."""
        readers = self.readers(node)
        once = len(readers) == 1 and readers[0].uses.count(node.outputs[0]) == 1
        return readers[0] if once and len(readers[0].outputs) == 1 else None


Finder: TypeAlias = Callable[[Node, PlannedGraph], Group | None]
_FINDERS: dict[str, list[Finder]] = {}


def fusion(ops: str) -> Callable[[Finder], Finder]:
    """Register a function that looks for a group around a node of these operators."""

    def decorate(finder: Finder) -> Finder:
        for op in ops.split():
            _FINDERS.setdefault(op, []).append(finder)
        return finder

    return decorate


def find_groups(graph: PlannedGraph, nodes: Sequence[Node], *, fuse: bool) -> list[Group]:
    """The steps that do the work of `nodes`, in order."""
    ending: dict[int, Group] = {}
    inside: set[int] = set()
    for node in nodes if fuse else ():
        group = _group_around(node, graph) if graph.is_free(node) else None
        if group and len(group.nodes) > 1:
            graph.taken.update(member.id for member in group.nodes[group.nodes.index(node) :])
            inside.update(member.id for member in group.nodes)
            ending[group.nodes[-1].id] = group
    steps, needed = [], set(graph.outputs)
    for node in reversed(nodes):
        # A node inside a group also runs alone if something outside needs its result.
        if node.id in ending or node.id not in inside or needed.intersection(node.outputs):
            steps.append(ending.get(node.id) or alone(node, graph))
            needed.update(steps[-1].step.uses)
    return steps[::-1]


def _group_around(node: Node, graph: PlannedGraph) -> Group | None:
    for finder in _FINDERS.get(node.op, ()):
        if group := finder(node, graph):
            return group
    reference, group = graph.references.get(node.id), alone(node, graph)
    if not (reference and group.prepare and COMPILED[reference.function].fuses):
        return None
    omitted = _most_inputs(reference.function) - len(node.inputs)
    return with_epilogue(replace(group, inputs=(*node.inputs, *[""] * omitted)), graph)


def alone(node: Node, graph: PlannedGraph) -> Group:
    reference = graph.references.get(node.id)
    if reference and (kernel := COMPILED.get(reference.function)):
        if kernel.fuses and len(node.inputs) > _most_inputs(reference.function):
            return Group.of(node)  # The surplus would pass for addends.
        with suppress(ModelError):
            prepare = kernel.prepare.bind(node, graph.opset(node))
            return replace(Group.of(node), prepare=prepare, by_value=kernel.by_value)
    return Group.of(node)


@cache
def _most_inputs(reference: Callable[..., Any]) -> int:
    parameters = inspect.signature(reference).parameters.values()
    return sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)


def with_epilogue(group: Group, graph: PlannedGraph) -> Group:
    """The group with what follows it: up to two Adds, and then an activation."""
    for _ in ("bias", "residual"):
        add = graph.follower(group.nodes[-1])
        if not add or add.op != "Add" or add.attributes or len(add.inputs) != 2:
            break
        other = add.inputs[add.inputs[0] == group.nodes[-1].outputs[0]]
        group = replace(group, nodes=(*group.nodes, add), inputs=(*group.inputs, other))
    nodes, activation = activation_after(group.nodes[-1], graph)
    return replace(group, nodes=(*group.nodes, *nodes), activation=activation)


def activation_after(node: Node, graph: PlannedGraph) -> tuple[tuple[Node, ...], Activation]:
    """The nodes that apply an activation to its result, if any do, and that activation."""
    readers = graph.readers(node)
    if len(readers) == 2:
        gate, product = sorted(readers, key=lambda reader: reader.op == "Mul")
        is_product = product.op == "Mul" and not product.attributes
        if gate.op == "Sigmoid" and is_product and graph.follower(gate) is product:
            return (gate, product), Activation(formula=swish)
    last = graph.follower(node)
    if last and last.inputs[0] == node.outputs[0] and (found := activation_of(last, graph)):
        return (last,), found
    return (), Activation()


def activation_of(node: Node, graph: PlannedGraph) -> Activation | None:
    if node.op in FORMULAS and len(node.inputs) == 1:
        return Activation(formula=FORMULAS[node.op], attributes=tuple(node.attributes.items()))
    if node.op == "Relu":
        return Activation(low=0.0)
    if node.op != "Clip":
        return None
    bounds = [node.attributes.get("min", -_LARGEST), node.attributes.get("max", _LARGEST)]
    for at, name in enumerate(node.inputs[1:]):
        bound = graph.constants.get(name)
        if bound is not None and bound.size == 1 and bound.dtype == np.float32:
            bounds[at] = bound.item()
        elif name:
            return None
    return Activation(*bounds) if bounds[0] <= bounds[1] else None
