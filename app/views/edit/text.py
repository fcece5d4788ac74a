"""The Edit page's text editor."""

from __future__ import annotations

import streamlit as st

from passlens.app.state import workbench
from passlens.app.views.edit.actions import edit_state, editing, form_key, shown_model
from passlens.app.widgets import plain
from passlens.runtime.editing.text import editable_text, excerpt
from passlens.runtime.errors import ModelError, PasslensError
from passlens.runtime.formats.text import TextError


def panel() -> None:
    """Unlike the forms, it keeps what was typed while the visitor looks elsewhere."""
    model, drafts, key = shown_model(), workbench().document.drafts, form_key("text")
    try:
        shown = editable_text(model)
    except ModelError as error:
        st.info(plain(error), icon=":material/info:")
        return
    text = drafts[model] = st.session_state.setdefault(key, drafts.get(model, shown))
    # Leaving the text clears a refusal. The buttons go above it, so that they do not then move.
    with edit_state().messages.container(horizontal=True, vertical_alignment="center"):
        kept = "A large weight is not spelled out: `kept` names the one whose values it has."
        st.caption(kept if '["kept":' in shown else "", width="stretch")
        st.button(
            "Revert", disabled=text == shown, on_click=st.session_state.update, args=({key: shown},)
        )
        applied = st.button("Apply", type="primary")
    with st.container(key="edit_source"):
        st.text_area("ONNX text", key=key, height=600, label_visibility="collapsed")
    if not applied:
        return

    def refused(error: PasslensError) -> None:
        drafts[model] = text
        _point_at(error, text)

    with editing(on_error=refused) as editor:
        del drafts[model]  # Undo then shows the old text, and not this one.
        if text != shown:
            editor.set_text(text)


def _point_at(error: PasslensError, text: str) -> None:
    if isinstance(error, TextError) and error.line:
        st.code(excerpt(text, error.line), language=None)
