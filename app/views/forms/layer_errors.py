"""Another tool's quantized model against its float original: the verdict, the graph, the layers."""

from __future__ import annotations

import math
from functools import partial

import streamlit as st

from passlens.app.canvas import graph_canvas
from passlens.app.widgets import columns_of, plain
from passlens.runtime.checking.quantized.layer_errors import LayerError, QuantizationErrors
from passlens.runtime.graph.model import Model
from passlens.viz.layer_errors import layer_error_heat
from passlens.viz.tables import layer_error_table, to_csv

_FAULTS_SHOWN = 2
_MEANINGS = {
    "At outputs": "The SQNR at the outputs with only this layer's error. Lower is more harm.",
    "Own": "The SQNR of its result, when the float layer is given the same input.",
    "Expected": "What its rounding steps predict for that.",
    "So far": "The SQNR of its result, with the error of all the layers before it.",
}


def show_quantized_verdict(errors: QuantizationErrors) -> None:
    colour = "red" if errors.faults else "orange"
    st.subheader(f":{colour}[{errors.verdict.capitalize()}]", anchor=False)
    st.caption(plain(" ".join([errors.summary, *errors.notes])))
    for fault in errors.faults[:_FAULTS_SHOWN]:
        st.markdown(f"**{plain(fault.node)}**  \n{plain(fault.explanation)}")
    if not errors.faults and not errors.unjudged:
        st.markdown("Each layer adds no more error than its rounding and its ranges explain.")


def show_layer_errors(errors: QuantizationErrors, model: Model, *, key: str, height: int) -> None:
    """`model` is the float one. A layer is chosen in the table or in the graph."""
    graph, side = st.columns([1, 1])
    table, ranked = layer_error_table(errors), errors.ranked
    figure = partial(st.column_config.NumberColumn, format="%.1f dB", width=78)
    rows = [[_finite(cell) for cell in row] for row in table.rows]
    picked = side.dataframe(
        columns_of(table.header, rows),
        column_order=["Cause", *_MEANINGS, "Layer"],
        column_config={name: figure(help=meaning) for name, meaning in _MEANINGS.items()},
        hide_index=True,
        height="content" if len(rows) < 10 else height - 190,
        on_select="rerun",
        selection_mode="single-row",
        key=f"{key} {id(errors)}",
    ).selection.rows
    layer = ranked[picked[0] if picked else 0]
    heat = layer_error_heat(errors)
    with graph:
        clicked = graph_canvas(model, key=key, heat=heat, focus=layer.node.id, height=height)
    if clicked and clicked.node.id not in layer.node_ids:
        layer = next((it for it in errors.layers if clicked.node.id in it.node_ids), layer)
    with side:
        _describe(layer)
        st.download_button(
            "Layers as CSV", to_csv(*table), "layers.csv", "text/csv", icon=":material/download:"
        )


def _finite(cell: object) -> object:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


def _describe(layer: LayerError) -> None:
    held = (
        f" Its result is held between {layer.range[0]:.3g} and {layer.range[1]:.3g}."
        if layer.range
        else ""
    )
    st.markdown(f"**{plain(layer.node)}**  \n{plain(layer.explanation + held)}")
