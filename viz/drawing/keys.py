"""The keys by which a page names the nodes, inputs, outputs and weights of a graph."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from passlens.runtime.graph.model import Graph, Model, Node, Scope, Value
from passlens.runtime.graph.wiring import FUNCTION_BODY, Wiring, bodies

_ARITHMETIC = {
    *("Gather", "Slice", "Concat", "Unsqueeze", "Squeeze", "Reshape", "Split", "Cast", "Identity"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Min", "Max", "Floor", "Ceil", "Sqrt"),
    *("Equal", "Less", "Greater", "Not", "Where", "ReduceProd"),
}


def node_key(node: Node) -> str:
    """What the page calls a node. Inputs, outputs and weights are `i:`, `o:` and `w:` + name."""
    return f"n{node.id}"


def body_label(name: str) -> str:
    return "function" if name == FUNCTION_BODY else name


def all_graphs(model: Model) -> Iterator[tuple[Scope, Graph]]:
    """Every graph that can be opened. A function comes once, under its first call."""
    pending: list[tuple[Scope, Graph]] = [((), model.graph)]
    called: set[Graph] = set()
    for scope, graph in pending:
        yield scope, graph
        for node in graph.nodes:
            for name, body in bodies(model, node).items():
                if name != FUNCTION_BODY or body not in called:
                    called.add(body)
                    pending.append(((*scope, (node.id, name)), body))


class KeyedGraph(Wiring):
    """A graph's wiring, in keys."""

    @cached_property
    def by_key(self) -> dict[str, Node]:
        """The nodes, producers first."""
        return {node_key(node): node for node in self.in_order()}

    @cached_property
    def declared(self) -> dict[str, Value]:
        """The inputs and then the outputs."""
        ends = ("i", self.graph.inputs), ("o", self.graph.outputs)
        return {f"{kind}:{value.name}": value for kind, values in ends for value in values}

    def source(self, name: str) -> str:
        """The input or node of this graph that provides `name`, or ""."""
        if name in self.inputs:
            return f"i:{name}"
        return node_key(node) if (node := self.producer(name)) else ""

    def readers(self, name: str) -> list[str]:
        return [*map(node_key, self.consumers(name)), *[f"o:{name}"] * (name in self.outputs)]

    def reads(self, key: str) -> list[str]:
        if node := self.by_key.get(key):
            return node.uses
        return [key[2:]] if key[0] == "o" and self.has(key) else []

    def makes(self, key: str) -> list[str]:
        if node := self.by_key.get(key):
            return [name for name in node.outputs if name]
        return [key[2:]] if key[0] in "iw" and self.has(key) else []

    def has(self, key: str) -> bool:
        if key.startswith("w:"):
            return self.weight(key[2:]) is not None
        return key in self.by_key or key in self.declared

    @cached_property
    def shape_arithmetic(self) -> set[str]:
        """The keys of the nodes that compute on sizes rather than on data."""
        found: set[str] = set()
        for key, node in self.by_key.items():
            if node.op_type in ("Shape", "Size"):
                found.add(key)
            elif found and node.op_type in _ARITHMETIC:
                # A large constant is data, such as a table of position embeddings.
                constants = ((name, self.stored(name)) for name in node.inputs if name)
                computed = [name for name, tensor in constants if not tensor or tensor.size > 64]
                if computed and all(self.source(name) in found for name in computed):
                    found.add(key)
        return found
