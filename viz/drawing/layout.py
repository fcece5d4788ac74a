"""Where boxes and edges go. Graphviz sees only numbers and sizes, never a model's text."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from passlens.runtime.errors import LimitError
from passlens.viz.drawing.graphviz_pool import run_graphviz

Point: TypeAlias = tuple[float, float]
Extent: TypeAlias = tuple[int, int]
Link: TypeAlias = tuple[int, int]

_LONGEST_EDGE = 24
"""In ranks. A longer edge costs Graphviz a node on each, and is hard to follow anyway."""
_EDGE_RANKS_PER_BOX = 8
_RANK_GAP, _BOX_GAP = 24, 20


@dataclass(frozen=True)
class Layout:
    """In pixels from the top left."""

    width: float
    height: float
    corners: list[Point]
    curves: dict[Link, list[Point]]
    """Cubic Bézier control points. A link that has none is cut, and drawn as two stubs."""


@lru_cache(maxsize=128)
def lay_out(
    sizes: tuple[Extent, ...],
    links: tuple[Link, ...],
    main: frozenset[Link] = frozenset(),
    top: tuple[int, ...] = (),
    bottom: tuple[int, ...] = (),
) -> Layout:
    """`main` links are kept straight, and the boxes of `top` and `bottom` are in those rows.

    Where links make a cycle, as those between groups can, the box that comes first is above.
    """
    depths, ranks = _ranks(len(sizes), links)
    drawn = _short_links(links, ranks)
    # Where branches join, the longest goes straight on.
    deepest = {
        head: (tail, head) for tail, head in sorted(sorted(main), key=lambda link: depths[link[0]])
    }
    straight = {(tail, head) for tail, head in deepest.values() if ranks[head] - ranks[tail] == 1}
    try:
        upward = {(tail, head) for tail, head in drawn if ranks[tail] > ranks[head]}
        source = _dot(sizes, drawn, straight, upward, {"source": top, "sink": bottom})
        return _parse(run_graphviz(source, "plain").decode(), sizes)
    except LimitError:
        return _in_rows(sizes, drawn, ranks)


def _ranks(count: int, links: tuple[Link, ...]) -> tuple[list[int], list[int]]:
    """Each box as early as it can be, and as late, which keeps side branches by their first use."""
    order = _order(count, links)
    forward = [(tail, head) for tail, head in links if order[tail] < order[head]]
    forward.sort(key=lambda link: order[link[0]])
    ranks = [0] * count
    for tail, head in forward:
        ranks[head] = max(ranks[head], ranks[tail] + 1)
    depths, heads = ranks.copy(), defaultdict(list)
    for tail, head in forward:
        heads[tail].append(head)
    for tail in reversed(heads):
        ranks[tail] = min(ranks[head] for head in heads[tail]) - 1
    return depths, ranks


def _order(count: int, links: tuple[Link, ...]) -> dict[int, int]:
    """The place of each box in a topological order, which breaks a cycle at its first box."""
    waiting = Counter(head for tail, head in links if tail != head)
    heads = defaultdict(list)
    for tail, head in links:
        heads[tail].append(head)
    order: dict[int, int] = {}
    ready, boxes = [box for box in range(count) if not waiting[box]], iter(range(count))
    while len(order) < count:
        box = ready.pop() if ready else next(boxes)
        if box not in order:
            order[box] = len(order)
            waiting.subtract(heads[box])
            ready += (head for head in heads[box] if not waiting[head])
    return order


def _short_links(links: tuple[Link, ...], ranks: list[int]) -> list[Link]:
    spans = {link: abs(ranks[link[1]] - ranks[link[0]]) for link in links}
    room, kept = _EDGE_RANKS_PER_BOX * max(len(ranks), 100), set()
    for link in sorted(links, key=spans.__getitem__):
        room -= spans[link]
        if room < 0 or spans[link] > _LONGEST_EDGE:
            break
        kept.add(link)
    return [link for link in links if link in kept]


def _dot(
    sizes: tuple[Extent, ...],
    links: list[Link],
    straight: set[Link],
    upward: set[Link],
    rows: dict[str, tuple[int, ...]],
) -> str:
    effort = "nslimit=6 nslimit1=2 mclimit=.3" if len(sizes) > 120 else "nslimit=20 nslimit1=20"
    lines = [
        f"digraph {{ graph [ranksep={_RANK_GAP / 72:.3f} nodesep={_BOX_GAP / 72:.3f} {effort}]",
        'node [shape=box fixedsize=true label=""] edge [dir=none]',
        *(f"{n} [width={w / 72:.3f} height={h / 72:.3f}]" for n, (w, h) in enumerate(sizes)),
        *(
            f"{tail} -> {head} [weight={12 if (tail, head) in straight else 1}]"
            + "[constraint=false]" * ((tail, head) in upward)
            for tail, head in links
        ),
        *(f"{{rank={rank} {' '.join(map(str, row))}}}" for rank, row in rows.items() if row),
    ]
    return "\n".join(lines) + "}"


def _parse(plain: str, sizes: tuple[Extent, ...]) -> Layout:
    header, *rows = (line.split() for line in plain.replace("\\\n", "").splitlines())
    width, height = float(header[2]) * 72, float(header[3]) * 72

    def point(x: str, y: str) -> Point:
        return round(float(x) * 72, 1), round(height - float(y) * 72, 1)

    corners: list[Point] = [(0, 0)] * len(sizes)
    curves = {}
    for kind, *row in rows:
        if kind == "node":
            (x, y), (w, h) = point(row[1], row[2]), sizes[int(row[0])]
            corners[int(row[0])] = round(x - w / 2), round(y - h / 2)
        elif kind == "edge":
            numbers = row[3 : 3 + 2 * int(row[2])]
            curves[int(row[0]), int(row[1])] = list(map(point, numbers[::2], numbers[1::2]))
    return Layout(round(width), round(height), corners, curves)


def _in_rows(sizes: tuple[Extent, ...], links: list[Link], ranks: list[int]) -> Layout:
    """A plain layout for when Graphviz gives up: one row a rank, with edges that may cross."""
    corners: list[Point] = [(0, 0)] * len(sizes)
    width = top = 0
    for rank in sorted(set(ranks)):
        row, left = [n for n in range(len(sizes)) if ranks[n] == rank], 0
        for n in row:
            corners[n] = left, top
            left += sizes[n][0] + _BOX_GAP
        width, top = max(width, left), top + max(sizes[n][1] for n in row) + 2 * _RANK_GAP
    curves = {}
    for tail, head in links:
        x1, y1 = corners[tail][0] + sizes[tail][0] / 2, corners[tail][1] + sizes[tail][1]
        x2, y2 = corners[head][0] + sizes[head][0] / 2, corners[head][1]
        curves[tail, head] = [(x1, y1), (x1, y1 + _RANK_GAP), (x2, y2 - _RANK_GAP), (x2, y2)]
    return Layout(width, top, corners, curves)
