"""Renames model B's matched nodes and values to model A's."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Set
from dataclasses import replace

from passlens.runtime.diff.dataflow import Source
from passlens.runtime.diff.matching import Matching
from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Graph, Model, Node, Scope
from passlens.runtime.graph.naming import Names, rename_values, renamed
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.operators.same_attribute import fingerprint, same_value


class Alignment:
    """Makes two models look as they would before and after a pass: what is unchanged is shared."""

    def __init__(self, matching: Matching, changed: Set[int]) -> None:
        self.matching, self.changed = matching, changed
        self.a, self.b = matching.a, matching.b
        self.partners = self._partners()
        self.taken = {source.name for source in self.partners.values()}
        self.names = Names(self.b.model.graph)
        self.names.reserve(self.taken)

    def model(self) -> Model:
        own = self.b.model.graph
        graph = self._graph(own, (), ChainMap())
        inputs, outputs = (
            tuple(replace(new, own_name=old.name) for old, new in zip(*values, strict=True))
            for values in ((own.inputs, graph.inputs), (own.outputs, graph.outputs))
        )
        return replace(self.b.model, graph=replace(graph, inputs=inputs, outputs=outputs))

    def _partners(self) -> dict[Source, Source]:
        """The value of a that each value of b stands for, one to one."""
        a, b, matching = self.a, self.b, self.matching
        found = [(a.defined[()][x], b.defined[()][y]) for x, y in matching.inputs.items()]
        found += matching.output_sources()
        for ours, theirs in matching.pairs.items():
            results = b.results(theirs)
            found += [(s, results[at]) for at, s in a.results(ours).items() if at in results]
        for ours, theirs in matching.pairs.items():
            for port, source in a.sources[ours].items():
                other = b.sources[theirs].get(port)
                constants = other and source.constant and other.constant
                if other and (constants or matching.corresponds(source, other)):
                    found.append((source, other))
        partners: dict[Source, Source] = {}
        used = set()
        for source, other in found:
            if other not in partners and source not in used:
                partners[other] = source
                used.add(source)
        return partners

    def _name(self, source: Source) -> str:
        if source in self.partners:
            return self.partners[source].name
        return self.names.fresh(source.name) if source.name in self.taken else source.name

    def _graph(self, graph: Graph, scope: Scope, outer: ChainMap[str, str]) -> Graph:
        own = self.b.defined[scope]
        names = outer.new_child({name: self._name(source) for name, source in own.items()})
        return replace(
            rename_values(replace(graph, nodes=()), names),
            nodes=tuple(self._node(node, scope, names) for node in graph.nodes),
            initializers={names[n]: self._tensor(own[n], t) for n, t in graph.initializers.items()},
        )

    def _tensor(self, source: Source, tensor: Tensor) -> Tensor:
        twin = self.partners[source].constant if source in self.partners else None
        return twin if twin and fingerprint(twin) == fingerprint(tensor) else tensor

    def _node(self, node: Node, scope: Scope, names: ChainMap[str, str]) -> Node:
        bodies = {
            key: self._graph(body, (*scope, (node.id, key)), names)
            for key, body in node.subgraphs.items()
        }
        new = replace(
            node.with_subgraphs(bodies) if bodies else node,
            inputs=renamed(node.inputs, names),
            outputs=renamed(node.outputs, names),
        )
        if node.id not in self.matching.reverse:
            return new.with_new_id() if node.id in self.a.nodes else new
        twin = self.a.nodes[self.matching.reverse[node.id]]
        same_wires = (twin.inputs, twin.outputs) == (new.inputs, new.outputs)
        # A Constant's changed value is reported where it is read, so `changed` does not hold it.
        same_constant = same_value(constant_tensor(twin), constant_tensor(node))
        if same_wires and same_constant and not bodies and twin.id not in self.changed:
            return twin
        return replace(new, id=twin.id, name=twin.name, metadata=twin.metadata)
