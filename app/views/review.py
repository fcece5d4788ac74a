"""The Review page: check a folder of models against its baselines, and accept changes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import streamlit as st

from passlens.app.canvas import graph_canvas
from passlens.app.jobs import Job
from passlens.app.settings import settings
from passlens.app.state import workbench
from passlens.app.widgets import await_job, plain, reporting_errors
from passlens.runtime.errors import PasslensError
from passlens.runtime.regression.check import Checker, CheckResult, accept
from passlens.runtime.regression.suite import Results, find_suite, run_suite
from passlens.viz.reports.check import check_report
from passlens.viz.reports.check_summary import listed_differences, remark

JOB = "review"
COLOURS = {"same": "green", "recorded": "green", "missing": "orange"}


@dataclass
class ReviewState:
    folders: tuple[str, str] | None = None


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
    results = await_job(job, "Checking", stoppable=True)
    side, main = st.columns([1, 3.6], gap="medium")
    with side:
        chosen = _choose(results)
    with main:
        _outcome(results, chosen)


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
        typed = (row.text_input(label, text) for label, text in zip(labels, last, strict=True))
        given = [text.strip().strip('"') for text in typed]
    pressed = row.form_submit_button("Check", type="primary", icon=":material/fact_check:")
    if pressed or (preset.models and preset.baselines and not state.folders):
        with reporting_errors():
            _start(*given)
    return True


def _start(models: str, baselines: str) -> None:
    if not models or not baselines:
        raise PasslensError("Give both folders. The one for baselines need not exist yet.")
    bench = workbench()
    suite, checker = find_suite([models], Path(baselines).expanduser()), Checker(rules=bench.rules)

    def work(job: Job[Results]) -> Results:
        names = []

        def on_outcome(outcome: CheckResult) -> None:
            job.stop_if_cancelled()
            names.append(outcome.name)
            job.report(len(names) / len(suite.cases), f"{len(names)} of {len(suite.cases)}")

        return run_suite(suite, checker, on_outcome=on_outcome)

    bench.page(ReviewState).folders = models, baselines
    bench.jobs.start(JOB, None, work)


def _choose(results: Results) -> CheckResult:
    st.markdown(f"**{plain(results.headline)}**")
    # Failures come first, so accepting one moves on to the next.
    outcomes = sorted(results.outcomes, key=lambda outcome: outcome.passed)
    labels = [
        f"{plain(outcome.name)} :{COLOURS.get(outcome.status, 'red')}-badge[{outcome.status}]"
        for outcome in outcomes
    ]
    with st.container(height=520 if len(outcomes) > 16 else "content", border=False):
        label = st.radio("Model", labels, label_visibility="collapsed")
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
    return outcomes[labels.index(label)]


def _outcome(results: Results, outcome: CheckResult) -> None:
    row = st.container(horizontal=True, vertical_alignment="center")
    row.markdown(f"**{plain(outcome.name)}**  \n{plain(remark(outcome))}", width="stretch")
    if outcome.proposal and not settings().shared:
        accepted = row.button(
            "Accept",
            icon=":material/check:",
            key=f"review_accept {outcome.name}",
            help="Make this result the baseline.",
        )
        if accepted:
            outcomes = [accept(other) if other is outcome else other for other in results.outcomes]
            workbench().jobs.start(JOB, None, lambda job: replace(results, outcomes=outcomes))
            st.rerun()
    if outcome.verification[0] == "equal":
        st.caption(plain(f"The model against its optimized form: {outcome.verification[1]}"))
    if lines := listed_differences(outcome, 200):
        st.code(
            "\n".join(lines), None, wrap_lines=True, height=130 if len(lines) > 5 else "content"
        )
    if outcome.diff:
        if outcome.status == "changed":
            st.caption("Before is the baseline's graph. After is the one that comes out now.")
        step = outcome.diff.step
        graph_canvas(
            step.before, step.after, key="review_canvas", rewrites=step.rewrites, height=540
        )
