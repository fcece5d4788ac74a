"""The immutable model. Snapshots share nodes and weights, so a step costs only what it changed.

Each class keeps the fields of its protobuf message that passlens has no use for, serialized, in
`rest`. That is how reading and writing loses nothing.
"""

from __future__ import annotations

import itertools
import os
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import onnx

from passlens.runtime.graph import seam
from passlens.runtime.graph.tensor import SparseTensor, Tensor
from passlens.runtime.graph.value_types import ValueType

Scope: TypeAlias = tuple[tuple[int, str], ...]
"""The way to a subgraph, as (node id, attribute name) pairs. The main graph is `()`."""

_node_ids: Iterator[int]


def _restart_node_ids() -> None:
    """Each process counts from a random start, so nodes from other processes keep their ids.

    Ids have 16 digits, and stay below 2**53 to be exact in JavaScript.
    """
    global _node_ids
    _node_ids = itertools.count(10**15 + secrets.randbits(52))


_restart_node_ids()
if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_restart_node_ids)


@dataclass(frozen=True, slots=True)
class Reference:
    """An attribute inside a function that takes its value from the call's attribute `name`."""

    name: str
    kind: int


class EmptyList(tuple[()]):
    """An empty list attribute, which has no element to tell its kind by."""

    kind: int = onnx.AttributeProto.INTS

    @classmethod
    def of(cls, kind: int) -> EmptyList:
        empty = cls()
        empty.kind = kind
        return empty


@dataclass(frozen=True, slots=True)
class Value:
    """A declared input, output or intermediate value."""

    name: str
    type: ValueType | None = None
    doc: str = ""
    rest: bytes = field(default=b"", repr=False, compare=False)
    own_name: str = field(default="", repr=False, compare=False)
    """The name to draw, where a diff has given it that of its match in another model."""


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One operator call. An omitted optional input or output is "".

    An attribute is an int, float, str, bytes, Tensor, SparseTensor, Graph or value type, a tuple
    of one of those, or a Reference. `dataclasses.replace` keeps `id`, which is what makes a node
    *changed* by a step rather than removed and added. Only the equality of ids means anything.
    """

    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    domain: str = ""
    _: KW_ONLY
    overload: str = field(default="", repr=False)
    doc: str = field(default="", repr=False)
    metadata: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    rest: bytes = field(default=b"", repr=False)
    id: int = field(default_factory=lambda: next(_node_ids), repr=False)

    @property
    def op(self) -> str:
        """The op type, qualified by its domain unless that is the standard one."""
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def label(self) -> str:
        """What to call the node: its name, or else its first output."""
        return self.name or next((name for name in self.outputs if name), "")

    def input(self, position: int) -> str:
        """The input at `position`, or "" if it is omitted."""
        return self.inputs[position] if position < len(self.inputs) else ""

    @property
    def subgraphs(self) -> dict[str, Graph]:
        """By attribute name; those in a list of graphs are `name[0]`, `name[1]` and so on."""
        found = {}
        for name, value in self.attributes.items():
            if isinstance(value, Graph):
                found[name] = value
            elif isinstance(value, tuple) and value and isinstance(value[0], Graph):
                found.update({f"{name}[{at}]": graph for at, graph in enumerate(value)})
        return found

    def with_subgraphs(self, graphs: Mapping[str, Graph]) -> Node:
        """This node with some of `subgraphs` replaced."""
        attributes = dict(self.attributes)
        for name, value in attributes.items():
            if name in graphs:
                attributes[name] = graphs[name]
            elif isinstance(value, tuple) and value and isinstance(value[0], Graph):
                attributes[name] = tuple(graphs.get(f"{name}[{i}]", g) for i, g in enumerate(value))
        return replace(self, attributes=attributes)

    @property
    def uses(self) -> list[str]:
        """Every value that the node reads: its inputs and what its subgraphs capture."""
        names = [name for name in self.inputs if name]
        if self.attributes:
            for graph in self.subgraphs.values():
                names += graph.captures
        return names

    def with_new_id(self) -> Node:
        return replace(self, id=next(_node_ids))

    def __str__(self) -> str:
        return f'{self.op} "{self.label}"'


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """An initializer that is also among `inputs` is a default, which the caller may override."""

    name: str = "graph"
    nodes: tuple[Node, ...] = ()
    inputs: tuple[Value, ...] = ()
    outputs: tuple[Value, ...] = ()
    initializers: Mapping[str, Tensor] = field(default_factory=dict)
    sparse_initializers: Mapping[str, SparseTensor] = field(default_factory=dict)
    value_info: tuple[Value, ...] = ()
    doc: str = ""
    listed_inputs: tuple[Value, ...] = ()
    """Before IR version 4, files list constants as inputs too. This is that list, kept for its
    order; `inputs` holds only the true ones."""
    rest: bytes = b""

    @property
    def required_inputs(self) -> tuple[Value, ...]:
        """The inputs that have no default."""
        defaults = self.initializers.keys() | self.sparse_initializers.keys()
        return tuple(value for value in self.inputs if value.name not in defaults)

    @cached_property
    def defined(self) -> frozenset[str]:
        """The values that this graph itself defines."""
        produced = (name for node in self.nodes for name in node.outputs if name)
        fed = (value.name for value in self.inputs)
        return frozenset((*fed, *self.initializers, *self.sparse_initializers, *produced))

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The values that this graph reads from the graphs around it."""
        used = [name for node in self.nodes for name in node.uses]
        used += (value.name for value in self.outputs)
        return tuple(name for name in dict.fromkeys(used) if name not in self.defined)

    def scopes(self, scope: Scope = ()) -> Iterator[tuple[Scope, Graph]]:
        """This graph and all the graphs nested in it, outermost first."""
        yield scope, self
        for node in self.nodes:
            if node.attributes:
                for name, graph in node.subgraphs.items():
                    yield from graph.scopes((*scope, (node.id, name)))

    def walk(self) -> Iterator[Node]:
        """Every node, through subgraphs."""
        for _, graph in self.scopes():
            yield from graph.nodes

    def at(self, scope: Scope) -> Graph:
        graph = self
        for node_id, name in scope:
            graph = next(node for node in graph.nodes if node.id == node_id).subgraphs[name]
        return graph

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, {len(self.nodes)} nodes)"


@dataclass(frozen=True, eq=False)
class Function:
    """A local function. Its body's inputs and outputs are untyped."""

    domain: str
    name: str
    body: Graph
    opsets: Mapping[str, int]
    parameters: tuple[str, ...] = ()
    """The attributes that have no default."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    overload: str = ""
    rest: bytes = field(default=b"", repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class Model(seam.Displayable):
    """An ONNX model. It never changes: optimizing and editing return new ones."""

    graph: Graph
    opsets: Mapping[str, int]
    """The version of each domain. The standard domain is ""."""
    ir_version: int
    functions: tuple[Function, ...] = ()
    doc: str = ""
    producer: str = ""
    metadata: tuple[tuple[str, str], ...] = ()
    rest: bytes = b""

    @property
    def opset(self) -> int:
        """The version of the standard domain, or 0 if the model does not import it."""
        return self.opsets.get("", 0)

    def function(self, node: Node) -> Function | None:
        """The local function that `node` calls, if any."""
        return self._functions.get((node.domain, node.op_type, node.overload))

    @cached_property
    def _functions(self) -> dict[tuple[str, str, str], Function]:
        return {(f.domain, f.name, f.overload): f for f in self.functions}

    def op_counts(self) -> Counter[str]:
        """How many nodes there are of each op type, through subgraphs."""
        return Counter(node.op_type for node in self.graph.walk())

    def to_proto(self) -> onnx.ModelProto:
        return seam.to_proto(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, in the form that the extension names. A failure leaves no part of it.

        Weights that do not fit in one ONNX file go into a data file beside it.
        """
        seam.save(self, path)

    def __repr__(self) -> str:
        return f"Model({self.graph.name!r}, {self.op_counts().total()} nodes, opset {self.opset})"
