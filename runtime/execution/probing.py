"""Capturing intermediate tensors. Each capture reruns the model, so that none has to be kept."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from passlens.runtime.execution.runs import Run, StopRun
from passlens.runtime.execution.tensor_summary import arrays_in, count_non_finite
from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Graph, Node, Scope
from passlens.runtime.graph.naming import Names


@dataclass(frozen=True, eq=False)
class Capture:
    """What a node gave on one of the times that it ran."""

    node: Node
    outputs: dict[str, Any]
    turn: int
    turns: int
    """How often it ran: 0 in a branch that was not taken, and once an iteration in a loop."""


def capture(run: Run, node: Node, turn: int = 0) -> Capture:
    """The outputs of `node`, from its last turn if it has fewer than `turn`."""
    found = Capture(node, {}, 0, 0)
    runs_once = node in run.model.graph.nodes

    def watcher(seen: Node, at: int, outputs: list[Any]) -> None:
        nonlocal found
        if seen.id != node.id:
            return
        if at <= turn:
            named = {name: v for name, v in zip(node.outputs, outputs, strict=False) if name}
            found = Capture(node, named, at, 0)
        found = replace(found, turns=at + 1)
        if runs_once:
            raise StopRun

    run.watch(watcher, only=node)
    return found


def capture_value(run: Run, scope: Scope, name: str, turn: int = 0) -> Capture:
    """Any value that the graph at `scope` sees, even one that no node there makes."""
    probe = Node("Identity", (name,), (Names(run.model.graph).fresh(name),), name=name)

    def probed(graph: Graph, rest: Scope) -> Graph:
        if not rest:
            return replace(graph, nodes=(*graph.nodes, probe))
        host, body = rest[0]
        nodes = (
            n.with_subgraphs({body: probed(n.subgraphs[body], rest[1:])}) if n.id == host else n
            for n in graph.nodes
        )
        return replace(graph, nodes=tuple(nodes))

    model = replace(run.model, graph=probed(run.model.graph, scope))
    found = capture(replace(run, model=model), probe, turn)
    return replace(found, outputs=dict(zip([name], found.outputs.values(), strict=False)))


@dataclass(frozen=True, eq=False)
class NonFinite:
    node: Node
    output: str
    turn: int
    nans: int
    infinities: int
    inherited: str
    """An input or constant that the node reads and that is not finite either, if there is one."""

    def __str__(self) -> str:
        what = "NaN" if self.nans else "infinity"
        count = self.nans or self.infinities
        when = f", in iteration {self.turn}" if self.turn else ""
        cause = f' It reads "{self.inherited}", which is not finite.' if self.inherited else ""
        return (
            f"{self.node} is the first node to produce {what}{when}: "
            f'{count:,} of the values of "{self.output}".{cause}'
        )


def first_non_finite(run: Run) -> list[NonFinite]:
    """The first node to produce infinity, if that comes first, and the first to produce NaN.

    Attention masks hold infinity on purpose, so infinity alone does not end the search.
    """
    found: list[NonFinite] = []

    def watcher(node: Node, turn: int, outputs: list[Any]) -> None:
        if constant_tensor(node) is not None:
            return  # Like an initializer, it computes nothing; its reader is the place to look.
        for name, value in zip(node.outputs, outputs, strict=False):
            nans, infinities = _count(value) if name else (0, 0)
            if nans or (infinities and not found):
                found.append(NonFinite(node, name, turn, nans, infinities, _inherited(run, node)))
            if nans:
                raise StopRun

    run.watch(watcher)
    return found


def _count(value: Any) -> tuple[int, int]:
    counts = [count_non_finite(array) for array in arrays_in(value)]
    return sum(nans for nans, _ in counts), sum(infinities for _, infinities in counts)


def _inherited(run: Run, node: Node) -> str:
    for _, graph in run.model.graph.scopes():
        constants = {n.outputs[0]: t for n in graph.nodes if (t := constant_tensor(n))}
        constants.update(graph.initializers)
        for name in node.inputs:
            stored = constants[name].array if name in constants else None
            if any(_count(run.feeds.get(name, stored))):
                return name
    return ""
