"""Fusing rotary position embeddings, which turn pairs of features by each token's angles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, TypeAlias, TypeVar

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import Shape
from passlens.runtime.passes.extended.features import RESHAPES, Feature, each, moved, trace_features
from passlens.runtime.passes.extended.rotary_inputs import RotaryInputs
from passlens.runtime.passes.operands import (
    in_place_of,
    made_by,
    only_reader,
    rank,
    same_dims,
    wrong_type,
)
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_shape
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

T = TypeVar("T")
MOST_JOINS = 4
"""Of nodes in a row that put the rotated features back in order."""


class _Factor(NamedTuple):
    """A feature, and the operand of a Mul that holds it."""

    operand: str
    feature: Feature


class _Product(NamedTuple):
    sign: int
    factors: tuple[_Factor, _Factor]


_Result: TypeAlias = Feature | tuple[_Product, _Product]
"""A feature is passed on as it is, or is a sum of two products."""


@dataclass(frozen=True)
class _Rotation:
    operand: str
    """Holds the first of `features`."""
    features: list[Feature]
    """Those of one head, before it is turned."""
    interleaved: bool
    cos: list[_Factor]
    sin: list[_Factor]
    """One for each feature that is turned."""


@rule(op(("Add", "Sub"), op("Mul"), op("Mul")))
def fuse_rotary_embedding(match: Match) -> Patch | Refusal | None:
    """Turning pairs (a, b) into `(a * cos - b * sin, b * cos + a * sin)` is RotaryEmbedding.

    A pair is two neighbours, or one feature from each half of a head, and the last features may
    pass unturned. They may be sliced and joined in any way. Both of a pair must be certain to get
    the same cos and sin, and so must all heads.
    """
    graph, values = match.graph, [match.root.outputs[0]]
    if rank(graph, values[0]) != 4 or graph.opset < 7:
        return None
    while len(values) <= MOST_JOINS and (
        join := only_reader(graph, values[-1], "Concat", *RESHAPES)
    ):
        values.append(join.outputs[0])
    refusal = None
    for value in reversed(values):
        for rotation in _rotations(_read_results(graph, value)):
            answer = _fuse(graph, rotation, match.root, value)
            if isinstance(answer, Patch):
                return answer
            refusal = refusal or answer
    return refusal


def _read_results(graph: Workspace, value: str) -> list[_Result]:
    """What each feature of a value of rank 4 is; empty if that is not known."""
    rows, budget = _rows(graph, value), iter(range(4 * MOST_JOINS))

    def read(name: str, axes: int) -> Array | None:
        if next(budget, None) is None:
            return None
        node = made_by(graph, name, "Add", "Sub")
        if node and axes == 1 and same_dims(_rows(graph, name), rows):
            a = _read_products(graph, node.inputs[0], 1)
            b = _read_products(graph, node.inputs[1], 1 if node.op == "Add" else -1)
            if a is not None and b is not None and len(a) == len(b):
                return each(lambda *products: products, a, b)
        if made_by(graph, name, "Concat", *RESHAPES):
            return moved(graph, name, axes, read)
        return trace_features(graph, name, axes)

    results = read(value, 1) if rank(graph, value) == 4 else None
    return [] if results is None else list(results)


def _read_products(graph: Workspace, value: str, sign: int) -> Array | None:
    if not (mul := made_by(graph, value, "Mul")):
        return None
    a, b = (trace_features(graph, name) for name in mul.inputs)
    if a is None or b is None or len(a) != len(b):
        return None

    def multiply(left: Feature, right: Feature) -> _Product:
        first = _Factor(mul.inputs[0], left._replace(sign=1))
        second = _Factor(mul.inputs[1], right._replace(sign=1))
        return _Product(sign * left.sign * right.sign, (first, second))

    return each(multiply, a, b)


def _rotations(results: Sequence[_Result]) -> Iterator[_Rotation]:
    """The ways to read `results` as turned features, followed by some that are passed on."""
    sums = [result for result in results if not isinstance(result, Feature)]
    if not sums or len(sums) % 2:
        return
    starts = (factor for term in sums[0] for factor in term.factors)
    for (operand, start), interleaved in product(starts, (False, True)):
        features = [start._replace(at=start.at + at) for at in range(len(results))]
        if results[len(sums) :] != features[len(sums) :]:
            continue
        cos, sin = {}, {}
        for a, b in zip(*_pairs(range(len(sums)), interleaved), strict=True):
            for own, other, sign in ((a, b, -1), (b, a, 1)):
                for first, second in (sums[own], sums[own][::-1]):
                    c, s = _beside(first, features[own], 1), _beside(second, features[other], sign)
                    if c and s:
                        cos[own], sin[own] = c, s
        if len(cos) == len(sums):
            tables = ([table[at] for at in range(len(sums))] for table in (cos, sin))
            yield _Rotation(operand, features, interleaved, *tables)


def _pairs(items: Sequence[T], interleaved: bool) -> tuple[Sequence[T], Sequence[T]]:
    """The first of each pair, and the second."""
    half = len(items) // 2
    return (items[::2], items[1::2]) if interleaved else (items[:half], items[half:])


def _beside(term: _Product, feature: Feature, sign: int) -> _Factor | None:
    """The factor with which `term` is `sign * feature * factor`."""
    a, b = term.factors
    return {a.feature: b, b.feature: a}.get(feature) if term.sign == sign else None


def _fuse(graph: Workspace, rotation: _Rotation, root: Node, result: str) -> Patch | Refusal:
    rows, size, width = _rows(graph, result), len(rotation.features), len(rotation.cos)
    if refusal := wrong_type(graph, result, "RotaryEmbedding"):
        return refusal
    if not same_dims(_rows(graph, rotation.operand), rows):
        shape = show_shape(graph.shape(rotation.operand))
        return Refusal(f'Its cos and sin may enlarge "{rotation.operand}" {shape}.')
    layouts = {_rows(graph, factor.operand) for factor in (*rotation.cos, *rotation.sin)}
    head_axis = next((axis for axis in (1, 2) if all(at[axis] == 1 for at in layouts)), 0)
    heads = rows[head_axis]
    if not head_axis or len(layouts) > 1 or not isinstance(heads, int) or not heads:
        return Refusal("RotaryEmbedding turns a fixed number of heads, all by the same angles.")

    new = RotaryInputs(graph, result)
    x = new.features(rotation.operand, rotation.features, rows)
    [layout], axes, tables = layouts, (0, 3 - head_axis), []
    for factors in (rotation.cos, rotation.sin):
        operand, columns = factors[0].operand, [factor.feature for factor in factors]
        first, second = _pairs(columns, rotation.interleaved)
        if not (table := new.table(operand, first, second, tuple(layout[a] for a in axes))):
            return Refusal(f'"{operand}" may hold other numbers for the two features of a pair.')
        tables.append(table)
    if not all(fits := [same_dims([layout[axis]], [rows[axis]]) for axis in axes]):
        # RotaryEmbedding does not broadcast its tables.
        sizes = [
            new.constant([1]) if fit else new.size(rotation.operand, axis - 4)
            for fit, axis in zip(fits, axes, strict=True)
        ]
        target = new.add("Concat", *sizes, [1], axis=0)
        tables = [new.add("Expand", table, target) for table in tables]

    attributes = {"interleaved": 1} if rotation.interleaved else {}
    attributes |= {"rotary_embedding_dim": width} if width < size else {}
    if head_axis == 2:  # It takes heads that come after the sequence only side by side.
        x, attributes["num_heads"] = new.add("Reshape", x, [0, 0, heads * size]), heads
    turned = new.add("RotaryEmbedding", x, *tables, **attributes)
    new.nodes[-1] = in_place_of(root, new.nodes[-1])
    if head_axis == 2:
        new.add("Reshape", turned, [0, 0, heads, size])
    new.nodes[-1] = replace(new.nodes[-1], outputs=(result,))
    pairing = "neighbours" if rotation.interleaved else "one from each half"
    reason = (
        f"The nodes around {root} compute RotaryEmbedding: they turn {width} of the {size} "
        f"features of each head, in pairs of {pairing}."
    )
    last = graph.producer(result) or root
    return Patch(reason, remove=[last], add=new.nodes, initializers=new.initializers)


def _rows(graph: Workspace, value: str) -> Shape:
    """The three axes before the features, as broadcasting sees them."""
    return (1, 1, 1, *(graph.shape(value) or ()))[-4:-1]
