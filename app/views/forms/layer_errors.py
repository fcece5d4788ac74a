"""Another tool's quantized model against its float original: the verdict, the graph, the layers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import streamlit as st

from passlens.app.views.forms.layers import (
    layer_columns,
    layer_graph,
    layer_heading,
    ranking,
    show_figures,
)
from passlens.app.widgets import plain
from passlens.runtime.checking.quantized.layer_errors import (
    LayerError,
    QuantizationErrors,
    show_sqnr,
)
from passlens.runtime.graph.model import Model
from passlens.viz.quantization import Figure, as_layers, harm_heat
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


def show_layer_errors(
    errors: QuantizationErrors,
    model: Model,
    *,
    key: str,
    height: int | str,
    histogram: Callable[[LayerError], None] | None = None,
) -> None:
    """`model` is the float one. A layer is chosen in the table or in the graph."""
    found = as_layers(errors, model)
    layers = [*found]
    tags = {it.node.id: it.cause for it in reversed(errors.ranked) if it.cause != "noise"}
    graph, listing, panel = layer_columns(height)
    with graph:
        shown = layer_graph(model, layers, replace(harm_heat(layers), tags=tags), key, height)
    with listing:
        ranking(layers, shown, key, [layer.method for layer in layers], room=13, form_title="Cause")
        csv = to_csv(*layer_error_table(errors))
        st.download_button("Layers as CSV", csv, "layers.csv", "text/csv", on_click="ignore")
    error = found[shown]
    with panel:
        held = error.range and f"result in {error.range[0]:.3g} to {error.range[1]:.3g}"
        layer_heading(shown, [held or ""])
        st.markdown(plain(error.explanation))
        sqnrs = error.output_sqnr, error.own_sqnr, error.expected_sqnr, error.sqnr
        with st.container(horizontal=True, gap="medium", key="layer_figures"):
            figures = zip(_MEANINGS.items(), map(show_sqnr, sqnrs), strict=True)
            show_figures([Figure(name, sqnr, "", about) for (name, about), sqnr in figures if sqnr])
        if histogram:
            histogram(error)
