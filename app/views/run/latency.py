"""The latency part of the Run page."""

from __future__ import annotations

import json
from dataclasses import dataclass

import streamlit as st

from passlens.app.jobs import Job
from passlens.app.state import workbench
from passlens.app.views.run.setup import Setup, time_limit
from passlens.app.widgets import chart, columns_of, job_result, plain
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.model import Model
from passlens.runtime.timing.benchmarking import Benchmark, time_runs
from passlens.runtime.timing.statistics import CONFIDENCE, Timing, speedup
from passlens.runtime.timing.table import legend, timing_table
from passlens.viz.charts.latency import latency_histogram, step_chart
from passlens.viz.charts.latency_export import benchmark_csv, benchmark_record
from passlens.viz.charts.latency_steps import (
    OPTIMIZED,
    ORIGINAL,
    baselines,
    models_after_each_pass,
    named_models,
    on_providers,
)


@dataclass(frozen=True)
class Measured:
    benchmark: Benchmark
    runs: dict[str, Run]
    stepwise: bool


def show_latency(setup: Setup) -> None:
    models = named_models(setup.trace)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        chosen = st.multiselect("Steps to time", list(models), [ORIGINAL, OPTIMIZED])
        seconds = st.number_input(
            "Time budget (s)",
            0.1,
            max(time_limit() or 3600.0, 3.0),
            3.0,
            1.0,
            format="%g",
            width=130,
        )
        if st.button(
            "Measure latency", type="primary", icon=":material/timer:", disabled=not chosen
        ):
            _start(setup, {name: models[name] for name in chosen}, seconds, stepwise=False)
        if st.button("Time every pass", icon=":material/stairs:"):
            _start(setup, models_after_each_pass(setup.trace), seconds, stepwise=True)

    job = workbench().jobs.find("latency", setup)
    if job is None:
        st.caption("The steps take turns, so that whatever else the machine does hits all alike.")
    elif measured := job_result(job, "Measuring"):
        _show(measured, stopped=job.cancel.is_set())


def _start(setup: Setup, models: dict[str, Model], seconds: float, *, stepwise: bool) -> None:
    providers = dict(list(setup.providers.items())[:1]) if stepwise else setup.providers
    runs = on_providers(models, [setup.feeds] * len(models), providers)

    def work(job: Job[Measured]) -> Measured:
        result = time_runs(
            runs, seconds, cancel=job.cancel, round_limit=time_limit(), on_progress=job.report
        )
        return Measured(result, runs, stepwise)

    workbench().pause_verifying()
    workbench().jobs.start("latency", setup, work)


def _show(measured: Measured, *, stopped: bool) -> None:
    timings = measured.benchmark.timings
    picture, side = st.columns([3.4, 1], gap="medium")
    with side:
        named = {timing.name: timing for timing in timings}
        pairs = list(baselines(measured.runs).items())
        for name, baseline in pairs[-1:] if measured.stepwise else pairs:
            _speedup_card(named[baseline], named[name])
    with picture:
        if measured.stepwise:
            chart(step_chart(timings), "step_chart")
        else:
            log = side.toggle("Log axis", key="latency_log")
            marks = side.toggle("Percentiles", len(timings) <= 2)
            figure = latency_histogram(timings, log=log, marks=marks)
            chart(figure, "latency_chart")

    headers, *rows = timing_table(timings)
    st.dataframe(columns_of(headers, rows), hide_index=True, height="content")
    record = benchmark_record(measured.benchmark, measured.runs)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption("Stopped early. " * stopped + legend(timings))
        for form, content in (
            ("csv", lambda: benchmark_csv(record)),
            ("json", lambda: json.dumps(record, indent=2)),
        ):
            st.download_button(
                form.upper(),
                content,
                f"latency.{form}",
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
