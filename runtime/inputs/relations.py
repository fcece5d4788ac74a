"""What nodes need of the sizes that they are given, and the sizes at which they change course."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from passlens.runtime.graph.model import Node
from passlens.runtime.inputs.sized_graph import SizedGraph, atoms_in
from passlens.runtime.operators.shapes.facts import FAILURES, Entry
from passlens.runtime.operators.shapes.rules import ARITHMETIC, PREDICATES
from passlens.runtime.operators.shapes.sizes import LARGEST, Amount, Size, floor_divide, product

GROUP_QUERY_ATTENTION = "com.microsoft.GroupQueryAttention"
COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})

_SHORT_SPAN = 8
"""Ordinary sizes pass a chunk or a band of this length anyway."""
_BROADCASTING = frozenset(f"{ARITHMETIC} {PREDICATES} Where".split())
_SAME_SIZE = {  # An axis of the first input, and the axis of the second that it must equal.
    "ConvTranspose": (1, 0),
    "BatchNormalization": (1, 0),
    "InstanceNormalization": (1, 0),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), (-1, -1)),
    **dict.fromkeys(("MatMul", "MatMulInteger"), (-1, -2)),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), (2, 2)),
}
_WINDOWED = ("Conv", "ConvInteger", "QLinearConv", "AveragePool", "LpPool", "MaxPool")
_ATTENTION = {  # The positions of the new keys, the past keys and the mask.
    "Attention": (1, 4, 3),
    "com.microsoft.Attention": (0, 4, 3),
    "com.microsoft.MultiHeadAttention": (1, 6, 4),
    GROUP_QUERY_ATTENTION: (0, 3, None),
}


@dataclass(frozen=True)
class Relation:
    """`left == right`, or `left <= right` if it is a `limit`."""

    left: Amount
    right: Amount
    limit: bool = False

    def __str__(self) -> str:
        return f"{self.left} {'<=' if self.limit else '='} {self.right}"


def needs(graph: SizedGraph, node: Node) -> Iterator[Relation]:
    """The relations without which `node` fails, or broadcasts a size of 1."""
    with contextlib.suppress(*FAILURES):  # A malformed node needs nothing: it fails anyway.
        for left, right in _equal_sizes(graph, node):
            yield from _relation(left, right, limit=False)
        for left, right in _limits(graph, node):
            # A tensor of free size that is read up to a computed place is meant to end there,
            # as a mask ends with the last token.
            is_fixed = isinstance(left, int) or isinstance(right, int)
            yield from _relation(left, right, limit=is_fixed)


def thresholds(graph: SizedGraph, node: Node) -> Iterator[Relation]:
    """The pairs of sizes that `node` compares, clamps to each other, or counts one in the other."""
    with contextlib.suppress(*FAILURES):
        if node.op in COMPARISONS:
            a, b = (graph.facts(name).elements or [graph.largest(name)] for name in node.inputs)
            for left, right in zip(list(a) * len(b), list(b) * len(a), strict=True):
                yield from _relation(left, right, limit=True)
        if node.op in ("Slice", "Min", "Max"):
            facts = graph.facts(node.outputs[0])
            for size in (*(facts.shape or ()), *(facts.elements or ())):
                for atom in atoms_in(size):
                    if atom.operation in ("min", "max") and int in map(type, atom.operands):
                        yield from _relation(atom.operands[0], atom.operands[1], limit=True)
        if node.op in ("Clip", "Min", "Max"):
            for bound in filter(None, node.inputs[1:]):
                pair = graph.largest(node.input(0)), graph.largest(bound)
                if int in map(type, pair):
                    yield from _relation(*pair, limit=True)
        for size, span in _spans(graph, node):
            if isinstance(span, int) and abs(span) > _SHORT_SPAN:
                yield from _relation(size, abs(span), limit=True)


def _spans(graph: SizedGraph, node: Node) -> Iterator[tuple[Entry, Entry]]:
    """Sizes, each with the length of a chunk or a band that changes nothing until it is passed."""
    if node.op in ("Div", "Mod"):
        yield graph.largest(node.input(0)), graph.largest(node.input(1))
    elif node.op == "Trilu" and isinstance(diagonal := graph.largest(node.input(1)), int):
        yield graph.size(node.input(0), -1 if diagonal > 0 else -2), diagonal
    elif node.op == GROUP_QUERY_ATTENTION:
        yield attended_length(graph, node), node.attributes.get("local_window_size")


def cache_length(graph: SizedGraph, node: Node) -> Entry:
    """The length of an input to which `node` appends, as a decoder does to its past keys."""
    if node.op in _ATTENTION:
        return graph.size(node.input(_ATTENTION[node.op][1]), -2)
    if node.op == "Concat" and not graph.origin(node.input(0)):
        axis = node.attributes.get("axis")
        if isinstance(axis, int) and len(graph.shape(node.input(0))) > 2:
            return graph.size(node.input(0), axis)
    return None


def present_of(node: Node, past: str) -> str:
    """The output of an attention operator that is `past` with the new keys or values added."""
    if node.op not in _ATTENTION:
        return ""
    first = _ATTENTION[node.op][1]
    pairs = zip(node.inputs[first : first + 2], node.outputs[1:], strict=False)
    return dict(pairs).get(past, "")


def attended_length(graph: SizedGraph, node: Node) -> Entry:
    """How many keys an attention operator has: those of the past, and the new ones."""
    new, past, _ = _ATTENTION[node.op]
    added = graph.size(node.input(new), -2)
    before = cache_length(graph, node) if node.input(past) else 0
    return None if added is None or before is None else before + added


def _relation(left: Entry, right: Entry, *, limit: bool) -> Iterator[Relation]:
    """With the terms that both sides share taken out. Nothing, if no free size is left."""
    if left is None or right is None or left == right:
        return
    if isinstance(difference := left - right, Size):
        terms = difference.terms.items()
        if all(abs(factor) < LARGEST for _, factor in terms):
            positive = {term: factor for term, factor in terms if factor > 0}
            left = Size(positive) if any(positive) else positive.get((), 0)
            yield Relation(left, left - difference, limit)


def _equal_sizes(graph: SizedGraph, node: Node) -> Iterator[tuple[Entry, Entry]]:
    op, get = node.op, node.attributes.get

    def size(position: int, axis: int) -> Entry:
        return graph.size(node.input(position), axis)

    def shapes() -> list[tuple[Entry, ...]]:
        return [graph.shape(name) for name in node.inputs]

    if op in _SAME_SIZE:
        yield size(0, _SAME_SIZE[op][0]), size(1, _SAME_SIZE[op][1])
        if op.startswith("MatMul"):
            yield from _broadcast([shape[:-2] for shape in shapes()[:2]])
    elif op in ("Conv", "ConvInteger") and (channels := size(1, 1)):
        yield size(0, 1), channels * get("group", 1)
    elif op == "Gemm":
        yield size(0, not get("transA")), size(1, bool(get("transB")))
    elif op in _BROADCASTING:
        yield from _broadcast(shapes())
    elif op == "Expand":
        yield from _broadcast([shapes()[0], graph.facts(node.input(1)).elements or ()])
    elif op == "Concat":
        first, *others = shapes()
        for other in others:
            pairs = list(zip(first, other, strict=True))
            del pairs[get("axis", 1)]
            yield from pairs
    elif op == "Split":
        parts = [graph.size(name, get("axis", 0)) for name in node.outputs]
        yield size(0, get("axis", 0)), None if None in parts else sum(filter(None, parts))
    elif op == "Squeeze":
        axes = get("axes") or graph.facts(node.input(1)).elements or ()
        yield from ((size(0, axis), 1) for axis in axes if isinstance(axis, int))
    elif op == "Reshape" and (before := shapes()[0]) and (after := graph.shape(node.outputs[0])):
        yield product(filter(None, before)), product(filter(None, after))
    elif op == "SpaceToDepth":
        block = node.attributes["blocksize"]
        yield from ((s, s and floor_divide(s, block) * block) for s in shapes()[0][2:])
    elif op == "com.microsoft.MatMulNBits":
        yield size(0, -1), get("K")
    elif op in _ATTENTION:
        yield from _attention_sizes(graph, node)


def _broadcast(shapes: list[tuple[Entry, ...]]) -> Iterator[tuple[Entry, Entry]]:
    for first, second in combinations(shapes, 2):
        pairs = zip(reversed(first), reversed(second), strict=False)
        yield from (pair for pair in pairs if 1 not in pair)


def _attention_sizes(graph: SizedGraph, node: Node) -> Iterator[tuple[Entry, Entry]]:
    _, past, mask = _ATTENTION[node.op]
    total, query = attended_length(graph, node), graph.shape(node.input(0))
    if mask is None:
        yield total, graph.largest(node.input(6))
    elif len(shape := graph.shape(node.input(mask))) > 1 and shape[-1] != 1:
        yield total, shape[-1]
    yield query[0], graph.size(node.input(past), -4)
    if node.op == GROUP_QUERY_ATTENTION and isinstance(width := query[-1], int):
        heads, shared = node.attributes["num_heads"], node.attributes["kv_num_heads"]
        packed = 0 if node.input(1) else 2 * shared  # Keys and values come with the queries.
        for cache in (past, past + 1):
            yield graph.size(node.input(cache), 1), shared
            yield graph.size(node.input(cache), 3), width // (heads + packed)


def _limits(graph: SizedGraph, node: Node) -> Iterator[tuple[Entry, Entry]]:
    """Pairs of sizes of which the first must not be above the second."""

    def reads(indices: str, axis: int) -> tuple[Entry, Entry]:
        last = graph.largest(indices)
        return None if last is None else last + 1, graph.size(node.input(0), axis)

    if node.op in _WINDOWED:
        yield from ((1, size) for size in graph.shape(node.outputs[0])[2:])
    elif node.op in ("Gather", "GatherElements"):
        yield reads(node.input(1), node.attributes.get("axis", 0))
    elif node.op == "GatherND":
        joined, first = graph.origin(node.input(1)), node.attributes.get("batch_dims", 0)
        parts = joined.inputs if joined and joined.op == "Concat" else node.inputs[1:]
        if graph.size(node.input(1), -1) == len(parts):
            yield from (reads(part, axis) for axis, part in enumerate(parts, first))
    elif node.op == "TopK":
        count = node.attributes.get("k") or graph.largest(node.input(1))
        yield count, graph.size(node.input(0), node.attributes.get("axis", -1))
    elif node.op == GROUP_QUERY_ATTENTION:
        yield attended_length(graph, node), graph.size(node.input(7), 0)
    elif node.op == "com.microsoft.EmbedLayerNormalization":
        yield graph.size(node.input(0), 1), graph.size(node.input(3), 0)
