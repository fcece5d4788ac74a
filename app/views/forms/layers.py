"""The graph coloured by harm, the layers ranked, and the one layer on show."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import streamlit as st

from passlens.app.canvas import graph_canvas
from passlens.app.state import workbench
from passlens.app.streamlit_internals import Container
from passlens.app.widgets import chart, plain
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.precision.histogram import Histogram
from passlens.runtime.passes.precision.records import Layer
from passlens.viz.charts.quantization import clipping_histogram, clipping_text
from passlens.viz.drawing.heat import Heat
from passlens.viz.labels import clip, short_names
from passlens.viz.quantization import HARM_BOXES, Figure, harm_shares

HEIGHT = "max(calc(100vh - 216px), 480px)"
FIGURES_CSS = """
.st-key-figures { min-height: 80px; }
.st-key-figures [data-testid="stMetricValue"] { font-size: 1.25rem; }
"""
_COLUMNS_CSS = """
.st-key-layer_ranking, :has(> .st-key-layer_ranking) { height: var(--view); flex: none; }
.st-key-layer_panel { max-height: var(--view); overflow-y: auto; }
.st-key-layer_panel > div { flex-shrink: 0; }
.st-key-layer_figures [data-testid="stMetricValue"] { font-size: 1.05rem; }
"""
_HISTOGRAM_HEIGHT = 108


class ShownLayers(dict[str, tuple[int, ...]]):
    """By the key of a graph, the node ids of its layer on show."""


def show_figures(figures: Sequence[Figure]) -> None:
    for label, value, remark, meaning in figures:
        st.metric(
            plain(label) + f" :gray[· {plain(remark)}]" * bool(remark),
            plain(value),
            help=plain(meaning) or None,
            width="content",
        )


def layer_columns(height: int | str) -> tuple[Container, Container, Container]:
    """The places of the graph, the ranking and the panel. `height` is in pixels, or CSS."""
    length = f"{height}px" if isinstance(height, int) else height
    st.html(f"<style>:root {{ --view: {length}; }}{_COLUMNS_CSS}</style>")
    graph, listing, panel = st.columns([4.2, 4, 3.4])
    # The style has the last word on this height, but only a number lets the table stretch.
    listing = listing.container(key="layer_ranking", height=480, border=False, gap="xsmall")
    return graph, listing, panel.container(key="layer_panel", border=True, gap="xsmall")


def layer_graph(
    model: Model, layers: Sequence[Layer], heat: Heat, key: str, height: int | str
) -> Layer:
    """Returns the layer on show, which a click on one of its nodes chooses."""
    chosen = workbench().page(ShownLayers)
    shown = next((layer for layer in layers if _identity(layer) == chosen.get(key)), layers[0])
    selection = graph_canvas(
        model, key=key, heat=heat, focus=shown.nodes[0].id, height=height, boxes=HARM_BOXES
    )
    if selection:
        clicked = (it for it in (shown, *layers) if selection.node.id in _identity(it))
        shown = next(clicked, shown)
    chosen[key] = _identity(shown)
    return shown


def _identity(layer: Layer) -> tuple[int, ...]:
    return tuple(node.id for node in layer.nodes)


def ranking(
    layers: Sequence[Layer],
    shown: Layer,
    key: str,
    forms: Sequence[str],
    *,
    room: int,
    on_form: Callable[[Layer], None] | None = None,
    form_title: str = "Stored as",
) -> None:
    """`forms` has a word for each layer, which is a button if there is an `on_form`.

    With more layers than there is surely `room` for, the table fills its place and scrolls.
    """

    def clicked(column: str, then: Callable[[Layer], None] | None = None) -> None:
        layer = layers[st.session_state[column]["row"]]
        workbench().page(ShownLayers)[key] = _identity(layer)
        if then:
            then(layer)

    form_column: Any = st.column_config.TextColumn(width=72)
    if on_form:
        form_column = st.column_config.ButtonColumn(
            width=72,
            help="Click to keep the layer in float, or to quantize it again. * is for the budget.",
            on_click=clicked,
            args=("layer_form", on_form),
            key="layer_form",
        )
    short = zip(layers, short_names([layer.name for layer in layers], 28), strict=True)
    names = (f"{'▸' if layer is shown else '·'} {name}" for layer, name in short)
    st.dataframe(
        {
            "Layer": list(names),
            "SQNR": [None if layer.sqnr is None else min(layer.sqnr, 999) for layer in layers],
            "Harm": [100 * share for share in harm_shares(layers)],
            form_title: list(forms),
        },
        column_config={
            "Layer": st.column_config.ButtonColumn(
                width=196,
                alignment="left",
                type="tertiary",
                on_click=clicked,
                args=("layer_name",),
                key="layer_name",
            ),
            "SQNR": st.column_config.NumberColumn(
                width=58,
                format="%.1f",
                help="In decibels at the outputs, with only this layer's error, on a few samples.",
            ),
            "Harm": st.column_config.ProgressColumn(
                width=84,
                format="%.0f%%",
                max_value=100,
                color="orange",
                help="Its share of all layers' error.",
            ),
            form_title: form_column,
        },
        hide_index=True,
        height="stretch" if len(layers) > room else "content",
        row_height=30,
        placeholder="",
        key="ranking",
    )


def layer_heading(layer: Layer, facts: Collection[str]) -> None:
    others = f" and {len(layer.nodes) - 1} more" * (len(layer.nodes) > 1)
    st.markdown(f"**{plain(clip(layer.name, 120))}**")
    st.caption(plain(" · ".join([layer.nodes[0].op_type + others, *filter(None, facts)])))


def histograms(layer: Layer, places: Sequence[Container]) -> None:
    """Of its input and its weights, each in its place."""
    found = {"Input": layer.activation, "Weights": layer.weight}
    for place, (title, histogram) in zip(places, found.items(), strict=True):
        if histogram:
            with place:
                show_histogram(title, histogram)


def show_histogram(title: str, histogram: Histogram) -> None:
    with st.container(gap=None):
        st.markdown(f"{title} &nbsp; :gray[:small[{plain(clipping_text(histogram))}]]")
        chart(clipping_histogram(histogram, _HISTOGRAM_HEIGHT), f"histogram {title}")
