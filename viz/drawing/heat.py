"""Colouring a graph by one number a node, such as its time or the error that it adds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypedDict

from passlens.runtime.graph.model import Graph

_SLIGHT = 0.01
"""A box with less than this share of the whole is labelled quietly, and without its share."""


@dataclass(frozen=True)
class Heat:
    """The numbers add up: a group has the sum of its nodes, and an If or Loop that of its body."""

    title: str
    by_node: Mapping[int, float]
    """By node id, each node's own number, which is not negative."""
    show: Callable[[float], str]
    """A number, or a sum of them, as text."""
    tags: Mapping[int, str] = field(default_factory=dict)
    """A word on some nodes, which a group counts."""
    before: Heat | None = None
    """Where two models are compared: the numbers of the first, if it has its own."""

    @cached_property
    def total(self) -> float:
        return sum(self.by_node.values())

    def hottest(self, graph: Graph) -> int | None:
        """The id of the node of `graph` that has most, with its bodies."""
        sums = {n.id: self.sum_of(m.id for m in Graph(nodes=(n,)).walk()) for n in graph.nodes}
        return max(filter(sums.get, sums), key=lambda at: sums[at] or 0, default=None)

    def sum_of(self, ids: Iterable[int]) -> float | None:
        """None if none of these nodes has a number."""
        found = [self.by_node[at] for at in ids if at in self.by_node]
        return sum(found) if found else None

    def tag_of(self, ids: Iterable[int], *, counts: bool) -> str:
        found = Counter(self.tags[at] for at in ids if at in self.tags)
        return ", ".join(f"{n:,} {tag}" if counts else tag for tag, n in found.items())


class DrawnHeat(TypedDict):
    amount: float
    level: float
    """From 0 to 1, for the hottest box in view."""
    text: str
    slight: bool


class HeatLegend(TypedDict):
    title: str
    ticks: list[str]
    """What the levels 0, 1/2 and 1 stand for."""


def draw_heat(heat: Heat, amount: float, most: float) -> DrawnHeat:
    """The level is the square root, or one heavy node would leave all others blank."""
    share = amount / heat.total if heat.total else 0.0
    text = heat.show(amount) + f" · {share:.0%}" * (share >= _SLIGHT)
    level = (amount / most) ** 0.5 if most else 0.0
    return DrawnHeat(amount=amount, level=round(level, 3), text=text, slight=share < _SLIGHT)


def brief_time(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def heat_legend(heat: Heat, most: float) -> HeatLegend:
    return HeatLegend(title=heat.title, ticks=[heat.show(most * at**2) for at in (0, 0.5, 1)])
