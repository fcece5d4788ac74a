"""The canonical form of a model: what it computes, as lines of text, less every incidental.

    %Conv1 = Conv($image, float32[8,1,3,3]{~3.9,0.6,-2.1,1.4,0.2}) pads=[1,1,1,1]
    %Relu1 = Relu(%Conv1)

Labels stand for the names of nodes and values, and constants are written where they are read. Two
forms are the same if a walk back from their outputs meets the same lines, whatever their labels.
"""

from __future__ import annotations

import hashlib
import re
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Graph, Model, Node
from passlens.runtime.graph.schema import attribute_defaults
from passlens.runtime.regression.canonical_values import (
    CONSTANT,
    TOLERANCES,
    attribute_word,
    constant_word,
    escape,
    magnitude,
    same_constant,
)

REFERENCE = re.compile(r"%(\w+)", re.ASCII)
_ROOTS = ("@model(", "@input(", "@output(", "@function(")
_HOME = re.compile(r" @in=%\w+")


@dataclass(frozen=True)
class Form:
    lines: Mapping[str, str]
    """By label."""
    op_counts: Mapping[str, int]
    initializers: int
    names: Mapping[str, str] = field(default_factory=dict, compare=False)
    """What the model calls each node, for messages. A baseline does not keep this."""

    @cached_property
    def order(self) -> dict[str, int]:
        """A number for each label that follows from the structure alone, producers first."""
        roots = [label for label, line in self.lines.items() if line.startswith(_ROOTS)]
        order: dict[str, int] = {}
        roots.sort(key=lambda label: _root_rank(self.lines[label]))
        self._number(roots, order)
        if len(order) < len(self.lines):
            self._number(self._unreached(order), order)
        return order

    def reads(self, label: str) -> list[str]:
        line = _HOME.sub("", self.lines[label])
        return [other for other in REFERENCE.findall(line) if other in self.lines]

    def _number(self, starts: list[str], order: dict[str, int]) -> None:
        entered = set(order)
        stack = [(label, False) for label in reversed(starts)]
        while stack:
            label, finished = stack.pop()
            if finished:
                order[label] = len(order)
            elif label not in entered:
                entered.add(label)
                stack.append((label, True))
                stack += ((other, False) for other in reversed(self.reads(label)))

    def _unreached(self, order: Mapping[str, int]) -> list[str]:
        """Dead nodes, which no output leads to, sorted by what they compute."""
        dead = sorted(self.lines.keys() - order.keys(), key=lambda label: (len(label), label))
        self._number(dead, walked := dict(order))
        keys = {label: (str(number), 0.0) for label, number in order.items()}
        for label in list(walked)[len(order) :]:
            line = self.lines[label]
            sources = [keys.get(other, ("", 0.0)) for other in REFERENCE.findall(line)]
            text = " ".join([skeleton(line), *(digest for digest, _ in sources)])
            sizes = [*map(magnitude, constants(line)), *(size for _, size in sources)]
            size = sum(size / at for at, size in enumerate(sizes, 2))
            keys[label] = (hashlib.sha256(text.encode()).hexdigest(), size)
        read = {other for label in dead for other in self.reads(label)}
        return sorted(dead, key=lambda label: (label in read, keys[label]))


def _root_rank(line: str) -> tuple[int, int, str]:
    position = re.search(r" at=(\d{1,9})\b", line)
    kind = next(at for at, start in enumerate(_ROOTS) if line.startswith(start))
    return kind, int(position[1]) if position else 0, line.partition(")")[2]


def constants(line: str) -> list[str]:
    return [match[0] for match in CONSTANT.finditer(line)]


def skeleton(line: str) -> str:
    """A line without its labels and its float values."""
    line = CONSTANT.sub(lambda c: f"{c[1]}[{c[2]}]" if c[1] in TOLERANCES else c[0], line)
    return REFERENCE.sub("%", line)


def first_mismatch(expected: Form, actual: Form) -> tuple[str, str] | None:
    """The first two lines that differ, "" standing for none; None if the graphs are the same."""
    if expected.lines == actual.lines:
        return None
    for one, other in zip([*expected.order, ""], [*actual.order, ""], strict=False):
        ours, theirs = expected.lines.get(one, ""), actual.lines.get(other, "")
        if not (
            skeleton(ours) == skeleton(theirs)
            and [*map(expected.order.get, REFERENCE.findall(ours))]
            == [*map(actual.order.get, REFERENCE.findall(theirs))]
            and all(map(same_constant, constants(ours), constants(theirs)))
        ):
            return ours, theirs
    return None


def same_form(expected: Form, actual: Form) -> bool:
    counts = [(form.op_counts, form.initializers) for form in (expected, actual)]
    return counts[0] == counts[1] and not first_mismatch(expected, actual)


class Labeller:
    """Makes the forms of successive models. A node keeps its label, so that few lines change."""

    def __init__(self) -> None:
        self._labels: dict[str, str] = {}
        self._by_result: dict[tuple[str, tuple[str, ...]], str] = {}
        self._used: Counter[str] = Counter()
        self._lines: dict[str, str] = {}

    def form(self, model: Model) -> Form:
        nodes = {f"n{node.id}": node for node in model.graph.walk()}
        counts = Counter(escape(node.op) for node in nodes.values())
        graphs = [graph for _, graph in model.graph.scopes()]
        stored = sum(len(g.initializers) + len(g.sparse_initializers) for g in graphs)
        keyed = Form(dict(_model_lines(model)), dict(sorted(counts.items())), stored)
        if not nodes.keys() & self._labels.keys():
            self._recognize(nodes)
        for key in keyed.order:
            if key not in self._labels:
                stem = re.sub("[^A-Za-z]", "", keyed.lines[key].partition("(")[0].split(".")[-1])
                self._used[stem := stem[:40] or "node"] += 1
                self._labels[key] = f"{stem}{self._used[stem]}"
        labels = self._labels
        self._by_result = {(n.op, n.outputs): labels[k] for k, n in nodes.items() if k in labels}
        lines = {}
        for key in keyed.order:
            line = REFERENCE.sub(lambda match: f"%{labels[match[1]]}", keyed.lines[key])
            lines[labels[key]] = self._lines.setdefault(line, line)  # Steps share most lines.
        names = {labels[key]: node.label for key, node in nodes.items() if key in labels}
        return Form(lines, keyed.op_counts, stored, names)

    def _recognize(self, nodes: Mapping[str, Node]) -> None:
        """After another optimizer every node is new, but most still have their results' names."""
        for key, node in nodes.items():
            if label := self._by_result.pop((node.op, node.outputs), None):
                self._labels[key] = label


def _model_lines(model: Model) -> Iterator[tuple[str, str]]:
    """Each line under a provisional key, which is the same for the same node in every snapshot."""
    graph = model.graph
    # Tools add imports that nothing needs, and which ones depends on their version.
    domains = sorted({"", *(node.domain for node in graph.walk())} & model.opsets.keys())
    opsets = [f"{escape(domain or 'ai.onnx')}={model.opsets[domain]}" for domain in domains]
    yield "model", " ".join(["@model()", *opsets])

    words = ChainMap(_stored_words(graph))
    for at, value in enumerate(graph.inputs):
        default = words.get(value.name, "")
        words[value.name] = f"${escape(value.name)}"
        yield f"input{at}", f"@input({default}) {_declaration(at, value.name, value.type)}"
    yield from _graph_lines(graph, words, model.opsets, "")
    for at, value in enumerate(graph.outputs):
        source = words.get(value.name, "?")
        yield f"output{at}", f"@output({source}) {_declaration(at, value.name, value.type)}"

    for function in model.functions:
        name = escape(f"{function.domain}.{function.name}:{function.overload}".rstrip(":"))
        key = f"f{name.encode().hex()}"
        defaults = (
            f"{escape(n)}={attribute_word(v)}" for n, v in sorted(function.defaults.items())
        )
        suffix = " ".join([f"@name={name}", *defaults])
        yield from _body_lines(function.body, ChainMap(), function.opsets, key, "@function", suffix)


def _declaration(position: int, name: str, value_type: Any) -> str:
    return f"at={position} name={escape(name)} type={escape(str(value_type or '?'), '[](),?')}"


def _stored_words(graph: Graph) -> dict[str, str]:
    words = {name: constant_word(tensor) for name, tensor in graph.initializers.items()}
    return words | {name: attribute_word(t) for name, t in graph.sparse_initializers.items()}


def _body_lines(
    graph: Graph,
    outer: ChainMap[str, str],
    opsets: Mapping[str, int],
    key: str,
    kind: str,
    suffix: str = "",
) -> Iterator[tuple[str, str]]:
    words = outer.new_child(_stored_words(graph))
    words.update({value.name: f"%{key}#{at}" for at, value in enumerate(graph.inputs)})
    yield from _graph_lines(graph, words, opsets, key)
    results = ", ".join(words.get(value.name, "?") for value in graph.outputs)
    yield key, f"{kind}({results}) {suffix}".rstrip() + f" @inputs={len(graph.inputs)}"


def _graph_lines(
    graph: Graph, words: ChainMap[str, str], opsets: Mapping[str, int], home: str
) -> Iterator[tuple[str, str]]:
    """Adds the nodes' results to `words`, which says how each visible value is written."""
    computing = []
    for node in graph.nodes:
        if (tensor := constant_tensor(node)) is not None and node.outputs:
            words[node.outputs[0]] = constant_word(tensor)
        else:
            computing.append(node)
            for at, name in enumerate(node.outputs):
                words[name] = f"%n{node.id}#{at}" if at else f"%n{node.id}"
    words[""] = "-"
    for node in computing:
        defaults = attribute_defaults(node.op_type, opsets.get(node.domain, 0), node.domain)
        attributes, bodies = {}, node.subgraphs
        for name, value in node.attributes.items():
            if name not in bodies and f"{name}[0]" not in bodies:
                word = attribute_word(value)
                if name not in defaults or word != attribute_word(defaults[name]):
                    attributes[escape(name)] = word
        for name, body in bodies.items():
            key = f"g{node.id}_{escape(name).encode().hex()}"
            yield from _body_lines(body, words, opsets, key, "@graph")
            attributes[escape(name)] = f"%{key}"
        parts = [f"{name}={word}" for name, word in sorted(attributes.items())]
        if (made := tuple(at for at, name in enumerate(node.outputs) if name)) != (0,):
            parts.append(f"@outputs={attribute_word(made)}")
        parts += [f"@in=%{home}"] * bool(home)
        inputs = [words.get(name, "?") for name in node.inputs]
        while inputs and inputs[-1] == "-":
            inputs.pop()
        op = escape(f"{node.op}:{node.overload}" if node.overload else node.op)
        yield f"n{node.id}", " ".join([f"{op}({', '.join(inputs)})", *parts])
