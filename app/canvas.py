"""The graph canvas as a Streamlit component."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from passlens.app.state import workbench
from passlens.runtime.graph.model import Model, Node, Scope
from passlens.runtime.graph.wiring import FUNCTION_BODY
from passlens.runtime.passes.trace import Rewrite, Step, Trace
from passlens.viz.drawing.badges import Badge
from passlens.viz.drawing.graphviz_pool import warm_up
from passlens.viz.drawing.grouping import MAX_BOXES
from passlens.viz.drawing.heat import Heat
from passlens.viz.drawing.view import scope_from_json
from passlens.viz.explorer.api import Explorer, Json
from passlens.viz.explorer.assets import script, styles

warm_up(workers=3)  # One visitor's long layout must not hold up the others.
_component = st.components.v2.component("passlens_explorer", js=script("streamlit"), css=styles())


@dataclass(frozen=True)
class Selection:
    node: Node
    scope: Scope
    pane: str
    """Which model `node` is from: "before" or "after"."""


@dataclass(frozen=True)
class SelectedValue:
    """An input or an output of the graph at `scope`."""

    name: str
    scope: Scope


@dataclass
class CanvasState:
    subject: object = None
    explorer: Explorer = field(init=False)
    focus: object = None
    focus_count: int = 0
    selected: Json | None = None
    said: Json | None = None
    """The selection that the browser last reported."""
    responses: dict[str, Json] = field(default_factory=dict)


class Canvases(dict[str, CanvasState]):
    """By key."""


def graph_canvas(
    before: Model,
    after: Model | None = None,
    *,
    key: str,
    rewrites: Sequence[Rewrite] = (),
    heat: Heat | None = None,
    badges: Mapping[int, Badge] | None = None,
    mentioned: frozenset[str] = frozenset(),
    focus: int | None = None,
    focus_cause: object = None,
    height: int | str = 560,
    inspector: bool = False,
    overlay: bool = False,
    boxes: int = MAX_BOXES,
) -> Selection | None:
    """Draw a model, or two whose nodes are matched by id, and return the selected node.

    `heat` colours the nodes by a number, and `badges` by where each runs. The nodes and values
    that are `mentioned` show their names.
    A new `focus`, a node id, is brought into view and selected,
    and so is the same one for a new `focus_cause`. `height` is in pixels, or a CSS length. With
    `overlay`, it opens on both models in one picture. Only a change of selection reruns the caller.
    """
    state = canvas_state(key)
    subject = (before, after, tuple(rewrites), heat, badges, mentioned)
    if state.subject != subject:
        steps = () if after is None else (Step("after", before, after, tuple(rewrites)),)
        state.subject = subject
        state.explorer = Explorer(
            Trace(before, steps), heat=heat, badges=badges, mentioned=mentioned, boxes=boxes
        )
    explorer = state.explorer
    focused = None if focus is None else f"n{focus}"
    if state.focus != (focused, focus_cause) and focused:
        state.focus_count += 1
        state.selected = {"key": focused, "scope": [], "pane": "after"}
    state.focus = focused, focus_cause
    _hear_selection(key, state)

    def start() -> Json:
        opening = {"from": 0, "to": len(explorer.trace.steps), "place": {}}
        if not (selected := state.selected) or not _selection(explorer, selected):
            return opening
        return opening | {"selection": selected, "place": {"reveal": selected["key"]}}

    @st.fragment
    def canvas() -> None:
        options = {"height": f"{height}px" if isinstance(height, int) else height}
        switches = {"inspector": inspector, "overlay": overlay}
        mount(explorer, key, options | switches, start, focus=focused, focusCount=state.focus_count)
        if _hear_selection(key, state):
            st.rerun()

    canvas()
    return _selection(explorer, state.selected)


def selected_value(key: str) -> SelectedValue | None:
    return _value(canvas_state(key).selected)


def _value(selected: Json | None) -> SelectedValue | None:
    if not selected or not selected["key"].startswith(("i:", "o:")):
        return None
    return SelectedValue(selected["key"][2:], scope_from_json(selected["scope"]))


def canvas_state(key: str) -> CanvasState:
    return workbench().page(Canvases).setdefault(key, CanvasState())


def page_state(key: str, explorer: Explorer) -> Json:
    """What the browser last said: its `queries` and its `view`. Empty if it shows another trace."""
    page: Json = (st.session_state.get(key) or {}).get("page") or {}
    return page if page.get("serial") == explorer.serial else {}


def mount(
    explorer: Explorer, key: str, options: Json, start: Callable[[], Json], **news: Any
) -> str | None:
    """Show the explorer and respond to its queries. Returns the key of a node to edit, if asked."""
    page, state = page_state(key, explorer), canvas_state(key)
    state.responses = responses = {
        number: state.responses.get(number) or explorer.respond(query)
        for number, query in page.get("queries", {}).items()
    }
    data: Json = {
        "key": key,
        "options": options,
        "outline": explorer.outline,
        "responses": responses,
    }
    data |= {"heard": bool(page), "name": workbench().name.rsplit(".", 1)[0], **news}
    # The first scene comes before it is requested, which saves the first picture a round trip.
    if not page:
        data["start"] = opening = start()
        place = opening["place"]
        span = {} if "rewrite" in place else {"from": opening["from"], "to": opening["to"]}
        queries = [{"kind": "scene", **span, **place, **opening.get("style", {})}]
        if options.get("timeline") and explorer.trace.steps:
            span = {"from": opening["from"], "to": opening["to"]}
            queries += ({"kind": kind, **span} for kind in ("changes", "counts"))
        data["known"] = [(query, explorer.respond(query)) for query in queries]
    # As bytes, because Streamlit searches any other data for tables, and imports pandas to do so.
    packed = json.dumps(data, separators=(",", ":")).encode()
    result = _component(key=key, data=packed, on_page_change=_ignore, on_edit_change=_ignore)
    edited: str | None = result.get("edit")
    return edited


def _ignore() -> None:
    """Streamlit passes on only the state that has a callback."""


def _hear_selection(key: str, state: CanvasState) -> bool:
    """Take in a selection that the browser has made since it last spoke, if it has."""
    view = page_state(key, state.explorer).get("view")
    if not view:
        return False
    said = view["selection"] and {name: view["selection"].get(name) for name in ("key", "pane")}
    if said == state.said:
        return False
    known, heard = (
        _selection(state.explorer, selected) or _value(selected)
        for selected in (state.selected, view["selection"])
    )
    state.said, state.selected = said, view["selection"]
    return heard != known


def _selection(explorer: Explorer, selected: Json | None) -> Selection | None:
    """A node in a function's body is not one that a page can act on."""
    if not selected:
        return None
    for at in sorted({0, len(explorer.trace.steps)}, reverse=selected["pane"] == "after"):
        found = explorer.find(selected["key"], (at, 0))
        if found and all(name != FUNCTION_BODY for _, name in found[1]):
            return Selection(*found, "after" if at else "before")
    return None
