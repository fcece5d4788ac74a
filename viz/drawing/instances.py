"""How a repeated block and its instances are labelled."""

from __future__ import annotations

from dataclasses import replace
from typing import TypedDict
from weakref import WeakKeyDictionary

from passlens.runtime.blocks.differences import find_differences
from passlens.viz.drawing.comparison import Comparison
from passlens.viz.drawing.group import Group
from passlens.viz.drawing.keys import KeyedGraph
from passlens.viz.drawing.node_labels import Face, group_face

CHIP_WIDTH, CHIP_HEIGHT, CHIPS_IN_A_ROW = 21, 19, 10
_MOST_CHIPS = 50
_LONGEST_DIFFERENCE = 46

_known: WeakKeyDictionary[Group, dict[KeyedGraph, list[str]]] = WeakKeyDictionary()


class Chip(TypedDict):
    """A numbered button on a block's box, which opens one instance."""

    key: str
    name: str
    difference: str


def chips(comparison: Comparison, block: Group) -> list[Chip]:
    """They are marked as in the graph after, where there is one."""
    if len(block.instances) > _MOST_CHIPS:
        return []
    marked = zip(block.instances, _differences(_shown_side(comparison), block), strict=True)
    return [Chip(key=each.key, name=each.label, difference=how) for each, how in marked]


def difference_note(comparison: Comparison, group: Group) -> str:
    """A sentence, if the group is an instance that differs from the others."""
    how = _difference(_shown_side(comparison), group)
    return how and f"Unlike the usual instance, {group.label} {how}."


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
    return face


def _shown_side(comparison: Comparison) -> KeyedGraph:
    return comparison.after if comparison.after.by_key else comparison.before


def _difference(side: KeyedGraph, group: Group) -> str:
    block = group.parent if group.role == "instance" else None
    while block and block.role != "block":
        block = block.parent
    return _differences(side, block)[block.instances.index(group)] if block else ""


def _differences(side: KeyedGraph, block: Group) -> list[str]:
    known = _known.setdefault(block, {})
    if side not in known:
        instances = [
            [side.by_key[k] for k in g.members if k in side.by_key] for g in block.instances
        ]
        known[side] = find_differences(side, instances)
    return known[side]
