"""Finds the current visitor's workbench."""

from __future__ import annotations

from pathlib import PurePath

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from passlens.app.settings import settings
from passlens.app.visitors import COOKIE, VISITORS
from passlens.app.workbench import Document, Workbench, new_document, sample_document

FIRST_SAMPLE = "digits_cnn"


def workbench() -> Workbench:
    token, context = st.context.cookies.get(COOKIE), get_script_run_ctx()
    if not isinstance(token, str) or context is None:  # No cookies: the work lasts until a reload.
        if "workbench" not in st.session_state:
            st.session_state["workbench"] = _new_workbench()
        bench: Workbench = st.session_state["workbench"]
        return bench
    visitor = VISITORS.get(token)
    visitor.sessions.add(context.session_id)
    if visitor.workbench is None:
        visitor.workbench = _new_workbench()
    return visitor.workbench


def go_to(page: str) -> None:
    """Switch to the page whose module under `views` is called `page`."""
    st.switch_page(st.session_state["pages"][page])


def first_document() -> Document:
    """What a new visitor finds open."""
    chosen = settings()
    if chosen.model is None:
        return sample_document(FIRST_SAMPLE)
    return new_document(chosen.model, PurePath(chosen.source).name)


def _new_workbench() -> Workbench:
    return Workbench(first_document(), settings().level, settings().rules)
