"""A scene: the boxes and edges of one view, laid out once for before and after together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from passlens.runtime.graph.model import Graph, Scope
from passlens.runtime.graph.value_types import ValueType
from passlens.runtime.wording import counted
from passlens.viz.drawing.badges import Badge, DrawnBadge, draw_badge
from passlens.viz.drawing.comparison import Comparison
from passlens.viz.drawing.group import Group, Part, members_of
from passlens.viz.drawing.heat import DrawnHeat, Heat, HeatLegend, draw_heat, heat_legend
from passlens.viz.drawing.instances import CHIP_HEIGHT, CHIP_WIDTH, Chip, chips, face_of_group
from passlens.viz.drawing.keys import KeyedGraph, body_label
from passlens.viz.drawing.layout import Link, Point, lay_out
from passlens.viz.drawing.node_labels import (
    PADDING,
    ROW_SIZE,
    Face,
    node_face,
    value_face,
)
from passlens.viz.labels import clip, text_width, type_text

BODY_HEIGHT, QDQ_HEIGHT = 21, 16
MARKS = {"removed": "−", "added": "+", "changed": "~"}

_OVERVIEW_BOXES = 12
_MAX_PORTS = 8
_MAX_BODIES = 6
_KINDS = {"n": "node", "i": "input", "o": "output", "w": "weight"}


class Address(TypedDict):
    key: str
    scope: Scope


@dataclass
class Box:
    key: str
    kind: str
    """node, input, output, weight, group, qdq (a mark on an edge), or port (the view's border)."""
    faces: list[Face | None]
    """Before and after, or a single one where nothing is compared. None where it is absent."""
    change: str = "kept"
    name: str = ""
    op: str = ""
    inside: dict[str, int] = field(default_factory=dict)
    """For a group, how many of its members were removed, added and changed."""
    bodies: list[tuple[str, str]] = field(default_factory=list)
    """The subgraphs that open from it: the name in a scope, and a label."""
    role: str = ""
    """For a group: plain, block, instance, side or interface."""
    chips: list[Chip] = field(default_factory=list)
    leads_to: Address | None = None
    """For a port, what lies beyond it."""
    heats: list[DrawnHeat | None] = field(default_factory=list)
    """As `faces`. Empty in a scene without colours."""
    tag: str = ""
    badge: DrawnBadge | None = None
    x: float = 0
    y: float = 0
    width: int = 0
    height: int = 0

    @property
    def heat(self) -> DrawnHeat | None:
        """That of the last side that has the box."""
        return self.heats[-1 if self.faces[-1] else 0] if self.heats else None


@dataclass
class Edge:
    tail: str
    head: str
    change: str
    label: str
    muted: bool
    curve: list[Point]
    """Empty for an edge that is too long to route, and is drawn as a stub at each end."""


@dataclass
class Scene:
    boxes: list[Box]
    edges: list[Edge]
    width: float
    height: float
    legend: HeatLegend | None = None

    @property
    def has_changes(self) -> bool:
        changes = {box.change for box in self.boxes} | {edge.change for edge in self.edges}
        return bool(changes - {"kept"})


def build_scene(
    comparison: Comparison,
    parts: Sequence[Part],
    types: Sequence[Mapping[str, ValueType]],
    heat: Heat | None = None,
    *,
    badges: Mapping[int, Badge] | None = None,
    mentioned: frozenset[str] = frozenset(),
    ports: bool = True,
) -> Scene:
    """`types` has one mapping for each of `comparison.sides`."""
    boxes = [_box(comparison, part, types, mentioned) for part in parts]
    drawn_in = {k: box.key for p, box in zip(parts, boxes, strict=True) for k in members_of(p)}
    legend = _colour(comparison, boxes, drawn_in, heat, badges or {}) if heat or badges else None
    aside = {box.key for box in boxes if box.role == "side"}
    wiring = _Wiring(comparison, drawn_in, types, ports, aside)
    boxes = [*wiring.entries.values(), *boxes, *wiring.exits.values()]
    for box in boxes:
        _measure(box)
    numbers = {box.key: number for number, box in enumerate(boxes)}
    links = {(numbers[tail], numbers[head]): (tail, head) for tail, head in wiring.sides}
    muted = {b.key for b in boxes if b.op and all(not f or f.family == "shape" for f in b.faces)}
    muted |= aside | {box.key for box in boxes if box.role == "interface"}
    main = {link for link, ends in links.items() if 0 in wiring.sides[ends] and not muted & {*ends}}
    marked = _marked_links(boxes, links)
    main |= {half for link in main & marked.keys() for half in marked[link]}
    routed = tuple(link for link in links if link not in marked)
    sizes = tuple((box.width, box.height) for box in boxes)
    layout = lay_out(sizes, routed, frozenset(main - marked.keys()), *_pinned(parts, numbers))
    curves = dict(layout.curves)
    for link, halves in marked.items():
        first, second = (curves.get(half) for half in halves)
        curves[link] = [*first, first[-1], second[0], *second] if first and second else []
    for box, corner in zip(boxes, layout.corners, strict=True):
        box.x, box.y = corner
    edges = [
        Edge(
            *ends,
            _presence([at in wiring.sides[ends] for at in range(len(comparison.sides))]),
            wiring.labels[ends],
            muted=not muted.isdisjoint(ends),
            curve=curves.get(link, []),
        )
        for link, ends in links.items()
    ]
    return Scene(boxes, edges, layout.width, layout.height, legend)


def inside_text(inside: Mapping[str, int]) -> str:
    return " ".join(
        f"{mark}{inside[change]:,}" for change, mark in MARKS.items() if change in inside
    )


def _pinned(parts: Sequence[Part], numbers: Mapping[str, int]) -> list[tuple[int, ...]]:
    """In an overview, the inputs share the top row, and the outputs the bottom row."""
    if len(parts) > _OVERVIEW_BOXES or not any(isinstance(part, Group) for part in parts):
        return []
    kinds = {
        numbers[part.key if isinstance(part, Group) else part]: {k[0] for k in members_of(part)}
        for part in parts
    }
    return [tuple(number for number, held in kinds.items() if held == {end}) for end in "io"]


def _marked_links(boxes: list[Box], links: Collection[Link]) -> dict[Link, tuple[Link, Link]]:
    """The edges that have a Q/DQ mark on one side only, each with its halves on that side.

    Such an edge takes the route of its halves, so that the mark appears on it.
    """
    sources = {h: t for t, h in links if boxes[h].kind == "qdq" and not all(boxes[h].faces)}
    halves = (((sources[t], t), (t, h)) for t, h in links if t in sources and h not in sources)
    return {
        (a[0], b[1]): (a, b) for a, b in halves if (a[0], b[1]) in links and a[0] not in sources
    }


def _presence(present: Sequence[object]) -> str:
    return "kept" if all(present) else "removed" if present[0] else "added"


def _box(
    comparison: Comparison,
    part: Part,
    types: Sequence[Mapping[str, ValueType]],
    mentioned: frozenset[str],
) -> Box:
    sides, changes = comparison.sides, comparison.changes
    faces: list[Face | None] = []
    if isinstance(part, Group):
        for side in sides:
            present = any(map(side.has, part.members))
            faces.append(face_of_group(side, part) if present else None)
        inside = Counter(changes[key] for key in part.members if key in changes)
        change = "changed" if inside and all(faces) else _presence(faces)
        box = Box(part.key, "group", faces, change, part.key[2:], inside=dict(inside))
        box.role = "interface" if part.is_interface else part.role
        box.chips = chips(comparison, part) if part.instances else []
        return box
    for side, other, known in zip(sides, reversed(sides), types, strict=True):
        marks = comparison.marks[side]
        if part in marks:
            faces.append(Face(marks[part].text, "quantization"))
        elif part in side.by_key:
            faces.append(node_face(side, part, known, other.by_key.get(part), marks, mentioned))
        else:
            faces.append(value_face(side, part, known) if side.has(part) else None)
    kind = "qdq" if any(part in marks for marks in comparison.marks.values()) else _KINDS[part[0]]
    box = Box(part, kind, faces, changes.get(part, "kept"), part[2:])
    if node := comparison.node(part):
        box.name, box.op = node.label, node.op
        for name in comparison.body_names(part)[:_MAX_BODIES]:
            inner = comparison.inner(node.id, name)
            old, new = len(inner.before.by_key), len(inner.after.by_key)
            size = counted(new or old, "op")
            if old and new and old != new:
                size = f"{old:,} → {size}"
            mark = f" {MARKS['changed']}" * bool(inner.changes and old == new)
            box.bodies.append((name, f"{clip(body_label(name), 20)} · {size}{mark}"))
    return box


def _colour(
    comparison: Comparison,
    boxes: list[Box],
    drawn_in: dict[str, str],
    heat: Heat | None,
    badges: Mapping[int, Badge],
) -> HeatLegend | None:
    """Give each box the heat and the badges of all the nodes that it stands for."""
    keys: dict[str, list[str]] = {box.key: [] for box in boxes}
    for key in dict.fromkeys((*drawn_in, *comparison.hosts)):
        if box_key := drawn_in.get(comparison.hosts.get(key, key)):
            keys[box_key].append(key)
    for box in boxes:
        nodes = filter(None, map(comparison.node, keys[box.key]))
        if worn := [badges[node.id] for node in nodes if node.id in badges]:
            box.badge = draw_badge(worn)
    if not heat:
        return None
    heats = [heat.before or heat, heat][-len(comparison.sides) :]
    amounts: dict[str, list[float | None]] = {box.key: [] for box in boxes}
    for side, own in zip(comparison.sides, heats, strict=True):
        for box in boxes:
            held = tuple(side.by_key[key] for key in keys[box.key] if key in side.by_key)
            ids = [node.id for node in Graph(nodes=held).walk()]
            box.tag = own.tag_of(ids, counts=box.kind == "group" or bool(box.bodies)) or box.tag
            amounts[box.key].append(own.sum_of(ids))
    most = max((amount or 0.0 for pair in amounts.values() for amount in pair), default=0.0)
    for box in boxes:
        box.heats = [
            None if amount is None else draw_heat(own, amount, most)
            for own, amount in zip(heats, amounts[box.key], strict=True)
        ]
    return heat_legend(heat, most)


def _measure(box: Box) -> None:
    if box.kind == "qdq":
        widths = (text_width(face.title, ROW_SIZE) for face in box.faces if face)
        box.width, box.height = round(max(widths)) + 2 * PADDING, QDQ_HEIGHT
        return
    sizes = [face.size for face in box.faces if face]
    labels = (text_width(label, ROW_SIZE) + 2 * PADDING + 18 for _, label in box.bodies)
    rounded = 12 if box.kind in ("input", "output", "port", "group") else 0
    box.width = round(max([*(width for width, _ in sizes), *labels])) + rounded
    box.height = max(height for _, height in sizes) + BODY_HEIGHT * len(box.bodies)
    if box.chips:
        box.width = max(box.width, *(chip["x"] + CHIP_WIDTH + 2 * PADDING for chip in box.chips))
        box.height += box.chips[-1]["y"] + CHIP_HEIGHT + 4


class _Wiring:
    """The edges between the boxes, and ports for the values that cross the edge of the view."""

    def __init__(
        self,
        comparison: Comparison,
        drawn_in: dict[str, str],
        types: Sequence[Mapping[str, ValueType]],
        ports: bool,
        aside: Collection[str],
    ) -> None:
        self._aside = aside
        self.sides: dict[tuple[str, str], set[int]] = {}
        self.labels: dict[tuple[str, str], str] = {}
        self.entries: dict[str, Box] = {}
        self.exits: dict[str, Box] = {}
        self._comparison, self._types = comparison, types
        self._drawn_in = drawn_in
        has_exits = ports and len(drawn_in) < len(comparison.keys)
        for at, side in enumerate(comparison.sides):
            for key in drawn_in:
                self._link_reads(at, side, key, ports)
                if has_exits:
                    self._link_exits(at, side, key)

    def _link_reads(self, at: int, side: KeyedGraph, key: str, ports: bool) -> None:
        box = self._drawn_in[key]
        if box in self._aside and key in side.shape_arithmetic:
            return  # It reads only sizes, from all over the graph.
        for name in self._comparison.reads(side, key):
            if tail := self._drawn_in.get(side.source(name)):
                if tail != box or key == box:  # What a group does inside is no edge.
                    self._link(at, tail, box, name)
            elif ports and (source := _outside_source(side, name)):
                self._link(at, self._port(at, "from", name, source), box, name)

    def _link_exits(self, at: int, side: KeyedGraph, key: str) -> None:
        for name in side.makes(key):
            beyond = (r for r in self._comparison.readers(side, name) if r not in self._drawn_in)
            if reader := next(beyond, None):
                port = self._port(at, "to", name, Address(key=reader, scope=side.scope))
                self._link(at, self._drawn_in[key], port, name)

    def _link(self, at: int, tail: str, head: str, name: str) -> None:
        if (tail, head) not in self.sides:
            self.sides[tail, head] = set()
            self.labels[tail, head] = f"{clip(name, 120)}\n{type_text(self._types[at].get(name))}"
        self.sides[tail, head].add(at)

    def _port(self, at: int, direction: str, name: str, beyond: Address) -> str:
        ports = self.entries if direction == "from" else self.exits
        key = f"{direction}:{name}"
        face = Face(clip(name, 26), "shape", (), type_text(self._types[at].get(name), brief=True))
        if key not in ports and len(ports) >= _MAX_PORTS:
            key, face, name = direction, Face("other values", "shape"), "other values"
        if key not in ports:
            ports[key] = Box(key, "port", [None] * len(self._types), name=name, leads_to=beyond)
        ports[key].faces[at] = face
        return key


def _outside_source(side: KeyedGraph, name: str) -> Address | None:
    home = side.home(name)
    if home is None or not home.source(name) or side.stored(name):
        return None
    return Address(key=home.source(name), scope=home.scope)
