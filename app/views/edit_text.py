"""The Edit page's text editor."""

from __future__ import annotations

import streamlit as st

from passlens.app.views.edit_actions import editing, form_key, shown_model
from passlens.app.widgets import plain
from passlens.runtime.editing.text import editable_text, excerpt
from passlens.runtime.graph.errors import ModelError, PasslensError
from passlens.runtime.graph.files.text import TextError


def panel() -> None:
    try:
        shown = editable_text(shown_model())
    except ModelError as error:
        st.info(plain(error), icon=":material/info:")
        return
    with st.container(key="edit_source"), st.form(form_key("text"), border=False):
        text = st.text_area("ONNX text", shown, height=520, label_visibility="collapsed")
        if '["kept":' in shown:
            st.caption(
                "A large weight is not spelled out: `kept` names the one whose values it has."
            )
        submitted = st.form_submit_button("Apply", type="primary")
    if not submitted:
        return
    with editing(on_error=lambda error: _point_at(error, text)) as editor:
        if text != shown:
            editor.set_text(text)


def _point_at(error: PasslensError, text: str) -> None:
    if isinstance(error, TextError) and error.line:
        st.code(excerpt(text, error.line), language=None)
