"""Static pictures of a model, a step or a difference, as SVG, PNG, PDF or DOT."""

from __future__ import annotations

import colorsys
import html
from collections.abc import Sequence
from typing import NamedTuple

import graphviz

from passlens.runtime.errors import unknown_name
from passlens.viz.drawing.families import FAMILIES, Family
from passlens.viz.drawing.graphviz_pool import run_graphviz
from passlens.viz.drawing.heat import Heat, HeatLegend
from passlens.viz.drawing.inferred import types_of, visible_types
from passlens.viz.drawing.layout import Point
from passlens.viz.drawing.node_labels import ROW_HEIGHT, ROW_SIZE, TITLE_SIZE
from passlens.viz.drawing.scene import MARKS, Box, Edge, Scene, build_scene, inside_text
from passlens.viz.drawing.view import View
from passlens.viz.labels import clip, text_width

FORMATS = ("svg", "png", "pdf", "dot")
MODES = ("side-by-side", "overlay")

_COLOURS = {"removed": "#d92d3a", "added": "#12934f", "changed": "#d98200"}
_INK = "#1c2230"
_HOT = (0xFF, 0x8A, 0x4C)
_FONTS = "Arial,Liberation Sans,Helvetica,sans-serif"
_PANE_GAP, _HEADING = 70, 30
_MAX_PNG_SIDE, _MAX_PNG_PIXELS = 30_000, 40e6


class Panel(NamedTuple):
    scene: Scene
    title: str = ""


def scene_of(view: View, heat: Heat | None = None) -> Scene:
    types = [visible_types(types_of(side.model), view.scope) for side in view.comparison.sides]
    return build_scene(view.comparison, view.parts, types, heat)


def draw(panels: Sequence[Panel], form: str, mode: str = "side-by-side") -> bytes:
    """The panels go one below another.

    The DOT carries their positions, which `neato -n2` keeps and `dot` works out anew.
    """
    if form not in FORMATS:
        raise unknown_name("picture format", form, FORMATS)
    if mode not in MODES:
        raise unknown_name("view", mode, MODES)
    dot = graphviz.Digraph(
        graph_attr={"pad": "0.3", "bgcolor": "white", "outputorder": "edgesfirst"},
        node_attr={"shape": "box", "fixedsize": "true", "fontname": _FONTS, "margin": "0"},
        edge_attr={"arrowsize": "0.5"},
    )
    is_diff = any(scene.has_changes for scene, _ in panels)
    sides = [0, -1] if is_diff and mode == "side-by-side" else [None]
    pane_width = max(scene.width for scene, _ in panels)
    width = len(sides) * (pane_width + _PANE_GAP) - _PANE_GAP
    top = 0.0
    for row, (scene, title) in enumerate(panels):
        if title:
            _note(dot, f"title{row}", _font(title, 14, _INK, bold=True), width / 2, top)
            top += _HEADING
        for column, side in enumerate(sides):
            middle = column * (pane_width + _PANE_GAP) + pane_width / 2
            prefix = f"n{row}_{column}_"
            if side is not None:
                heading = _font("After" if side else "Before", 13, _INK)
                _note(dot, f"{prefix}heading", heading, middle, top)
            _draw_pane(dot, scene, side, prefix, (middle - scene.width / 2, top + _HEADING))
        top += scene.height + 2.5 * _HEADING
        if scene.legend:
            _note(dot, f"scale{row}", _scale(scene.legend), width / 2, top - _HEADING / 2)
            top += _HEADING
    if is_diff:
        keys = (_font(f"{MARKS[c]} {c}", 11, colour) for c, colour in _COLOURS.items())
        _note(dot, "legend", "     ".join(keys), width / 2, top - _HEADING / 2)
    if form == "png":
        wide, tall = width + 4 * _HEADING, top + 2 * _HEADING
        scale = min(2, _MAX_PNG_SIDE / max(wide, tall), (_MAX_PNG_PIXELS / wide / tall) ** 0.5)
        dot.attr(dpi=f"{72 * scale:.1f}")
    source: str = dot.source
    return source.encode() if form == "dot" else run_graphviz(source, form, "nop2")


def _draw_pane(
    dot: graphviz.Digraph, scene: Scene, side: int | None, prefix: str, corner: Point
) -> None:
    """`side` is 0 for before, -1 for after and None for both at once."""

    def place(point: Point) -> str:
        return _position(corner[0] + point[0], corner[1] + point[1])

    names, boxes = {}, {box.key: box for box in scene.boxes}
    for number, box in enumerate(scene.boxes):
        if side is None or box.faces[side]:
            names[box.key] = f"{prefix}{number}"
            centre = place((box.x + box.width / 2, box.y + box.height / 2))
            attributes = _box_attributes(box, side)
            heat = box.heats[side] if box.heats and side is not None else box.heat
            if scene.legend and box.kind in ("node", "group"):
                attributes["fillcolor"] = _heat_colour(heat["level"] if heat else 0)
            dot.node(names[box.key], pos=centre, **attributes)
            if label := " · ".join(filter(None, (box.tag, heat and heat["text"]))):
                x = corner[0] + box.x + box.width + 3 + text_width(label, 9) / 2
                y = corner[1] + box.y + box.height
                _note(dot, f"{prefix}{number}heat", _font(label, 9, _INK), x, y)
    absent = {0: "added", -1: "removed", None: None}[side]
    for edge in scene.edges:
        if edge.change != absent and edge.tail in names and edge.head in names:
            route = "e," + " ".join(map(place, _route(edge, boxes[edge.tail], boxes[edge.head])))
            attributes = _edge_attributes(edge)
            if boxes[edge.head].kind == "qdq" and edge.curve:  # The edge goes on through its mark.
                route, attributes["dir"] = " ".join(map(place, edge.curve)), "none"
            dot.edge(names[edge.tail], names[edge.head], pos=route, **attributes)


def _box_attributes(box: Box, side: int | None) -> dict[str, str]:
    face = (box.faces[-1] or box.faces[0]) if side is None else box.faces[side]
    assert face
    family = FAMILIES.get(face.family, Family("", 222, 22))
    is_value = box.kind in ("input", "output")
    ink, soft = ("#ffffff", "#cbd2df") if is_value else (_shade(family, 0.28), "#566070")
    if any(box.heats):
        ink = soft = _INK
    mark = MARKS.get(box.change, "") if not box.inside else ""
    title = _font(f"{mark} {face.title}".strip(), TITLE_SIZE - 1, ink, bold=True)
    if box.kind == "qdq":
        title = _font(f"{mark} {face.title}".strip(), ROW_SIZE - 1.5, ink)
    texts = [f"{name}  {text}".strip() for name, text in face.rows]
    if box.inside:
        texts[0] += f"   {inside_text(box.inside)}"
    texts += [face.footer] * bool(face.footer) + [f"› {label}" for _, label in box.bodies]
    if odd := [
        chip["name"] for chip in box.chips if chip["differences"][-1 if side is None else side]
    ]:
        texts.append(f"≠ {clip(odd[0], 20)}{', …' * (len(odd) > 1)}")
    elif box.chips:
        texts.append(" to ".join(clip(box.chips[at]["name"], 12) for at in (0, -1)))
    cells = [title, *(_font(text, ROW_SIZE - 0.5, soft) for text in texts if text)]
    rows = "".join(f'<TR><TD HEIGHT="{ROW_HEIGHT}">{cell}</TD></TR>' for cell in cells)
    dashed = ",dashed" if box.change == "removed" or box.kind == "port" else ""
    return {
        "label": f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="0">{rows}</TABLE>>',
        "width": f"{box.width / 72:.3f}",
        "height": f"{box.height / 72:.3f}",
        "style": f"filled,rounded{dashed}",
        "fillcolor": "#323b4d" if is_value else _shade(family, 0.95),
        "color": _COLOURS.get(box.change, _shade(family, 0.72)),
        "penwidth": "1" if box.change == "kept" else "2",
        "peripheries": "2" if box.kind == "group" else "1",
        "class": box.change,
    }


def _edge_attributes(edge: Edge) -> dict[str, str]:
    colour = _COLOURS.get(edge.change, "#c3c9d4" if edge.muted else "#8791a3")
    style = "dotted" if not edge.curve else "dashed" if edge.change == "removed" else "solid"
    return {"color": colour, "style": style}


def _route(edge: Edge, tail: Box, head: Box) -> list[Point]:
    """The arrow's tip and then the curve, as Graphviz takes them.

    An edge that the explorer cuts into stubs goes round by the right, behind the boxes.
    """
    x1, y1 = tail.x + tail.width, tail.y + tail.height / 2
    x2, y2 = head.x + head.width, head.y + head.height / 2
    *points, (x, y) = edge.curve or [(x1, y1), (x1 + 90, y1), (x2 + 90, y2), (x2, y2)]
    dx, dy = x - points[-1][0], y - points[-1][1]
    back = 5 / max((dx * dx + dy * dy) ** 0.5, 5)  # The arrowhead takes the last five points.
    return [(x, y), *points, (x - dx * back, y - dy * back)]


def _scale(legend: HeatLegend) -> str:
    swatches = (
        f'<TD BGCOLOR="{_heat_colour(at / 2)}" BORDER="1">{_font(tick, 10, _INK)}</TD>'
        for at, tick in enumerate(legend["ticks"])
    )
    cells = f"<TD>{_font(legend['title'], 11, _INK)}</TD>{''.join(swatches)}"
    return f'<TABLE BORDER="0" COLOR="#c3c9d4" CELLPADDING="3"><TR>{cells}</TR></TABLE>'


def _heat_colour(level: float) -> str:
    return "#" + "".join(f"{round(255 + (hot - 255) * 0.9 * level):02x}" for hot in _HOT)


def _note(dot: graphviz.Digraph, name: str, markup: str, x: float, y: float) -> None:
    dot.node(name, f"<{markup}>", shape="plaintext", fixedsize="false", pos=_position(x, y))


def _position(x: float, y: float) -> str:
    return f"{x:.1f},{-y:.1f}"  # Graphviz counts upwards.


def _font(text: str, size: float, colour: str, *, bold: bool = False) -> str:
    # Graphviz expands \N, \G and the like even in an HTML label.
    safe = html.escape(clip(text, 80)).replace("\\", "\\\\").replace("]", "&#93;") or " "
    return f'<FONT POINT-SIZE="{size}" COLOR="{colour}">{f"<B>{safe}</B>" if bold else safe}</FONT>'


def _shade(family: Family, lightness: float) -> str:
    channels = colorsys.hls_to_rgb(family.hue / 360, lightness, family.saturation / 100)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)
