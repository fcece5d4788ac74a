"""Which parts of a model a run reached: the branches taken, and the nodes that gave any values."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from passlens.runtime.checking.seeding import RANDOM, seeded
from passlens.runtime.checking.verdict import Feeds
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.builtin.kernel_choice import REFERENCE
from passlens.runtime.execution.session import Session
from passlens.runtime.execution.tensor_summary import arrays_in
from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model, Node, Scope, Value
from passlens.runtime.graph.wiring import Wiring
from passlens.runtime.operators.declarations import inferred_facts
from passlens.runtime.operators.shapes.facts import UNKNOWN
from passlens.runtime.operators.shapes.model_types import visible_in

SELECTORS = ("NonMaxSuppression", "NonZero", "Compress")
"""Operators that may select nothing, and leave the nodes behind them without work."""


@dataclass(frozen=True)
class Reach:
    scopes: frozenset[Scope] = frozenset({()})
    nodes: frozenset[int] = frozenset()
    """The ids of those that gave at least one element, which a Where behind them then chose."""

    def __or__(self, other: Reach) -> Reach:
        return Reach(self.scopes | other.scopes, self.nodes | other.nodes)


@dataclass
class Probe:
    """Runs a model once more, watched, to learn what a set of inputs reaches."""

    model: Model
    cancel: threading.Event | None = None
    _reached: Reach = Reach()

    @property
    def is_waiting(self) -> bool:
        """Whether some branch or selector has been idle on all inputs so far."""
        return any(idle_parts(self.model, self._reached))

    def watch(self, feeds: Feeds) -> Reach | None:
        """None once nothing is idle, which saves the run."""
        if not self.is_waiting:
            return None
        self._reached |= (reach := self._run(feeds))
        return reach

    def _run(self, feeds: Feeds) -> Reach:
        scopes: set[Scope] = {()}
        nodes: set[int] = set()
        sides, seen = _sides_of_where(self.model), set[tuple[str, bool]]()
        conditions = {condition for condition, _ in sides.values()}

        def observer(scope: Scope, node: Node, outputs: list[Any], seconds: float) -> None:
            scopes.add(scope)
            if any(getattr(output, "size", 1) for output in outputs):
                nodes.add(node.id)
            for name, output in zip(node.outputs, outputs, strict=False):
                if name in conditions and output.size:
                    seen.update([(name, bool(output.any())), (name, bool(output.all()))])

        if self._builtin:
            with suppress(PasslensError):
                self._builtin.observe(feeds, observer, cancel=self.cancel)
                unchosen = {node_id for node_id, side in sides.items() if side not in seen}
                return Reach(frozenset(scopes), frozenset(nodes - unchosen))
        with suppress(PasslensError):
            return self._from_outside(feeds)
        return Reach()

    @cached_property
    def _builtin(self) -> Session | None:
        with suppress(PasslensError):
            return Session(seeded(self.model), options=REFERENCE)
        return None

    @cached_property
    def _exposed(self) -> Session:
        graph = (model := seeded(self.model)).graph
        names = [node.inputs[0] for node in graph.nodes if node.op == "If"]
        names += [node.outputs[0] for node in graph.nodes if node.op in SELECTORS]
        outputs = {name: Value(name) for name in names} | {v.name: v for v in graph.outputs}
        return Session(replace(model, graph=replace(graph, outputs=(*outputs.values(),))), "cpu")

    def _from_outside(self, feeds: Feeds) -> Reach:
        """onnxruntime shows only the main graph. What is inside a body that ran counts as run."""
        names = (value.name for value in self._exposed.model.graph.outputs)
        seen = dict(zip(names, self._exposed.run(None, feeds, cancel=self.cancel), strict=True))
        main = self.model.graph
        skipped = {
            (node.id, "else_branch" if seen[node.inputs[0]].any() else "then_branch")
            for node in main.nodes
            if node.op == "If"
        }
        graphs = {scope: graph for scope, graph in main.scopes() if skipped.isdisjoint(scope)}
        empty = {n.id for n in main.nodes if n.op in SELECTORS and not seen[n.outputs[0]].size}
        ran = {node.id for graph in graphs.values() for node in graph.nodes}
        return Reach(frozenset(graphs), frozenset(ran - empty))


def has_values(value: Any) -> bool:
    return any(array.size for array in arrays_in(value))


def is_constant(values: Sequence[Any]) -> bool:
    """Whether an output was the same on every run, or only ever held one number."""
    runs = [[array for array in arrays_in(value) if array.size] for value in values[:1]]
    filled = (array for value in values for array in arrays_in(value) if array.size)
    first = next(filled, None)
    if first is None:
        return False
    is_flat = bool(first.flat[-1] == first.flat[0] and (first == first.flat[0]).all())
    if is_flat and all((array == first.flat[0]).all() for array in filled):
        return True
    others = (list(arrays_in(value)) for value in values[1:])
    return all(len(o) == len(runs[0]) and all(map(np.array_equal, o, runs[0])) for o in others)


def idle_parts(model: Model, reach: Reach) -> tuple[list[Scope], list[Node]]:
    """The outermost subgraphs that never ran but might, and the nodes that never passed a value on.

    Those are selectors that selected nothing, and the sides of a Where that it never chose.
    """
    scopes, selectors = _uncertain_parts(model)
    return (
        [scope for scope in scopes if scope not in reach.scopes and scope[:-1] in reach.scopes],
        [node for at, node in selectors if at in reach.scopes and node.id not in reach.nodes],
    )


def feeding(
    model: Model,
    outputs: Iterable[str],
    scopes: Collection[Scope] = (),
    nodes: Collection[int] = (),
) -> set[int]:
    """The ids of the nodes that `outputs` come from, other than through `scopes` and `nodes`."""
    main, found = Wiring(model), set()
    pending = [(main, name) for name in outputs]
    while pending:
        wiring, name = pending.pop()
        home = wiring.home(name)
        node = home.producer(name) if home else None
        if home and node and node.id not in found and node.id not in nodes:
            found.add(node.id)
            pending += ((home, read) for read in node.inputs)
            for key, inner in node.subgraphs.items():
                if (scope := (*home.scope, (node.id, key))) not in scopes:
                    body = Wiring(model, scope, home)
                    pending += ((body, value.name) for value in inner.outputs)
    return found


@derived
def moved_by_values(model: Model) -> set[str]:
    """The names of what depends on the inputs' values, and not only on their sizes."""
    return _downstream(model, ("Shape", "Size", *RANDOM))  # Seeded draws repeat.


@derived
def _uncertain_parts(model: Model) -> tuple[list[Scope], list[tuple[Scope, Node]]]:
    """The subgraphs and selectors whose work the inputs decide."""
    placed = [
        (scope, node)
        for scope, graph in model.graph.scopes()
        for node in graph.nodes
        if node.op in SELECTORS or node.subgraphs
    ]
    varying = _downstream(model) if placed else set()

    def may_vary(scope: Scope, node: Node) -> bool:
        if node.op == "If":
            facts = visible_in(inferred_facts(model), scope).get(node.input(0), UNKNOWN)
            return node.input(0) in varying and facts.elements in (None, (None,))
        return not varying.isdisjoint(node.inputs[:2] if node.op == "Loop" else node.inputs)

    placed = [pair for pair in placed if may_vary(*pair)]
    scopes = [
        (*scope, (node.id, key))
        for scope, node in placed
        for key, inner in node.subgraphs.items()
        if inner.nodes
    ]
    nodes = [(scope, node) for scope, node in placed if node.op in SELECTORS]
    if sides := _sides_of_where(model):
        nodes += (
            (at, n) for at, graph in model.graph.scopes() for n in graph.nodes if n.id in sides
        )
    return scopes, nodes


@derived
def _sides_of_where(model: Model) -> dict[int, tuple[str, bool]]:
    """By id, each node that only a Where reads, with the condition and the truth that choose it."""
    sides = {}
    for _, graph in model.graph.scopes():
        if wheres := [node for node in graph.nodes if node.op == "Where"]:
            made = {node.outputs[0]: node for node in graph.nodes if len(node.outputs) == 1}
            readers = Counter(name for node in graph.nodes for name in node.uses)
            readers.update(value.name for value in graph.outputs)
            for condition, *choices in (node.inputs for node in wheres):
                for name, truth in zip(choices, (True, False), strict=False):
                    is_own = name in made and condition in made and readers[name] == 1
                    if is_own and {name, condition} <= moved_by_values(model):
                        sides[made[name].id] = (condition, truth)
    return sides


def _downstream(model: Model, barriers: Collection[str] = ()) -> set[str]:
    """What inputs and random draws flow into. Names count across all graphs."""
    readers: defaultdict[str, list[str]] = defaultdict(list)
    pending = [value.name for value in model.graph.inputs]
    for node in model.graph.walk():
        function = model.function(node)
        ops = {inner.op for inner in function.body.walk()} if function else {node.op}
        read = [] if ops.intersection(barriers) else list(filter(None, node.inputs))
        for inner in node.subgraphs.values():
            read += (value.name for value in inner.outputs)
            pending += (value.name for value in inner.inputs)
        pending += node.outputs if node.op in RANDOM and not barriers else ()
        for name in read:
            readers[name] += node.outputs
    found = {""}
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += readers[name]
    return found - {""}
