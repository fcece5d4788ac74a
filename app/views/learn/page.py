"""The lessons. All that is on show is in the address, so the address is the link to it."""

from __future__ import annotations

from dataclasses import replace

import streamlit as st

from passlens.app.document import sample_document
from passlens.app.quantizing import QuantizeState
from passlens.app.state import go_to, workbench
from passlens.app.views.learn.link import change_link, link_toggle
from passlens.app.views.learn.stepper import stepper
from passlens.app.widgets import plain
from passlens.runtime.errors import unknown_name
from passlens.viz.lessons.catalog import Experiment, Lesson, lessons
from passlens.viz.lessons.tour import Tour, tour_of

READING_CSS = """
.st-key-lesson_text { max-height: calc(100vh - 128px); overflow-y: auto; padding-right: .75rem; }
.st-key-lesson_text > div { flex-shrink: 0; }
.st-key-lesson_reason { background: #8881; border-radius: .45rem; padding: .4rem .9rem; }
.st-key-lesson_prose :is(ul, ol) { padding-left: .3rem; }
.st-key-lesson_prose :is(p, li) { font-size: 1.05rem; line-height: 1.55; }
"""
PRESENTING_CSS = """
[data-testid="stHeader"] { display: none; }
[data-testid="stMainBlockContainer"] { padding-top: 1rem; }
.st-key-lesson_text { max-height: calc(100vh - 100px); }
.st-key-lesson_text h2 { font-size: 2.1rem; }
.st-key-lesson_text :is(p, li), .st-key-lesson_reason p { font-size: 1.4rem; line-height: 1.4; }
"""


def show() -> None:
    known, link = lessons(), st.query_params
    if (name := link.get("lesson", next(iter(known)))) not in known:
        st.warning(plain(unknown_name("lesson", name[:80], known)), icon=":material/link_off:")
        name = next(iter(known))
    if link.get("lesson") != name:
        link["lesson"] = name
    lesson, presenting = known[name], "present" in link
    experiment = lesson.experiment(link.get("try"))
    with st.spinner("Optimizing"):
        tour = tour_of(lesson, experiment)
    _report_unknown(lesson, tour)
    st.html(f"<style>{READING_CSS}{PRESENTING_CSS * presenting}</style>")

    text, picture = st.columns([4, 7] if presenting else [3, 7], gap="medium")
    with text:
        if not presenting:
            _choose_lesson(lesson)
        with st.container(key="lesson_text"):
            st.header(lesson.title, anchor=False)
            with st.container(key="lesson_prose"):
                st.markdown(tour.text)
            if not presenting:
                _experiments(lesson, experiment, tour)
                _open_elsewhere(lesson, tour)
            elif experiment and not tour.unavailable:
                st.info(f"**{experiment.title}.** {tour.fill(experiment.explanation)}")
        if presenting:
            with st.container(horizontal=True, vertical_alignment="center"):
                _next_lesson(lesson)
                st.caption(f"{lesson.number} of {len(known)}")
    with picture:
        stepper(lesson, tour, presenting)


def _report_unknown(lesson: Lesson, tour: Tour) -> None:
    link, place = st.query_params, st.empty()
    known = {
        "try": ("experiment", [experiment.name for experiment in lesson.experiments]),
        "rewrite": ("rewrite", ["all", *(stop.name for stop in tour.stops)]),
    }
    for field, (kind, names) in known.items():
        if field in link and link[field] not in names:
            message = plain(unknown_name(kind, link[field][:80], names))
            place.warning(message, icon=":material/link_off:")


def _choose_lesson(lesson: Lesson) -> None:
    known = lessons()
    names = list(known)

    with st.container(horizontal=True, vertical_alignment="center", gap="small"):
        st.session_state["lesson"] = lesson.name
        st.selectbox(
            "Lesson",
            names,
            format_func=lambda name: f"{known[name].number}. {known[name].title}",
            key="lesson",
            on_change=lambda: _open_lesson(st.session_state["lesson"]),
            label_visibility="collapsed",
        )
        _next_lesson(lesson)


def _next_lesson(lesson: Lesson) -> None:
    names = list(lessons())
    following = names[(names.index(lesson.name) + 1) % len(names)]
    st.button(
        "Next lesson", on_click=_open_lesson, args=(following,), disabled=lesson.name == names[-1]
    )


def _open_lesson(name: str) -> None:
    change_link({"lesson": name, "try": None, "rewrite": None})


def _experiments(lesson: Lesson, current: Experiment | None, tour: Tour) -> None:
    with st.container(border=True, key="lesson_experiments"):
        st.markdown("**Try it**")
        for experiment in lesson.experiments:
            link_toggle(experiment.title, "try", experiment.name, also={"rewrite": "all"})
        if current and not tour.unavailable:
            st.markdown(tour.fill(current.explanation))
            usual = tour_of(lesson, None).fired
            is_comparable = current.variant.optimizer == lesson.variant.optimizer
            for rule in usual | tour.fired if is_comparable else ():
                if (now := tour.fired[rule]) != usual[rule]:
                    st.caption(f"Rewrites by `{rule}`: **{now}**, instead of {usual[rule]}.")


def _open_elsewhere(lesson: Lesson, tour: Tour) -> None:
    if (
        lesson.rules or tour.unavailable
    ):  # The other pages run only the built-in rules and the user's own.
        return
    with st.container(horizontal=True, vertical_alignment="center", gap="small"):
        st.caption("Take this model to", width="content")
        for page in ("explore", "edit", "quantize" if tour.quantization else "run"):
            if st.button(page.capitalize(), key=f"lesson_to_{page}", type="tertiary"):
                bench, variant = workbench(), tour.variant
                bench.open(sample_document(lesson.model.stem))
                bench.editor.replay(variant.recipe)
                if lossy := tour.quantization:
                    state = bench.page(QuantizeState)
                    state.to, state.activations = lossy.to, lossy.activations
                    layers = tour.trace.quantization.layers if tour.trace.quantization else ()
                    state.keep = tuple(layer.name for layer in layers if not layer.quantized)
                bench.pipeline = replace(
                    bench.pipeline,
                    level=variant.level,
                    passes=variant.passes,
                    optimizers=(variant.optimizer,),
                )
                go_to(page)
