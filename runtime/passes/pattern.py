"""Patterns over nodes, matched backwards from the last one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Generic, TypeAlias

from typing_extensions import TypeVar

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Node
from passlens.runtime.rewriting.workspace import Workspace

COMMUTATIVE = frozenset(
    {"Add", "Mul", "And", "Or", "Xor", "Equal", "BitwiseAnd", "BitwiseOr", "BitwiseXor"}
)

Bindings: TypeAlias = Mapping[str, Node | str]
G = TypeVar("G", default=Workspace)


@dataclass(frozen=True)
class Pattern:
    ops: frozenset[str]
    """Empty for any operator."""
    inputs: tuple[Pattern | str, ...]
    open_ended: bool
    name: str | None


def op(
    op_type: str | Sequence[str], *inputs: Pattern | str | EllipsisType, as_: str | None = None
) -> Pattern:
    """A node of `op_type`, of one of several, or of any for "*".

    Each input is a pattern for its producer, or a name for the value: a name used twice must be
    the same value. A last `...` allows further inputs, and with no inputs given any are allowed.
    Commutative operators match in either order. `as_` names the node.
    """
    ops = op_type if isinstance(op_type, list | tuple | set | frozenset) else [op_type]
    if not ops or not all(isinstance(name, str) for name in ops):
        raise PasslensError(
            f'op() takes an operator\'s name first, such as "Relu", not {op_type!r}.'
        )
    given = tuple(entry for entry in inputs if isinstance(entry, Pattern | str))
    open_ended = not inputs or inputs[-1] is ...
    if inputs and len(given) + open_ended < len(inputs):
        raise PasslensError(
            f"Each input of op({op_type!r}, ...) is a name or another op(), and only the last may "
            "be `...`. To test for a constant, name it and ask match.graph.constant."
        )
    return Pattern(frozenset(map(str, ops)) - {"*"}, given, open_ended, as_)


@dataclass(frozen=True)
class Match(Generic[G]):
    """One place where a pattern fits: its last node `root`, and the `graph` around it.

    `match["conv"]` is the node named with `as_="conv"`, and `match.value("x")` a value's name.
    The graph is a `Workspace` for built-in rules, and a `GraphView` for users' rules.
    """

    graph: G
    root: Node
    bindings: Bindings
    seen: list[Node] = field(default_factory=list, repr=False)
    """The other nodes that a user's rule has asked about."""

    def __getitem__(self, name: str) -> Node:
        node = self._bound(name)
        if not isinstance(node, Node):
            raise KeyError(f'"{name}" names a value: ask match.value("{name}").')
        return node

    def __contains__(self, name: str) -> bool:
        """Whether the pattern that fits, among a rule's alternatives, has this name."""
        return name in self.bindings

    def value(self, name: str) -> str:
        """The value bound to `name`; for a node, its first output."""
        bound = self._bound(name)
        return bound.outputs[0] if isinstance(bound, Node) else bound

    def _bound(self, name: str) -> Node | str:
        if name not in self.bindings:
            raise KeyError(f'There is no name "{name}" in the pattern.')
        return self.bindings[name]


def find_matches(pattern: Pattern, graph: Workspace, root: Node) -> Iterator[Match]:
    for bindings in _match_node(pattern, graph, root, {}):
        yield Match(graph, root, bindings)


def _match_node(
    pattern: Pattern, graph: Workspace, node: Node, bound: Bindings
) -> Iterator[Bindings]:
    if pattern.ops and node.op not in pattern.ops:
        return
    count = len(pattern.inputs)
    if len(node.inputs) < count or (not pattern.open_ended and any(node.inputs[count:])):
        return
    if pattern.name:
        if bound.get(pattern.name, node) is not node:
            return
        bound = {**bound, pattern.name: node}
    yield from _match_inputs(pattern.inputs, graph, node.inputs, bound)
    if count and node.op in COMMUTATIVE and len(set(node.inputs)) == 2:
        yield from _match_inputs(pattern.inputs, graph, node.inputs[::-1], bound)


def _match_inputs(
    patterns: Sequence[Pattern | str], graph: Workspace, values: Sequence[str], bound: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    pattern, value = patterns[0], values[0]
    if isinstance(pattern, str):
        if value and bound.get(pattern, value) == value:
            yield from _match_inputs(patterns[1:], graph, values[1:], {**bound, pattern: value})
    elif (producer := graph.producer(value)) and producer.outputs[0] == value:
        for bindings in _match_node(pattern, graph, producer, bound):
            yield from _match_inputs(patterns[1:], graph, values[1:], bindings)
