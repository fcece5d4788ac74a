"""The latency part of the Run page."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace

import streamlit as st

from passlens.app.jobs import Job
from passlens.app.state import bound, bound_field, workbench
from passlens.app.views.run.setup import RunState, Setup, runtime_label, time_limit
from passlens.app.widgets import chart, columns_of, job_result, plain
from passlens.runtime.execution.onnxruntime_options import DEPLOYED, DRAWN
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.model import Model
from passlens.runtime.timing.benchmarking import Benchmark, deployed_runs, time_both_ways
from passlens.runtime.timing.statistics import CONFIDENCE, Timing, speedup
from passlens.runtime.timing.table import generation_table, legend, timing_table, token_verdicts
from passlens.viz.charts.latency import latency_histogram, step_chart
from passlens.viz.charts.latency_export import benchmark_csv, benchmark_record, summary_csv
from passlens.viz.charts.latency_steps import (
    baselines,
    models_after_each_pass,
    named_models,
    on_providers,
)

FIRST_LOOK_SECONDS = 0.4
CHART_HEIGHT = 280
"""With the outputs above it, the histogram fits a window of 720 pixels."""


@dataclass(frozen=True)
class Measured:
    benchmark: Benchmark
    runs: dict[str, Run]
    stepwise: bool
    first_look: bool


def show_latency(setup: Setup, *, is_cheap: bool) -> None:
    models, state = named_models(setup.trace), workbench().page(RunState)
    steps = [name for name in state.steps if name in models]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        chosen = st.multiselect(
            "Steps to time",
            list(models),
            **bound("timed_steps", steps, lambda new: setattr(state, "steps", new), "default"),
        )
        seconds = st.number_input(
            "Time budget (s)",
            0.1,
            max(time_limit() or 3600.0, 3.0),
            step=1.0,
            format="%g",
            width=130,
            **bound_field("time_budget", state, "seconds"),
        )
        label = "Generate and measure" if setup.workload.new_tokens else "Measure latency"
        if st.button(label, type="primary", icon=":material/timer:", disabled=not chosen):
            _start(setup, {name: models[name] for name in chosen}, seconds, stepwise=False)
        if st.button("Time every pass", icon=":material/stairs:"):
            _start(setup, models_after_each_pass(setup.trace), seconds, stepwise=True)

    if is_cheap and chosen and not workbench().jobs.find("latency", setup):
        first = {name: models[name] for name in chosen}
        _start(setup, first, FIRST_LOOK_SECONDS, stepwise=False, first_look=True)
    job = workbench().jobs.find("latency", setup)
    if job is None:
        st.caption("The steps take turns, so that whatever else the machine does hits all alike.")
    elif measured := job_result(job, "Measuring"):
        _show(measured, stopped=job.cancel.is_set())


def _start(
    setup: Setup,
    models: dict[str, Model],
    seconds: float,
    *,
    stepwise: bool,
    first_look: bool = False,
) -> None:
    runs = on_providers(models, [setup.feeds] * len(models), setup.providers)
    tokenizer = workbench().values.tokenizer

    def work(job: Job[Measured]) -> Measured:
        result = time_both_ways(
            runs,
            seconds,
            workload=setup.workload,
            tokenizer=tokenizer,
            cancel=job.cancel,
            round_limit=time_limit(),
            on_progress=job.report,
        )
        return Measured(result, runs, stepwise, first_look)

    workbench().pause_verifying()
    workbench().jobs.start("latency", setup, work)


def _show(measured: Measured, *, stopped: bool) -> None:
    result = measured.benchmark
    if result.deployed:
        st.markdown(f"**{DRAWN}**, with onnxruntime's own optimizations off")
    _show_timings(measured, "")
    if result.deployed:
        st.markdown(f"**{DEPLOYED}**, with all of them on")
        runs = deployed_runs(measured.runs)
        _show_timings(replace(measured, benchmark=result.deployed, runs=runs), "deployed_")
    if result.note:
        st.warning(plain(result.note), icon=":material/warning:")
    _downloads(measured, stopped=stopped)


def _show_timings(measured: Measured, prefix: str) -> None:
    """`prefix` keeps the keys of the widgets apart."""
    timings = measured.benchmark.timings
    if measured.benchmark.workload and not measured.first_look:  # The page's top names it too.
        st.markdown(f"**{plain(measured.benchmark.workload)}**")
    if generations := measured.benchmark.generations:
        headers, *rows = generation_table(timings, generations)
        st.dataframe(columns_of(headers, rows), hide_index=True, height="content")
        st.caption(plain(" ".join(token_verdicts(timings, generations))))
    named, against = {timing.name: timing for timing in timings}, baselines(measured.runs)
    by_provider: dict[str, list[Timing]] = {}
    for timing in timings:
        by_provider.setdefault(measured.runs[timing.name].provider, []).append(timing)
    if measured.stepwise:
        for at, (provider, steps) in enumerate(by_provider.items()):
            picture, side = st.columns([3.4, 1], gap="medium")
            with picture:
                chart(step_chart(steps), prefix + (f"step_chart_{at}" if at else "step_chart"))
            side.markdown(_where({provider: steps}))
            if len(steps) > 1:
                with side:
                    _speedup_card(steps[0], replace(steps[-1], name="All passes"))
    else:
        picture, side = st.columns([3.4, 1], gap="medium")
        with side:
            st.markdown(_where(by_provider))
            for name, baseline in against.items():
                _speedup_card(named[baseline], named[name])
            if measured.first_look and not prefix:
                st.caption(f"A first look, of {FIRST_LOOK_SECONDS} s. Measure longer to be sure.")
            row = st.container(horizontal=True)
            log = row.toggle("Log axis", key=f"{prefix}latency_log")
            marks = row.toggle(
                "Percentiles", len(timings) <= 2, key=f"{prefix}marks {len(timings)}"
            )
        with picture:
            figure = latency_histogram(timings, log=log, marks=marks)
            chart(figure.update_layout(height=CHART_HEIGHT), f"{prefix}latency_chart")

    headers, *rows = timing_table(timings)
    st.dataframe(columns_of(headers, rows), hide_index=True, height="content")


def _where(by_provider: dict[str, list[Timing]]) -> str:
    names = (
        runtime_label(provider, timings[0].kernels) for provider, timings in by_provider.items()
    )
    return f"**On {plain(' and '.join(names))}**"


def _downloads(measured: Measured, *, stopped: bool) -> None:
    record = benchmark_record(measured.benchmark, measured.runs)
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        st.caption("Stopped early. " * stopped + legend(measured.benchmark.timings))
        for label, name, content in (
            ("Table", "latency-table.csv", lambda: summary_csv(record)),
            ("Samples", "latency.csv", lambda: benchmark_csv(record)),
            ("JSON", "latency.json", lambda: json.dumps(record, indent=2)),
        ):
            st.download_button(
                label,
                content,
                name,
                icon=":material/download:",
                on_click="ignore",
            )


def _speedup_card(baseline: Timing, timing: Timing) -> None:
    gain = speedup(baseline, timing)
    colour = ("green" if gain.ratio > 1 else "red") if gain.measurable else "gray"
    with st.container(border=True, gap=None):
        st.caption(plain(f"{timing.name} against {baseline.name}"))
        st.subheader(f":{colour}[{gain.verdict}]", anchor=False)
        st.caption(f"{CONFIDENCE:.0%} interval: {gain.interval}")
