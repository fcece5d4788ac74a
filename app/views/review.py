"""The Review page: check a folder of models against its baselines, and accept changes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import streamlit as st

from passlens.app.canvas import graph_canvas
from passlens.app.jobs import Job
from passlens.app.settings import settings
from passlens.app.state import bound_option, workbench
from passlens.app.widgets import await_job, plain, reporting_errors
from passlens.runtime.errors import PasslensError
from passlens.runtime.regression.check import Checker, CheckResult, accept
from passlens.runtime.regression.suite import Results, find_suite, run_suite
from passlens.viz.reports.check import check_report
from passlens.viz.reports.check_summary import listed_differences, remark

JOB = "review"
CANVAS_HEIGHT = "max(480px, 100vh - 420px)"
COLOURS = {"same": "green", "recorded": "green", "missing": "orange"}


@dataclass
class ReviewState:
    folders: tuple[str, str] | None = None
    """Those of the last check."""
    chosen: str = ""
    accepted: dict[str, CheckResult] = field(default_factory=dict)


def show() -> None:
    if not _folders():
        return
    job: Job[Results] | None = workbench().jobs.find(JOB, None)
    if job is None:
        st.caption(
            "A baseline records how a model is optimized, step by step. Check a folder of models "
            "to see what has changed since, and accept the changes that you meant. "
            "`passlens check` does the same in CI."
        )
        return
    if job.cancel.is_set():  # The step under way may take long to notice.
        st.info("Stopped.", icon=":material/stop_circle:")
        return
    results, state = await_job(job, "Checking", stoppable=True), workbench().page(ReviewState)
    # Failures come first. One that is accepted keeps its place, and stays chosen.
    outcomes = sorted(results.outcomes, key=lambda outcome: outcome.passed)
    results = replace(results, outcomes=[state.accepted.get(o.name, o) for o in outcomes])
    side, main = st.columns([1, 3.6], gap="medium")
    with side:
        chosen = _choose(results, state)
    with main:
        _outcome(results, chosen, state)


def _folders() -> bool:
    """Visitors of a shared server can check only the folders that it was started with."""
    preset, state = settings(), workbench().page(ReviewState)
    given = [str(folder or "") for folder in (preset.models, preset.baselines)]
    if preset.shared and not all(given):
        st.info("On a shared server, this page needs `--models` and `--baselines` at the start.")
        return False
    row = st.form("review_folders", border=False).container(
        horizontal=True, vertical_alignment="bottom"
    )
    if not preset.shared:
        last = state.folders or given
        labels = ("Folder of models", "Folder of baselines")
        typed = (
            row.text_input(label, text, key=label) for label, text in zip(labels, last, strict=True)
        )
        given = [text.strip().strip('"') for text in typed]
    pressed = row.form_submit_button("Check", type="primary", icon=":material/fact_check:")
    if pressed or (preset.models and preset.baselines and not state.folders):
        with reporting_errors():
            _start(*given)
    return True


def _start(models: str, baselines: str) -> None:
    bench, state = workbench(), workbench().page(ReviewState)
    state.folders, state.chosen, state.accepted = (models, baselines), "", {}
    bench.jobs.forget(JOB)
    if not models or not baselines:
        raise PasslensError("Give both folders. The one for baselines need not exist yet.")
    suite = find_suite([models], Path(baselines).expanduser())

    def work(job: Job[Results]) -> Results:
        names = []

        def on_outcome(outcome: CheckResult) -> None:
            job.stop_if_cancelled()
            names.append(outcome.name)
            job.report(len(names) / len(suite.cases), f"{len(names)} of {len(suite.cases)}")

        checker = Checker(rules=bench.pipeline.loaded_rules, cancel=job.cancel)
        return run_suite(suite, checker, on_outcome=on_outcome)

    bench.jobs.start(JOB, None, work)


def _choose(results: Results, state: ReviewState) -> CheckResult:
    st.markdown(f"**{plain(results.headline)}**")
    outcomes = {outcome.name: outcome for outcome in results.outcomes}

    def label(name: str) -> str:
        status = outcomes[name].status
        return f"{plain(name)} :{COLOURS.get(status, 'red')}-badge[{status}]"

    state.chosen = state.chosen if state.chosen in outcomes else next(iter(outcomes))
    # The browser knows a choice by its label, so other labels need another widget.
    key = f"review_model {hash(tuple(map(label, outcomes)))}"
    with st.container(height=520 if len(outcomes) > 16 else "content", border=False):
        choice = bound_option(key, outcomes, state.chosen, partial(setattr, state, "chosen"))
        st.radio("Model", format_func=label, label_visibility="collapsed", **choice)
    for path in results.stale:
        st.caption(f"Stale, as its model is gone: {plain(path.name)}")
    st.download_button(
        "Download the report",
        lambda: check_report(results),
        "check.html",
        "text/html",
        on_click="ignore",
        icon=":material/download:",
    )
    return outcomes[state.chosen]


def _outcome(results: Results, outcome: CheckResult, state: ReviewState) -> None:
    row = st.container(horizontal=True, vertical_alignment="center")
    row.markdown(f"**{plain(outcome.name)}**  \n{plain(remark(outcome))}", width="stretch")
    if others := [other.name for other in results.failures if other is not outcome]:
        following = next((name for name in others if name > outcome.name), others[0])
        row.button("Next failure", on_click=setattr, args=(state, "chosen", following))
    is_accepted = outcome.name in state.accepted
    if (outcome.proposal or is_accepted) and not settings().shared:
        pressed = row.button(
            "Accepted" if is_accepted else "Accept",
            icon=":material/check:",
            key=f"review_accept {outcome.name}",
            help="Make this result the baseline.",
            disabled=is_accepted,
        )
        if pressed and not is_accepted:
            with reporting_errors():
                state.accepted[outcome.name] = accept(outcome)
                st.rerun()
    if outcome.verification[0] == "equal":
        st.caption(plain(f"The model against its optimized form: {outcome.verification[1]}"))
    elif outcome.verification[0] == "lossy":
        st.caption(f":orange-badge[Lossy] {plain(outcome.verification[1])}")
    if lines := listed_differences(outcome, 200):
        st.code(
            "\n".join(lines), None, wrap_lines=True, height=130 if len(lines) > 5 else "content"
        )
    if outcome.diff:
        if outcome.status == "changed":
            st.caption("Before is the baseline's graph. After is the one that comes out now.")
        step = outcome.diff.step
        graph_canvas(
            step.before,
            step.after,
            key="review_canvas",
            rewrites=step.rewrites,
            height=CANVAS_HEIGHT,
        )
