"""The Run page: outputs, latency, a profile and every tensor, before and after optimizing."""

from __future__ import annotations

import streamlit as st

from passlens.app.job_cache import answer, digests
from passlens.app.jobs import Job
from passlens.app.state import workbench
from passlens.app.views.forms.input_form import input_form
from passlens.app.views.forms.provider_form import parse_options, provider_form
from passlens.app.views.run.latency import show_latency
from passlens.app.views.run.profile import show_profile
from passlens.app.views.run.setup import Setup
from passlens.app.views.run.tensors import show_tensors
from passlens.app.widgets import await_job, plain
from passlens.runtime.checking.output_pairs import OutputPair, output_pairs
from passlens.runtime.execution.tensor_summary import describe, preview
from passlens.viz.charts.latency_steps import OPTIMIZED, ORIGINAL, short_provider


def show() -> None:
    bench = workbench()
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader(plain(bench.name), anchor=False, width="content")
        summary = st.empty()
        with st.popover("Inputs", icon=":material/input:"), st.container(width=620):
            input_form()
        with st.popover("Providers", icon=":material/memory:"), st.container(width=420):
            typed = provider_form("run", [bench.model], several=True)
    providers, feeds = parse_options(typed), bench.inputs()
    trace = await_job(bench.tracing(), "Optimizing")
    setup = Setup(trace, providers, digests(feeds), feeds)
    shapes = ", ".join(f"{name} {describe(value)}" for name, value in list(feeds.items())[:3])
    where = " and ".join(map(short_provider, providers))
    summary.caption(plain(f"On {where}, with {shapes or 'no inputs'}" + ", ..." * (len(feeds) > 3)))

    views = {"Outputs and latency": _results, "Profile": show_profile, "Tensors": show_tensors}
    tabs = st.tabs(list(views), key="run_tab", on_change="rerun")
    for tab, view in zip(tabs, views.values(), strict=True):
        if tab.open:
            with tab:
                view(setup)


def _results(setup: Setup) -> None:
    def work(job: Job[list[OutputPair]]) -> list[OutputPair]:
        return output_pairs(setup.run(setup.trace.original, job), setup.run(setup.trace.model, job))

    with st.container():
        pairs = answer("outputs", setup, work, "Running")
        if pairs is None:
            return
        _verdict(pairs)
        st.dataframe(
            {
                "Output": [pair.name for pair in pairs],
                "Type": [describe(pair.before) for pair in pairs],
                ORIGINAL: [preview(pair.before) for pair in pairs],
                OPTIMIZED: [preview(pair.after) for pair in pairs],
                "Largest error": [f"{pair.difference.max_error:.2g}" for pair in pairs],
                "Agree": ["yes" if pair.difference.equal else "no" for pair in pairs],
            },
            hide_index=True,
            height="content" if len(pairs) <= 4 else 170,
        )
    show_latency(setup)


def _verdict(pairs: list[OutputPair]) -> None:
    worst = max((pair.difference.max_error for pair in pairs), default=0.0)
    if wrong := next((pair for pair in pairs if not pair.difference.equal), None):
        text = f'The outputs differ: optimized, "{wrong.name}" {wrong.difference.description}.'
        st.error(plain(text), icon=":material/error:")
    elif nan := next((pair for pair in pairs if pair.has_nan), None):
        text = f'The outputs agree, but "{nan.name}" holds NaN. Tensors finds where that begins.'
        st.warning(plain(text), icon=":material/warning:")
    elif all(pair.is_empty for pair in pairs):
        st.warning("There are no output values to compare.", icon=":material/warning:")
    else:
        how = f"but for rounding (largest error {worst:.1e})" if worst else "exactly"
        st.success(f"The outputs agree {how}.", icon=":material/check_circle:")
