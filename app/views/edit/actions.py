"""The Edit page's state, and the way in which its panels make an edit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import streamlit as st

from passlens.app.state import workbench
from passlens.app.streamlit_internals import Container
from passlens.app.widgets import plain
from passlens.runtime.editing.editor import Editor
from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Model


@dataclass
class EditState:
    section: str = "Node"
    node: int | None = None
    """The id of the node that the forms are for."""
    clicked: int | None = None
    """The id of the node that is selected on the canvas."""
    view: str = "Last edit"
    positions: dict[str, int] = field(default_factory=dict)
    """Of the chosen "Input" and "Output": a position survives a renaming."""
    weight: tuple[int | None, str] = (None, "")
    """The chosen weight's name, after the node for which it was chosen."""
    text_refusal: tuple[Model, str, str] | None = None
    """The model whose text was refused, why, and the lines at fault."""
    replays: int = 0
    tried_recipe: str = ""
    messages: Container = field(init=False)


def edit_state() -> EditState:
    return workbench().page(EditState)


def shown_model() -> Model:
    """The model with its staged edits, which only this page sees."""
    editor = workbench().editor
    return editor.staged[-1].after if editor.staged else editor.model


def form_key(*parts: object) -> str:
    """A widget key that changes with the model, so that no form shows what was typed before."""
    return " ".join(map(str, ("edit", id(shown_model()), *parts)))


def show_refusal(error: object) -> None:
    st.error(f"**Refused.** {plain(error)}", icon=":material/block:")


@contextmanager
def editing(on_error: Callable[[PasslensError], None] = show_refusal) -> Iterator[Editor]:
    """The edits in the block make one step, and redraw the page. A refusal shows above."""
    editor, before = workbench().editor, shown_model()
    together = editor.stage if editor.staged is None else nullcontext
    with edit_state().messages:
        try:
            with st.spinner("Checking"), workbench().editing, together():
                yield editor
        except PasslensError as error:
            while shown_model() is not before and editor.undo():
                pass  # While staging, the block's earlier edits went through.
            on_error(error)
            return
        if shown_model() is not before:
            st.rerun()
        st.info("Nothing was changed.", icon=":material/info:")


def subsection(label: str, options: list[str]) -> str:
    chosen: str = st.pills(
        label,
        options,
        default=options[0],
        required=True,
        key=f"edit_{label}",
        label_visibility="collapsed",
    )
    return chosen
