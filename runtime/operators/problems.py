"""What is wrong with a model, or unusual enough to limit what passlens can do with it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass

import onnx

from passlens.runtime.errors import ModelError, one_line
from passlens.runtime.graph.encoding import encode_outline
from passlens.runtime.graph.model import Graph, Model, Node
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.operators.schema import NEWEST_OPSET, conform, schema_of
from passlens.runtime.operators.shape_check import shape_errors
from passlens.runtime.operators.type_check import type_errors
from passlens.runtime.wording import counted


@dataclass(frozen=True)
class Problem:
    message: str
    node: Node | None = None
    invalid: bool = True
    """False for what the standard allows but passlens cannot fully handle."""


def find_problems(model: Model) -> list[Problem]:
    problems = [*wiring_problems(model.graph), *_operator_problems(model)]
    if model.opset > NEWEST_OPSET or model.ir_version > onnx.IR_VERSION:
        newer = (
            f"The model (opset {model.opset}, IR version {model.ir_version}) is newer than the "
            f"installed onnx (opset {NEWEST_OPSET}, IR version {onnx.IR_VERSION}), so it cannot "
            "be fully checked. Upgrade onnx."
        )
        problems.insert(0, Problem(newer, invalid=False))
    else:
        outline, faulty = encode_outline(model), {problem.node for problem in problems}
        errors = type_errors(model, outline)
        problems += [Problem(message, node) for node, message in errors if node not in faulty]
        if not any(problem.invalid for problem in problems):  # Else onnx would say the same again.
            problems += _checker_problems(model, outline)
    faulty = {problem.node for problem in problems}
    problems += [Problem(text, node) for node, text in shape_errors(model) if node not in faulty]
    return [*_missing_weights(model), *problems, *_repeated_names(model.graph)]


def wiring_problems(graph: Graph, outer: Set[str] = frozenset()) -> Iterator[Problem]:
    """Values that are undefined or defined twice, cycles, and nodes out of order."""
    defined = {*(value.name for value in graph.inputs), *graph.initializers}
    defined.update(graph.sparse_initializers)
    early: Node | None = None
    for node in graph.nodes:
        for name in dict.fromkeys(filter(None, node.inputs)):
            if name not in graph.defined and name not in outer:
                yield Problem(f'{node} reads "{name}", which nothing defines.', node)
        if not early and any(
            n in graph.defined and n not in defined and n not in outer for n in node.uses
        ):
            early = node
        for inner in node.subgraphs.values():
            visible = {n for n in inner.captures if n in graph.defined or n in outer}
            yield from wiring_problems(inner, visible)
        for name in filter(None, node.outputs):
            if name in defined:
                yield Problem(f'{node} defines "{name}" a second time.', node)
            defined.add(name)
    for value in graph.outputs:
        if value.name not in defined and value.name not in outer:
            yield Problem(f'Nothing defines the output "{value.name}".')
    if early:
        try:
            sort_nodes(graph.nodes)
        except ModelError as error:
            yield Problem(str(error), early)
        else:
            yield Problem(f"The nodes are out of order: {early} comes before its inputs.", early)


def _operator_problems(model: Model) -> Iterator[Problem]:
    unknown: dict[str, list[Node]] = {}
    for node in model.graph.walk():
        if model.function(node):
            continue
        if (node.domain or model.opset > NEWEST_OPSET) and not schema_of(node, model.opsets):
            unknown.setdefault(node.op, []).append(node)
        elif model.opset <= NEWEST_OPSET:
            try:
                conform(node, model.opsets)
            except ModelError as error:
                yield Problem(str(error), node)
    for op, nodes in unknown.items():
        message = (
            f"{op} (×{len(nodes)}) is not a standard operator. Passes leave it alone, and the "
            "built-in runtime cannot run it."
        )
        yield Problem(message, nodes[0], invalid=False)


def _checker_problems(model: Model, outline: onnx.ModelProto) -> Iterator[Problem]:
    try:
        onnx.checker.check_model(outline, full_check=True)
    except Exception as error:  # onnx's C++ raises ValueError, RuntimeError and more besides.
        message = one_line(error)
        if "external tensor" in message:
            return  # Shape inference wanted a value that the outline leaves out.
        named = (n for n in model.graph.walk() if n.name and f"node name: {n.name})" in message)
        yield Problem(f"onnx's checker: {message}", next(named, None))


def _missing_weights(model: Model) -> Iterator[Problem]:
    reasons = list(dict.fromkeys(t.unavailable for t in stored_tensors(model) if t.unavailable))
    if reasons:
        more = f" That goes for {counted(len(reasons) - 1, 'more file')}." if reasons[1:] else ""
        limits = " Until then it can be drawn and edited, but not run, verified or fully optimized."
        yield Problem(reasons[0] + more + limits, invalid=False)


def _repeated_names(main: Graph) -> Iterator[Problem]:
    for _, graph in main.scopes():
        counts = Counter(node.name for node in graph.nodes if node.name)
        for name, node in {n.name: n for n in graph.nodes if counts[n.name] > 1}.items():
            message = f'{counts[name]} nodes are named "{name}", which onnxruntime refuses.'
            yield Problem(message, node, invalid=False)
