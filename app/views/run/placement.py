"""The Placement tab of the Run page: which nodes a provider takes."""

from __future__ import annotations

import streamlit as st

from passlens.app.canvas import graph_canvas
from passlens.app.views.run.setup import Setup, pick_provider
from passlens.app.widgets import columns_of, computed, plain
from passlens.runtime.execution.placement import Placement, place_nodes
from passlens.runtime.execution.providers import BUILTIN
from passlens.runtime.graph.model import Model
from passlens.viz.charts.latency_steps import OPTIMIZED, ORIGINAL
from passlens.viz.charts.placement import fallback_table, partition_table, placement_badges

HEIGHT = "max(420px, 100vh - 240px)"


def show_placement(setup: Setup) -> None:
    offered = [provider for provider in setup.providers if provider != BUILTIN]
    if not offered:
        st.info("Choose one of onnxruntime's under **Providers**, to see which nodes it takes.")
        return
    models = {ORIGINAL: setup.trace.original, OPTIMIZED: setup.trace.model}
    with st.container(horizontal=True, vertical_alignment="center"):
        name = st.segmented_control(
            "Model", list(models), default=ORIGINAL, required=True, label_visibility="collapsed"
        )
        provider = pick_provider(offered, "placed_on")
        summary = st.empty()
    asked = models[name], provider, setup.providers[provider]
    if placement := computed("placement", asked, lambda job: place_nodes(*asked), "Placing nodes"):
        summary.markdown(plain(placement))
        _show(models[name], placement)


def _show(model: Model, placement: Placement) -> None:
    graph, listing = st.columns([1, 1], gap="medium")
    starts = [part.nodes[0] for part in placement.partitions]
    focus = placement.fallbacks[0].node.id if placement.fallbacks else None
    picked = listing.dataframe(
        columns_of(*partition_table(placement)),
        hide_index=True,
        height=280 if len(starts) > 7 else "content",
        on_select="rerun",
        selection_mode="single-row",
        key=f"partitions {id(placement)}",
    ).selection.rows
    with graph:
        selected = graph_canvas(
            model,
            key="placement",
            badges=placement_badges(placement),
            focus=starts[picked[0]].id if picked else focus,
            height=HEIGHT,
        )
    for fallback in placement.fallbacks:
        if selected and fallback.node.id == selected.node.id:
            listing.warning(plain(f"{fallback.node}: {fallback.reason}"), icon=":material/south:")
    if placement.fallbacks:
        listing.dataframe(
            columns_of(*fallback_table(placement)),
            column_config={"Reason": st.column_config.TextColumn(width=290)},
            hide_index=True,
            row_height=58,  # From this height on, the text wraps.
        )
