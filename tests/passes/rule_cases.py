"""Reads and checks the text files in `cases/`, each of which tests a rule or a few.

    # A comment.
    passes: cse, fold_constants       (or `level: extended`; it holds until the next such line)
    opset: 13                         (for models without a header; 18 unless set)

    === before
    g (float[N] x) => (float[N] y) { t = Identity(x)  y = Relu(t) }
    === after: words from the sentence of some rewrite (optional)
    g (float[N] x) => (float[N] y) { y = Relu(x) }
    === near miss: words from the reason of some refusal
    g (float[N] x) => (float[N] y) { y = Identity(x) }
    === no match: Abs -> Identity
    g (float[N] x) => (float[N] y) { t = Abs(x)  y = Relu(t) }

The result must be the graph under `after`, up to the order of nodes, the names of inner values,
default attributes and the rounding of weights. Where writing that out would say little, give the
op counts instead, as in `Conv 1, Relu 2`. Each result must also be valid, give the original's
outputs under onnxruntime, and not change in a second run.

A near miss must not change, and a rule must refuse it with those words. Under `no match`, no rule
may rewrite or refuse the graph. Its heading names the cause, as a replacement in the graph's text
after which a rule does rewrite it.
"""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from passlens.runtime.formats.text import parse_model, print_model
from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Graph
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.operators.schema import attributes_with_defaults
from passlens.runtime.passes.manager import optimize
from tests.oracle import assert_equivalent

_SETTING = re.compile(r"(passes|level|opset): *(.+)")
_HEADING = re.compile(r"=== *(before|after|near miss|no match) *(?:: *(.*))?")


@dataclass
class Case:
    name: str
    settings: dict
    before: str = ""
    after: str | None = None
    words: str = ""
    kind: str = "before"

    def parse(self, text):
        if not text.lstrip().startswith("<"):
            opset = self.settings.get("opset", 18)
            text = f'<ir_version: 10, opset_import: ["" : {opset}]>\n{text}'
        return parse_model(text)

    def optimize(self, model):
        passes = self.settings.get("passes")
        return optimize(
            model,
            self.settings.get("level", "extended"),
            passes=passes and [name.strip() for name in passes.split(",")],
        )


def read_cases(path: Path) -> list[Case]:
    cases, settings, part = [], {}, None
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if setting := _SETTING.fullmatch(line):
            if setting[1] == "level":
                settings.pop("passes", None)
            settings[setting[1]] = setting[2]
        elif heading := _HEADING.fullmatch(line):
            part = "after" if heading[1] == "after" else "before"
            if part == "before":
                name = f"{path.stem}:{number}"
                cases.append(Case(name, dict(settings), kind=heading[1]))
            setattr(cases[-1], part, "")
            cases[-1].words = heading[2] or ""
        elif line.strip() and not line.startswith("#"):
            setattr(cases[-1], part, f"{getattr(cases[-1], part)}{line}\n")
    return cases


def check_case(case: Case) -> None:
    before = case.parse(case.before)
    trace = case.optimize(before)
    shown = print_model(trace.model)
    assert trace.converged
    if case.kind != "before":
        assert case.words, "Give the refusal's words, or write `no match: OLD -> NEW`."
        assert trace.model is before, shown
        sentences = [miss.reason for step in trace.steps for miss in step.refusals]
    else:
        assert case.after, "A graph under `before` needs an `after`."
        assert trace.model is not before, [m.reason for s in trace.steps for m in s.refusals]
        sentences = [rewrite.reason for step in trace.steps for rewrite in step.rewrites]
        if "{" in case.after:
            assert _same(_outline(trace.model), _outline(case.parse(case.after))), shown
        else:
            counts = {op: int(count) for op, count in re.findall(r"(\w+) (\d+)", case.after)}
            assert trace.model.op_counts() == Counter(counts), shown
        assert_equivalent(before, trace.model)
        assert case.optimize(trace.model).model is trace.model
    if case.kind == "no match":
        assert not sentences, "A rule matched and refused: make this a near miss."
        old, new = case.words.split(" -> ")
        control = case.parse(case.before.replace(old, new))
        assert case.optimize(control).model is not control, f"The cause is not `{old}` alone."
    else:
        assert not case.words or any(case.words in sentence for sentence in sentences), sentences


def _outline(model):
    return _describe(model.graph, model.opsets, {})


def _describe(graph, opsets, outer):
    """The graph as nested lists, with values numbered in the order that the outputs need them."""
    producers = {name: node for node in graph.nodes for name in node.outputs}
    known = {name: value for name, value in outer.items() if name not in graph.defined}
    known |= {"": None, **graph.initializers}
    known |= {value.name: f"input {len(outer)}.{at}" for at, value in enumerate(graph.inputs)}
    lines = []

    def value(name):
        if name not in known:
            node = producers[name]
            for used in node.uses:
                value(used)
            attributes = [
                [key, _describe(v, opsets, known) if isinstance(v, Graph) else v]
                for key, v in sorted(attributes_with_defaults(node, opsets).items())
            ]
            inputs = [known[used] for used in node.inputs]
            while inputs and inputs[-1] is None:
                inputs.pop()
            lines.append([node.op, constant_tensor(node) or attributes, inputs])
            for at, output in enumerate(node.outputs):
                known[output or None] = f"node {len(outer)}.{len(lines)}.{at}"
        return known[name]

    outputs = [value(output.name) for output in graph.outputs]
    return [outputs, lines, len(graph.nodes), len(graph.initializers)]


def _same(actual, expected):
    if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        return len(actual) == len(expected) and all(map(_same, actual, expected))
    if isinstance(actual, Tensor) and isinstance(expected, Tensor):
        return actual.type == expected.type and (
            np.allclose(actual.array, expected.array, 1e-4, 1e-6, equal_nan=True)
            if actual.array.dtype.kind == "f"
            else np.array_equal(actual.array, expected.array)
        )
    if isinstance(actual, float) and isinstance(expected, float):
        return bool(np.isclose(actual, expected, 1e-5, 0))
    return actual == expected
