"""One graph of a model, indexed for drawing. It takes invalid graphs as they come."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Graph, Model, Node, Scope, Value
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.tensor import Tensor

FUNCTION_BODY = "()"
"""In a scope, takes the place of an attribute's name to mean the body of the called function."""

_ARITHMETIC = {
    *("Gather", "Slice", "Concat", "Unsqueeze", "Squeeze", "Reshape", "Split", "Cast", "Identity"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Min", "Max", "Floor", "Ceil", "Sqrt"),
    *("Equal", "Less", "Greater", "Not", "Where", "ReduceProd"),
}


def node_key(node: Node) -> str:
    """What the page calls a node. Inputs, outputs and weights are `i:`, `o:` and `w:` + name."""
    return f"n{node.id}"


def bodies(model: Model, node: Node) -> dict[str, Graph]:
    """The graphs that open from `node`: its subgraphs, or the function that it calls."""
    found = node.subgraphs if node.attributes else {}
    if model.functions and (function := model.function(node)):
        found[FUNCTION_BODY] = function.body
    return found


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


class GraphIndex:
    """`graph` is empty where the model has no such scope, as before a pass adds it."""

    def __init__(self, model: Model, scope: Scope = (), outer: GraphIndex | None = None) -> None:
        self.model, self.scope, self.outer = model, scope, outer
        self.owner = outer.nodes.get(f"n{scope[-1][0]}") if outer else None
        """The node that has this graph as a body."""
        self.graph = model.graph
        if outer:
            found = bodies(model, self.owner) if self.owner else {}
            self.graph = found.get(scope[-1][1]) or Graph()
        self.inputs = {value.name: value for value in self.graph.inputs}
        self.outputs = {value.name: value for value in self.graph.outputs}
        self.sources = {name: f"i:{name}" for name in self.inputs}
        """By value name, the key of the input or node that provides it."""
        self.readers: defaultdict[str, list[str]] = defaultdict(list)
        self.nodes: dict[str, Node] = {}
        is_sorted = True
        for node in self.graph.nodes:
            self.nodes[key := node_key(node)] = node
            for name in node.uses:
                self.readers[name].append(key)
            for name in filter(None, node.outputs):
                self.sources.setdefault(name, key)
                is_sorted = is_sorted and name not in self.readers
        if not is_sorted:
            with suppress(ModelError):  # A cycle is drawn in the order of the file.
                self.nodes = {node_key(node): node for node in sort_nodes(self.graph.nodes)}
        for name in self.outputs:
            self.readers[name].append(f"o:{name}")

    def declared(self, key: str) -> Value | None:
        """The input or output with that key."""
        return {"i": self.inputs, "o": self.outputs}.get(key[0], {}).get(key[2:])

    def weight(self, name: str) -> Tensor | None:
        sparse = self.graph.sparse_initializers.get(name)
        return sparse.dense if sparse else self.graph.initializers.get(name)

    def home(self, name: str) -> GraphIndex | None:
        """The graph that defines `name`: this one, or one around it."""
        if name in self.sources or self.weight(name):
            return self
        sees_outside = self.outer and self.scope[-1][1] != FUNCTION_BODY
        return self.outer.home(name) if self.outer and sees_outside else None

    def constant(self, name: str) -> Tensor | None:
        """The weight or Constant node's value called `name`. An input's default is not one."""
        home = self.home(name)
        if home is None or name in home.inputs:
            return None
        node = home.nodes.get(home.sources.get(name, ""))
        return constant_tensor(node) if node else home.weight(name)

    def reads(self, key: str) -> list[str]:
        if node := self.nodes.get(key):
            return node.uses
        return [key[2:]] if key[0] == "o" and self.has(key) else []

    def makes(self, key: str) -> list[str]:
        if node := self.nodes.get(key):
            return [name for name in node.outputs if name]
        return [key[2:]] if key[0] in "iw" and self.has(key) else []

    def has(self, key: str) -> bool:
        if key.startswith("w:"):
            return self.weight(key[2:]) is not None
        return key in self.nodes or self.declared(key) is not None

    @cached_property
    def shape_arithmetic(self) -> set[str]:
        """The keys of the nodes that compute on sizes rather than on data."""
        found: set[str] = set()
        for key, node in self.nodes.items():
            if node.op_type in ("Shape", "Size"):
                found.add(key)
            elif found and node.op_type in _ARITHMETIC:
                # A large constant is data, such as a table of position embeddings.
                constants = ((name, self.constant(name)) for name in node.inputs if name)
                computed = [name for name, tensor in constants if not tensor or tensor.size > 64]
                if computed and all(self.sources.get(name) in found for name in computed):
                    found.add(key)
        return found
