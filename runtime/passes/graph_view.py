"""All that a user's rule sees of the model. This is public, so it is kept small."""

from __future__ import annotations

from typing import Any

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import Shape
from passlens.runtime.rewriting.known_graph import KnownGraph


class GraphView:
    """Read-only questions about the graph, or subgraph, in which a pattern fits."""

    __slots__ = ("_graph",)

    def __init__(self, graph: KnownGraph) -> None:
        self._graph = graph

    @property
    def opset(self) -> int:
        """The version of the standard domain."""
        return self._graph.opset

    def constant(self, name: str, /) -> Array | None:
        """A read-only array, or None if the value is not a constant."""
        return self._graph.constant(name)

    def shape(self, name: str, /) -> Shape | None:
        """Numbers and names, or None if the rank is unknown. Equal names are equal sizes."""
        return self._graph.shape(name)

    def elem_type(self, name: str, /) -> int | None:
        """An `onnx.TensorProto` code, or None if it is unknown."""
        return self._graph.elem_type(name)

    def producer(self, name: str, /) -> Node | None:
        """The node of this graph that makes the value, if any."""
        return self._graph.producer(name)

    def consumers(self, name: str, /) -> list[Node]:
        """The nodes of this graph that read the value, as an input or from inside a subgraph."""
        return self._graph.consumers(name)

    def attribute(self, node: Node, name: str, /) -> Any:
        """The node's attribute, else its default at the model's opset, else None."""
        return self._graph.attribute(node, name)

    def fresh(self, hint: str, /) -> str:
        """A name for a new value, like `hint`, that nothing in the model uses."""
        return self._graph.fresh(hint)
