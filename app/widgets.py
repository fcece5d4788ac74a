"""Widgets that several pages use: escaped text, errors, progress and charts."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import streamlit as st

from passlens.app.jobs import Job
from passlens.app.state import workbench
from passlens.runtime.errors import PasslensError

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

T = TypeVar("T")

WORD_JOINER = "\u2060"


def plain(text: object) -> str:
    """`text` escaped for the labels, captions and alerts that Streamlit reads as Markdown."""
    flat = " ".join(str(text).split())
    # Links, emoji and icons are found after escapes are read, so an invisible mark breaks them up.
    flat = re.sub(r"(:(?=\S)|@|(?<=www)\.)", WORD_JOINER + r"\1", flat, flags=re.IGNORECASE)
    flat = re.sub(r":(?=\S)", ":" + WORD_JOINER, flat)
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", flat)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Show bad input as a message where it happened, and carry on with the page."""
    try:
        yield
    except PasslensError as error:
        st.error(plain(error), icon=":material/error:")
    except MemoryError:
        st.error("There is not enough memory for this.", icon=":material/error:")


def await_job(job: Job[T], label: str, stoppable: bool = False) -> T:
    """Show progress until the job ends, and return its result. A click elsewhere still works."""
    if not job.wait(0.2):
        place = st.empty()
        with place.container(horizontal=True, vertical_alignment="center"):
            bar = st.progress(0.0, plain(label))
            if stoppable:
                st.button(
                    "Stop", icon=":material/stop:", key=f"stop {label}", on_click=job.cancel.set
                )
        while not job.wait(0.2):
            text = f"{label}: {job.text}" if job.text else label
            bar.progress(min(max(job.fraction or 0.0, 0.0), 1.0), plain(text))
        place.empty()
    return job.result()


@st.fragment(run_every=0.4)
def watch_job(job: Job[Any], label: str, *, stoppable: bool = False, brief: bool = False) -> None:
    """Unlike `await_job` it returns at once, so canvases go on working. The page reruns at the end.

    A `brief` one is a line of text with no bar.
    """
    if job.done or job.cancel.is_set():
        st.rerun()
    text, fraction = plain(job.text or label), min(max(job.fraction or 0.0, 0.0), 1.0)
    if brief:
        st.markdown(
            f":gray-badge[{plain(label)}] :gray[{text}{f' ({fraction:.0%})' * (fraction > 0)}]"
        )
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        st.progress(fraction, text)
        if stoppable:
            st.button("Stop", icon=":material/stop:", key=f"stop {label}", on_click=job.cancel.set)


def job_result(job: Job[T], label: str) -> T | None:
    """Wait, with a Stop button. If there is no result, say why and return None."""
    try:
        return await_job(job, label, stoppable=True)
    except PasslensError as error:
        if job.cancel.is_set():
            st.info("Stopped.", icon=":material/stop_circle:")
        else:
            st.error(plain(error), icon=":material/error:")
        return None


def computed(name: str, key: object, work: Callable[[Job[T]], T], label: str) -> T | None:
    """The result of `work`, which starts by itself whenever `key` is a new one."""
    jobs = workbench().jobs
    result = job_result(job := jobs.get(name, key, work), label)
    if result is None and job.cancel.is_set():
        st.button("Start again", key=f"again {name}", on_click=jobs.forget, args=(name,))
    return result


def chart(figure: Figure, key: str) -> None:
    st.plotly_chart(figure, config={"displayModeBar": False}, key=key)


def columns_of(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, list[Any]]:
    """Rows in the form that `st.dataframe` takes."""
    return {name: [row[at] for row in rows] for at, name in enumerate(header)}
