"""The Run page: outputs, latency, a profile and every tensor, before and after optimizing."""

from __future__ import annotations

from typing import Any

import streamlit as st

from passlens.app.jobs import Job
from passlens.app.state import workbench
from passlens.app.views.forms.input_form import input_form
from passlens.app.views.forms.provider_form import parse_options, provider_form
from passlens.app.views.run.latency import show_latency
from passlens.app.views.run.profile import show_profile
from passlens.app.views.run.setup import Setup
from passlens.app.views.run.tensors import show_tensors
from passlens.app.widgets import await_job, computed, plain
from passlens.runtime.checking.judge import judge
from passlens.runtime.checking.seeding import seeded, seeded_like
from passlens.runtime.checking.trials import Trial
from passlens.runtime.checking.verdict import Verdict
from passlens.runtime.execution.tensor_summary import arrays_in, count_non_finite, describe, preview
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
    setup = Setup(trace, providers, bench.values.revision, feeds)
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
    def work(job: Job[Any]) -> tuple[dict[str, Any], dict[str, Any], Verdict]:
        original, optimized = setup.trace.original, setup.trace.model
        old = setup.run(seeded(original), job).outputs()
        new = setup.run(seeded_like(original, optimized), job).outputs()
        before, after = ([run[v.name] for v in original.graph.outputs] for run in (old, new))
        return old, new, judge(original, [Trial(setup.feeds, before)], lambda _: after)

    with st.container():
        found = computed("outputs", setup, work, "Running")
        if found is None:
            return
        old, new, verdict = found
        _verdict(verdict, old)
        st.dataframe(
            {
                "Output": list(old),
                "Type": [describe(old[name]) for name in old],
                ORIGINAL: [preview(old[name]) for name in old],
                OPTIMIZED: [preview(new[name]) for name in old],
                "Largest error": [f"{verdict.outputs[name].max_error:.2g}" for name in old],
                "Agree": ["yes" if verdict.outputs[name].equal else "no" for name in old],
            },
            hide_index=True,
            height="content" if len(old) <= 4 else 170,
        )
    show_latency(setup)


def _verdict(verdict: Verdict, outputs: dict[str, Any]) -> None:
    with_nan = (n for n in outputs if any(count_non_finite(a)[0] for a in arrays_in(outputs[n])))
    if verdict.status == "different":
        st.error(plain(f"The optimized model differs. {verdict.reason}"), icon=":material/error:")
    elif nan := next(with_nan, None):
        text = f'The outputs agree, but "{nan}" holds NaN. Tensors finds where that begins.'
        st.warning(plain(text), icon=":material/warning:")
    elif verdict:
        st.success(plain(verdict.reason), icon=":material/check_circle:")
    else:
        st.warning(plain(verdict.reason), icon=":material/warning:")
