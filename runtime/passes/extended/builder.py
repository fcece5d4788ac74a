"""Collects the nodes and constants that a patch adds."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.operators.shapes.sizes import Size
from passlens.runtime.rewriting.workspace import Workspace

MAX_STEPS = 2000


class PatchBuilder:
    """Writes nodes in the forms of opset 23, and names their results after `stem`.

    Layers that share a value each add the same nodes, which common-subexpression elimination
    merges.
    """

    def __init__(self, graph: Workspace, stem: str) -> None:
        self.graph, self.stem = graph, stem
        self.nodes: list[Node] = []
        self.initializers: dict[str, Array] = {}

    def add(self, op_type: str, *inputs: str | list[int], **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        names = tuple(x if isinstance(x, str) else self.constant(x) for x in inputs)
        result = self.graph.fresh(f"{self.stem}_{op_type.lower()}")
        self.nodes.append(Node(op_type, names, (result,), attributes))
        return result

    def constant(self, values: Any) -> str:
        name = self.graph.fresh(f"{self.stem}_constant")
        self.initializers[name] = np.asarray(values, np.int64 if isinstance(values, list) else None)
        return name

    def size(self, value: str, axis: int) -> str:
        """A vector that holds the size of an axis of `value`.

        It is read as far upstream as it appears, so that all layers read it at the same place.
        """
        graph = self.graph
        shape = graph.facts(value).shape or ()
        size, axis = shape[axis], axis % len(shape)
        if isinstance(size, int):
            return self.constant([size])
        for _ in range(MAX_STEPS if isinstance(size, Size) else 0):
            node = graph.producer(value)
            earlier = [(n, graph.facts(n).shape or ()) for n in (node.inputs if node else ()) if n]
            if found := next(((n, s.index(size)) for n, s in earlier if size in s), None):
                value, axis = found
            elif node and node.op == "Concat" and len(earlier) == 2 and all(s for _, s in earlier):
                # Attention will make the joined cache itself, so its mask cannot measure that.
                if graph.attribute(node, "axis") % len(earlier[0][1]) == axis:
                    return self.add("Add", *(self.size(name, axis) for name in node.inputs))
                break
            else:
                break
        return self.add("Shape", value, start=axis, end=axis + 1)
