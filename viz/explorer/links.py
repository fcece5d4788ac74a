"""URL parameters for a view of the explorer. They use names, which unlike node ids last."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.graph.model import Scope
from passlens.viz.drawing.comparison import Comparison
from passlens.viz.drawing.grouping import GROUP_PREFIX
from passlens.viz.drawing.keys import all_graphs, body_label, node_key
from passlens.viz.drawing.view import scope_from_json
from passlens.viz.explorer.api import Explorer, Json
from passlens.viz.explorer.timeline import find_span, most_telling_step
from passlens.viz.labels import clip

LINK_FIELDS = (
    *("step", "from", "rewrite", "body", "group", "node", "input", "output"),
    *("view", "colour", "qdq"),
)
VIEWS = ("side-by-side", "overlay", "animate")


def link_to(explorer: Explorer, view: Mapping[str, Any]) -> dict[str, str]:
    """The link for what the page says that it shows."""
    first, last = view["from"], view["to"]
    labels = [step["label"] for step in explorer.outline["steps"]]
    link = {"step": labels[last]}
    if rewrite := view["place"].get("rewrite"):
        link = {"step": labels[rewrite[0] + 1], "rewrite": str(rewrite[1] + 1)}
    elif first == last == len(labels) - 1 > 0:
        link["step"] = "result"
    elif first == 0 and last == len(labels) - 1 > 1:
        link["step"] = "all"
    elif first != max(last - 1, 0):
        link["from"] = labels[first]
    if not any(step.changed for step in explorer.trace.steps):
        link = {}  # There was no step to choose, so another pipeline may open where it likes.
    place, selection = view["place"], view.get("selection") or {}
    key = selection.get("key", "")
    scope = scope_from_json(place.get("scope") or ())
    if place.get("group"):
        link["group"] = place["group"].removeprefix(GROUP_PREFIX)
    if key.startswith(("i:", "o:")):
        link["input" if key[0] == "i" else "output"] = key[2:]
        scope = scope_from_json(selection.get("scope") or ())
    elif key and (found := explorer.find(key, (last, 0)) or explorer.find(key, (first, 0))):
        link["node"] = found[0].label
        if not place.get("scope"):
            scope = found[1]
    if body := _path_of(explorer.snapshots.compare((first, 0), (last, 0)), scope):
        link["body"] = body
    style = view.get("style") or {}
    if view.get("mode") in VIEWS[1:]:
        link["view"] = view["mode"]
    if "colour" in style:
        link["colour"] = style["colour"]
    if style.get("qdqNodes"):
        link["qdq"] = "nodes"
    return link


def start_at(explorer: Explorer, link: Mapping[str, str]) -> Json:
    """Where the page opens for a link. What the trace lacks of it is passed over."""
    last = most_telling_step(explorer.trace)
    first = max(last - 1, 0)
    if last and not link.keys() & {*LINK_FIELDS} and _opens_whole(explorer):
        first, last = 0, len(explorer.trace.steps)
    if "step" in link:
        with suppress(PasslensError):
            first, last = find_span(explorer.trace, link["step"], link.get("from"))
    start: Json = {"from": first, "to": last, "place": {}}
    if link.get("view") in VIEWS:
        start["mode"] = link["view"]
    if link.get("colour") in explorer.colours:
        start["style"] = {"colour": link["colour"]}
    if link.get("qdq") == "nodes":
        start["style"] = start.get("style", {}) | {"qdqNodes": True}
    comparison = explorer.snapshots.compare((first, 0), (last, 0))
    if body := link.get("body"):
        comparison = _body_at(comparison, body)
    scope = comparison.before.scope
    if scope or "group" in link:
        group = GROUP_PREFIX + link["group"] if "group" in link else ""
        start["place"] = {"scope": scope, "group": group}
    if key := _selected_key(comparison, link):
        start["selection"] = {"key": key, "scope": scope, "pane": "after"}
        start["place"] |= {"reveal": key}
    number = link.get("rewrite", "")[:9]
    rewrites = explorer.trace.steps[first].rewrites if last == first + 1 else ()
    if number.isdecimal() and 0 < int(number) <= len(rewrites):
        start["place"] = {"rewrite": [first, int(number) - 1]}
    return start


def unknown_in(explorer: Explorer, link: Mapping[str, str]) -> list[str]:
    """A sentence for each part of the link that `start_at` passes over."""
    found = []
    if "step" in link:
        try:
            find_span(explorer.trace, link["step"], link.get("from"))
        except PasslensError as error:
            found.append(str(error))
    for field, kind, known in ("view", "view", VIEWS), ("colour", "colouring", explorer.colours):
        if field in link and link[field] not in known:
            found.append(str(unknown_name(kind, clip(link[field], 80), known)))
    start = start_at(explorer, {name: link[name] for name in link if name != "rewrite"})
    comparison = explorer.snapshots.compare((start["from"], 0), (start["to"], 0))
    lacking = [name for name in ("node", "input", "output") if "selection" not in start]
    if _path_of(comparison, start["place"].get("scope", ())) != link.get("body"):
        lacking.append("body")
    if "rewrite" not in start_at(explorer, link)["place"]:
        lacking.append("rewrite")
    return found + [
        f'There is no {name} "{clip(link[name], 80)}" at this step.'
        for name in lacking
        if name in link
    ]


def _opens_whole(explorer: Explorer) -> bool:
    """A model that has an overview opens on it, with all that the passes did."""
    trace, snapshots = explorer.trace, explorer.snapshots
    if trace.failure or trace.quantization:
        return False
    return snapshots.hierarchy(snapshots.compare((0, 0), (len(trace.steps), 0))).is_folded


def _path_of(comparison: Comparison, scope: Scope) -> str:
    """`choose:then_branch/loop:body`: the name of each node on the way, and of its body."""
    names = []
    for node_id, name in scope:
        if not (node := comparison.node(f"n{node_id}")):
            return ""  # It exists only midway through a step.
        names.append(f"{node.label}:{body_label(name)}")
        comparison = comparison.inner(node_id, name)
    return "/".join(names)


def _body_at(comparison: Comparison, path: str) -> Comparison:
    """As far along `path` as there are bodies. Names may hold slashes, so it cannot be split."""
    rest = f"{path}/"
    while True:
        ways = {
            f"{node.label}:{body_label(name)}/": (node.id, name)
            for key in comparison.keys
            if (node := comparison.node(key))
            for name in comparison.body_names(key)
        }
        if not (way := next(filter(rest.startswith, ways), None)):
            return comparison
        comparison, rest = comparison.inner(*ways[way]), rest.removeprefix(way)


def _selected_key(comparison: Comparison, link: Mapping[str, str]) -> str | None:
    """A node is looked for in the graph that the link opens, and then in all the others."""
    sides = comparison.sides[::-1]
    for field in ("input", "output"):
        if field in link and any(side.has(key := f"{field[0]}:{link[field]}") for side in sides):
            return key
    if "node" not in link:
        return None
    others = (graph for side in sides for _, graph in all_graphs(side.model))
    nodes = (
        node for graph in chain((side.graph for side in sides), others) for node in graph.nodes
    )
    return next((node_key(node) for node in nodes if node.label == link["node"]), None)
