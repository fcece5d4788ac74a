"""The canonical form of a model: what it computes, as lines of text, less every incidental.

    %Conv1 = Conv($image, float32[8,1,3,3]{~3.9,0.6,-2.1,1.4,0.2}) pads=[1,1,1,1]
    %Relu1 = Relu(%Conv1)

Labels stand for the names of nodes and values, and constants are written where they are read. Two
forms are the same if a walk back from their outputs meets the same lines, whatever their labels.
"""

from __future__ import annotations

import re
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.naming import Names, keep_apart
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.operators.schema import attribute_defaults
from passlens.runtime.regression.canonical_order import number_lines
from passlens.runtime.regression.canonical_values import (
    REFERENCE,
    attribute_word,
    constant_word,
    constants,
    escape,
    is_coarse,
    same_constant,
    skeleton,
    type_word,
)

_MADE_UP = re.compile(r"\bunk__\d+\b")
"""How onnx's shape inference names a size that it does not know. The number means nothing."""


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
        return number_lines(self.lines)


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

    def __init__(self, original: Model) -> None:
        self._writer = _Writer({t.digest for t in stored_tensors(original) if is_coarse(t)})
        self._labels: dict[str, str] = {}
        self._by_result: dict[tuple[str, tuple[str, ...]], str] = {}
        self._used: Counter[str] = Counter()
        self._lines: dict[str, str] = {}

    def form(self, model: Model) -> Form:
        nodes = {f"n{node.id}": node for node in model.graph.walk()}
        counts = Counter(escape(node.op) for node in nodes.values())
        graphs = [graph for _, graph in model.graph.scopes()]
        stored = sum(len(g.initializers) + len(g.sparse_initializers) for g in graphs)
        keyed = Form(dict(self._writer.model_lines(model)), dict(sorted(counts.items())), stored)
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

    def model_lines(self, model: Model) -> Iterator[tuple[str, str]]:
        graph = model.graph
        # Tools add imports that nothing needs, and which ones depends on their version.
        domains = sorted({"", *(node.domain for node in graph.walk())} & model.opsets.keys())
        opsets = [f"{escape(domain or 'ai.onnx')}={model.opsets[domain]}" for domain in domains]
        yield "model", " ".join(["@model()", *opsets])

        words, made_up = ChainMap(self._stored_words(graph)), dict[str, str]()
        for at, value in enumerate(graph.inputs):
            default = words.get(value.name, "")
            words[value.name] = f"${escape(value.name)}"
            yield f"input{at}", f"@input({default}) {_declaration(at, value, made_up)}"
        yield from self._graph_lines(graph, words, model.opsets, "")
        for at, value in enumerate(graph.outputs):
            source = words.get(value.name, "?")
            yield f"output{at}", f"@output({source}) {_declaration(at, value, made_up)}"

        for function in model.functions:
            name = escape(f"{function.domain}.{function.name}:{function.overload}".rstrip(":"))
            key, defaults = f"f{name.encode().hex()}", sorted(function.defaults.items())
            settings = [f"@name={name}", *(f"{escape(n)}={attribute_word(v)}" for n, v in defaults)]
            yield from self._body_lines(
                function.body, ChainMap(), function.opsets, key, "@function", settings
            )

    def _constant_word(self, tensor: Tensor) -> str:
        return constant_word(tensor, exact=is_coarse(tensor) and tensor.digest in self.exact)

    def _stored_words(self, graph: Graph) -> dict[str, str]:
        words = {name: self._constant_word(t) for name, t in graph.initializers.items()}
        return words | {name: attribute_word(t) for name, t in graph.sparse_initializers.items()}

    def _body_lines(
        self,
        graph: Graph,
        outer: ChainMap[str, str],
        opsets: Mapping[str, int],
        key: str,
        kind: str,
        settings: Sequence[str] = (),
    ) -> Iterator[tuple[str, str]]:
        words = outer.new_child(self._stored_words(graph))
        words.update({value.name: f"%{key}#{at}" for at, value in enumerate(graph.inputs)})
        yield from self._graph_lines(graph, words, opsets, key)
        results = ", ".join(words.get(value.name, "?") for value in graph.outputs)
        yield key, " ".join([f"{kind}({results})", *settings, f"@inputs={len(graph.inputs)}"])

    def _graph_lines(
        self, graph: Graph, words: ChainMap[str, str], opsets: Mapping[str, int], home: str
    ) -> Iterator[tuple[str, str]]:
        """Adds the nodes' results to `words`, which says how each visible value is written."""
        computing = []
        for node in graph.nodes:
            if (tensor := constant_tensor(node)) is not None and node.outputs:
                words[node.outputs[0]] = self._constant_word(tensor)
            else:
                computing.append(node)
                for at, name in enumerate(node.outputs):
                    words[name] = f"%n{node.id}#{at}" if at else f"%n{node.id}"
        words[""] = "-"
        for node in computing:
            attributes = _attribute_words(node, opsets)
            for name, body in node.subgraphs.items():
                key = f"g{node.id}_{escape(name).encode().hex()}"
                yield from self._body_lines(body, words, opsets, key, "@graph")
                attributes[escape(name)] = f"%{key}"
            yield f"n{node.id}", _node_line(node, words, attributes, home)


def _attribute_words(node: Node, opsets: Mapping[str, int]) -> dict[str, str]:
    """Without subgraphs, and without the attributes that are at their defaults."""
    defaults = attribute_defaults(node.op_type, opsets.get(node.domain, 0), node.domain)
    attributes, bodies = {}, node.subgraphs
    for name, value in node.attributes.items():
        if name not in bodies and f"{name}[0]" not in bodies:
            word = attribute_word(value)
            if name not in defaults or word != attribute_word(defaults[name]):
                attributes[escape(name)] = word
    return attributes


def _node_line(
    node: Node, words: Mapping[str, str], attributes: Mapping[str, str], home: str
) -> str:
    parts = [f"{name}={word}" for name, word in sorted(attributes.items())]
    if (made := tuple(at for at, name in enumerate(node.outputs) if name)) != (0,):
        parts.append(f"@outputs={attribute_word(made)}")
    if home:
        parts.append(f"@in=%{home}")
    inputs = [words.get(name, "?") for name in node.inputs]
    while inputs and inputs[-1] == "-":
        inputs.pop()
    op = escape(f"{node.op}:{node.overload}" if node.overload else node.op)
    return " ".join([f"{op}({', '.join(inputs)})", *parts])


def _declaration(position: int, value: Value, made_up: dict[str, str]) -> str:
    """`made_up` numbers the made-up names of sizes anew, as they come."""

    def renumbered(name: re.Match[str]) -> str:
        return made_up.setdefault(name[0], f"unk__{len(made_up)}")

    declared = _MADE_UP.sub(renumbered, type_word(value.type))
    return f"at={position} name={escape(value.name)} type={declared}"
