"""A place in the explorer, told by names, which unlike node ids mean the same in every process."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from passlens.runtime.graph.errors import PasslensError
from passlens.viz.explorer import Explorer, Json
from passlens.viz.graph_index import all_graphs, node_key
from passlens.viz.grouping import GROUP_PREFIX
from passlens.viz.timeline import find_span, most_telling_step

LINK_FIELDS = ("step", "from", "rewrite", "group", "node", "input", "output")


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
    if view["place"].get("group") and not view["place"]["scope"]:
        link["group"] = view["place"]["group"].removeprefix(GROUP_PREFIX)
    key = (view.get("selection") or {}).get("key", "")
    if key.startswith(("i:", "o:")):
        link["input" if key[0] == "i" else "output"] = key[2:]
    elif key and (found := explorer.find(key, (last, 0)) or explorer.find(key, (first, 0))):
        link["node"] = found[0].label
    return link


def start_at(explorer: Explorer, link: Mapping[str, str]) -> Json:
    """Where the page opens for a link. What the trace lacks of it is passed over."""
    last = most_telling_step(explorer.trace)
    first = max(last - 1, 0)
    if "step" in link:
        with suppress(PasslensError):
            first, last = find_span(explorer.trace, link["step"], link.get("from"))
    start: Json = {"from": first, "to": last, "place": {}}
    if key := _selected_key(explorer, link, first, last):
        start["selection"] = {"key": key, "scope": [], "pane": "after"}
        start["place"] = {"reveal": key}
    if "group" in link:
        start["place"] = start["place"] | {"scope": [], "group": GROUP_PREFIX + link["group"]}
    number = link.get("rewrite", "")[:9]
    rewrites = explorer.trace.steps[first].rewrites if last == first + 1 else ()
    if number.isdecimal() and 0 < int(number) <= len(rewrites):
        start["place"] = {"rewrite": [first, int(number) - 1]}
    return start


def _selected_key(explorer: Explorer, link: Mapping[str, str], first: int, last: int) -> str | None:
    graph = explorer.trace.original.graph
    for field, values in (("input", graph.inputs), ("output", graph.outputs)):
        if any(value.name == link.get(field) for value in values):
            return f"{field[0]}:{link[field]}"
    if "node" not in link:
        return None
    models = (explorer.snapshots.models[at] for at in (last, first))
    nodes = (node for model in models for _, graph in all_graphs(model) for node in graph.nodes)
    return next((node_key(node) for node in nodes if node.label == link["node"]), None)
