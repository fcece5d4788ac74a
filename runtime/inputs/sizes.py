"""Inferring the symbolic input dimensions that the model's weights fix.

Whisper's exports call the mel bins "feature_size" and the frames "encoder_sequence_length", and
run only with 80 and 3000.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from itertools import combinations, islice

from passlens.runtime.graph.model import Node
from passlens.runtime.operators.shapes.facts import Entry
from passlens.runtime.operators.shapes.sizes import Amount, Atom, Size, product
from passlens.runtime.rewriting.workspace import Workspace

SEARCHED_NODES = 1000
"""The weights that settle an input's size come early, and a large graph should cost no more."""
LONGEST = 2**20

_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Where")
_SAME_SIZE = {  # An axis of the first input, and the axis of the second that it must equal.
    "ConvTranspose": (1, 0),
    "BatchNormalization": (1, 0),
    "InstanceNormalization": (1, 0),
    "LayerNormalization": (-1, -1),
    **dict.fromkeys(("MatMul", "MatMulInteger"), (-1, -2)),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), (2, 2)),
}


def settled_sizes(graph: Workspace, names: Mapping[Atom, str]) -> dict[str, int]:
    """A value for each free size that meets a fixed one. `names` says what each symbol is called.

    Where several symbols meet it together, as height and width do, they are taken to be equal.
    """
    found: dict[str, int] = {}
    for node in islice(graph.find(), SEARCHED_NODES):
        for pair in _equations(graph, node):
            for size, wanted in (pair, pair[::-1]):
                if not isinstance(size, Size) or not isinstance(wanted, int):
                    continue
                symbols = set(_symbols(size))
                if symbols <= names.keys() and (free := {names[s] for s in symbols} - found.keys()):
                    known = {s: found[names[s]] for s in symbols if names[s] in found}
                    if solution := _solve(size, wanted, known):
                        found.update(dict.fromkeys(free, solution))
    return found


def _equations(graph: Workspace, node: Node) -> Iterator[tuple[Entry, Entry]]:
    """Pairs of sizes that `node` needs to be equal."""

    def size(position: int, axis: int) -> Entry:
        shape = graph.facts(node.input(position)).shape or ()
        return shape[axis] if -len(shape) <= axis < len(shape) else None

    if node.op in _SAME_SIZE:
        yield size(0, _SAME_SIZE[node.op][0]), size(1, _SAME_SIZE[node.op][1])
    elif node.op in ("Conv", "ConvInteger") and (channels := size(1, 1)):
        yield size(0, 1), channels * graph.attribute(node, "group", 1)
    elif node.op == "Gemm":
        turned = [bool(node.attributes.get(flag)) for flag in ("transA", "transB")]
        yield size(0, not turned[0]), size(1, turned[1])
    elif node.op in _BROADCASTING:
        shapes = [(graph.facts(name).shape or ())[::-1] for name in node.inputs]
        for first, second in combinations(shapes, 2):
            yield from (pair for pair in zip(first, second, strict=False) if 1 not in pair)
    elif node.op == "Squeeze":
        axes = node.attributes.get("axes") or graph.facts(node.input(1)).elements or ()
        yield from ((size(0, axis), 1) for axis in axes if isinstance(axis, int))
    elif node.op == "Reshape" and (after := graph.facts(node.outputs[0]).fixed_shape):
        before = graph.facts(node.input(0)).shape or ()
        yield product(dim for dim in before if dim is not None), math.prod(after)


def _solve(size: Size, wanted: int, known: Mapping[Atom, int]) -> int | None:
    """Strides let a range of values give the same size. The roundest is the one that was meant."""

    def result(value: int) -> int:
        return _evaluate(size, known, value)

    values = range(1, LONGEST)
    first, last = bisect_left(values, wanted, key=result), bisect_right(values, wanted, key=result)
    if last == len(values):
        return None  # Every large value fits.
    return max(values[first:last], key=lambda value: value & -value, default=None)


def _evaluate(size: Amount, known: Mapping[Atom, int], others: int) -> int:
    if isinstance(size, int):
        return size

    def value(atom: Atom) -> int:
        if not atom.operands:
            return known.get(atom, others)
        operands = [_evaluate(operand, known, others) for operand in atom.operands]
        if atom.operation == "div":
            return operands[0] // operands[1]
        return min(operands) if atom.operation == "min" else max(operands)

    return sum(factor * math.prod(map(value, term)) for term, factor in size.terms.items())


def _symbols(size: Amount) -> Iterator[Atom]:
    for atom in size.atoms if isinstance(size, Size) else ():
        if not atom.operands:
            yield atom
        for operand in atom.operands:
            yield from _symbols(operand)
