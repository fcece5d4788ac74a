"""The canonical form of a model: what it computes, line by line, less every incidental.

    %Conv1 = Conv($image, float32[8,1,3,3]{~3.9,0.6,-2.1,1.4,0.2}) pads=[1,1,1,1]
    %Relu1 = Relu(%Conv1)

Labels stand for the names of nodes and values, and constants are written where they are read. Two
forms are the same if a walk back from their outputs meets the same lines, whatever their labels.
"""

from __future__ import annotations

import re
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, TypeAlias

from onnx import TensorProto

from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Graph, Model, Node, Reference, Value
from passlens.runtime.graph.naming import Names, keep_apart
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.graph.tensor import SparseTensor, Tensor
from passlens.runtime.graph.value_types import Dim
from passlens.runtime.operators.same_attribute import without_defaults
from passlens.runtime.regression import lines as keywords
from passlens.runtime.regression.canonical_order import number_lines
from passlens.runtime.regression.fingerprint import (
    Fingerprint,
    Real,
    fingerprint_of,
    is_coarse,
    same_constant,
    short_digest,
)
from passlens.runtime.regression.line_text import escape, format_term, with_dims
from passlens.runtime.regression.lines import Line, LineTerm, Symbol, Wire

_MADE_UP = re.compile(r"(?<![^./:+*-])unk__\d+\b", re.ASCII)
"""How onnx's shape inference names a size that it does not know. The number means nothing."""

_STRUCTURAL = (TensorProto.INT64, TensorProto.BOOL)
"""Shapes, axes and switches, which no calibration chooses."""

VisibleTerms: TypeAlias = ChainMap[str, LineTerm]
"""What stands for each value that is visible."""


@dataclass(frozen=True)
class Form:
    lines: Mapping[str, Line]
    """By label."""
    op_counts: Mapping[str, int]
    initializers: int
    names: Mapping[str, str] = field(default_factory=dict, compare=False)
    """What the model calls each node, for messages. A baseline does not keep this."""

    @cached_property
    def order(self) -> dict[str, int]:
        """A number for each label that follows from the structure alone, producers first."""
        return number_lines(self.lines)


def first_mismatch(expected: Form, actual: Form) -> tuple[Line | None, Line | None] | None:
    """The first two lines that differ, of which one may be missing; None for the same graphs."""
    if expected.lines == actual.lines:
        return None
    for one, other in zip_longest(expected.order, actual.order, fillvalue=""):
        ours, theirs = expected.lines.get(one), actual.lines.get(other)
        if not (
            ours
            and theirs
            and ours.skeleton == theirs.skeleton
            and [expected.order[wire.label] for wire in ours.wires]
            == [actual.order[wire.label] for wire in theirs.wires]
            and all(map(same_constant, ours.constants, theirs.constants))
        ):
            return ours, theirs
    return None


def same_form(expected: Form, actual: Form) -> bool:
    counts = [(form.op_counts, form.initializers) for form in (expected, actual)]
    return counts[0] == counts[1] and not first_mismatch(expected, actual)


class Labeller:
    """Makes the forms of successive models. A node keeps its label, so that few lines change."""

    def __init__(self, original: Model) -> None:
        self._writer = _Writer({t.digest for t in stored_tensors(original) if is_coarse(t)})
        self._labels: dict[str, str] = {}
        self._by_result: dict[tuple[str, tuple[str, ...]], str] = {}
        self._used: Counter[str] = Counter()
        self._lines: dict[Line, Line] = {}

    def begin_lossy(self, model: Model) -> None:
        """From now on, a number that `model` does not hold is calibrated, and has only a type."""
        if self._writer.uncalibrated is None:
            self._writer = replace(self._writer, uncalibrated=set(stored_tensors(model)))

    def form(self, model: Model) -> Form:
        nodes = {f"n{node.id}": node for node in model.graph.walk()}
        counts = Counter(node.op for node in nodes.values())
        graphs = [graph for _, graph in model.graph.scopes()]
        stored = sum(len(g.initializers) + len(g.sparse_initializers) for g in graphs)
        keyed = Form(dict(self._writer.model_lines(model)), dict(counts), stored)
        if not nodes.keys() & self._labels.keys():
            self._recognize(nodes)
        for key in keyed.order:
            if key not in self._labels:
                stem = re.sub("[^A-Za-z]", "", format_term(keyed.lines[key].op).split(".")[-1])
                self._used[stem := stem[:40] or "node"] += 1
                self._labels[key] = f"{stem}{self._used[stem]}"
        labels = self._labels
        self._by_result = {(n.op, n.outputs): labels[k] for k, n in nodes.items() if k in labels}
        lines = {}
        for key in keyed.order:
            line = keyed.lines[key].with_terms(self._labelled)
            lines[labels[key]] = self._lines.setdefault(line, line)  # Steps share most lines.
        names = {labels[key]: node.label for key, node in nodes.items() if key in labels}
        return Form(lines, keyed.op_counts, stored, names)

    def _labelled(self, term: LineTerm) -> LineTerm:
        return Wire(self._labels[term.label], term.index) if isinstance(term, Wire) else term

    def _recognize(self, nodes: Mapping[str, Node]) -> None:
        """After another optimizer every node is new, but most still have their results' names."""
        for key, node in nodes.items():
            if label := self._by_result.pop((node.op, node.outputs), None):
                self._labels[key] = label


def in_canonical_order(model: Model) -> Model:
    """`model` with its nodes in the order of its form.

    Where a pass has a choice, such as which of two twins to keep, it goes by the order of the
    nodes. That must not be the file's.
    """
    order = number_lines(dict(_Writer().model_lines(model)))

    def arranged(graph: Graph, names: Names) -> Graph:
        nodes = [
            node.with_subgraphs({key: arranged(body, names) for key, body in bodies.items()})
            if (bodies := node.subgraphs)
            else node
            for node in graph.nodes
        ]
        # A Constant has no line. Sorting brings it to just before its first reader.
        nodes.sort(key=lambda node: order.get(f"n{node.id}", len(order)))
        apart = (keep_apart(node, graph.defined, names) for node in sort_nodes(nodes))
        return replace(graph, nodes=tuple(apart))

    functions = tuple(replace(f, body=arranged(f.body, Names(f.body))) for f in model.functions)
    return replace(model, graph=arranged(model.graph, Names(model.graph)), functions=functions)


@dataclass(frozen=True)
class _Writer:
    """Gives each line a provisional key, which is the same for the same node in every snapshot."""

    exact: Set[str] = frozenset()
    """The digests of the half-precision weights that the first model stores."""
    uncalibrated: Set[Tensor] | None = None
    """The constants from before the first lossy step. None until there is one."""

    def model_lines(self, model: Model) -> Iterator[tuple[str, Line]]:
        graph = model.graph
        # Tools add imports that nothing needs, and which ones depends on their version.
        domains = sorted({"", *(node.domain for node in graph.walk())} & model.opsets.keys())
        opsets = tuple((Symbol(domain or "ai.onnx"), model.opsets[domain]) for domain in domains)
        yield "model", Line(keywords.MODEL, (), opsets)

        terms, made_up = ChainMap(self._stored_terms(graph)), dict[str, str]()
        for at, value in enumerate(graph.inputs):
            default = (terms[value.name],) if value.name in terms else ()
            terms[value.name] = Symbol(value.name, "$")
            yield f"input{at}", Line(keywords.INPUT, default, _declaration(at, value, made_up))
        yield from self._graph_lines(graph, terms, model.opsets, "")
        for at, value in enumerate(graph.outputs):
            source = terms.get(value.name, keywords.UNDEFINED)
            yield f"output{at}", Line(keywords.OUTPUT, (source,), _declaration(at, value, made_up))

        for function in model.functions:
            name = f"{function.domain}.{function.name}:{function.overload}".rstrip(":")
            defaults = [(Symbol(n), _term(value)) for n, value in sorted(function.defaults.items())]
            head = Line(keywords.FUNCTION, (), ((keywords.NAME, Symbol(name)), *defaults))
            yield from self._body_lines(
                function.body, ChainMap(), function.opsets, f"f{name}", head
            )

    def _constant(self, tensor: Tensor) -> Fingerprint:
        is_new = self.uncalibrated is not None and tensor not in self.uncalibrated
        if is_new and tensor.elem_type not in _STRUCTURAL:
            return Fingerprint(tensor.type)
        if is_coarse(tensor) and tensor.digest in self.exact:
            return Fingerprint(tensor.type, digest=tensor.digest[:16])
        return fingerprint_of(tensor)

    def _stored_terms(self, graph: Graph) -> dict[str, LineTerm]:
        terms = {name: self._constant(tensor) for name, tensor in graph.initializers.items()}
        return terms | {name: _term(tensor) for name, tensor in graph.sparse_initializers.items()}

    def _body_lines(
        self, graph: Graph, outer: VisibleTerms, opsets: Mapping[str, int], key: str, head: Line
    ) -> Iterator[tuple[str, Line]]:
        terms = outer.new_child(self._stored_terms(graph))
        terms.update({value.name: Wire(key, at) for at, value in enumerate(graph.inputs)})
        yield from self._graph_lines(graph, terms, opsets, key)
        results = tuple(terms.get(value.name, keywords.UNDEFINED) for value in graph.outputs)
        yield key, Line(head.op, results, (*head.attributes, (keywords.ARITY, len(graph.inputs))))

    def _graph_lines(
        self, graph: Graph, terms: VisibleTerms, opsets: Mapping[str, int], home: str
    ) -> Iterator[tuple[str, Line]]:
        """Adds the nodes' results to `terms`."""
        computing = []
        for node in graph.nodes:
            if (tensor := constant_tensor(node)) is not None and node.outputs:
                terms[node.outputs[0]] = self._constant(tensor)
            else:
                computing.append(node)
                for at, name in enumerate(node.outputs):
                    terms[name] = Wire(f"n{node.id}", at or None)
        terms[""] = keywords.OMITTED
        for node in computing:
            attributes = {
                name: _term(value)
                for name, value in without_defaults(node, opsets).items()
                if not node.subgraphs.keys() & {name, f"{name}[0]"}
            }
            for name, body in node.subgraphs.items():
                key = f"g{node.id}_{name}"
                yield from self._body_lines(body, terms, opsets, key, Line(keywords.GRAPH))
                attributes[name] = Wire(key)
            yield f"n{node.id}", _node_line(node, terms, attributes, home)


def _term(value: Any) -> LineTerm:
    match value:
        case Tensor():
            return fingerprint_of(value)
        case SparseTensor():
            return keywords.SPARSE, *map(_term, (value.shape, value.indices, value.values))
        case tuple():
            return tuple(map(_term, value))
        case Reference():
            return Symbol(value.name, "@")
        case float():
            return Real.single(value)
        case int():
            return int(value)
    text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
    return text if len(text) <= 200 else Symbol(short_digest(ascii(text).encode()), "#")


def _node_line(
    node: Node, terms: VisibleTerms, attributes: Mapping[str, LineTerm], home: str
) -> Line:
    settings = [(Symbol(name), attributes[name]) for name in sorted(attributes, key=escape)]
    if (made := tuple(at for at, name in enumerate(node.outputs) if name)) != (0,):
        settings.append((keywords.OUTPUTS, made))
    if home:
        settings.append((keywords.HOME, Wire(home)))
    inputs = [terms.get(name, keywords.UNDEFINED) for name in node.inputs]
    while inputs and inputs[-1] == keywords.OMITTED:
        inputs.pop()
    op = Symbol(f"{node.op}:{node.overload}" if node.overload else node.op)
    return Line(op, tuple(inputs), tuple(settings))


def _declaration(
    at: int, value: Value, made_up: dict[str, str]
) -> tuple[tuple[Symbol, LineTerm], ...]:
    """`made_up` numbers the made-up names of sizes anew, as they come."""

    def renamed(dim: Dim) -> Dim:
        if dim is None or (isinstance(dim, int) and dim >= 0):
            return dim
        return _MADE_UP.sub(
            lambda name: made_up.setdefault(name[0], f"unk__{len(made_up)}"), str(dim)
        )

    return (
        (keywords.POSITION, at),
        (keywords.VALUE_NAME, Symbol(value.name)),
        (keywords.VALUE_TYPE, with_dims(value.type, renamed) or keywords.UNDEFINED),
    )
