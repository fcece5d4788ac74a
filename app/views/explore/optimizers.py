"""The toolbar's choice of optimizer, and the table that compares them all."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import streamlit as st

from passlens.app.jobs import Job
from passlens.app.settings import settings
from passlens.app.state import bound_option
from passlens.app.widgets import columns_of, computed, plain
from passlens.app.workbench import Workbench
from passlens.runtime.passes.contest import OptimizerTable, run_contest
from passlens.runtime.passes.external.catalog import USUAL_CHAINS
from passlens.runtime.passes.pipeline import Pipeline

SECONDS = 2.0
ROUND_SECONDS = 60.0
"""Others wait while a visitor's models are timed."""


@dataclass
class OptimizersState:
    is_comparing: bool = False


def optimizer_menu(bench: Workbench) -> None:
    st.selectbox(
        "Optimizer",
        label_visibility="collapsed",
        width=215 if len(bench.pipeline.optimizers) > 1 else 140,
        **bound_option(
            "optimizer", _choices(bench), bench.pipeline.optimizer_label, partial(_choose, bench)
        ),
    )
    st.button(
        ":material/table_chart:",
        key="compare_optimizers",
        help="Compare all optimizers on this model",
        on_click=_set_comparing,
        args=(bench, True),
    )


def comparison_dialog(bench: Workbench) -> None:
    """It waits for the table, so it comes last on the page."""
    if bench.page(OptimizersState).is_comparing:
        close = partial(_set_comparing, bench, False)
        st.dialog("Optimizers compared", width="medium", on_dismiss=close)(_comparison)(bench)


def _comparison(bench: Workbench) -> None:
    model, pipelines = bench.model, tuple(_choices(bench).values())
    chosen = bench.values.check_settings(model)

    def work(job: Job[OptimizerTable]) -> OptimizerTable:
        limit = ROUND_SECONDS if settings().shared else None
        checks = replace(chosen, cancel=job.cancel)
        return run_contest(
            model, pipelines, checks, SECONDS, round_limit=limit, on_progress=job.report
        )

    key = (model, pipelines, bench.values.revision)
    if table := computed("optimizers", key, work, "Comparing"):
        headers, *rows = table.cells()
        st.table(columns_of(headers, rows), border="horizontal", hide_index=True)
        for note in table.notes:
            st.caption(plain(note))


def _choices(bench: Workbench) -> dict[str, Pipeline]:
    """A command is among them only if the server was started with it."""
    chains = (*USUAL_CHAINS, settings().pipeline.optimizers, bench.pipeline.optimizers)
    pipelines = (replace(bench.pipeline, optimizers=chain) for chain in chains)
    return {pipeline.optimizer_label: pipeline for pipeline in pipelines}


def _choose(bench: Workbench, label: str) -> None:
    bench.pipeline = _choices(bench).get(label, bench.pipeline)


def _set_comparing(bench: Workbench, is_comparing: bool) -> None:
    bench.page(OptimizersState).is_comparing = is_comparing
    bench.jobs.stop("optimizers")
