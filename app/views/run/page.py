"""The Run page: outputs, latency, a profile and every tensor, before and after optimizing."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any

import streamlit as st

from passlens.app.jobs import Job
from passlens.app.state import bound_field, workbench
from passlens.app.views.forms.input_form import input_form
from passlens.app.views.forms.provider_form import parse_options, provider_menu
from passlens.app.views.run.latency import show_latency
from passlens.app.views.run.placement import show_placement
from passlens.app.views.run.profile import show_profile
from passlens.app.views.run.setup import RunState, Setup, runtime_label
from passlens.app.views.run.tensors import show_tensors
from passlens.app.views.run.tokens import show_top_tokens
from passlens.app.views.run.workload import chosen_workload
from passlens.app.widgets import await_job, columns_of, computed, plain
from passlens.runtime.checking.judge import judge
from passlens.runtime.checking.seeding import seeded, seeded_like
from passlens.runtime.checking.trials import Trial
from passlens.runtime.checking.verdict import Verdict
from passlens.runtime.execution.builtin.kernel_choice import WARNED
from passlens.runtime.execution.providers import BUILTIN, short_provider
from passlens.runtime.execution.tensor_summary import arrays_in, count_non_finite, describe, preview
from passlens.runtime.timing.one_path import kernels_of, on_one_path
from passlens.viz.charts.latency_steps import OPTIMIZED, ORIGINAL

CHEAP_SECONDS = 1.5
"""Models whose outputs came sooner than this are timed without being asked."""
PREVIEWED = 4
"""So many values of both models fit side by side in a window of 1,280 pixels."""


@dataclass(frozen=True)
class Outputs:
    original: dict[str, Any]
    optimized: dict[str, Any]
    verdict: Verdict
    kernels: str
    seconds: float
    """What it took to plan and run both models once."""


def show() -> None:
    bench = workbench()
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader(plain(bench.name), anchor=False, width="content")
        summary = st.empty()
        with st.popover("Inputs", icon=":material/input:"), st.container(width=620):
            input_form()
        typed = provider_menu(bench, [bench.model])
    providers = parse_options(typed)
    if (workload := chosen_workload(providers)) is None:
        return
    feeds = workload.feeds[0]
    trace = await_job(bench.tracing(), "Optimizing")
    if trace.failure:
        st.warning(plain(f"{trace.failure} The optimized model here is the one before that step."))
    setup = Setup(trace, providers, bench.values.revision, workload.name, workload)
    shapes = ", ".join(f"{name} {describe(value)}" for name, value in list(feeds.items())[:3])
    where = " and ".join(map(short_provider, providers))
    usual = f"On {where}, with {shapes or 'no inputs'}" + ", ..." * (len(feeds) > 3)
    summary.caption(plain(f"{workload.name}, on {where}" if workload.name else usual))

    views = {
        "Outputs and latency": _results,
        "Profile": show_profile,
        "Tensors": show_tensors,
        "Placement": show_placement,
    }
    notices = st.empty()
    tabs = st.tabs(list(views), **bound_field("run_tab", bench.page(RunState), "tab", None))
    for tab, view in zip(tabs, views.values(), strict=True):
        if tab.open:
            with tab:
                view(setup)
    if WARNED and BUILTIN in providers:
        notices.warning(plain(WARNED[0]), icon=":material/warning:")


def _results(setup: Setup) -> None:
    given, results = st.columns([1, 2.8])
    with given:
        _inputs(setup)
    with results:
        found = [_outputs(setup, provider) for provider in setup.providers]
    if all(found):
        seconds = sum(outputs.seconds for outputs in found if outputs)
        show_latency(setup, is_cheap=seconds < CHEAP_SECONDS and not setup.workload.new_tokens)


def _inputs(setup: Setup) -> None:
    model, values = setup.trace.original, workbench().values
    origins = {value.name: values.origin(model, value) for value in model.graph.inputs}
    if generated := values.generated(model):
        which = "The inputs are" if len(generated) == len(origins) else "Some inputs are"
        st.info(f"{which} generated, not real data.", icon=":material/casino:")
    rows = [
        (name, origin, describe(setup.feeds[name]) if name in setup.feeds else "")
        for name, origin in origins.items()
    ]
    _table(columns_of(("Input", "Values", "Type"), rows), len(rows))


def _outputs(setup: Setup, provider: str) -> Outputs | None:
    def work(job: Job[Outputs]) -> Outputs:
        original, optimized = setup.trace.original, setup.trace.model
        first = setup.exact_run(seeded(original), job, provider)
        runs = on_one_path([first, replace(first, model=seeded_like(original, optimized))])
        start = time.perf_counter()
        old, new = (run.outputs() for run in runs)
        seconds = time.perf_counter() - start
        before, after = ([run[v.name] for v in original.graph.outputs] for run in (old, new))
        verdict = judge(original, [Trial(setup.feeds, before)], lambda _: after)
        return Outputs(old, new, verdict, kernels_of(runs[0]), seconds)

    where = short_provider(provider)
    if found := computed(f"outputs on {provider}", setup, work, f"Running on {where}"):
        old, new, verdict = found.original, found.optimized, found.verdict
        _verdict(verdict, old, runtime_label(provider, found.kernels))
        _table(
            {
                "Output": list(old),
                "Type": [describe(old[name]) for name in old],
                "Agree": ["yes" if verdict.outputs[name].equal else "no" for name in old],
                "Largest error": [f"{verdict.outputs[name].max_error:.2g}" for name in old],
                ORIGINAL: [preview(old[name], PREVIEWED) for name in old],
                OPTIMIZED: [preview(new[name], PREVIEWED) for name in old],
            },
            len(old),
        )
        show_top_tokens(setup, old, new)
    return found


def _table(columns: dict[str, list[Any]], rows: int) -> None:
    """A decoder's cache has dozens of rows, which would push the latency out of sight."""
    st.dataframe(columns, hide_index=True, row_height=26, height=126 if rows > 3 else "content")


def _verdict(verdict: Verdict, outputs: dict[str, Any], where: str) -> None:
    with_nan = (n for n in outputs if any(count_non_finite(a)[0] for a in arrays_in(outputs[n])))
    alert, icon, text = st.warning, "warning", verdict.reason
    if verdict.status == "different":
        alert, icon, text = st.error, "error", f"The optimized model differs. {text}"
    elif nan := next(with_nan, None):
        text = f'The outputs agree, but "{nan}" holds NaN. Tensors finds where that begins.'
    elif verdict:
        alert, icon = st.success, "check_circle"
    alert(f"**On {plain(where)}:** {plain(text)}", icon=f":material/{icon}:")
