"""Choosing a model: by upload, from the samples or by path."""

from __future__ import annotations

import streamlit as st

from passlens.app.document import Document, new_document, sample_document
from passlens.app.jobs import Job
from passlens.app.settings import settings
from passlens.app.streamlit_internals import release_uploads
from passlens.app.widgets import await_job, plain, reporting_errors
from passlens.app.workbench import Workbench
from passlens.runtime.editing.editor import Editor
from passlens.runtime.errors import PasslensError
from passlens.runtime.formats.archive import is_model_name
from passlens.runtime.formats.reading import load, load_files, source_name
from passlens.runtime.formats.tokenizer_file import TOKENIZER_NAME
from passlens.runtime.graph.statistics import stored_tensors
from passlens.sample_models import SAMPLES
from passlens.viz.labels import clip


def model_menu(bench: Workbench, key: str) -> None:
    """The open model's name, as a button that opens another."""
    label = plain(clip(bench.name, 28))
    menu = st.popover(label, icon=":material/folder_open:", key="model_menu", on_change="rerun")
    if menu.open:
        with menu, st.container(width=420):
            if chosen := model_picker(key):
                bench.open(chosen)
                del st.session_state["model_menu"]
                st.rerun()


def model_picker(key: str) -> Document | None:
    """The model, in the one run in which it is chosen."""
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


def _upload(key: str) -> Document | None:
    """Files that are chosen together arrive one by one, so all stay until a model is open."""
    count, refusals = st.session_state.setdefault(f"{key}_uploads", (0, {}))
    files = st.file_uploader(
        "A model, with any data files and its tokenizer.json, or a zip of them",
        accept_multiple_files=True,
        key=f"{key}_upload_{count}",
    )
    if not files:
        return None
    usable = [file for file in files if file.file_id not in refusals]
    if not usable:
        raise PasslensError(refusals[files[-1].file_id])
    if [file.name for file in usable] == [TOKENIZER_NAME]:
        st.info("Add the model that this tokenizer belongs to.")
        return None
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
    release_uploads(files)
    return Document(name, Editor(model), is_upload=True)


def _sample(key: str) -> Document | None:
    name = st.selectbox("Sample", list(SAMPLES), key=f"{key}_sample")
    st.caption(plain(SAMPLES[name].description))
    if st.button("Open", key=f"{key}_open_sample", type="primary"):
        return sample_document(name)
    return None


def _path(key: str) -> Document | None:
    with st.form(f"{key}_path_form", border=False):
        path = st.text_input("A path, or a file's address on Hugging Face", key=f"{key}_path")
        if not st.form_submit_button("Open", type="primary") or settings().shared:
            return None
    source = path.strip().strip('"')  # File managers copy paths in quotes.
    model = await_job(Job(lambda job: load(source, on_progress=job.report)), "Opening")
    return new_document(model, source_name(source))
