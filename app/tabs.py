"""Joins each Streamlit session to the state of its browser tab."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import streamlit as st

from passlens.app.document import Document, new_document, new_id, sample_document
from passlens.app.settings import settings
from passlens.app.state import session, workbench
from passlens.app.streamlit_internals import current_session
from passlens.app.visitors import COOKIE, VISITORS, Tab, Visitor
from passlens.app.widgets import reporting_errors
from passlens.app.workbench import Workbench
from passlens.runtime.formats.reading import source_name

FIRST_SAMPLE = "digits_cnn"

_script = st.components.v2.component(
    "passlens_tab", js=(Path(__file__).parent / "static" / "tab.js").read_text("utf-8")
)


def first_document() -> Document:
    """What a new visitor finds open."""
    chosen = settings()
    if chosen.model is None:
        return sample_document(FIRST_SAMPLE)
    return new_document(chosen.model, source_name(chosen.source))


def enter_tab() -> Workbench:
    """Ends the script's run if the browser must first be asked which tab this is.

    Only the tab's own storage can tell it from the others, which share its cookies.
    """
    session_id, token = current_session(), st.context.cookies.get(COOKIE)
    visitor = VISITORS.get(token) if isinstance(token, str) else Visitor()
    key, place = f"tab {session_id}", st.container(key="tab_script")
    messages = st.empty()
    if "workbench" in st.session_state:
        visitor.latest = workbench()
    else:
        said = (st.session_state.get(key) or {}).get("stored")
        # A first visit does not wait for the answer: there is nothing that it could come back to.
        if said is None and (visitor.tabs or visitor.shelf.records()):
            with place:
                _mount(key, "")
            st.stop()
        tab_id, _, document_id = str(said or "").partition(" ")
        with messages:
            tab_id = _find_or_make_tab(visitor, tab_id, document_id)
        visitor.tabs[tab_id].sessions.append(session_id)
        session().tab_id, session().link = tab_id, st.query_params.to_dict()
        st.session_state["workbench"] = visitor.tabs[tab_id].workbench
    (bench := workbench()).keep()
    with place:
        if query := _mount(key, f"{session().tab_id} {bench.document.id}").get("link"):
            session().link = dict(parse_qsl(str(query), keep_blank_values=True))
    return bench


def _find_or_make_tab(visitor: Visitor, tab_id: str, document_id: str) -> str:
    known = visitor.tabs.get(tab_id)
    if known and not known.is_open:  # A reload. If it is open, the browser has duplicated it.
        visitor.latest = known.workbench
        return tab_id
    if source := known.workbench if known else visitor.latest:
        bench = source.copy()
    else:
        bench = Workbench(first_document(), settings().pipeline, visitor.shelf)
    if not known and document_id in visitor.shelf.records():  # The tab has outlived its server.
        with reporting_errors(), st.spinner("Opening your work again"):
            bench.open(visitor.shelf.open(document_id))
    else:
        visitor.latest = bench
    visitor.tabs[tab_id := new_id()] = Tab(bench)
    return tab_id


def _mount(key: str, stored: str) -> Mapping[str, Any]:
    """As bytes: for any other data Streamlit imports pandas, and the first picture would wait."""
    return _script(key=key, data=stored.encode(), on_stored_change=_ignore, on_link_change=_ignore)


def _ignore() -> None:
    """Streamlit passes on only the state that has a callback."""
