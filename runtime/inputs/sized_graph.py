"""A graph whose shapes are written in terms of its inputs' dimensions.

The optimizer's inference holds only what is certain. This one also believes declared names and
types, since all that rests on it is a guess at good inputs, which a run then tests.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model, Node, Scope, Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.graph.wiring import Wiring
from passlens.runtime.inputs.dimensions import dim_terms
from passlens.runtime.operators.schema import schema_of
from passlens.runtime.operators.shapes.facts import UNKNOWN, Entry, Facts
from passlens.runtime.operators.shapes.inference import Inference
from passlens.runtime.operators.shapes.sizes import Amount, Atom, Size, symbol

KEEPS_VALUES = frozenset(
    {"Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Slice"}
    | {"Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "OptionalGetElement"}
    | {"ai.onnx.ml.ArrayFeatureExtractor", "ai.onnx.ml.Imputer"}
)
"""Operators that pass on values of their first input."""
FARTHEST = 16
"""Through how many nodes an index is followed back to the sizes that it is computed from."""

_OPERATIONS: dict[str, Any] = {"div": np.floor_divide, "min": np.minimum}


class SizedGraph(Wiring):
    def graphs(self) -> Iterator[SizedGraph]:
        """This graph and those inside it."""
        yield self
        for node in self.graph.nodes:
            for key in node.subgraphs:
                yield from self.enter(node, key).graphs()

    def enter(self, node: Node, key: str) -> SizedGraph:
        return SizedGraph(self.model, (*self.scope, (node.id, key)), self)

    def facts(self, name: str) -> Facts:
        if (home := self.home(name)) is None:
            return UNKNOWN
        return _facts(self.model)[home.scope].get(name, UNKNOWN)

    def shape(self, name: str) -> tuple[Entry, ...]:
        return tensor.shape if (tensor := self.stored(name)) else self.facts(name).shape or ()

    def size(self, name: str, axis: int) -> Entry:
        shape = self.shape(name)
        return shape[axis] if -len(shape) <= axis < len(shape) else None

    def constant(self, name: str) -> Array | None:
        tensor = self.stored(name)
        return None if tensor is None or tensor.unavailable else tensor.array

    def origin(self, name: str) -> Node | None:
        home = self.home(name)
        return home.producer(name) if home else None

    def largest(self, name: str, reach: int = FARTHEST) -> Entry:
        """The largest value of a tensor of positions or sizes, such as one that a Range counts."""
        facts, node = self.facts(name), self.origin(name)
        if facts.elements and len(facts.elements) == 1 and facts.elements[0] is not None:
            return facts.elements[0]
        if facts.tensor and 0 < facts.tensor.size < 2**16 and facts.tensor.array.dtype.kind in "if":
            top = facts.tensor.array.max()
            return int(top) if np.isfinite(top) else None
        if facts.elem_type == TensorProto.BOOL:
            return 1
        if node is None or not reach:
            return None
        if node.op == "CumSum":  # Positions are counted by adding up a mask.
            axis = self.largest(node.input(1), 0)
            return self.size(name, axis) if isinstance(axis, int) else None
        if node.op in KEEPS_VALUES - {"Concat", "Slice", "Split", "Gather"}:
            return self.largest(node.input(0), reach - 1)
        if node.op not in ("Range", "Add", "Sub", "Mul", "Max"):
            return None
        a, b = (self.largest(node.input(at), reach - 1) for at in (0, 1))
        if a is None or b is None:
            return None
        if node.op == "Range":
            return b - 1 if self.largest(node.input(2), 0) == 1 else None
        if node.op == "Sub":  # A tensor of positions starts at 0, which leaves `a` as it is.
            return a - b if self.facts(node.input(1)).fixed_shape in ((), (1,)) else a
        if node.op == "Max":
            return a if isinstance(a, Size) else b
        return a + b if node.op == "Add" else a * b


def dimension_symbol(name: str) -> Atom:
    return symbol(name).atom or Atom(name)


def symbols_in(size: Entry) -> set[Atom]:
    """The dimensions that `size` depends on, and the sizes that inference could not work out."""
    return {atom for atom in atoms_in(size) if not atom.operands}


def atoms_in(size: Entry) -> Iterator[Atom]:
    for term in size.terms if isinstance(size, Size) else ():
        for atom in term:
            yield atom
            for operand in atom.operands:
                yield from atoms_in(operand)


def evaluate(size: Amount, values: Mapping[Atom, Any], others: int = 1) -> Any:
    """The value of `size`. A symbol may stand for an array of sizes, to try them all at once."""
    if isinstance(size, int):
        return size

    def value(atom: Atom) -> Any:
        if not atom.operands:
            return values.get(atom, others)
        operands = [evaluate(operand, values, others) for operand in atom.operands]
        return reduce(_OPERATIONS.get(atom.operation, np.maximum), operands)

    return sum(factor * math.prod(map(value, term)) for term, factor in size.terms.items())


@derived
def _facts(model: Model) -> dict[Scope, dict[str, Facts]]:
    inference, found = Inference(model, model.opsets), {}

    def visit(wiring: Wiring, inputs: Sequence[Facts], outer: Mapping[str, Facts]) -> None:
        graph = wiring.graph
        known = found[wiring.scope] = {**outer}
        known.update((name, Facts.of_tensor(t)) for name, t in graph.initializers.items())
        known.update(zip((value.name for value in graph.inputs), inputs, strict=False))
        declared = {value.name: value for value in (*graph.value_info, *graph.outputs)}

        def lookup(name: str) -> Facts:
            return known.get(name, UNKNOWN)

        for node in wiring.in_order():
            for name, facts in zip(node.outputs, inference.node(node, lookup), strict=True):
                if facts == UNKNOWN and not schema_of(node, model.opsets):
                    facts = _declared(declared.get(name))
                known[name] = facts
            known.pop("", None)
            for key, inner in node.subgraphs.items():
                body = Wiring(model, (*wiring.scope, (node.id, key)), wiring)
                fed = inference.subgraph_inputs(node, key, lookup)
                visit(body, fed, {name: lookup(name) for name in inner.captures})

    visit(Wiring(model), [_declared(value) for value in model.graph.inputs], {})
    return found


def _declared(value: Value | None) -> Facts:
    if value is None or not isinstance(value.type, TensorType) or value.type.shape is None:
        return Facts.of_type(value.type if value else None)
    shape = (
        sum(term if isinstance(term, int) else symbol(term) for term in dim_terms(dim, axis))
        for axis, dim in enumerate(value.type.shape)
    )
    return Facts(value.type.elem_type, tuple(shape))
