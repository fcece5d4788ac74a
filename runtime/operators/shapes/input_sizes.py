"""Which axes of a model's inputs are certain to be equal.

A shared name is only a claim: exports reuse one for height and width, or for past and new tokens.
So each axis is an unknown of its own, and two of one name are merged where some node would fail
otherwise. The proof takes no input to be empty, since an empty tensor gets past almost any node.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, zip_longest

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Graph, Model, Node
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.operators.shapes.facts import FAILURES, UNKNOWN, Call, Facts
from passlens.runtime.operators.shapes.inference import Inference, Lookup
from passlens.runtime.operators.shapes.rules import BROADCASTING
from passlens.runtime.operators.shapes.sizes import (
    Amount,
    Atom,
    Size,
    as_declared,
    broadcast_parts,
    input_axis,
    least,
    one_or,
    product,
    substitute,
    without_common_factor,
)

MOST_ROUNDS = 6
"""Each round infers the graph again, with the equalities that the one before has found."""

Pair = tuple[Amount, Amount]


@derived
def input_facts(model: Model) -> list[Facts]:
    """The facts about each input of the main graph, in every run that succeeds."""
    declared = Inference(model, model.opsets).main_inputs(model.graph)
    uses: Counter[Atom] = Counter()

    def own_axis(name: Atom) -> Amount:
        uses[name] += 1
        return input_axis(name, uses[name], at_least=1)

    facts = _replaced(declared, own_axis)
    if max(uses.values(), default=0) < 2:
        return declared
    graph = _live_part(model.graph)
    for _ in range(MOST_ROUNDS):
        inference = _Requirements(model)
        inference.graph(graph, facts, lambda _: UNKNOWN)
        if not (solution := _Solution(inference.equal)).merges_axes:
            break
        facts = _replaced(facts, solution.value_of)
    return _replaced(facts, lambda axis: input_axis(*axis.origin) if axis.origin else None)


def share_input_facts(model: Model, rewritten: Model) -> None:
    """What was proved still holds for the same inputs, though the nodes that prove it may go."""
    input_facts.known[rewritten] = input_facts(model)


def _replaced(inputs: Sequence[Facts], value_of: Callable[[Atom], Amount | None]) -> list[Facts]:
    return [
        f._replace(shape=f.shape and tuple(size and substitute(size, value_of) for size in f.shape))
        for f in inputs
    ]


def _live_part(graph: Graph) -> Graph:
    """A runtime need not run a node that no output depends on, so such a node proves nothing."""
    needed, live = {value.name for value in graph.outputs}, []
    with contextlib.suppress(ModelError):  # Nor does a graph with a cycle.
        for node in reversed(sort_nodes(graph.nodes)):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.uses)
                live.append(node)
    return replace(graph, nodes=tuple(reversed(live)))


class _Requirements(Inference):
    """An inference that collects the sizes that nodes need to be equal, outside subgraphs."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, model.opsets)
        self.equal: dict[Pair, None] = {}
        self._may_not_run = 0

    def node(self, node: Node, lookup: Lookup) -> list[Facts]:
        self._may_not_run += bool(node.subgraphs)
        results = super().node(node, lookup)
        self._may_not_run -= bool(node.subgraphs)
        if results and not self._may_not_run:
            inputs = [lookup(name) if name else UNKNOWN for name in node.inputs]
            with contextlib.suppress(*FAILURES):
                for a, b in _needs_equal(Call(node, inputs, self.opsets[""], results[0])):
                    if a != b:
                        self.equal[a, b] = None
        return results


def _needs_equal(call: Call) -> Iterator[Pair]:
    op = call.node.op
    if op == "Concat":
        first, *others = map(call.shape, range(len(call.inputs)))
        axis = call.axis(1, len(first))
        for shape in others:
            if 0 not in (*first, *shape):
                yield from ((first[at], size) for at, size in enumerate(shape) if at != axis)
    elif op == "Reshape":
        yield product(call.shape()), call.result_size()
    elif op in ("MatMul", "MatMulInteger"):
        yield call.shape(0)[-1], call.shape(1)[-2:][0]
    elif op == "Gemm":
        inner = call.shape(0)[-2:][0 if call.get("transA") else -1]
        yield inner, call.shape(1)[bool(call.get("transB"))]
    elif op == "Expand":
        yield from _not_stretched([call.shape(), [e or 1 for e in call.entries("shape", 1)]])
    elif op in BROADCASTING and call.opset >= 8:
        yield from _not_stretched([*map(call.shape, range(len(call.inputs)))])


def _not_stretched(shapes: Sequence[Sequence[Amount]]) -> Iterator[Pair]:
    """Broadcasting needs two sizes to be equal only if neither can be 1."""
    for column in zip_longest(*map(reversed, shapes), fillvalue=1):
        for a, b in combinations(dict.fromkeys(column), 2):
            if min(least(a), least(b)) > 1 and as_declared(a) == as_declared(b):
                yield a, b


class _Solution:
    """The unknowns that follow from the simplest of some equations."""

    def __init__(self, equal: dict[Pair, None]) -> None:
        self._values: dict[Atom, Amount] = {}
        for _ in range(2):  # A Reshape's -1 is often settled by a later node.
            for a, b in equal:
                with contextlib.suppress(*FAILURES):
                    self._learn(*without_common_factor(substitute(a - b, self.value_of)))
        self.merges_axes = any(atom.origin for atom in self._values)

    def value_of(self, atom: Atom) -> Amount | None:
        return substitute(self._values[atom], self.value_of) if atom in self._values else None

    def _learn(self, a: Amount, b: Amount) -> None:
        for size, other in ((a, b), (b, a)):
            atom = size.atom if isinstance(size, Size) else None
            if atom is None:
                continue
            if atom.is_unnamed and isinstance(other, int):
                self._values[atom] = other
            elif as_declared(size) != as_declared(other) or not isinstance(other, Size):
                continue
            elif atom.origin and other.atom and other.atom.origin:
                if atom.origin > other.atom.origin:  # The first axis of a name stands for all.
                    self._values[atom] = other
            elif (parts := broadcast_parts(size)) > (kept := broadcast_parts(other)):
                for part in parts - kept:
                    if isinstance(part, Size) and part.atom and part.atom.origin:
                        self._values[part.atom] = one_or(other, part.atom)
