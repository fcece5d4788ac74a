"""Symbolic inference, one node at a time.

It starts from the declared inputs and the constants, and trusts no other declared shape: those are
often stale. Every fact holds in every run that succeeds.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from onnx import TensorProto

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.functions import expand_call
from passlens.runtime.graph.model import Function, Graph, Model, Node, Value
from passlens.runtime.operators.registry import find_operator
from passlens.runtime.operators.schema import NEWEST_OPSET, schema_of
from passlens.runtime.operators.shapes.elements import split_elements, with_elements
from passlens.runtime.operators.shapes.facts import (
    FAILURES,
    UNKNOWN,
    Call,
    Entry,
    Facts,
    UnknownError,
    normal_axes,
)
from passlens.runtime.operators.shapes.sizes import Size, is_size, maximum, unnamed
from passlens.runtime.operators.shapes.standard import infer_by_standard, without_sizes

Lookup: TypeAlias = Callable[[str], Facts]

LONGEST_SIZE = 120
"""A size whose text is longer gets a name instead, so that deep graphs stay linear."""
DEEPEST_ASSUMPTION = 3
"""Each loop whose shapes are assumed and then checked multiplies the work of those inside it."""
MOST_EXPANDED_NODES = 200_000


class Inference:
    """Remembers each node's results, which hold until its attributes or its inputs change."""

    def __init__(
        self, model: Model, opsets: Mapping[str, int], *, trust_declared: bool = False
    ) -> None:
        self._model, self._trust_declared = model, trust_declared
        self.opsets = opsets  # Not the model's own, since a patch may import another domain.
        self._known: dict[int, tuple[Node, list[Facts], list[Facts]]] = {}
        self._depth = 0
        self._calling: list[Function] = []
        self._expanded = 0

    def node(self, node: Node, lookup: Lookup) -> list[Facts]:
        """The facts about each of `node.outputs`."""
        inputs = [lookup(name) if name else UNKNOWN for name in node.inputs]
        owns_graphs = bool(node.attributes and node.subgraphs)
        premises = inputs + list(map(lookup, node.uses)) if owns_graphs else inputs
        if (known := self._known.get(node.id)) and known[1] == premises and _alike(known[0], node):
            return known[2]
        try:
            found = self._results(node, inputs, lookup)[: len(node.outputs)]
            results = [_named(facts, node.id, at) for at, facts in enumerate(found)]
        except (*FAILURES, ModelError):
            results = []
        results += [UNKNOWN] * (len(node.outputs) - len(results))
        self._known[node.id] = (node, premises, results)
        return results

    def graph(self, graph: Graph, inputs: Sequence[Facts], outer: Lookup) -> dict[str, Facts]:
        """The facts about everything that a graph defines. Its nodes must be in order."""
        found = {name: Facts.of_tensor(tensor) for name, tensor in graph.initializers.items()}
        for name, sparse in graph.sparse_initializers.items():
            found[name] = Facts(sparse.values.elem_type, sparse.shape)
        found.update(zip((value.name for value in graph.inputs), inputs, strict=True))

        def lookup(name: str) -> Facts:
            return found.get(name) or (UNKNOWN if name in graph.defined else outer(name))

        declared = {value.name: value for value in (*graph.value_info, *graph.outputs)}
        for node in graph.nodes:
            for at, facts in enumerate(self.node(node, lookup)):
                if name := node.outputs[at]:
                    found[name] = self.completed(facts, node, at, declared.get(name))
        return found

    def completed(self, facts: Facts, node: Node, position: int, declared: Value | None) -> Facts:
        """Falls back on the declared type where the operator is not one that the standard has."""
        if facts != UNKNOWN or declared is None or schema_of(node, self.opsets):
            return facts
        value_type = declared.type if self._trust_declared else without_sizes(declared.type)
        return _named(Facts.of_type(value_type), node.id, position)

    def main_inputs(self, graph: Graph) -> list[Facts]:
        return [_named(Facts.of_type(v.type), "in", at) for at, v in enumerate(graph.inputs)]

    def subgraph_inputs(self, owner: Node, key: str, lookup: Lookup) -> list[Facts]:
        """What holds for the inputs of a subgraph every time that it runs."""
        body = owner.subgraphs[key]
        inputs = [lookup(name) if name else UNKNOWN for name in owner.inputs]
        try:
            return self._iterate(owner, body, inputs, lookup)[0]  # Raises for other operators.
        except FAILURES:
            return [Facts.of_type(without_sizes(value.type)) for value in body.inputs]

    def _results(self, node: Node, inputs: list[Facts], lookup: Lookup) -> list[Facts]:
        if function := self._model.function(node):
            return self._call(node, function, lookup)
        opset = self.opsets.get(node.domain, 0)
        if node.domain:
            return self._shapes(Call(node, inputs, opset))
        if node.op_type == "Constant":
            tensor = constant_tensor(node)
            return [Facts.of_tensor(tensor)] if tensor else []
        if opset > NEWEST_OPSET and not self._trust_declared:
            return []
        if node.op_type == "If":
            branches = (node.attributes["then_branch"], node.attributes["else_branch"])
            return list(map(_common, *(self._outputs(g, [], lookup) for g in branches)))
        if node.op_type in ("Loop", "Scan"):
            return self._iterate(node, node.attributes["body"], inputs, lookup)[1]
        call = Call(node, inputs, opset)
        results = self._shapes(call)
        try:
            if node.op_type == "Split":
                return split_elements(call, results)
            call.result = results[0]
            return [with_elements(call), *results[1:]]
        except FAILURES:
            return results

    def _shapes(self, call: Call) -> list[Facts]:
        rule = find_operator(call.node.domain, call.node.op_type).shape_rule
        try:
            outcome = rule(call) if rule else None
        except UnknownError:
            found = infer_by_standard(call.node, call.inputs, self.opsets)
            if call.node.op_type.startswith(("Squeeze", "Reduce")):
                return [Facts(facts.elem_type) for facts in found]  # The rank is in doubt too.
            return [Facts(f.elem_type, f.shape and (None,) * len(f.shape)) for f in found]
        if outcome is None:
            return infer_by_standard(call.node, call.inputs, self.opsets)
        if results := [facts for facts in outcome if isinstance(facts, Facts)]:
            return results
        return [Facts(call.inputs[0].elem_type, tuple(outcome))]  # type: ignore[arg-type]

    def _outputs(self, graph: Graph, inputs: Sequence[Facts], outer: Lookup) -> list[Facts]:
        found = self.graph(graph, inputs, outer)
        return [found.get(value.name) or outer(value.name) for value in graph.outputs]

    def _call(self, call: Node, function: Function, lookup: Lookup) -> list[Facts]:
        self._expanded += len(function.body.nodes)
        endless = function in self._calling or len(self._calling) > 32
        if endless or self._expanded > MOST_EXPANDED_NODES:
            return []
        counter = iter(range(MOST_EXPANDED_NODES))
        nodes = expand_call(call, function, lambda _: f"\0{call.id}.{next(counter)}")
        self._calling.append(function)
        opsets, self.opsets = self.opsets, {**self.opsets, **function.opsets}
        try:
            found = self.graph(Graph(nodes=tuple(nodes)), [], lookup)
        finally:
            self._calling.pop()
            self.opsets = opsets
        return [found.get(name, UNKNOWN) for name in call.outputs]

    def _iterate(
        self, node: Node, body: Graph, inputs: list[Facts], lookup: Lookup
    ) -> tuple[list[Facts], list[Facts]]:
        """The facts about the body's inputs and the node's outputs, for a Loop or a Scan.

        A carried value keeps those of its initial sizes that one trip is shown to preserve.
        """
        if node.op == "Loop":
            kinds = (TensorProto.INT64, TensorProto.BOOL)
            after: list[Facts] = []
            counter, condition = (
                Facts(kinds[at], _counter_shape(body.inputs[at], inputs[at])) for at in (0, 1)
            )
            before, initial, length = [counter], [condition, *inputs[2:]], None
        elif node.op == "Scan" and self.opsets[""] >= 9:
            before, initial = [], inputs[: -node.attributes["num_scan_inputs"]]
            after, length = _scan_slices(node, inputs[len(initial) :])
        else:
            raise UnknownError
        carried = [
            Facts(f.elem_type, f.shape, container=without_sizes(f.container)) for f in initial
        ]
        self._depth += 1
        try:
            for attempt in range(4):
                if attempt == 3 or self._depth > DEEPEST_ASSUMPTION:
                    carried = [facts._replace(shape=None) for facts in carried]
                fed = [
                    _named(f, f"{node.id}.in", at) for at, f in enumerate(before + carried + after)
                ]
                outputs = self._outputs(body, fed, lookup)
                kept = list(map(_preserved, carried, outputs))
                if kept == carried:
                    break
                carried = kept
        finally:
            self._depth -= 1
        axes = node.attributes.get("scan_output_axes") or [0] * len(outputs)
        stacked = [
            _stacked(f, a, length) for f, a in zip(outputs[len(carried) :], axes, strict=False)
        ]
        return fed, (carried + stacked)[len(before) :]  # A Loop does not return its condition.


def _alike(a: Node, b: Node) -> bool:
    same_outputs = list(map(bool, a.outputs)) == list(map(bool, b.outputs))
    same_inputs = list(map(bool, a.inputs)) == list(map(bool, b.inputs))
    return a is b or (
        a.attributes is b.attributes and a.op == b.op and same_outputs and same_inputs
    )


def _named(facts: Facts, owner: object, position: int) -> Facts:
    """Gives each unknown dimension a name, so that later values can be known to share it."""
    if facts.shape is None or all(type(dim) is int and dim >= 0 for dim in facts.shape):
        return facts
    shape = []
    for axis, dim in enumerate(facts.shape):
        if isinstance(dim, Size) and not is_size(dim):
            dim = maximum(dim, 0)
        usable = dim is not None and is_size(dim) and len(str(dim)) <= LONGEST_SIZE
        shape.append(dim if usable else unnamed(f"{owner}.{position}.{axis}"))
    return facts._replace(shape=tuple(shape))


def _common(a: Facts, b: Facts) -> Facts:
    """What holds for a value that is either `a` or `b`."""
    shared = _preserved(a, b)._replace(elem_type=a.elem_type or b.elem_type)
    if a.elements and b.elements and a.shape == b.shape:
        return shared._replace(elements=tuple(map(_if_equal, a.elements, b.elements)))
    return shared


def _preserved(a: Facts, b: Facts) -> Facts:
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Facts(a.elem_type, container=without_sizes(a.container))
    return Facts(a.elem_type, tuple(map(_if_equal, a.shape, b.shape)))


def _if_equal(a: Entry, b: Entry) -> Entry:
    return a if a == b else None


def _counter_shape(declared: Value, given: Facts) -> tuple[Entry, ...] | None:
    """A loop's counter and condition are scalars, but runtimes pass a vector if one is declared."""
    is_scalar = Facts.of_type(declared.type).shape == () and not given.shape
    return () if is_scalar else None


def _scan_slices(node: Node, scanned: list[Facts]) -> tuple[list[Facts], Entry]:
    """One slice of each scanned input, and the number of slices."""
    slices, length = [], None
    axes = node.attributes.get("scan_input_axes") or [0] * len(scanned)
    for facts, axis in zip(scanned, axes, strict=True):
        shape = None if facts.shape is None else list(facts.shape)
        if shape is not None:
            length = shape.pop(normal_axes([axis], len(shape))[0])
        slices.append(Facts(facts.elem_type, None if shape is None else tuple(shape)))
    return slices, length


def _stacked(facts: Facts, axis: int, length: Entry) -> Facts:
    """After no trips at all, runtimes make up the sizes of a slice that are not fixed."""
    if facts.shape is None:
        return Facts(facts.elem_type)
    keeps_sizes = length is not None
    shape: list[Entry] = [
        dim if keeps_sizes and isinstance(dim, int) else None for dim in facts.shape
    ]
    shape.insert(normal_axes([axis], len(shape) + 1)[0], length)
    return Facts(facts.elem_type, tuple(shape))
