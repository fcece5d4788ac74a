"""The Profile tab of the Run page."""

from __future__ import annotations

from dataclasses import replace

import streamlit as st

from passlens.app.canvas import graph_canvas
from passlens.app.jobs import Job
from passlens.app.state import workbench
from passlens.app.views.run.setup import Setup, pick_provider
from passlens.app.widgets import chart, columns_of, computed, plain
from passlens.runtime.execution.onnxruntime_options import DEPLOYED, DRAWN, LEVEL
from passlens.runtime.execution.providers import BUILTIN
from passlens.runtime.timing.profile import Profile, profile_runs
from passlens.runtime.timing.statistics import format_seconds
from passlens.runtime.wording import show_bytes
from passlens.viz.charts.latency_steps import OPTIMIZED, ORIGINAL
from passlens.viz.charts.profile import (
    chrome_trace,
    node_table,
    op_type_chart,
    run_chart,
    time_heat,
)
from passlens.viz.labels import show_count, some_of

HEIGHT = 560
_LEVELS = {DEPLOYED: "all", DRAWN: "none"}


def show_profile(setup: Setup) -> None:
    models = {ORIGINAL: setup.trace.original, OPTIMIZED: setup.trace.model}
    if not setup.trace.original.graph.nodes:
        st.info("The model has no nodes to time.")
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        provider = pick_provider(list(setup.providers), "profiled_on")
        options = setup.providers[provider]
        if provider != BUILTIN and LEVEL not in options:
            chosen = st.segmented_control(
                "Graph",
                list(_LEVELS),
                default=DEPLOYED,
                required=True,
                label_visibility="collapsed",
            )
            options = options.updated({LEVEL: _LEVELS[chosen]})

    def work(job: Job[dict[str, Profile]]) -> dict[str, Profile]:
        runs = [replace(setup.run(m, job, provider), options=options) for m in models.values()]
        return dict(zip(models, profile_runs(runs), strict=True))

    workbench().pause_verifying()
    profiles = computed("profile", (setup, provider, options), work, "Profiling")
    if profiles is None:
        return
    _totals(profiles)
    by_op, along = st.columns(2, gap="large")
    with by_op:
        chart(op_type_chart(profiles), "op_chart")
    with along:
        chart(run_chart(profiles), "run_chart")
    _by_node(profiles)


def _totals(profiles: dict[str, Profile]) -> None:
    figures = {
        "Time in nodes": [format_seconds(p.seconds) for p in profiles.values()],
        "Multiply-adds (MACs)": [show_count(p.macs) for p in profiles.values()],
        "Peak of live tensors": [show_bytes(p.peak_bytes) for p in profiles.values()],
    }
    with st.container(horizontal=True, vertical_alignment="center"):
        for label, values in figures.items():
            st.metric(label, " → ".join(values))
        st.button("Profile again", on_click=workbench().jobs.forget, args=("profile",))
        st.download_button(
            "Chrome trace",
            lambda: chrome_trace(profiles),
            "profile.json",
            icon=":material/download:",
            on_click="ignore",
        )


def _by_node(profiles: dict[str, Profile]) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        name = st.segmented_control(
            "Model", list(profiles), default=ORIGINAL, required=True, label_visibility="collapsed"
        )
        profile = profiles[name]
        st.caption(
            f"{plain(profile)} A collapsed group shows the sum of its nodes. Pick a row to find it."
        )
    table = node_table(profile)
    is_wide = "Made from" in table.header
    graph, listing = st.columns([1, 1.5 if is_wide else 1], gap="medium")
    picked = listing.dataframe(
        columns_of(*table),
        column_config={
            table.header[2]: st.column_config.NumberColumn(format="%.3f"),
            "Node": st.column_config.TextColumn(width=170 if is_wide else 290),
            "Share": st.column_config.NumberColumn(format="percent"),
            "MACs": st.column_config.NumberColumn(format="compact"),
        },
        hide_index=True,
        height=HEIGHT if len(table.rows) > 14 else "content",
        on_select="rerun",
        selection_mode="single-row",
        key=f"profile_rows {id(profile)}",
    ).selection.rows
    cost = list(profile.costs.values())[picked[0] if picked else 0] if profile.costs else None
    origins = cost.origins if cost else ()
    if cost and len(origins) > 1:
        listing.caption(
            plain(f"{cost.node.op} does the work of {some_of([*map(str, origins)], 12)}.")
        )
    with graph:
        focus = origins[0].id if origins else None
        graph_canvas(profile.model, key="heat", heat=time_heat(profile), focus=focus, height=HEIGHT)
