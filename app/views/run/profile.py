"""The Profile tab of the Run page."""

from __future__ import annotations

import streamlit as st

from passlens.app.canvas import graph_canvas
from passlens.app.jobs import Job
from passlens.app.state import workbench
from passlens.app.views.run.setup import Setup
from passlens.app.widgets import chart, columns_of, computed
from passlens.runtime.execution.providers import BUILTIN, first_provider
from passlens.runtime.timing.profile import Profile, profile_runs
from passlens.runtime.timing.statistics import format_seconds
from passlens.runtime.wording import show_bytes
from passlens.viz.charts.latency_steps import OPTIMIZED, ORIGINAL
from passlens.viz.charts.profile import chrome_trace, node_table, op_type_chart, run_chart
from passlens.viz.labels import show_count

HEIGHT = 560


def show_profile(setup: Setup) -> None:
    models = {ORIGINAL: setup.trace.original, OPTIMIZED: setup.trace.model}
    if not setup.trace.original.graph.nodes:
        st.info("The model has no nodes to time.")
        return
    if first_provider(list(models.values())) != BUILTIN:
        st.info(
            "Only the built-in runtime times single nodes, and it lacks an operator of this model. "
            "Latency and tensors are available on onnxruntime."
        )
        return

    def work(job: Job[dict[str, Profile]]) -> dict[str, Profile]:
        runs = [setup.run(model, job, BUILTIN) for model in models.values()]
        return dict(zip(models, profile_runs(runs), strict=True))

    workbench().pause_verifying()
    profiles = computed("profile", setup, work, "Profiling")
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
        "Multiply-accumulates": [show_count(p.macs) for p in profiles.values()],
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
            f"On the built-in runtime; the median of {profile.runs} runs. A collapsed group shows "
            "the sum of its nodes. Pick a row to find its node."
        )
    graph, listing = st.columns([1, 1], gap="medium")
    table = node_table(profile)
    picked = listing.dataframe(
        columns_of(*table),
        column_config={
            table.header[2]: st.column_config.NumberColumn(format="%.3f"),
            "Node": st.column_config.TextColumn(width=290),
            "Share": st.column_config.NumberColumn(format="percent"),
            "MACs": st.column_config.NumberColumn(format="compact"),
        },
        hide_index=True,
        height=HEIGHT if len(table.rows) > 14 else "content",
        on_select="rerun",
        selection_mode="single-row",
        key=f"profile_rows {id(profile)}",
    ).selection.rows
    with graph:
        focus = list(profile.costs)[picked[0] if picked else 0] if profile.costs else None
        graph_canvas(profile.model, key="heat", heat=profile.heat, focus=focus, height=HEIGHT)
