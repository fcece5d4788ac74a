"""The form that turns typed text into a language model's inputs."""

from __future__ import annotations

from dataclasses import dataclass

import streamlit as st

from passlens.app.widgets import plain
from passlens.app.workbench import Workbench
from passlens.runtime.formats.tokenizer_file import TOKENIZER_NAME, TokenizerFile
from passlens.runtime.inputs.dimensions import declared_shape, dim_name
from passlens.runtime.inputs.text import PAIR_MARK, TextInputs, text_feeds
from passlens.runtime.inputs.tokenizer import Tokenizer, find_tokenizer


@dataclass
class PromptState:
    """As last applied. The widgets forget it when their popover closes."""

    text: str = ""
    batch: bool = False
    length: int | None = None


def prompt_form(bench: Workbench, inputs: TextInputs) -> None:
    state, values = bench.page(PromptState), bench.values
    shape = declared_shape(inputs.ids.type)
    pairs = f'Join a pair of texts with "{PAIR_MARK}".' if inputs.types else None
    with st.form(f"prompt {id(bench.document)}", border=False):
        text = st.text_area("Text", state.text, height=90, help=pairs and plain(pairs))
        row = st.container(horizontal=True, vertical_alignment="bottom")
        length = None
        if not isinstance(shape[-1], int):
            length = row.number_input(
                "Pad or cut to", 1, value=state.length, placeholder="its length", width=150
            )
        batch = row.checkbox("Each line is a text of its own", state.batch)
        is_sent = row.form_submit_button("Use this text", type="primary")
        upload = st.file_uploader(f"A {TOKENIZER_NAME}, if none came with the model", type="json")
    if not is_sent:
        return
    if upload:
        tokenizer = Tokenizer(TokenizerFile(upload.name, upload.getvalue()))
    else:
        with st.spinner("Looking for the tokenizer"):
            tokenizer = values.tokenizer or find_tokenizer(bench.editor.original)
    texts = [line for line in text.splitlines() if line.strip()] if batch else [text]
    dims = {dim_name(shape[-1], len(shape) - 1): length} if length else {}
    notes: list[str] = []
    feeds = text_feeds(bench.model, texts, tokenizer, dims, notes.append)
    values.give_text(bench.model, feeds, tokenizer, " ".join(notes))
    state.text, state.batch, state.length = text, batch, length
    st.rerun()
