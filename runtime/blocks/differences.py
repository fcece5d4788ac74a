"""How the instances of a block differ from the commonest. The values of weights do not count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import median
from typing import Any, NamedTuple

from passlens.runtime.graph.model import Graph, Node
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.wiring import Wiring
from passlens.runtime.wording import counted, listed

_MOST_LISTED = 3


class _Makeup(NamedTuple):
    """What an instance consists of, each as a multiset."""

    ops: frozenset[tuple[str, int]]
    settings: frozenset[tuple[tuple[str, str, str], int]]
    """An operator, the name of an attribute or "weight", and its value or shape."""
    edges: frozenset[tuple[tuple[str, str], int]]
    largest_weight: str


class BlockStage(NamedTuple):
    """Instances in a row that have weights of one size, like the stages of a ResNet."""

    numbers: range
    largest_weight: str
    """Such as "Conv weight float32[64,64,3,3]"."""


class Variety(NamedTuple):
    differences: list[str]
    """For each instance, a phrase such as "adds 1 Conv", or "" if it is usual for its stage."""
    stages: list[BlockStage]


def operators_of(wiring: Wiring, nodes: Sequence[Node]) -> list[Node]:
    """Without Constants, and the Identity nodes by which exporters share equal weights."""
    return [
        node
        for node in nodes
        if node.op_type != "Constant"
        if node.op_type != "Identity" or wiring.stored(node.input(0)) is None
    ]


def variety_of(wiring: Wiring, instances: Sequence[Sequence[Node]]) -> Variety:
    makeups = [_makeup(wiring, operators_of(wiring, nodes)) for nodes in instances]
    ops, variety = _commonest(makeups).ops, Variety([], [])
    for numbers in _stages(makeups, ops):
        own = makeups[numbers.start : numbers.stop]
        usual = _commonest([makeup for makeup in own if makeup.ops == ops])
        phrases = {makeup: _difference(makeup, usual) for makeup in set(own)}
        variety.differences.extend(phrases[makeup] for makeup in own)
        variety.stages.append(BlockStage(numbers, usual.largest_weight))
    return variety


def _commonest(makeups: Sequence[_Makeup]) -> _Makeup:
    ops, whole = Counter(makeup.ops for makeup in makeups), Counter(makeups)
    sizes = {makeup: sum(count for _, count in makeup.ops) for makeup in whole}
    middling = median(sizes[makeup] for makeup in makeups)
    return max(whole, key=lambda m: (ops[m.ops], whole[m], -abs(sizes[m] - middling)))


def _stages(makeups: Sequence[_Makeup], ops: object) -> list[range]:
    """A stage opens with whatever changes the size, and goes on with instances of the usual `ops`.

    A size that one instance has alone, or that comes back later, is a difference and no stage.
    """
    ends: dict[str, int] = {}
    at, follows_other_ops = 0, False
    for weight, run in groupby(m.largest_weight if m.ops == ops else None for m in makeups):
        length = len(list(run))
        at += length
        if weight in ends and weight != next(reversed(ends)):
            return [range(len(makeups))]
        if weight is not None and (length > 1 or follows_other_ops or weight in ends):
            ends[weight] = at
        follows_other_ops = weight is None
    bounds = [0, *list(ends.values())[:-1], len(makeups)]
    return [range(start, end) for start, end in pairwise(bounds)]


def _makeup(wiring: Wiring, nodes: Sequence[Node]) -> _Makeup:
    makers = {name: node.op_type for node in nodes for name in node.outputs if name}
    settings, edges, largest = [], [], (0, "")
    for node in nodes:
        op = node.op_type
        settings += [(op, name, _text(value)) for name, value in node.attributes.items()]
        for name in filter(None, node.inputs):
            if name in makers:
                edges.append((makers[name], op))
            elif (tensor := _weight(wiring, name)) is not None:
                settings.append((op, "weight", _text(tensor)))
                largest = max(largest, (tensor.size, " ".join(settings[-1])))
    return _Makeup(
        frozenset(Counter(node.op_type for node in nodes).items()),
        frozenset(Counter(settings).items()),
        frozenset(Counter(edges).items()),
        largest[1],
    )


def _weight(wiring: Wiring, name: str) -> Tensor | None:
    producer = wiring.producer(name)
    return wiring.stored(producer.input(0) if producer and producer.op == "Identity" else name)


def _text(value: Any) -> str:
    if isinstance(value, Tensor):
        return str(value.type)
    if isinstance(value, Graph):
        return f"of {len(value.nodes)} nodes"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_text, value[:8]))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)[:40]


def _difference(own: _Makeup, usual: _Makeup) -> str:
    if own.ops != usual.ops:
        ours, theirs = Counter(dict(own.ops)), Counter(dict(usual.ops))
        extra, lacking = _counts(ours - theirs), _counts(theirs - ours)
        if extra and lacking:
            return f"has {extra} in place of {lacking}"
        return f"adds {extra}" if extra else f"lacks {lacking}"
    if own.settings != usual.settings:
        mine, others = Counter(dict(own.settings)), Counter(dict(usual.settings))
        new, old = sorted(mine - others, key=_telling), sorted(others - mine, key=_telling)
        op, name, text = (new or old)[0]
        if not new:
            return f"lacks {op} {name} {text}"
        was = next((f", not {s[2]}" for s in old if s[:2] == (op, name)), "")
        more = f", and {counted(len(new) - 1, 'more difference')}" * (len(new) > 1)
        return f"has {op} {name} {text}{was}{more}"
    return "is wired differently" if own.edges != usual.edges else ""


def _telling(setting: tuple[str, str, str]) -> tuple[bool, int, tuple[str, str, str]]:
    """Attributes come first, and then the weights of most axes."""
    return setting[1] == "weight", -setting[2].count(","), setting


def _counts(ops: Counter[str]) -> str:
    ranked = sorted(ops, key=lambda op: (-ops[op], op))
    if len(ranked) <= _MOST_LISTED + 1:
        return listed([f"{ops[op]} {op}" for op in ranked]) if ranked else ""
    rest = sum(ops[op] for op in ranked[_MOST_LISTED:])
    return listed([*(f"{ops[op]} {op}" for op in ranked[:_MOST_LISTED]), f"{rest} others"])
