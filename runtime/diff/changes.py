"""What differs between two models, once their nodes are paired."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from passlens.runtime.diff.dataflow import Dataflow, Port, Source
from passlens.runtime.diff.matching import Matching
from passlens.runtime.graph.constants import constant_tensor, dense_initializers
from passlens.runtime.graph.model import Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.operators.same_attribute import (
    changed_attributes,
    fingerprint,
    holds_graphs,
    same_value,
)

KINDS = ("interface", "opset", "attribute", "weights", "wiring", "operator", "function")

_BLOCK = 2**20
_SPELLED_OUT = 6
"""A constant of at most this many values is shown in full."""


@dataclass(frozen=True)
class Change:
    """One difference. `before` is the node of the first model and `after` that of the second."""

    kind: str
    description: str
    before: Node | None = None
    after: Node | None = None

    @property
    def node(self) -> Node | None:
        return self.before or self.after

    def __str__(self) -> str:
        return f"{self.node}: {self.description}" if self.node else self.description


class ChangeFinder:
    def __init__(self, matching: Matching) -> None:
        self.matching = matching
        self.a, self.b = matching.a, matching.b
        self._weights: dict[tuple[Source, Source], str] = {}

    def changes(self) -> Iterator[Change]:
        matching, ours, theirs = self.matching, self.a.model.graph, self.b.model.graph
        yield from _interface("input", ours.inputs, theirs.inputs, matching.inputs)
        yield from _interface("output", ours.outputs, theirs.outputs, matching.outputs)
        yield from self._opsets()
        yield from self._defaults()
        for node in self.a.nodes.values():
            if node.id in matching.pairs:
                yield from self._node(node, self.b.nodes[matching.pairs[node.id]])
            else:
                yield Change("operator", "removed", before=node)
        for node in self.b.nodes.values():
            if node.id not in matching.reverse:
                yield Change("operator", "added", after=node)
        for left, right in matching.output_sources():
            for kind, description in self._wire(f'Output "{left.name}"', left, right):
                yield Change(kind, description)
        yield from self._unused_weights()

    def _opsets(self) -> Iterator[Change]:
        """Only domains that both models use count: tools add imports that nothing needs."""
        ours, theirs = (
            {"", *(node.domain for node in flow.nodes.values())} for flow in (self.a, self.b)
        )
        for domain in sorted(ours & theirs):
            old, new = (flow.model.opsets.get(domain, "none") for flow in (self.a, self.b))
            if old != new:
                yield Change("opset", f"Opset{domain and ' of ' + domain}: {old} -> {new}")

    def _defaults(self) -> Iterator[Change]:
        ours, theirs = (dense_initializers(flow.model.graph) for flow in (self.a, self.b))
        for name, other in self.matching.inputs.items():
            if (name in ours) != (other in theirs):
                verb = "loses its" if name in ours else "gains a"
                yield Change("interface", f'Input "{name}" {verb} default')
            elif name in ours and (text := tensor_change(ours[name], theirs[other])):
                yield Change("weights", f'The default of input "{name}": {text}')

    def _unused_weights(self) -> Iterator[Change]:
        ours, theirs = _unused(self.a), _unused(self.b)
        for verb, count in ("removed", (ours - theirs).total()), ("added", (theirs - ours).total()):
            if count:
                yield Change("weights", f"Initializers that nothing reads: {count} {verb}")

    def _node(self, ours: Node, theirs: Node) -> Iterator[Change]:
        for kind, description in self._differences(ours, theirs):
            yield Change(kind, description, ours, theirs)

    def _differences(self, ours: Node, theirs: Node) -> Iterator[tuple[str, str]]:
        if (ours.op, ours.overload) != (theirs.op, theirs.overload):
            yield "operator", f"becomes {theirs.op} {theirs.overload}".rstrip()
        elif not (constant_tensor(ours) and constant_tensor(theirs)):
            changed = changed_attributes(ours, self.a.model.opsets, theirs, self.b.model.opsets)
            for name, (old, new) in changed.items():
                if isinstance(old, Tensor) and isinstance(new, Tensor):
                    yield "attribute", f"{name}: {tensor_change(old, new)}"
                elif not (holds_graphs(old) or holds_graphs(new)):
                    yield "attribute", f"{name}: {_show(old)} -> {_show(new)}"
        made, others = self.a.results(ours.id), self.b.results(theirs.id)
        if made.keys() != others.keys():
            yield "wiring", f"gives outputs {list(others)} in place of {list(made)}"
        elif 0 in made and made[0].constant and _is_unread(self.a, made[0]):
            yield from self._wire("its value", made[0], others[0])
        left, right = self.a.sources[ours.id], self.b.sources[theirs.id]
        for port in left | right:
            if port not in right:
                yield "wiring", f'{_port(port)} ("{left[port].name}") is gone'
            elif port not in left:
                yield "wiring", f'{_port(port)} ("{right[port].name}") is new'
            else:
                yield from self._wire(_port(port), left[port], right[port])

    def _wire(self, what: str, ours: Source, theirs: Source) -> Iterator[tuple[str, str]]:
        if ours.constant and theirs.constant:
            if (ours, theirs) not in self._weights:
                self._weights[ours, theirs] = tensor_change(ours.constant, theirs.constant)
            if text := self._weights[ours, theirs]:
                yield "weights", f'{what} ("{ours.name}"): {text}'
            return
        # A node that went or came is reported itself, and the wires around it follow from that.
        gone = ours.node is not None and ours.node not in self.matching.pairs
        new = theirs.node is not None and theirs.node not in self.matching.reverse
        if not (gone or new or self.matching.corresponds(ours, theirs)):
            old, now = _origin(self.a, ours), _origin(self.b, theirs)
            yield "wiring", f"{what} comes from {now}, not {old}"


def _interface(
    what: str, ours: Sequence[Value], theirs: Sequence[Value], pairs: dict[str, str]
) -> Iterator[Change]:
    others, paired = {value.name: value for value in theirs}, set(pairs.values())
    for value in ours:
        subject = f'{what.capitalize()} "{value.name}"'
        if value.name not in pairs:
            yield Change("interface", f"{subject} is gone")
        elif value.type != (new := others[pairs[value.name]].type):
            yield Change("interface", f"{subject}: {value.type or '?'} -> {new or '?'}")
    for name in others:
        if name not in paired:
            yield Change("interface", f'{what.capitalize()} "{name}" is new')
    if [name for name in others if name in paired] != list(pairs.values()):
        yield Change("interface", f"The {what}s are in another order")


def tensor_change(ours: Tensor, theirs: Tensor) -> str:
    """How one constant became another, or "" if it did not."""
    if same_value(ours, theirs):
        return ""
    if ours.type != theirs.type:
        return f"{ours.type} -> {theirs.type}"
    if ours.size <= _SPELLED_OUT:
        return f"{_show(ours)} -> {_show(theirs)}"
    left, right = ours.array.reshape(-1), theirs.array.reshape(-1)
    if ours.elem_type == TensorProto.STRING:
        return f"{np.count_nonzero(left != right):,} of {ours.size:,} strings differ"
    count, largest = 0, 0.0
    wide = np.complex128 if left.dtype.kind == "c" else np.float64
    for start in range(0, ours.size, _BLOCK):
        old, new = (np.ascontiguousarray(side[start : start + _BLOCK]) for side in (left, right))
        moved = (old.view(np.uint8) != new.view(np.uint8)).reshape(len(old), -1).any(axis=1)
        count += int(moved.sum())
        with np.errstate(all="ignore"):
            errors = np.abs(old[moved].astype(wide) - new[moved].astype(wide))
        largest = float(np.max(errors, initial=largest))
    return f"{count:,} of {ours.size:,} values differ, by up to {largest:.3g}"


def _show(value: Any) -> str:
    match value:
        case None:
            return "unset"
        case Tensor(unavailable="") if value.size <= _SPELLED_OUT:
            text = ", ".join(map(str, value.array.flat))
            return f"[{text}]" if value.shape else text
        case Tensor():
            return str(value.type)
        case tuple():
            shown = [*map(_show, value[:8]), *["..."] * (len(value) > 8)]
            return f"[{', '.join(shown)}]"
        case float():
            return str(np.float32(value))
    return str(value)[:80]


def _port(port: Port) -> str:
    return f"input {port}" if isinstance(port, int) else f"output {port[1]} of {port[0]}"


def _origin(flow: Dataflow, source: Source) -> str:
    if producer := flow.producer(source):
        return f"output {source.port} of {producer}" if source.port else str(producer)
    return f'{"the constant" if source.constant else "the input"} "{source.name}"'


def _is_unread(flow: Dataflow, source: Source) -> bool:
    return source not in flow.consumers and source not in flow.outputs


def _unused(flow: Dataflow) -> Counter[Any]:
    return Counter(
        fingerprint(source.constant)
        for own in flow.defined.values()
        for source in own.values()
        if source.constant and source.node is None and _is_unread(flow, source)
    )
