"""What a node can be recognized by in another model, whatever it is called there."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from passlens.runtime.diff.dataflow import Dataflow, Source
from passlens.runtime.graph.model import Node
from passlens.runtime.operators.same_attribute import fingerprint

_WEIGHT_SIZE = 16
"""Smaller constants are axes, shapes and scalars, which say little about where a node is."""


class Signatures:
    """Hashes of a node's surroundings that no name enters."""

    def __init__(self, flow: Dataflow, inputs: Iterable[str]) -> None:
        self.flow = flow
        self.kind: dict[int, Hashable] = {}
        """The operator, and the attributes that lead to its subgraph. Pairs have the same."""
        self.own: dict[int, int] = {}
        """Also its attributes and constant inputs."""
        self.past: dict[int, int] = {}
        """Also everything upstream."""
        self.future: dict[int, int] = {}
        """Its own, and everything downstream."""
        self.weights: dict[int, Hashable] = {}
        self._inputs = {name: at for at, name in enumerate(inputs)}
        self._outputs = set(flow.outputs)
        for node in flow.nodes.values():
            self._look_back(node)
        for node_id in reversed(flow.nodes):
            self._look_ahead(node_id)

    def _look_back(self, node: Node) -> None:
        flow, sources = self.flow, self.flow.sources[node.id]
        constants = [s.constant for s in sources.values() if s.constant]
        held = [s.constant for s in flow.results(node.id).values() if s.constant]
        settings = fingerprint(flow.settings(node))
        kind = self.kind[node.id] = node.op, tuple(key for _, key in flow.scopes[node.id])
        own = self.own[node.id] = hash((kind, settings, fingerprint((*constants, *held))))
        self.past[node.id] = hash((own, frozenset((p, self._value(s)) for p, s in sources.items())))
        if weights := tuple(tensor for tensor in constants if tensor.size >= _WEIGHT_SIZE):
            self.weights[node.id] = kind, fingerprint(weights)

    def _value(self, source: Source) -> Hashable:
        if source.constant:
            return fingerprint(source.constant)
        if producer := self.flow.producer(source):
            return self.past.get(producer.id), source.port
        return source.port if source.scope else self._inputs.get(source.name)

    def _look_ahead(self, node_id: int) -> None:
        uses = []
        for at, result in self.flow.results(node_id).items():
            readers = self.flow.consumers.get(result, ())
            uses += [hash((at, port, self.future.get(reader))) for reader, port in readers]
            uses += [at] * (result in self._outputs)
        self.future[node_id] = hash((self.own[node_id], *sorted(uses)))
