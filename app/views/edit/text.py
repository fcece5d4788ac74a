"""The Edit page's text editor."""

from __future__ import annotations

import base64

import streamlit as st

from passlens.app.state import bound, workbench
from passlens.app.views.edit.actions import edit_state, editing, form_key, show_refusal, shown_model
from passlens.app.widgets import plain
from passlens.runtime.editing.text import editable_text, excerpt
from passlens.runtime.errors import ModelError, PasslensError, TextError

LINE_PIXELS, TOP_PIXELS, GUTTER_PIXELS = 18, 8, 44
SPARE_LINES = 500
"""Numbers for the lines that are added before the server next sees the text."""


def panel() -> None:
    """Unlike the forms, it keeps what was typed while the visitor looks elsewhere."""
    model, drafts, key = shown_model(), workbench().document.drafts, form_key("text")
    try:
        shown = editable_text(model)
    except ModelError as error:
        st.info(plain(error), icon=":material/info:")
        return
    text, state = drafts.get(model, shown), edit_state()

    def store(typed: str) -> None:
        drafts[model] = typed
        if typed == shown:
            del drafts[model]
            state.text_refusal = None

    with state.messages.container(horizontal=True, vertical_alignment="center"):
        kept = "A large weight is not spelled out: `kept` names the one whose values it has."
        st.caption(kept if '["kept":' in shown else "", width="stretch")
        st.button("Revert", disabled=text == shown, on_click=store, args=(shown,))
        applied = st.button("Apply", type="primary")
    with st.container(key="edit_source"):
        st.text_area(
            "ONNX text", height=600, label_visibility="collapsed", **bound(key, text, store)
        )
    st.html(_line_numbers(text.count("\n") + SPARE_LINES))

    def refused(error: PasslensError) -> None:
        store(text)
        lines = excerpt(text, error.line) if isinstance(error, TextError) and error.line else ""
        state.text_refusal = model, str(error), lines

    if applied:
        with editing(on_error=refused) as editor:
            store(shown)  # Undo then shows the old text, and not this one.
            if text != shown:
                editor.set_text(text)
    # It stays while the text is being mended, although each pause in the typing reruns the page.
    if state.text_refusal and state.text_refusal[0] is model:
        _, reason, lines = state.text_refusal
        with state.messages:
            show_refusal(reason)
            if lines:
                st.code(lines, language=None)


def _line_numbers(count: int) -> str:
    """A text area has no gutter. This is a background picture that scrolls with its text."""
    numbers = "".join(
        f'<text x="{GUTTER_PIXELS - 10}" y="{at * LINE_PIXELS - 5}">{at}</text>'
        for at in range(1, count + 1)
    )
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{GUTTER_PIXELS}" '
        f'height="{count * LINE_PIXELS}" font-family="monospace" font-size="11" fill="#8890a0" '
        f'text-anchor="end">{numbers}</svg>'
    )
    return f"""<style>.st-key-edit_source textarea {{
        font: 12px/{LINE_PIXELS}px monospace; white-space: pre;
        padding: {TOP_PIXELS}px 8px {TOP_PIXELS}px {GUTTER_PIXELS}px;
        background: url(data:image/svg+xml;base64,{base64.b64encode(picture.encode()).decode()})
            0 {TOP_PIXELS}px no-repeat local;
    }}</style>"""
