"""Arithmetic that changes nothing. NaN, infinity and signed zeros rule out most of algebra."""

from __future__ import annotations

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import format_shape
from passlens.runtime.passes.forms import bypass
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

_NEUTRAL = {
    "Add": (0, "adds 0"),
    "Sub": (0, "subtracts 0"),
    "Mul": (1, "multiplies by 1"),
    "Div": (1, "divides by 1"),
    "Pow": (1, "raises to the power 1"),
    "And": (True, "has an operand that is always true"),
    "Or": (False, "has an operand that is always false"),
    "Xor": (False, "has an operand that is always false"),
}
_IGNORE_ZERO_SIGN = frozenset(
    {"Abs", "ArgMax", "ArgMin", "Cos", "Equal", "Exp", "Greater", "Less", "Log", "Shape", "Sigmoid"}
    | {"Conv", "ConvTranspose", "Gemm", "MatMul", "GRU", "LSTM", "Softmax", "LogSoftmax"}
    | {"LayerNormalization", "QuantizeLinear", "DynamicQuantizeLinear"}
)
_SEARCHED_VALUES = 200


@rule(op(tuple(_NEUTRAL), "x", "neutral"))
def remove_neutral_operand(match: Match) -> Patch | Refusal | None:
    """Adding 0 or multiplying by 1 does nothing, unless the constant broadcasts the result.

    Adding 0.0 also turns -0.0 into 0.0, so it stays if a division further on would notice.
    """
    graph, node, x = match.graph, match.root, match.value("x")
    neutral, phrase = _NEUTRAL[node.op]
    values = graph.constant(match.value("neutral"))
    if values is None or not _is_all(values, neutral):
        return None
    if not _fits(graph, match.value("neutral"), x):
        shape = format_shape(values.shape)
        return Refusal(f'{node} {phrase}, but the shape {shape} may broadcast "{x}" to more.')
    if neutral == 0 and values.dtype.kind not in "biu":
        exact = np.signbit(values.astype(np.float32)) == (node.op == "Add")
        if not exact.all() and (reader := _notices_zero_sign(graph, node.outputs[0])):
            return Refusal(f"{node} turns -0.0 into 0.0, which may matter to {reader}.")
    return bypass(node, x, phrase)


@rule(op("Where", "condition", "yes", "no"))
def remove_one_sided_where(match: Match) -> Patch | None:
    """A Where whose condition is the same constant everywhere always picks the same side."""
    graph, condition = match.graph, match.value("condition")
    values = graph.constant(condition)
    for truth, taken, other in ((True, "yes", "no"), (False, "no", "yes")):
        x = match.value(taken)
        if values is None or not _is_all(values, truth):
            continue
        if _fits(graph, condition, x) and _fits(graph, match.value(other), x):
            return bypass(match.root, x, f"has a condition that is always {str(truth).lower()}")
    return None


@rule(op("Not", op("Not", "x", as_="inner")), op("Neg", op("Neg", "x", as_="inner")))
def remove_double_negation(match: Match) -> Patch:
    """Two Nots, or two Negs, cancel."""
    return bypass(match.root, match.value("x"), f"undoes {match['inner']}")


def _is_all(values: Array, wanted: int) -> bool:
    """The first element settles it for nearly every weight, without reading the rest."""
    return bool(values.size and values.flat[0] == wanted and (values == wanted).all())


def _fits(graph: Workspace, operand: str, x: str) -> bool:
    """Whether broadcasting `x` with `operand` leaves the shape of `x` as it is."""
    small, large = graph.shape(operand), graph.shape(x)
    if small is None or large is None:
        return small == ()
    pairs = zip(reversed(small), reversed(large), strict=False)
    return len(small) <= len(large) and all(a == 1 or (a is not None and a == b) for a, b in pairs)


def _notices_zero_sign(graph: Workspace, name: str) -> Node | str | None:
    """Something downstream whose result may depend on the sign of a zero in `name`."""
    pending, seen = [name], {name}
    while pending:
        value = pending.pop()
        if graph.parent and value in graph.outputs:
            return "the graph around this one"
        for reader in graph.consumers(value):
            divides = reader.op == "Div" and reader.input(1) == value
            opaque = reader.domain or reader.subgraphs or len(seen) > _SEARCHED_VALUES
            if divides or opaque or reader.op in ("Reciprocal", "BitCast"):
                return reader
            if reader.op == "Pow":
                exponent = graph.constant(reader.input(1))
                if exponent is None or (exponent < 0).any():
                    return reader
            if reader.op not in _IGNORE_ZERO_SIGN and not _adds_constant(graph, reader):
                pending += (result for result in reader.outputs if result not in seen)
                seen.update(reader.outputs)
    return None


def _adds_constant(graph: Workspace, node: Node) -> bool:
    """Only adding -0.0 keeps the sign of a zero."""
    constants = map(graph.constant, node.inputs if node.op == "Add" else ())
    return any(
        values is not None and not np.signbit(values[values == 0].astype(np.float32)).any()
        for values in constants
    )
