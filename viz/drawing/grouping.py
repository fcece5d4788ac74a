"""Collapsing a large graph: into sections and repeated blocks, name scopes, and else bands."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence

from passlens.viz.drawing.comparison import Comparison
from passlens.viz.drawing.group import INTERFACE, Group, Part, members_of
from passlens.viz.drawing.sections import bundle_inputs, fold
from passlens.viz.name_scopes import Path, scope_path

MAX_BOXES = 300
"""Layout time grows much faster than the number of boxes, so a view holds about this many."""

GROUP_PREFIX = "g:"
"""A group's key is this and the labels from the root down to it."""

_MAX_CHILDREN = 100
_BANDS_PER_GROUP = 24
_OVERVIEW_GROUPS = 14


class Hierarchy:
    """The tree of groups over one comparison.

    With `folds`, a long graph has an overview of a few sections at its root. Any other has groups
    only for many inputs, or if it does not fit in `limit` boxes.
    """

    def __init__(self, comparison: Comparison, limit: int = MAX_BOXES, folds: bool = True) -> None:
        self.limit = limit
        keys = comparison.keys
        self.positions = {key: at for at, key in enumerate(keys, 1)}
        sections = fold(comparison, limit) if folds else None
        self.is_folded = sections is not None
        if folds and not sections and len(keys) <= limit:
            sections = bundle_inputs(comparison)
        self.has_overview = sections is not None
        """Whether the root's own parts are what to draw of it."""
        self.root = Group("", sections or [*keys])
        if len(keys) > limit:
            for part in sections or [self.root]:
                if isinstance(part, Group):
                    _split_by_scope(part, comparison, limit)
                    _band(part, self.positions, min(_MAX_CHILDREN, limit // 3))
        self.groups: dict[str, Group] = {"": self.root}
        self.parents: dict[str, Group] = {}
        pending = [self.root]
        for group in pending:
            for child in group.children:
                if isinstance(child, Group):
                    child.key = (f"{group.key}/" if group.key else GROUP_PREFIX) + child.label
                    child.parent = group
                    self.groups[child.key] = child
                    pending.append(child)
                else:
                    self.parents[child] = group

    def trail(self, group: Group) -> list[Group]:
        """The groups from the root down to `group`."""
        trail = [group]
        while trail[-1].parent:
            trail.append(trail[-1].parent)
        return trail[::-1]

    def overview(self, group: Group) -> list[Part]:
        """All that is in `group` if it fits, blocks aside, and else its parts a few levels down."""
        if group.role == "block" or (group is self.root and self.has_overview):
            return group.children
        parts = group.children
        while closed := {p for p in parts if isinstance(p, Group) and p.role != "block"}:
            parts = _opened(parts, closed)
        return self._in_order(parts) if len(parts) <= self.limit else self._refined(group.children)

    def around(self, group: Group, target: str) -> tuple[Group, list[Part]]:
        """A view of `group` in which `target` has a box; of a deeper group if need be."""
        if self.has_overview and not self.is_folded and self.parents[target] is group:
            return group, group.children
        trail = self.trail(self.parents[target])
        trail = trail[trail.index(group) :]
        while len(trail) > 1 and sum(len(inner.children) for inner in trail) > self.limit:
            trail.pop(0)
        if len(trail[0].members) <= self.limit:
            return trail[0], self._in_order([*trail[0].members])
        parts: list[Part] = [trail[0]]
        for inner in trail:
            parts = _opened(parts, {inner})
        parts = self._refined(parts)
        return trail[0], self._fill(parts, parts.index(target))

    def _in_order(self, parts: list[Part]) -> list[Part]:
        return sorted(parts, key=lambda part: self.positions[members_of(part)[-1]])

    def _refined(self, parts: list[Part]) -> list[Part]:
        """Open a level at a time, while the groups stay few enough to take in."""
        while closed := {p for p in parts if isinstance(p, Group) and not p.stays_closed}:
            finer = _opened(parts, closed)
            groups = sum(isinstance(part, Group) for part in finer)
            # One box that holds the whole model tells nothing, however many layers it hides.
            if (groups > _OVERVIEW_GROUPS and len(closed) > 1) or len(finer) > self.limit // 2:
                break
            parts = finer
        return parts

    def _fill(self, parts: list[Part], start: int) -> list[Part]:
        """Open whole groups, nearest to `start` first, for as long as there is room."""
        room, whole = self.limit * 2 // 3 - len(parts), set()
        for at in sorted(range(len(parts)), key=lambda at: abs(at - start)):
            if isinstance(part := parts[at], Group) and (part.is_interface or part.role == "side"):
                continue
            room -= len(members_of(part)) - 1
            if room < 0:
                break
            whole.add(at)
        filled: list[Part] = []
        for at, part in enumerate(parts):
            filled += members_of(part) if at in whole else [part]
        return filled


def _opened(parts: list[Part], groups: set[Group]) -> list[Part]:
    opened: list[Part] = []
    for part in parts:
        opened += part.children if isinstance(part, Group) and part in groups else [part]
    return opened


def _split_by_scope(group: Group, comparison: Comparison, limit: int) -> None:
    """Wherever a group has more boxes of its own than a view holds."""
    inner = [child for child in group.children if isinstance(child, Group)]
    keys = [child for child in group.children if isinstance(child, str)]
    for child in inner:
        _split_by_scope(child, comparison, limit)
    if len(keys) > limit:
        paths = _scope_paths(comparison, keys) | _interface_paths(keys)
        group.children = [*_nest([(key, paths.get(key, ())) for key in keys], 0), *inner]


def _scope_paths(comparison: Comparison, keys: Sequence[str]) -> dict[str, Path]:
    """A node without a scope, such as one that a pass made, joins that of a neighbour."""
    nodes = {key: node for key in keys if (node := comparison.node(key))}
    paths = {key: path for key, node in nodes.items() if (path := scope_path(node))}
    if len(paths) < len(nodes) / 2:
        return {}
    for key in reversed(nodes):
        if key not in paths and not nodes[key].name.startswith("/"):
            around = (paths[other] for other in comparison.neighbours(key)[::-1] if other in paths)
            paths[key] = next(around, ())
    return paths


def _interface_paths(keys: Sequence[str]) -> dict[str, Path]:
    """Numbered inputs or outputs, such as a decoder's cache, go by what precedes the number."""
    stems = {key: re.match(r"\D+(?=\d)", key[2:]) for key in keys if key[:2] in INTERFACE}
    return {key: (f"{INTERFACE[key[:2]]} {stem[0]}*",) for key, stem in stems.items() if stem}


def _nest(entries: list[tuple[str, Path]], depth: int) -> list[Part]:
    sizes = Counter(path[depth] for _, path in entries if len(path) > depth)
    inside: dict[str, list[tuple[str, Path]]] = {}
    children: list[Part] = []
    for key, path in entries:
        if len(path) <= depth or sizes[path[depth]] < 4:
            children.append(key)
            continue
        if path[depth] not in inside:
            children.append(Group(path[depth], []))
        inside.setdefault(path[depth], []).append((key, path))
    for child in children:
        if isinstance(child, Group):
            child.children = _nest(inside[child.label], depth + 1)
            if len(child.children) == 1 and isinstance(only := child.children[0], Group):
                child.label, child.children = f"{child.label}/{only.label}", only.children
    return children


def _band(group: Group, positions: dict[str, int], most: int) -> None:
    """Cut each run of too many children into consecutive bands, and those into bands of bands."""
    for child in group.children:
        if isinstance(child, Group):
            _band(child, positions, most)
    widest = most
    while len(children := group.children) > most:
        size = math.ceil(len(children) / math.ceil(len(children) / widest))
        bands = [Group("", children[at : at + size]) for at in range(0, len(children), size)]
        for band in bands:
            first, last = members_of(band.children[0])[0], members_of(band.children[-1])[-1]
            band.label = f"band {positions[first]:,}–{positions[last]:,}"
        group.children, most = [*bands], min(most, _BANDS_PER_GROUP)
        widest = min(most, math.isqrt(len(bands)) + 1)
