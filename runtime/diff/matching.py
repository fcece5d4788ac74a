"""Deciding which node of one model is which node of another.

Sure pairs come first: nodes that compute the same thing from the same weights, or that alone in
both models have some name, weight or future. Pairs then spread along the wires to neighbours.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from typing import TypeAlias

from passlens.runtime.diff.dataflow import Dataflow, Source
from passlens.runtime.diff.signatures import Signatures
from passlens.runtime.graph.model import Value

_GAP = 10
"""How many unpaired nodes in a row are looked past: enough for a spelled-out normalization."""

Key: TypeAlias = Callable[[Signatures, int], Hashable]


class Matching:
    """`pairs` maps the ids of a's nodes to those of b's. Inputs and outputs pair by name."""

    def __init__(
        self, a: Signatures, b: Signatures, inputs: dict[str, str], outputs: dict[str, str]
    ) -> None:
        self.a, self.b = a.flow, b.flow
        self.inputs, self.outputs = inputs, outputs
        self.pairs: dict[int, int] = {}
        self.reverse: dict[int, int] = {}
        self._a, self._b = a, b
        self._fresh: deque[tuple[int, int]] = deque()

    def corresponds(self, ours: Source, theirs: Source) -> bool:
        """Whether two values come from the same place."""
        if ours.node is not None and theirs.node is not None:
            return self.pairs.get(ours.node) == theirs.node and ours.port == theirs.port
        if ours.node is None and theirs.node is None and not ours.constant and not theirs.constant:
            return self.inputs.get(ours.name, ours.name) == theirs.name
        return False

    def output_sources(self) -> list[tuple[Source, Source]]:
        ours, theirs = ({s.name: s for s in flow.outputs} for flow in (self.a, self.b))
        return [(ours[name], theirs[other]) for name, other in self.outputs.items()]

    def solve(self, trust_names: bool) -> None:
        if trust_names:
            self._pair_by_names()
        self._pair_identical(self.output_sources())
        self._pair_unique(lambda side, node: side.past[node])
        self._pair_unique(lambda side, node: side.weights.get(node))
        self._pair_unique(lambda side, node: side.future[node])
        self._pair_producers(self.output_sources())
        for name, other in self.inputs.items():
            self._pair_consumers(self.a.defined[()][name], self.b.defined[()][other])
        self._spread()
        self._pair_by_names()
        self._spread()
        self._pair_twins()
        self._pair_across_gaps()
        self._pair_replaced()
        self._drop_strays()

    def _pair(self, ours: int, theirs: int) -> bool:
        if ours in self.pairs or theirs in self.reverse:
            return False
        self.pairs[ours], self.reverse[theirs] = theirs, ours
        self._fresh.append((ours, theirs))
        return True

    def _groups(
        self, key: Key, ours: Iterable[int], theirs: Iterable[int]
    ) -> Iterable[tuple[list[int], list[int]]]:
        """The unpaired nodes of both sides that have the same key. None is no key."""
        groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        sides = (self._a, ours, self.pairs), (self._b, theirs, self.reverse)
        for at, (side, nodes, taken) in enumerate(sides):
            for node in nodes:
                if node not in taken and (value := key(side, node)) is not None:
                    groups[value][at].append(node)
        return groups.values()

    def _pair_unique(
        self, key: Key, ours: Iterable[int] | None = None, theirs: Iterable[int] | None = None
    ) -> None:
        if ours is None or theirs is None:
            ours, theirs = self.a.nodes, self.b.nodes
        for left, right in self._groups(key, ours, theirs):
            if len(left) == len(right) == 1:
                self._pair(left[0], right[0])

    def _pair_by_names(self) -> None:
        def named(side: Signatures, node: int) -> Hashable:
            name = side.flow.nodes[node].name
            return (side.kind[node], name) if name else None

        self._pair_unique(named)
        self._pair_unique(lambda side, node: (side.kind[node], side.flow.nodes[node].outputs))

    def _inputs(self, ours: int, theirs: int) -> list[tuple[Source, Source]]:
        others = self.b.sources[theirs]
        return [(s, others[port]) for port, s in self.a.sources[ours].items() if port in others]

    def _pair_identical(self, values: list[tuple[Source, Source]]) -> None:
        """Walk upstream through equal computations, which tells repeated ones apart."""
        while values:
            ours, theirs = values.pop()
            left, right = self.a.producer(ours), self.b.producer(theirs)
            same = left and right and self._a.past[left.id] == self._b.past[right.id]
            if left and right and same and self._pair(left.id, right.id):
                values += self._inputs(left.id, right.id)

    def _pair_producers(self, values: Iterable[tuple[Source, Source]]) -> None:
        for ours, theirs in values:
            left, right = self.a.producer(ours), self.b.producer(theirs)
            if left and right and self._a.kind[left.id] == self._b.kind[right.id]:
                self._pair(left.id, right.id)

    def _pair_consumers(self, ours: Source, theirs: Source) -> None:
        left = [node for node, _ in self.a.consumers.get(ours, ())]
        right = [node for node, _ in self.b.consumers.get(theirs, ())]
        left, right = list(dict.fromkeys(left)), list(dict.fromkeys(right))
        self._pair_unique(lambda side, node: side.own[node], left, right)
        self._pair_unique(lambda side, node: side.kind[node], left, right)

    def _spread(self) -> None:
        # Upstream goes first: an input has one producer, while readers have to be told apart.
        waiting: deque[tuple[int, int]] = deque()
        while self._fresh or waiting:
            if self._fresh:
                waiting.append(self._fresh.popleft())
                self._pair_producers(self._inputs(*waiting[-1]))
                continue
            ours, theirs = waiting.popleft()
            others = self.b.results(theirs)
            for at, result in self.a.results(ours).items():
                if at in others:
                    self._pair_consumers(result, others[at])

    def _origins(self, side: Signatures, node: int) -> Hashable:
        """What a node reads, in terms that hold for both models."""

        def origin(source: Source) -> Hashable:
            if source.constant:
                return None
            if source.node is None:
                return self.inputs.get(source.name) if side is self._a else source.name
            paired = self.pairs.get(source.node, "none") if side is self._a else source.node
            return paired, source.port

        return frozenset((port, origin(s)) for port, s in side.flow.sources[node].items())

    def _pair_twins(self) -> None:
        """Pair the equal computations that are left, such as repeated ones that nothing reads."""
        self._pair_in_order(lambda side, node: (side.past[node], self._origins(side, node)))
        self._pair_in_order(lambda side, node: side.past[node])

    def _pair_in_order(self, key: Key) -> None:
        def with_future(side: Signatures, node: int) -> Hashable:
            return key(side, node), side.future[node]

        for finer in (with_future, key):
            for left, right in self._groups(finer, self.a.nodes, self.b.nodes):
                for ours, theirs in zip(left, right, strict=False):
                    if self._pair(ours, theirs):
                        self._spread()

    def _pair_across_gaps(self) -> None:
        """Take up the trail again behind nodes that were removed, added or fused."""
        for name, other in self.inputs.items():
            self._bridge([self.a.defined[()][name]], [self.b.defined[()][other]])
        for ours in self.a.nodes:
            if ours in self.pairs:
                theirs = self.pairs[ours]
                self._bridge(self.a.results(ours).values(), self.b.results(theirs).values())

    def _bridge(self, ours: Iterable[Source], theirs: Iterable[Source]) -> None:
        downstream = _nearest(self._a, ours, self.pairs), _nearest(self._b, theirs, self.reverse)
        for left, right in zip(*downstream, strict=False):
            self._pair_unique(lambda side, node: side.own[node], left, right)
            self._pair_unique(lambda side, node: side.kind[node], left, right)
            if self._fresh:
                self._spread()
                return

    def _pair_replaced(self) -> None:
        """Pair different operators that sit between the same inputs and the same reader."""
        values = self.output_sources()
        values += [value for pair in self.pairs.items() for value in self._inputs(*pair)]
        for ours, theirs in values:
            left, right = self.a.producer(ours), self.b.producer(theirs)
            if not left or not right or left.id in self.pairs or ours.constant or theirs.constant:
                continue
            if self._origins(self._a, left.id) == self._origins(self._b, right.id):
                self._pair(left.id, right.id)

    def _drop_strays(self) -> None:
        """Nodes in subgraphs are a pair only if the nodes that hold them are."""
        for ours in reversed(self.a.nodes):
            if ours in self.pairs:
                scope = tuple((self.pairs.get(node), key) for node, key in self.a.scopes[ours])
                if scope != self.b.scopes[self.pairs[ours]]:
                    del self.reverse[self.pairs.pop(ours)]


def _nearest(
    side: Signatures, values: Iterable[Source], paired: Container[int]
) -> Iterator[list[int]]:
    """The nearest unpaired nodes of each kind downstream, looking a node further each time."""
    flow = side.flow
    reached: set[int] = set()
    kinds: set[Hashable] = set()
    found: list[int] = []
    for _ in range(_GAP):
        readers = (node for value in values for node, _ in flow.consumers.get(value, ()))
        new = [
            node for node in dict.fromkeys(readers) if node not in paired and node not in reached
        ]
        if not new and not found:
            return
        found += (node for node in new if side.kind[node] not in kinds)
        reached.update(new)
        kinds.update(side.kind[node] for node in new)
        values = [value for node in new for value in flow.results(node).values()]
        yield found


def matchings(a: Dataflow, b: Dataflow) -> Iterator[Matching]:
    """One matching that believes equal names, then one that believes the structure first.

    Either can be the better: exporters number their nodes, so equal names may be an accident.
    """
    inputs = pair_values(a.model.graph.inputs, b.model.graph.inputs)
    outputs = pair_values(a.model.graph.outputs, b.model.graph.outputs)
    ours, theirs = Signatures(a, inputs), Signatures(b, inputs.values())
    for trust_names in (True, False):
        matching = Matching(ours, theirs, inputs, outputs)
        matching.solve(trust_names)
        yield matching


def pair_values(ours: Sequence[Value], theirs: Sequence[Value]) -> dict[str, str]:
    """By name, and the rest in order."""
    left, right = [v.name for v in ours], [v.name for v in theirs]
    shared = set(left) & set(right)
    rest = zip(
        (name for name in left if name not in shared),
        (name for name in right if name not in shared),
        strict=False,
    )
    pairs = {name: name for name in shared} | dict(rest)
    return {name: pairs[name] for name in left if name in pairs}
