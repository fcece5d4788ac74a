"""Saying and showing how two canonical forms differ.

A baseline holds no model, so both forms are turned back into stand-ins: models with the same nodes
and wires, whose large weights have a type but no values.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from passlens.runtime.diff.changes import Change
from passlens.runtime.diff.structure import ModelDiff, diff_models
from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.limits import NESTING
from passlens.runtime.passes.trace import Rewrite, Step
from passlens.runtime.regression import lines
from passlens.runtime.regression.canonical import Form, first_mismatch
from passlens.runtime.regression.fingerprint import Fingerprint, Real, same_constant
from passlens.runtime.regression.line_text import format_line, format_term
from passlens.runtime.regression.lines import Line, LineTerm, Symbol, Wire

_NO_VALUES = "A baseline does not keep this weight's values."


@dataclass(frozen=True)
class FormDiff:
    step: Step
    """From the expected graph to the actual one, with the nodes that match sharing their ids."""
    descriptions: list[str]


def diff_forms(expected: Form, actual: Form) -> FormDiff:
    actual = _without_rounding(actual, expected)
    diff = diff_models(_StandIn(expected).model(), _StandIn(actual).model())
    reweighted = list(_weight_changes(diff, expected, actual))
    descriptions = [_describe(change, actual) for change in (*diff.changes, *reweighted)]
    for kind, names in ("Input", diff.matching.inputs), ("Output", diff.matching.outputs):
        descriptions += (f'{kind} "{a}" is now called "{b}"' for a, b in names.items() if a != b)
    if not descriptions and (mismatch := first_mismatch(expected, actual)):
        wanted, found = (format_line(line) if line else "no more" for line in mismatch)
        descriptions.append(f"Expected {wanted}, but found {found}")
    changed = Rewrite(
        "check", "Other weights", changed=tuple(c.before for c in reweighted if c.before)
    )
    step = Step("difference", diff.a, diff.aligned, (changed,) if reweighted else ())
    return FormDiff(step, [*_count_changes(expected, actual), *descriptions])


def _describe(change: Change, actual: Form) -> str:
    """With the node's label in the baseline, and its name in the model if it is still there."""
    if change.node is None:
        return change.description
    name = change.after and actual.names.get(change.after.name)
    subject = f'%{change.node.name} "{name}"' if name else f"%{change.node.name}"
    return f"{subject}: {change.description}"


def _count_changes(expected: Form, actual: Form) -> Iterator[str]:
    for op in sorted({*expected.op_counts, *actual.op_counts}):
        old, new = expected.op_counts.get(op, 0), actual.op_counts.get(op, 0)
        if old != new:
            yield f"{op} nodes: {old} -> {new}"
    if expected.initializers != actual.initializers:
        yield f"Initializers: {expected.initializers} -> {actual.initializers}"


def _without_rounding(actual: Form, expected: Form) -> Form:
    """`actual` with the expected constants in place of those that differ only by rounding."""
    known: defaultdict[TensorType, dict[Fingerprint, None]] = defaultdict(dict)
    for line in expected.lines.values():
        for constant in line.constants:
            known[constant.type][constant] = None

    def snap(term: LineTerm) -> LineTerm:
        if not isinstance(term, Fingerprint) or term in known[term.type]:
            return term
        return next((other for other in known[term.type] if same_constant(other, term)), term)

    return replace(actual, lines={k: line.with_terms(snap) for k, line in actual.lines.items()})


def _weight_changes(diff: ModelDiff, expected: Form, actual: Form) -> Iterator[Change]:
    for ours, theirs in diff.matching.pairs.items():
        node, other = diff.matching.a.nodes[ours], diff.matching.b.nodes[theirs]
        inputs = expected.lines[node.name].inputs, actual.lines[other.name].inputs
        for at, (old, new) in enumerate(zip(*inputs, strict=False)):
            if not isinstance(old, Fingerprint) or not isinstance(new, Fingerprint):
                continue
            if old.values is None and old != new and old.type == new.type:
                yield Change("weights", f"input {at}, {old.type}, has other values", node, other)


class _StandIn:
    def __init__(self, form: Form) -> None:
        self.lines = form.lines
        self.members: defaultdict[Symbol | Wire | None, dict[str, Line]] = defaultdict(dict)
        for label in form.order:
            line = form.lines[label]
            self.members[line.op if line.op.sigil else line.get(lines.HOME)][label] = line
        self.weights: dict[str, Tensor] = {}
        self.names: dict[LineTerm, str] = {}

    def model(self) -> Model:
        inputs, outputs = (self.members[kind].values() for kind in (lines.INPUT, lines.OUTPUT))
        for line in inputs:
            if line.inputs and isinstance(default := line.inputs[0], Fingerprint):
                self.weights[_value(line).name] = _tensor(default)
        sources = [(_value(line), source) for line in outputs for source in line.inputs]
        for value, source in sources:
            if isinstance(source, Wire):
                self.names.setdefault(source, value.name)
        nodes = self._nodes(None, 0)
        results = tuple(replace(value, name=self._name(source)) for value, source in sources)
        opsets: dict[str, Any] = {
            "" if domain.name == "ai.onnx" else domain.name: version
            for line in self.members[lines.MODEL].values()
            for domain, version in line.attributes
        }
        graph = Graph("graph", nodes, tuple(map(_value, inputs)), results, self.weights)
        return Model(graph, opsets, ir_version=10)

    def _name(self, term: LineTerm) -> str:
        if term not in self.names and isinstance(term, Fingerprint):
            self.names[term] = name = f"constant {len(self.weights) + 1}"
            self.weights[name] = _tensor(term)
        if isinstance(term, Symbol) and term.sigil in ("$", "-"):
            return term.name
        return self.names.get(term) or format_term(term)

    def _nodes(self, home: Wire | None, depth: int) -> tuple[Node, ...]:
        NESTING.check(depth, "A baseline's nesting")
        return tuple(self._node(*member, depth) for member in self.members.pop(home, {}).items())

    def _node(self, label: str, line: Line, depth: int) -> Node:
        domain, _, op_type = line.op.name.rpartition(".")
        made = line.get(lines.OUTPUTS, (0,))
        outputs = tuple(
            self._name(Wire(label, at or None)) if at in made else ""
            for at in range(max(made, default=-1) + 1)
        )
        attributes = {
            key.name: self._body(term, depth) if isinstance(term, Wire) else _attribute(term)
            for key, term in line.attributes
            if not key.sigil
        }
        read = tuple(map(self._name, line.inputs))
        return Node(op_type, read, outputs, attributes, label, domain)

    def _body(self, body: Wire, depth: int) -> Graph:
        line = self.lines[body.label]
        wires = (Wire(body.label, at) for at in range(line.get(lines.ARITY, 0)))
        inputs, outputs = (tuple(Value(self._name(t)) for t in ts) for ts in (wires, line.inputs))
        return Graph(body.label, self._nodes(body, depth + 1), inputs, outputs)


def _value(line: Line) -> Value:
    name, declared = line.get(lines.VALUE_NAME, Symbol("")).name, line.get(lines.VALUE_TYPE)
    return Value(name, None if declared == lines.UNDEFINED else declared)


def _tensor(constant: Fingerprint) -> Tensor:
    shape: Any = constant.type.shape
    if constant.values is not None:
        with suppress(PasslensError, ValueError, OverflowError), np.errstate(all="ignore"):
            return Tensor.of(np.array(constant.values, constant.type.dtype).reshape(shape))
    return Tensor(constant.type.elem_type, shape, lambda: np.empty(0), _NO_VALUES)


def _attribute(term: LineTerm) -> Any:
    """What is not a number, a string or a list of those is shown as a baseline spells it."""
    if isinstance(term, tuple) and len(set(map(type, term))) == 1:
        return tuple(map(_attribute, term))
    if isinstance(term, Real):
        return float(term)
    return term if isinstance(term, int | str) else format_term(term)
