"""Choosing what to draw: a step, one rewrite, a group, a subgraph, or the place of one node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.graph.model import Scope
from passlens.viz.drawing.comparison import Comparison
from passlens.viz.drawing.group import Group, Part
from passlens.viz.drawing.grouping import GROUP_PREFIX
from passlens.viz.drawing.instances import difference_note
from passlens.viz.drawing.keys import body_label, node_key
from passlens.viz.drawing.snapshots import Moment, Snapshots
from passlens.viz.labels import clip

_MAX_NEIGHBOURS, _NEIGHBOURS_EACH = 40, 5


@dataclass(frozen=True)
class View:
    start: Moment
    end: Moment
    comparison: Comparison
    parts: list[Part]
    target: str | None
    """The key of the box to open on."""
    crumbs: list[dict[str, Any]]
    """The places from the main graph to this one, each with its label, scope and group."""
    context: frozenset[str] = frozenset()
    """In the view of one rewrite, the boxes that are only its neighbours."""
    omitted: int = 0
    """How many more neighbours it has."""
    note: str = ""
    """For an instance of a block, how it differs from the others."""

    @property
    def scope(self) -> Scope:
        return self.comparison.before.scope

    @property
    def title(self) -> str:
        """The crumbs, and the name of the node that has this body, as there may be many Ifs."""
        trail = " › ".join(crumb["label"] for crumb in self.crumbs)
        owner = self.comparison.after.owner or self.comparison.before.owner
        return f'{trail} (in "{clip(owner.label, 40)}")' if owner else trail

    @property
    def collapsed(self) -> int:
        """How many boxes its groups stand for."""
        return sum(len(part.members) for part in self.parts if isinstance(part, Group))


def step_view(
    snapshots: Snapshots,
    first: int,
    last: int,
    scope: Scope | None = None,
    group: str = "",
    reveal: str | None = None,
) -> View:
    """From `first` steps into the trace to `last`.

    Without a `scope`, one step opens where its change is, and anything else on the overview.
    """
    start, end = (first, 0), (last, 0)
    if reveal and reveal[0] == "n":
        found = (snapshots.scope_of(snapshots.models[at], reveal) for at in (last, first))
        scope = next((place for place in found if place is not None), scope)
    comparison = snapshots.compare(start, end, scope or ())
    if scope is None and not reveal:
        comparison = _innermost_change(comparison)
    hierarchy = snapshots.hierarchy(comparison)
    opened = hierarchy.groups.get(group, hierarchy.root)
    target = comparison.hosts.get(reveal, reveal) if reveal else None
    if target not in opened.members:
        changed = [key for key in opened.members if key in comparison.changes]
        target = min(changed or opened.members, key=hierarchy.positions.__getitem__, default=None)
    is_step = last == first + 1 and bool(comparison.changes)
    if target and (reveal or (scope is None and (is_step or not hierarchy.has_overview))):
        opened, parts = hierarchy.around(opened, target)
    else:  # The visitor chose this place, or the whole model, and gets all of it.
        parts = hierarchy.overview(opened)
        holders = (p.key for p in parts if isinstance(p, Group) and target in p.members)
        target = next(holders, target)
    crumbs, note = _crumbs(comparison, hierarchy.trail(opened)), difference_note(comparison, opened)
    return View(start, end, comparison, parts, target, crumbs, note=note)


def group_view(snapshots: Snapshots, first: int, last: int, name: str) -> View:
    """The outermost group of the main graph that has this label, or this path as in a link."""
    groups = snapshots.hierarchy(snapshots.compare((first, 0), (last, 0))).groups
    for key, group in groups.items():
        if name in (group.label, key.removeprefix(GROUP_PREFIX)):
            return step_view(snapshots, first, last, (), key)
    if len(groups) == 1:
        raise PasslensError(f'There is no group "{name}": this model is drawn whole.')
    raise unknown_name("group", name, [group.label for key, group in groups.items() if key])


def rewrite_view(snapshots: Snapshots, step: int, number: int) -> View:
    """Just before and just after one rewrite, with only what it touched and their neighbours."""
    rewrites = snapshots.trace.steps[step].rewrites
    rewrite = rewrites[number]
    if not all(other.patch for other in rewrites):  # There is no replaying these one by one.
        start, end = (step, 0), (step + 1, 0)
    else:
        start = (step, number)
        end = (step + 1, 0) if rewrite is rewrites[-1] else (step, number + 1)
    comparison = snapshots.compare(start, end, rewrite.scope)
    nodes = (*rewrite.removed, *rewrite.added, *rewrite.changed)
    named = {comparison.box_of(node_key(node)) for node in nodes}
    touched = named & comparison.changes.keys() or set(comparison.changes)
    if not touched and rewrite.patch:  # Only weights were exchanged.
        touched = {key for name in rewrite.patch.rewire for key in comparison.before.readers(name)}
    core = [key for key in comparison.keys if key in touched]
    if not core or len(core) > snapshots.limit:
        return step_view(snapshots, step, step + 1, rewrite.scope)
    near = [[k for k in comparison.neighbours(key) if k not in touched] for key in core]
    context = frozenset([k for keys in near for k in keys[:_NEIGHBOURS_EACH]][:_MAX_NEIGHBOURS])
    omitted = len({k for keys in near for k in keys} - context)
    parts: list[Part] = [key for key in comparison.keys if key in touched or key in context]
    # If not all fits in view, the end is the place to look: there the old and the new nodes meet.
    return View(start, end, comparison, parts, core[-1], _crumbs(comparison, []), context, omitted)


def view_for(snapshots: Snapshots, query: Mapping[str, Any]) -> View:
    """The view that the page asks for."""
    if "rewrite" in query:
        return rewrite_view(snapshots, *query["rewrite"])
    scope = scope_from_json(query["scope"]) if "scope" in query else None
    group, reveal = query.get("group", ""), query.get("reveal")
    return step_view(snapshots, query["from"], query["to"], scope, group, reveal)


def scope_from_json(steps: Any) -> Scope:
    return tuple((int(node_id), str(name)) for node_id, name in steps)


def views_with_bodies(snapshots: Snapshots, first: int, last: int) -> Iterator[View]:
    """For a picture, in which nothing opens: the step, and then each subgraph that changed.

    Where nothing at all changed, every subgraph.
    """
    view = step_view(snapshots, first, last)
    yield view
    pending = [view.comparison]
    for outer in pending:
        for node in filter(None, map(outer.node, outer.keys)):
            for inner in (outer.inner(node.id, name) for name in node.subgraphs):
                if inner.changes or not view.comparison.changes:
                    pending.append(inner)
                    yield step_view(snapshots, first, last, inner.before.scope)


def _innermost_change(comparison: Comparison) -> Comparison:
    """While all that changed is in one body of one node, that body is the thing to show."""
    while len(comparison.changes) == 1:
        ((key, change),) = comparison.changes.items()
        node = comparison.node(key)
        inner = [comparison.inner(node.id, name) for name in node.subgraphs] if node else []
        changed = [body for body in inner if body.changes]
        if change != "changed" or len(changed) != 1:
            break
        comparison = changed[0]
    return comparison


def _crumbs(comparison: Comparison, trail: list[Group]) -> list[dict[str, Any]]:
    crumbs: list[dict[str, Any]] = []
    before, after = comparison.before, comparison.after
    while before.parent and after.parent:
        owner, name = after.owner or before.owner, before.scope[-1][1]
        label = f"{owner.op if owner else ''} {body_label(name)}"
        crumbs.insert(0, {"label": clip(label, 40), "scope": before.scope, "group": ""})
        before, after = before.parent, after.parent
    crumbs.insert(0, {"label": "Main graph", "scope": (), "group": ""})
    scope = comparison.before.scope
    return crumbs + [
        {"label": clip(g.label, 40), "scope": scope, "group": g.key} for g in trail[1:]
    ]
