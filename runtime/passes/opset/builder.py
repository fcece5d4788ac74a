"""Builds the nodes that replace one node, in the forms of the graph's opset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.operators.schema import find_schema
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace

END = 2**63 - 1
Operand: TypeAlias = str | float | Sequence[int] | Array


class CannotSpell(Exception):
    """Its message continues a sentence that starts with the node."""


def known_integers(graph: Workspace, value: str) -> list[int] | None:
    """The entries of a small value that is constant, or computed from fixed sizes."""
    if (values := graph.constant(value)) is not None:
        return [int(entry) for entry in values.flat]
    elements = graph.facts(value).elements
    fixed = [entry for entry in elements or () if isinstance(entry, int)]
    return fixed if elements is not None and len(fixed) == len(elements) else None


class Builder:
    """`build("Mul", x, 0.5)` adds a node and returns its result.

    An operand that is not a name becomes a constant: a float of the type `build.elem_type`, an
    int or a list int64. A keyword becomes an attribute or an input, as the opset has it.
    """

    def __init__(self, graph: Workspace, node: Node) -> None:
        self.graph, self.node = graph, node
        self.elem_type = graph.elem_type(node.input(0))
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}

    def __call__(self, op_type: str, *operands: Operand, **keywords: Any) -> str:
        return self.several(1, op_type, *operands, **keywords)[0]

    def several(self, count: int, op_type: str, *operands: Operand, **keywords: Any) -> list[str]:
        schema = find_schema(op_type, self.graph.opset)
        if schema is None:
            raise CannotSpell(f"needs {op_type}, which opset {self.graph.opset} lacks")
        inputs = [self.value(operand) for operand in operands]
        for formal in schema.inputs[len(inputs) :]:
            if formal.name in keywords:
                inputs.append(self.value(keywords.pop(formal.name)))
        outputs = [self.graph.fresh(f"{self.node.label}_{op_type.lower()}") for _ in range(count)]
        name = self.node.name and f"{self.node.name}/{op_type}"
        self.nodes.append(
            Node(op_type, (*inputs,), (*outputs,), keywords, name, metadata=self.node.metadata)
        )
        return outputs

    def value(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, float):
            operand = np.array(operand, self.dtype)
        elif not isinstance(operand, np.ndarray):
            operand = np.array(operand, np.int64)
        name = self.graph.fresh(f"{self.node.label}_constant")
        self.constants[name] = operand
        return name

    def cast(self, value: str, source: int | None, to: int | None) -> str:
        return value if source == to else self("Cast", value, to=to)

    def slice(self, value: str, start: int, end: int, axis: int, step: int = 1) -> str:
        return self("Slice", value, [start], [end], [axis], [step])

    def size(self, value: str, axis: int) -> str:
        """The size of one axis, as a scalar."""
        fixed = self.fixed_size(value, axis)
        return self("Gather", self("Shape", value), axis) if fixed is None else self.value(fixed)

    def positions(self, value: str, axis: int) -> str:
        """0, 1, 2 and so on, along one axis."""
        return self("Range", 0, self.size(value, axis), 1)

    # Questions about the node and the values that the graph already has

    def get(self, attribute: str, fallback: Any = None) -> Any:
        return self.graph.attribute(self.node, attribute, fallback)

    def inputs(self, count: int) -> list[str]:
        return [self.node.input(position) for position in range(count)]

    def wants(self, position: int) -> bool:
        """Whether anything reads the node's output at `position`."""
        return any(map(self.graph.is_used, filter(None, self.node.outputs[position:][:1])))

    @property
    def dtype(self) -> np.dtype[Any]:
        return to_dtype(self.elem_type or self.type_of(self.node.input(0)))

    def type_of(self, value: str) -> int:
        if not (elem_type := self.graph.elem_type(value)):
            raise CannotSpell(f'reads "{value}", whose element type is unknown')
        return elem_type

    def working_type(self) -> int:
        """Go on in float32 at least, in which sums of squares do not overflow."""
        double = self.dtype == np.float64
        self.elem_type = TensorProto.DOUBLE if double else TensorProto.FLOAT
        return self.elem_type

    def rank(self, value: str) -> int:
        if (shape := self.graph.shape(value)) is None:
            raise CannotSpell(f'reads "{value}", whose rank is unknown')
        return len(shape)

    def fixed_size(self, value: str, axis: int) -> int | None:
        size = shape[axis] if (shape := self.graph.shape(value)) else None
        return size if isinstance(size, int) else None

    def required_size(self, value: str, axis: int) -> int:
        if (size := self.fixed_size(value, axis)) is None:
            raise CannotSpell(f'reads "{value}", whose axis {axis} has no fixed size')
        return size

    def integers(self, value: str) -> list[int]:
        if (entries := known_integers(self.graph, value)) is None:
            raise CannotSpell(f'reads "{value}", which is not a constant')
        return entries

    def needed(self, results: Sequence[str]) -> list[Node]:
        """The new nodes that the node's outputs depend on."""
        wanted = {
            result for result, output in zip(results, self.node.outputs, strict=False) if output
        }
        kept = []
        for node in reversed(self.nodes):
            if wanted.intersection(node.outputs):
                wanted.update(node.uses)
                kept.append(node)
        return kept[::-1]

    def patch(self, reason: str, results: Sequence[str]) -> Patch:
        """Replace the node by what was built. `results` take over the names of its outputs."""
        made = {name for node in self.nodes for name in node.outputs}
        names, rewire = {}, {}
        for output, result in zip(self.node.outputs, results, strict=False):
            if output and result in made and result not in names:
                names[result] = output
            elif output and result:
                rewire[output] = names.get(result, result)
        nodes = [
            replace(
                node,
                inputs=tuple(names.get(name, name) for name in node.inputs),
                outputs=tuple(names.get(name, name) for name in node.outputs),
            )
            for node in self.needed(results)
        ]
        return Patch(
            reason, remove=[self.node], add=nodes, initializers=self.constants, rewire=rewire
        )
