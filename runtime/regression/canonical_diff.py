"""Saying and showing how two canonical forms differ.

A baseline holds no model, so both forms are turned back into stand-ins: models with the same nodes
and wires, whose large weights have a type but no values.
"""

from __future__ import annotations

import json
import math
import re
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
from passlens.runtime.graph.value_types import to_dtype, to_elem_type
from passlens.runtime.limits import NESTING
from passlens.runtime.passes.trace import Rewrite, Step
from passlens.runtime.regression.canonical import Form, first_mismatch
from passlens.runtime.regression.canonical_values import (
    CONSTANT,
    constants,
    same_constant,
    unescape,
    word_type,
)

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
        wanted, found = (line or "no more" for line in mismatch)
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
            yield f"{unescape(op)} nodes: {old} -> {new}"
    if expected.initializers != actual.initializers:
        yield f"Initializers: {expected.initializers} -> {actual.initializers}"


def _without_rounding(actual: Form, expected: Form) -> Form:
    """`actual` with the expected constants in place of those that differ only by rounding."""
    known: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for line in expected.lines.values():
        for word in constants(line):
            known[word.partition("{")[0]][word] = None

    def snap(match: re.Match[str]) -> str:
        alike = known[match[0].partition("{")[0]]
        if match[0] in alike:
            return match[0]
        return next((word for word in alike if same_constant(word, match[0])), match[0])

    return replace(actual, lines={k: CONSTANT.sub(snap, line) for k, line in actual.lines.items()})


def _weight_changes(diff: ModelDiff, expected: Form, actual: Form) -> Iterator[Change]:
    for ours, theirs in diff.matching.pairs.items():
        node, other = diff.matching.a.nodes[ours], diff.matching.b.nodes[theirs]
        old, new = _parse(expected.lines[node.name])[1], _parse(actual.lines[other.name])[1]
        for at, (one, another) in enumerate(zip(old, new, strict=False)):
            kind, _, contents = one.partition("{")
            hidden = contents.startswith(("~", "#", "?"))
            if hidden and one != another and another.startswith(kind + "{"):
                yield Change("weights", f"input {at}, {kind}, has other values", node, other)


def _parse(line: str) -> tuple[str, list[str], dict[str, str]]:
    """The operator, the inputs and the attributes."""
    op, _, rest = line.partition("(")
    inputs, _, attributes = rest.partition(")")
    pairs = (pair.partition("=") for pair in attributes.split())
    return op, inputs.split(", ") if inputs else [], {name: word for name, _, word in pairs}


class _StandIn:
    def __init__(self, form: Form) -> None:
        self.parsed = {label: _parse(form.lines[label]) for label in form.order}
        self.members: defaultdict[str, list[str]] = defaultdict(list)
        for label, (op, _, attributes) in self.parsed.items():
            self.members[op if op.startswith("@") else attributes.get("@in", "")].append(label)
        self.weights: dict[str, Tensor] = {}
        self.names: dict[str, str] = {}
        """Of the values that are graph outputs, and of constants, by their words."""

    def model(self) -> Model:
        inputs, declared = [], []
        for label in self.members["@input"]:
            _, default, attributes = self.parsed[label]
            inputs.append(_value(attributes))
            if default and (tensor := _tensor(default[0])):
                self.weights[inputs[-1].name] = tensor
        for label in self.members["@output"]:
            _, sources, attributes = self.parsed[label]
            value, source = _value(attributes), "".join(sources)
            if source.startswith("%") and source not in self.names:
                self.names[source] = value.name
            declared.append((value, source))
        nodes = self._nodes("", 0)
        outputs = [replace(value, name=self._name(source)) for value, source in declared]
        graph = Graph("graph", nodes, tuple(inputs), tuple(outputs), self.weights)
        opsets = {
            "" if domain == "ai.onnx" else unescape(domain): int(version)
            for label in self.members["@model"]
            for domain, version in self.parsed[label][2].items()
            if re.fullmatch(r"\d{1,6}", version, re.ASCII)
        }
        return Model(graph, opsets, ir_version=10)

    def _name(self, word: str) -> str:
        if word not in self.names and (tensor := _tensor(word)):
            self.names[word] = name = f"constant {len(self.weights) + 1}"
            self.weights[name] = tensor
        return self.names.get(word) or ("" if word == "-" else unescape(word.removeprefix("$")))

    def _nodes(self, home: str, depth: int) -> tuple[Node, ...]:
        NESTING.check(depth, "A baseline's nesting")
        return tuple(self._node(label, depth) for label in self.members.pop(home, ()))

    def _node(self, label: str, depth: int) -> Node:
        op, inputs, words = self.parsed[label]
        domain, _, op_type = unescape(op).rpartition(".")
        ports = {int(port) for port in re.findall(r"\d{1,4}", words.get("@outputs", "0"))}
        outputs = [
            self._name(f"%{label}#{at}" if at else f"%{label}") if at in ports else ""
            for at in range(max(ports, default=-1) + 1)
        ]
        attributes = {
            unescape(name): self._body(word, depth) if word.startswith("%") else _attribute(word)
            for name, word in words.items()
            if not name.startswith("@")
        }
        read = tuple(map(self._name, inputs))
        return Node(op_type, read, tuple(outputs), attributes, label, domain)

    def _body(self, word: str, depth: int) -> Graph:
        _, results, attributes = self.parsed.get(word[1:], ("", [], {}))
        count = re.match(r"\d{0,4}", attributes.get("@inputs", ""), re.ASCII)
        inputs = tuple(Value(f"{word}#{at}") for at in range(int((count and count[0]) or 0)))
        outputs = tuple(Value(self._name(result)) for result in results)
        return Graph(word[1:], self._nodes(word, depth + 1), inputs, outputs)


def _value(attributes: dict[str, str]) -> Value:
    return Value(unescape(attributes.get("name", "")), word_type(attributes.get("type", "?")))


def _tensor(word: str) -> Tensor | None:
    if not (match := CONSTANT.fullmatch(word)):
        return None
    try:
        elem_type = to_elem_type(match[1])
        shape = tuple(int(size) for size in match[2].split(",") if size)
    except (PasslensError, ValueError):
        return None
    with suppress(ValueError, OverflowError), np.errstate(all="ignore"):
        dtype = to_dtype(elem_type)
        number = int if dtype.kind in "iub" else float
        values = [number(text) for text in match[3].split(",") if text]
        if len(values) == math.prod(shape) and dtype.kind != "O":
            return Tensor.of(np.array(values, dtype).reshape(shape))
    return Tensor(elem_type, shape, lambda: np.empty(0), _NO_VALUES)


def _attribute(word: str) -> Any:
    """What is not a number, a string or a list of those is left as its word."""
    with suppress(ValueError, RecursionError):
        value = json.loads(word.replace("\\", "\\\\"))
        items = value if isinstance(value, list) else [value]
        if len({type(item) for item in items}) == 1 and type(items[0]) in (int, float, str):
            items = [unescape(item) if isinstance(item, str) else item for item in items]
            return tuple(items) if isinstance(value, list) else items[0]
    return word
