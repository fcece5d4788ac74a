"""Steps through a lesson's rewrites, with their reasons and their rules."""

from __future__ import annotations

import time

import streamlit as st

from passlens.app.canvas import graph_canvas
from passlens.app.state import workbench
from passlens.app.views.learn.link import change_link, learn_state, link_toggle
from passlens.app.widgets import chart, job_result, plain
from passlens.runtime.passes.external.catalog import OURS
from passlens.viz.lessons.catalog import Lesson
from passlens.viz.lessons.tour import Stop, Tour
from passlens.viz.quantization import figures_of

PAUSE_SECONDS = 3.0
PANEL_HEIGHT = 280
VERDICTS = {
    "equal": ":green-badge[:material/check: Same outputs]",
    "different": ":red-badge[:material/close: Different outputs]",
    "lossy": ":orange-badge[Lossy]",
    "not checked": ":gray-badge[Not checked]",
}


def stepper(lesson: Lesson, tour: Tour, presenting: bool) -> None:
    at = tour.position(st.query_params.get("rewrite"))
    stop = tour.stops[at]
    with st.container(horizontal=True, vertical_alignment="center", gap="small"):
        _buttons(tour, at, presenting)
        st.space("stretch")
        if presenting:
            st.button("Leave", type="tertiary", on_click=change_link, args=({"present": None},))
        else:
            link_toggle("Inspector", "inspector")
            link_toggle("Rule source", "source")
            st.button(
                "Present",
                icon=":material/slideshow:",
                on_click=change_link,
                args=({"present": "1"},),
            )
    with st.container(
        key="lesson_reason",
        height=112 if presenting else 84,
        border=False,
        gap=None,
        vertical_alignment="center",
    ):
        _explain(tour, at)

    source = "source" in st.query_params
    measured = lesson.latency and workbench().jobs.find("lesson", tour) is not None
    taken = 204 if presenting else 222
    taken += PANEL_HEIGHT + 16 if source or measured else 52 * lesson.latency
    taken += (140 if stop.layer else 96) * bool(stop.lossy and not source)
    least = 200 if measured and not source else 300  # The histogram is the subject, and must fit.
    _canvas(tour, stop, f"max(calc(100vh - {taken}px), {least}px)", presenting)
    if source:
        _source(tour, at)
    elif lesson.latency:
        _latency(tour)
    elif stop.lossy:
        _lossy(stop, tour)
    if learn_state().next_due:
        _play(tour, at)


def _buttons(tour: Tour, at: int, presenting: bool) -> None:
    last = len(tour.stops) - 1
    for label, key, to in (("Back", "Left", at - 1), ("Forward", "Right", at + 1)):
        st.button(
            label,
            shortcut=key,
            type="tertiary" if presenting else "primary" if to > at else "secondary",
            disabled=not 0 <= to <= last,
            on_click=_go,
            args=(tour, to),
        )
    if learn_state().next_due:
        st.button(
            "Pause",
            icon=":material/pause:",
            type="tertiary" if presenting else "secondary",
            on_click=setattr,
            args=(learn_state(), "next_due", None),
        )
    else:
        st.button(
            "Play",
            icon=":material/play_arrow:",
            type="tertiary" if presenting else "secondary",
            disabled=not last,
            on_click=_go,
            args=(tour, at % max(last, 1) + 1, True),
        )
    stop = tour.stops[at]
    place = (
        f"Rewrite {at} of {tour.fired.total()}" if stop.rewrite else "Result" if at else "Original"
    )
    verdict = VERDICTS[stop.verification.status] if stop.verification is not None else ""
    st.markdown(f"&nbsp; **{place}** &nbsp; {verdict}", width="content")


def _go(tour: Tour, to: int, playing: bool = False) -> None:
    change_link({"rewrite": tour.stops[to].name if to else None})
    if playing and to < len(tour.stops) - 1:
        learn_state().next_due = time.monotonic() + PAUSE_SECONDS


@st.fragment(run_every=PAUSE_SECONDS / 6)
def _play(tour: Tour, at: int) -> None:
    if time.monotonic() >= (learn_state().next_due or float("inf")):
        _go(tour, min(at + 1, len(tour.stops) - 1), playing=True)
        st.rerun()


def _explain(tour: Tour, at: int) -> None:
    stop, count = tour.stops[at], tour.fired.total()
    if tour.unavailable:
        st.warning(
            f"Only the original can be shown. {plain(tour.unavailable)}",
            icon=":material/extension_off:",
        )
    elif stop.rewrite and stop.step:
        rule = f"`{stop.rewrite.rule}`" + f", round {stop.step.round}" * (
            stop.step.label != stop.step.name
        )
        st.markdown(f"{rule}: {plain(stop.rewrite.reason)}")
    elif stop.after:
        st.markdown(tour.fill("{rewrites:rewrite} took {before.nodes} nodes to {after.nodes}."))
    else:
        st.markdown("Step forward to see the first rewrite." if count else "No rule fires.")
    if (verdict := stop.verification) is not None and verdict.status not in ("equal", "lossy"):
        st.markdown(f":red[{plain(verdict.reason)}]")
    if at == len(tour.stops) - 1:
        for miss in tour.near_misses:
            st.markdown(f":orange-badge[Refused] `{miss.rule}`: {plain(miss.reason)}")


def _canvas(tour: Tour, stop: Stop, height: str, presenting: bool) -> None:
    """A node in the address is selected when the page opens. After that the visitor selects."""
    linked = st.query_params.get("node")
    shown, focus, written = learn_state().selection
    if shown is not stop or linked != written:
        focus = stop.node_id(linked)
        if linked and focus is None:
            st.toast(plain(f'There is no node "{linked[:80]}" here.'), icon=":material/link_off:")
    inspector = "inspector" in st.query_params
    selection = graph_canvas(
        stop.before,
        stop.after,
        key=f"lesson_canvas_{inspector}_{presenting}",
        heat=tour.heat(stop),
        mentioned=tour.mentioned(stop),
        focus=focus,
        height=height,
        inspector=inspector,
        overlay=presenting,  # One picture can be twice as wide as two.
    )
    label = selection.node.label if selection and (shown is stop or focus is not None) else None
    learn_state().selection = (stop, focus, label)
    if label != linked:
        change_link({"node": label})


def _source(tour: Tour, at: int) -> None:
    if rule := tour.rule_at(at):
        st.code(rule.source, "python", height=PANEL_HEIGHT)
    elif tour.stops[at].lossy:
        st.caption("This is no rule: the quantizer chose the scales from samples.")
    elif tour.variant.optimizer != OURS:
        st.caption(f"These rules are part of {tour.variant.optimizer}, and not of passlens.")
    else:
        st.caption("No rule matches anything in this model.")


def _lossy(stop: Stop, tour: Tour) -> None:
    """The values of the layer that the stop quantizes, or at the end the figures of the whole."""
    from passlens.app.views.forms.layers import (  # Plotly again.
        FIGURES_CSS,
        histograms,
        show_figures,
    )

    if layer := stop.layer:
        histograms(layer, st.columns(2, gap="large"))
    elif record := tour.trace.quantization:
        with st.container(horizontal=True, gap="medium", key="figures"):
            show_figures(figures_of(record))
        st.html(f"<style>{FIGURES_CSS}</style>")


def _latency(tour: Tour) -> None:
    from passlens.runtime.timing.table import kernels_line
    from passlens.viz.charts.latency import latency_histogram  # Plotly is slow to import.

    def start() -> None:  # As a callback it comes before the canvas, which then makes room.
        workbench().jobs.start("lesson", tour, lambda job: tour.measure(job.cancel, job.report))

    side, picture = st.columns([1, 4])
    side.button("Measure", icon=":material/timer:", type="primary", on_click=start)
    with picture:
        job = workbench().jobs.find("lesson", tour)
        if job is None or (result := job_result(job, "Measuring")) is None:
            return
        figure = latency_histogram(result.timings).update_layout(height=PANEL_HEIGHT)
        chart(figure, "lesson_chart")
    (gain,) = result.speedups
    side.subheader(gain.verdict, anchor=False)
    side.caption(f"Interval: {gain.interval}")
    side.caption(plain(kernels_line(result.timings)))
