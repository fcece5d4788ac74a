"""Small pieces that several pages use."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx
from streamlit.runtime.uploaded_file_manager import UploadedFile

from passlens.app.jobs import Job
from passlens.app.settings import settings
from passlens.runtime.graph.errors import PasslensError
from passlens.runtime.graph.files.archive import is_model_name
from passlens.runtime.graph.files.reading import load, load_files
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import stored_tensors
from passlens.sample_models import SAMPLES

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


def chart(figure: Figure, key: str) -> None:
    st.plotly_chart(figure, config={"displayModeBar": False}, key=key)


def columns_of(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, list[Any]]:
    """Rows in the form that `st.dataframe` takes."""
    return {name: [row[at] for row in rows] for at, name in enumerate(header)}


def model_picker(key: str) -> tuple[Model, str] | None:
    """Choose a model by upload, from the samples or by path.

    Returns the model and its name in the one run in which the user chose it. A sample's name is
    `sample:NAME`.
    """
    ways = ["Upload", "Sample"] + ([] if settings().shared else ["Path"])
    way = st.segmented_control(
        "Source",
        ways,
        default="Upload",
        required=True,
        key=f"{key}_way",
        label_visibility="collapsed",
    )
    with reporting_errors():
        if way == "Upload":
            return _upload(key)
        return _sample(key) if way == "Sample" else _path(key)
    return None


def _upload(key: str) -> tuple[Model, str] | None:
    """Files that are chosen together arrive one by one, so all stay until a model is open."""
    count, refusals = st.session_state.setdefault(f"{key}_uploads", (0, {}))
    files = st.file_uploader(
        "A model, with its data files if it has any, or a zip of them",
        accept_multiple_files=True,
        key=f"{key}_upload_{count}",
    )
    if not files:
        return None
    usable = [file for file in files if file.file_id not in refusals]
    if not usable:
        raise PasslensError(refusals[files[-1].file_id])
    try:
        with st.spinner("Opening"):
            model, name = load_files({file.name: file.getvalue() for file in usable})
    except PasslensError as error:  # A refused model must not stand in the way of the next.
        refusals.update({file.file_id: str(error) for file in usable if is_model_name(file.name)})
        raise
    if missing := next((t.unavailable for t in stored_tensors(model) if t.unavailable), ""):
        st.info(plain(f"{missing} If it is still uploading, the model opens when it is here."))
        if not st.button("Open without its weights", key=f"{key}_without_weights"):
            return None
    st.session_state[f"{key}_uploads"] = (count + 1, {})  # An empty uploader takes over.
    _release(files)
    return model, name


def _release(files: Sequence[UploadedFile]) -> None:
    """Streamlit would hold a second copy of the weights until the session ends."""
    if context := get_script_run_ctx():
        for file in files:
            context.uploaded_file_mgr.remove_file(context.session_id, file.file_id)  # type: ignore[attr-defined]


def _sample(key: str) -> tuple[Model, str] | None:
    name = st.selectbox("Sample", list(SAMPLES), key=f"{key}_sample")
    st.caption(plain(SAMPLES[name].description))
    if st.button("Open", key=f"{key}_open_sample", type="primary"):
        return load(SAMPLES[name].path), f"sample:{name}"
    return None


def _path(key: str) -> tuple[Model, str] | None:
    with st.form(f"{key}_path_form", border=False):
        path = st.text_input("A path, or hf://owner/repo/file.onnx", key=f"{key}_path")
        if not st.form_submit_button("Open", type="primary") or settings().shared:
            return None
    source = path.strip().strip('"')  # File managers copy paths in quotes.
    model = await_job(Job(lambda job: load(source, on_progress=job.report)), "Opening")
    return model, re.split(r"[/\\]", source)[-1]
