"""How a repeated block and its instances are labelled."""

from __future__ import annotations

from dataclasses import replace
from typing import TypedDict
from weakref import WeakKeyDictionary

from passlens.runtime.blocks.differences import find_differences
from passlens.runtime.graph.model import Node
from passlens.viz.drawing.comparison import Comparison
from passlens.viz.drawing.group import Group
from passlens.viz.drawing.keys import KeyedGraph
from passlens.viz.drawing.node_labels import Face, group_face

CHIP_WIDTH, CHIP_HEIGHT, CHIPS_IN_A_ROW = 21, 19, 10
_MOST_CHIPS = 50
_LONGEST_DIFFERENCE = 46

_known: WeakKeyDictionary[Group, WeakKeyDictionary[KeyedGraph, list[str]]] = WeakKeyDictionary()


class Chip(TypedDict):
    """A numbered button on a block's box, which opens one instance."""

    key: str
    name: str
    differences: list[str]
    """How it differs from the usual instance, on each side."""


def chips(comparison: Comparison, block: Group) -> list[Chip]:
    if len(block.instances) > _MOST_CHIPS:
        return []
    marked = zip(block.instances, *(_differences(s, block) for s in comparison.sides), strict=True)
    return [Chip(key=each.key, name=each.label, differences=hows) for each, *hows in marked]


def difference_note(comparison: Comparison, group: Group) -> str:
    """A sentence, if the group is an instance that differs from the others."""
    hows = [_difference(side, group) for side in comparison.sides]
    when = " after the change" if hows[-1] and hows[0] != hows[-1] else ""
    when = " before the change" if hows[0] and not hows[-1] else when
    how = hows[-1] or hows[0]
    return how and f"Unlike the usual instance{when}, {group.label} {how}."


def face_of_group(side: KeyedGraph, group: Group) -> Face:
    """A block tells of its usual instance, and an instance of how it differs from that."""
    if group.instances:
        differences = _differences(side, group)
        face = group_face(side, group.label, group.instances[differences.index("")].members)
        size, odd = face.rows[0][1], sum(map(bool, differences))
        text = f"{size}; {odd:,} differ{'s' * (odd == 1)}" if odd else f"{size} each"
        return replace(face, rows=(("", text),))
    face = group_face(side, group.label, group.members)
    if how := _difference(side, group):
        brief = how if len(how) <= _LONGEST_DIFFERENCE else f"{how[: _LONGEST_DIFFERENCE - 1]}…"
        return replace(face, rows=(*face.rows, ("≠", brief)))
    if blocks := [part for part in group.children if isinstance(part, Group) and part.instances]:
        largest = max(blocks, key=lambda block: len(block.members))
        name = " ".join(largest.label.split(" (")[0].split()[-2:])
        return replace(face, rows=(("", f"{face.rows[0][1]}, with {name}"),))
    return face


def _difference(side: KeyedGraph, group: Group) -> str:
    block = group.parent if group.role == "instance" else None
    while block and block.role != "block":
        block = block.parent
    return _differences(side, block)[block.instances.index(group)] if block else ""


def _differences(side: KeyedGraph, block: Group) -> list[str]:
    known = _known.setdefault(block, WeakKeyDictionary())
    if side not in known:
        known[side] = find_differences(side, _own_nodes(side, block))
    return known[side]


def _own_nodes(side: KeyedGraph, block: Group) -> list[list[Node]]:
    """Those of each instance, less what a pass has left in one of them for all to read."""
    homes = {key: at for at, group in enumerate(block.instances) for key in group.members}
    shared: set[str] = set()
    for key in reversed([key for key in side.by_key if key in homes]):
        readers = [reader for name in side.makes(key) for reader in side.readers(name)]
        others = {homes.get(reader) for reader in readers} - {homes[key], None}
        if len(others) > 1 or (readers and shared.issuperset(readers)):
            shared.add(key)
    return [
        [side.by_key[key] for key in group.members if key in side.by_key and key not in shared]
        for group in block.instances
    ]
