"""What is wrong with a model, or unusual enough to limit what passlens can do with it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import onnx

from passlens.runtime.errors import ModelError, one_line
from passlens.runtime.graph.encoding import encode_outline
from passlens.runtime.graph.model import Graph, Model, Node
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.operators.contradictions import contradictions
from passlens.runtime.operators.registry import DEFAULT_DOMAIN_EXTENSIONS
from passlens.runtime.operators.schema import (
    NEWEST_OPSET,
    conform,
    find_schema,
    is_extension,
    schema_of,
)
from passlens.runtime.wording import counted

Invalidity: TypeAlias = Literal[
    "undefined", "redefined", "cycle", "order", "signature", "type", "checker"
]
Limitation: TypeAlias = Literal["newer", "unknown operator", "missing data", "repeated name"]
"""What the standard allows, but passlens or onnxruntime cannot fully handle."""


@dataclass(frozen=True)
class Problem:
    kind: Invalidity | Limitation
    message: str
    node: Node | None = None
    value: str = ""
    """The name of the value at fault, where no node is."""

    @property
    def invalid(self) -> bool:
        return self.kind in get_args(Invalidity)


def find_problems(model: Model) -> list[Problem]:
    problems = [*wiring_problems(model.graph), *_operator_problems(model)]
    if model.opset > NEWEST_OPSET or model.ir_version > onnx.IR_VERSION:
        newer = (
            f"The model (opset {model.opset}, IR version {model.ir_version}) is newer than the "
            f"installed onnx (opset {NEWEST_OPSET}, IR version {onnx.IR_VERSION}), so it cannot "
            "be fully checked. Upgrade onnx."
        )
        problems.insert(0, Problem("newer", newer))
    else:
        faulty = {problem.node for problem in problems if problem.invalid}
        found = contradictions(model, model.graph)
        problems += [Problem("type", text, node) for node, text in found if node not in faulty]
        if not any(problem.invalid for problem in problems):  # Else onnx would say the same again.
            problems += _checker_problems(model)
    return [*_missing_weights(model), *problems, *_repeated_names(model.graph)]


def wiring_problems(graph: Graph, outer: Set[str] = frozenset()) -> Iterator[Problem]:
    """Values that are undefined or defined twice, cycles, and nodes out of order."""
    defined = {*(value.name for value in graph.inputs), *graph.initializers}
    defined.update(graph.sparse_initializers)
    early: Node | None = None
    for node in graph.nodes:
        for name in dict.fromkeys(filter(None, node.inputs)):
            if name not in graph.defined and name not in outer:
                yield Problem("undefined", f'{node} reads "{name}", which nothing defines.', node)
        if not early and any(
            n in graph.defined and n not in defined and n not in outer for n in node.uses
        ):
            early = node
        for inner in node.subgraphs.values():
            visible = {n for n in inner.captures if n in graph.defined or n in outer}
            yield from wiring_problems(inner, visible)
        for name in filter(None, node.outputs):
            if name in defined:
                yield Problem("redefined", f'{node} defines "{name}" a second time.', node)
            defined.add(name)
    for value in graph.outputs:
        if value.name not in defined and value.name not in outer:
            yield Problem(
                "undefined", f'Nothing defines the output "{value.name}".', value=value.name
            )
    if early:
        try:
            sort_nodes(graph.nodes)
        except ModelError as error:
            yield Problem("cycle", str(error), early)
        else:
            yield Problem(
                "order", f"The nodes are out of order: {early} comes before its inputs.", early
            )


def _operator_problems(model: Model) -> Iterator[Problem]:
    unknown: dict[str, list[Node]] = {}
    for node in model.graph.walk():
        if model.function(node) or is_extension(node, model.opsets):
            continue
        if (node.domain or model.opset > NEWEST_OPSET) and not schema_of(node, model.opsets):
            unknown.setdefault(node.op, []).append(node)
        elif model.opset <= NEWEST_OPSET:
            try:
                conform(node, model.opsets)
            except ModelError as error:
                yield Problem("signature", str(error), node)
    for op, nodes in unknown.items():
        message = (
            f"{op} (×{len(nodes)}) is not a standard operator. Passes leave it alone, and the "
            "built-in runtime cannot run it."
        )
        yield Problem("unknown operator", message, nodes[0])


def checkable_outline(model: Model, largest: int = 1024) -> onnx.ModelProto:
    """With onnxruntime's additions to the default domain moved out, so that onnx skips them."""
    outline = encode_outline(model, largest)
    foreign = {n for n in DEFAULT_DOMAIN_EXTENSIONS if not find_schema(n, model.opset)}

    def move(graph: onnx.GraphProto) -> None:
        for node in graph.node:
            if not node.domain and node.op_type in foreign:
                node.domain = "onnxruntime"
            for attribute in node.attribute:
                move(attribute.g)

    if any(node.op in foreign for node in model.graph.walk()):
        move(outline.graph)
        outline.opset_import.add(domain="onnxruntime", version=1)
    return outline


def _checker_problems(model: Model) -> Iterator[Problem]:
    try:
        onnx.checker.check_model(checkable_outline(model), full_check=True)
    except Exception as error:  # onnx's C++ raises ValueError, RuntimeError and more besides.
        message = one_line(error)
        if "external tensor" in message:
            return  # Shape inference wanted a value that the outline leaves out.
        named = (n for n in model.graph.walk() if n.name and f"node name: {n.name})" in message)
        yield Problem("checker", f"onnx's checker: {message}", next(named, None))


def _missing_weights(model: Model) -> Iterator[Problem]:
    reasons = list(dict.fromkeys(t.unavailable for t in stored_tensors(model) if t.unavailable))
    if reasons:
        more = f" That goes for {counted(len(reasons) - 1, 'more file')}." if reasons[1:] else ""
        limits = " Until then it can be drawn and edited, but not run, verified or fully optimized."
        yield Problem("missing data", reasons[0] + more + limits)


def _repeated_names(main: Graph) -> Iterator[Problem]:
    for _, graph in main.scopes():
        counts = Counter(node.name for node in graph.nodes if node.name)
        for name, node in {n.name: n for n in graph.nodes if counts[n.name] > 1}.items():
            message = f'{counts[name]} nodes are named "{name}", which onnxruntime refuses.'
            yield Problem("repeated name", message, node)
