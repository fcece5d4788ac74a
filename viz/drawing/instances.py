"""How a repeated block and its instances are labelled."""

from __future__ import annotations

from dataclasses import replace
from typing import TypedDict
from weakref import WeakKeyDictionary

from passlens.runtime.blocks.differences import Variety, variety_of
from passlens.runtime.graph.model import Node
from passlens.viz.drawing.comparison import Comparison
from passlens.viz.drawing.group import Group
from passlens.viz.drawing.keys import KeyedGraph
from passlens.viz.drawing.node_labels import Face, group_face

CHIP_WIDTH, CHIP_HEIGHT = 21, 19
_ROW_WIDTH, _STAGE_GAP = 10 * CHIP_WIDTH, 9
_MOST_CHIPS = 50
_LONGEST_DIFFERENCE = 46

_known: WeakKeyDictionary[Group, WeakKeyDictionary[KeyedGraph, Variety]] = WeakKeyDictionary()


class Chip(TypedDict):
    """A numbered button on a block's box, which opens one instance."""

    key: str
    name: str
    differences: list[str]
    """How it differs from the usual instance, on each side."""
    x: int
    y: int
    """From the first chip."""


def chips(comparison: Comparison, block: Group) -> list[Chip]:
    if len(block.instances) > _MOST_CHIPS:
        return []
    varieties = [_variety(side, block) for side in comparison.sides]
    placed, x, y = [], 0, 0
    for numbers, _ in varieties[0].stages:  # A gap parts the stages, and a short one stays whole.
        if x and x + len(numbers) * CHIP_WIDTH > _ROW_WIDTH + _STAGE_GAP:
            x, y = 0, y + CHIP_HEIGHT
        for at in numbers:
            if x + CHIP_WIDTH > _ROW_WIDTH + _STAGE_GAP:
                x, y = 0, y + CHIP_HEIGHT
            instance, hows = block.instances[at], [v.differences[at] for v in varieties]
            placed.append(Chip(key=instance.key, name=instance.label, differences=hows, x=x, y=y))
            x += CHIP_WIDTH
        x += _STAGE_GAP
    return placed


def difference_note(comparison: Comparison, group: Group) -> str:
    """For an instance, the stage that it is in and how it differs from the others, if it does."""
    hows = [_difference(side, group) for side in comparison.sides]
    when = " after the change" if hows[-1] and hows[0] != hows[-1] else ""
    when = " before the change" if hows[0] and not hows[-1] else when
    how = hows[-1] or hows[0]
    stage = _stage(comparison.sides[0], group)
    unlike = f"Unlike the usual instance{' there' * bool(stage)}{when}, {group.label} {how}."
    return " ".join(filter(None, (stage and f"In {stage}.", how and unlike)))


def face_of_group(side: KeyedGraph, group: Group) -> Face:
    """A block tells of its usual instance, and an instance of how it differs from that."""
    if group.instances:
        differences, stages = _variety(side, group)
        usual = (g.members for g, how in zip(group.instances, differences, strict=True) if not how)
        face = group_face(side, group.label, min(usual, key=lambda keys: sum(map(side.has, keys))))
        size, odd = face.rows[0][1], sum(map(bool, differences))
        remarks = [f"{len(stages)} stages"] * (len(stages) > 1)
        remarks += [f"{odd:,} differ{'s' * (odd == 1)}"] * bool(odd)
        return replace(face, rows=(("", "; ".join([size + " each" * (not odd), *remarks])),))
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
    block = _block_of(group)
    return _variety(side, block).differences[block.instances.index(group)] if block else ""


def _stage(side: KeyedGraph, group: Group) -> str:
    if not (block := _block_of(group)) or len(stages := _variety(side, block).stages) == 1:
        return ""
    at = block.instances.index(group)
    number = next(n for n, stage in enumerate(stages) if at in stage.numbers)
    return f"stage {number + 1} of {len(stages)}, which has {stages[number].largest_weight}"


def _block_of(group: Group) -> Group | None:
    block = group.parent if group.role == "instance" else None
    while block and block.role != "block":
        block = block.parent
    return block


def _variety(side: KeyedGraph, block: Group) -> Variety:
    known = _known.setdefault(block, WeakKeyDictionary())
    if side not in known:
        known[side] = variety_of(side, _own_nodes(side, block))
    return known[side]


def _own_nodes(side: KeyedGraph, block: Group) -> list[list[Node]]:
    """Those of each instance, less what a pass has left in one of them for all to read."""
    homes = {key: at for at, group in enumerate(block.instances) for key in group.members}
    shared: set[str] = set()
    for key in reversed([key for key in side.by_key if key in homes]):
        readers = [reader for name in side.makes(key) for reader in side.readers(name)]
        users = {homes.get(reader) for reader in readers} - {None}
        is_for_many = len(users - {homes[key]}) > 1 or len(users) == len(block.instances)
        served = {homes.get(reader) for reader in readers if reader not in shared}
        if key in side.shape_arithmetic:  # Unlike its result, an instance's sizes are for itself.
            served &= {homes[key]}
        if is_for_many or (readers and not served):
            shared.add(key)
    return [
        [side.by_key[key] for key in group.members if key in side.by_key and key not in shared]
        for group in block.instances
    ]
