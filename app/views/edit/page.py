"""The Edit page: the graph beside the forms that change it."""

from __future__ import annotations

from pathlib import PurePath

import streamlit as st

from passlens.app.canvas import graph_canvas
from passlens.app.document import Document
from passlens.app.state import bound_field, workbench
from passlens.app.theme import BACKGROUND
from passlens.app.views.edit import interface, nodes, text, weights
from passlens.app.views.edit.actions import edit_state, shown_model
from passlens.app.views.forms.download import download_model
from passlens.app.widgets import plain, reporting_errors
from passlens.app.workbench import Workbench
from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.editing.checking import faults, missing_data
from passlens.runtime.editing.editor import Editor
from passlens.runtime.passes.trace import Step
from passlens.runtime.wording import counted

CSS = f"""
.st-key-edit_side {{ max-height: calc(100vh - 195px); }}
.st-key-edit_side > * {{ flex-shrink: 0; }}
.st-key-edit_side > :has(.st-key-edit_panel) {{ flex-shrink: 1; min-height: 0; }}
.st-key-edit_panel {{ min-height: 0; overflow-y: auto; padding-right: 6px; }}
.st-key-edit_panel > * {{ flex-shrink: 0; }}
.st-key-edit_panel [data-testid="stForm"] {{ overflow: visible; }}
.st-key-edit_panel [data-testid="stElementContainer"]:has([data-testid="stFormSubmitButton"]) {{
  position: sticky; bottom: 0; width: 100%; padding-top: 6px;
  background: {BACKGROUND};
}}
"""


def show() -> None:
    st.html(f"<style>{CSS}</style>")
    panels = {
        "Node": nodes.node_panel,
        "Add": nodes.add_panel,
        "Weights": weights.panel,
        "Inputs": interface.inputs_panel,
        "Outputs": interface.outputs_panel,
        "Text": text.panel,
        "History": _history,
    }
    _toolbar()
    wide = edit_state().section == "Text"
    picture, forms = st.columns([1, 1.1] if wide else [1.75, 1], gap="medium")
    with picture:
        _picture()
    with forms:
        section = st.segmented_control(
            "Section",
            list(panels),
            required=True,
            label_visibility="collapsed",
            width="stretch",
            **bound_field("edit_section", edit_state(), "section", "default"),
        )
        side = st.container(key="edit_side")
        edit_state().messages = side.container()  # Outside the part that scrolls.
        with side.container(key="edit_panel"), reporting_errors():
            panels[section or "Node"]()


def _toolbar() -> None:
    bench = workbench()
    editor, staged, stem = bench.editor, bench.editor.staged, PurePath(bench.name).stem
    row, messages = st.container(horizontal=True, vertical_alignment="center"), st.container()
    edits = counted(len(editor.steps), "edit")
    if staged is not None:
        edits += f", {len(staged)} staged"
    row.markdown(f"**{plain(bench.name)}** &nbsp; :gray[{edits}]", width="stretch")
    can_undo = editor.steps if staged is None else staged
    row.button("Undo", icon=":material/undo:", on_click=_move, args=(-1,), disabled=not can_undo)
    can_redo = editor.undone and staged is None
    row.button("Redo", icon=":material/redo:", on_click=_move, args=(1,), disabled=not can_redo)
    if staged is None:
        if row.button(
            "Stage edits",
            icon=":material/stacks:",
            help="Make several edits that are only valid together, and check them as one.",
        ):
            editor.stage()
            st.rerun()
    else:
        if row.button("Commit", icon=":material/check:", type="primary", disabled=not staged):
            with messages, reporting_errors(), bench.editing:
                editor.commit()
                st.rerun()
        row.button("Discard", icon=":material/close:", on_click=editor.discard)
    row.button("New model", icon=":material/add:", on_click=_new_model)
    with row.popover("Recipe", icon=":material/receipt_long:"):
        _recipe(editor, stem)
    with row.container(width="content"):
        verdict = _download(bench)
    if verdict is not None and verdict.refuses:
        text = f"The edited model cannot be downloaded. {verdict.reason}"
        messages.error(plain(text), icon=":material/error:")
    elif verdict is not None and verdict.cause is Cause.CANNOT_RUN:
        messages.caption(plain(" ".join([verdict.reason, *verdict.notes[-1:]])))


def _download(bench: Workbench) -> Verdict | None:
    """The button, which waits for the gate without holding up the page. Returns what it said."""
    model, job = None if bench.editor.staged else bench.model, bench.checking_edits()
    known = job.result() if job.wait(0.2) else None

    @st.fragment(run_every=1 if known is None else None)
    def button() -> None:
        verdict = job.result() if job.done else None
        if known is None and verdict is not None and verdict.cause is not Cause.RUNS:
            st.rerun()  # The page has something to tell.
        download_model("Download model", model, verdict, bench.name, "edited")

    button()
    return known


def _new_model() -> None:
    workbench().open(Document("new_model.onnx", Editor()))
    edit_state().section = "Inputs"


def _recipe(editor: Editor, stem: str) -> None:
    st.caption("A recipe is the list of edits. Replay it on a fresh export of the model.")
    st.download_button(
        "Download recipe",
        editor.recipe,
        f"{stem}.recipe.json",
        "application/json",
        icon=":material/download:",
        disabled=not editor.steps,
        on_click="ignore",
    )
    state = edit_state()
    file = st.file_uploader("Replay a recipe", key=f"edit_recipe_{state.replays}")
    # A refused file stays in the uploader, and must not be tried again at every click.
    if file and state.tried_recipe != file.file_id:
        state.tried_recipe = file.file_id
        with reporting_errors(), st.spinner("Replaying"), workbench().editing:
            editor.replay(file.getvalue())
            state.replays += 1
            st.rerun()


def _picture() -> None:
    editor, state = workbench().editor, edit_state()
    last = editor.steps[-1] if editor.steps else None
    if editor.staged:
        rewrites = tuple(rewrite for step in editor.staged for rewrite in step.rewrites)
        last = Step("staged", editor.model, shown_model(), rewrites)
    row = st.container(horizontal=True, vertical_alignment="center", wrap=False)
    views = ["Model", "Last edit"]
    # The key follows the model, as a widget's own state cannot be set once it has been drawn.
    view = row.segmented_control(
        "View",
        views,
        default=state.view if last else "Model",
        required=True,
        disabled=last is None,
        key=f"edit_view {id(shown_model())}",
        label_visibility="collapsed",
    )
    state.view = view if last else "Last edit"
    hint = "Click a node to edit it. Every edit is checked and run before it is accepted."
    if not shown_model().graph.defined:
        hint = "The model is empty. Add an input and then nodes, or write it under Text."
    row.caption(plain(_summary(last) if last else hint), width="stretch", wrap=True)
    if warning := _warning(editor):
        st.warning(plain(warning), icon=":material/build:")

    # A node chosen anywhere but on the canvas is brought into view.
    focus = None if state.node == state.clicked else state.node
    diff = last if view == "Last edit" else None
    selection = graph_canvas(
        diff.before if diff else shown_model(),
        diff.after if diff else None,
        key="edit_canvas",
        rewrites=diff.rewrites if diff else (),
        focus=focus,
        height=f"calc(100vh - {267 if warning else 195}px)",
    )
    selected = selection.node.id if selection else None
    if selected != state.clicked:
        state.clicked = selected
        if selected not in (None, state.node):
            state.node = selected
            if edit_state().section not in ("Weights", "Text"):
                edit_state().section = "Node"


def _warning(editor: Editor) -> str:
    if editor.staged is None and (problems := faults(editor.model)):
        more = f" ({len(problems) - 1} more)" if problems[1:] else ""
        return f"Still to repair: {problems[0].message}{more}"
    return " ".join(editor.warnings) or missing_data(editor.model)


def _history() -> None:
    editor = workbench().editor
    done, staged = editor.steps, editor.staged
    if not (done or editor.undone or staged):
        st.caption("No edits yet.")
        return
    for number, step in enumerate((None, *done, *editor.undone)):
        row = st.container(horizontal=True, vertical_alignment="center", wrap=False)
        label = plain(f"{number}. {_sentence(step)}" if step else "The model as it was opened.")
        row.markdown(f":gray[{label}]" if number > len(done) else label, width="stretch", wrap=True)
        row.button(
            "Current" if number == len(done) else "Go here",
            key=f"edit_go_{number}",
            disabled=number == len(done) or staged is not None,
            on_click=_move,
            args=(number - len(done),),
        )
    for step in staged or ():
        st.markdown(f":orange-badge[staged] {plain(_sentence(step))}")


def _move(steps: int) -> None:
    editor = workbench().editor
    for _ in range(abs(steps)):
        (editor.redo if steps > 0 else editor.undo)()


def _summary(step: Step) -> str:
    """The end matters most: it has the newest staged edit, or the proof."""
    said = _sentence(step)
    return said if len(said) <= 330 else f"... {said[-330:].partition(' ')[2]}"


def _sentence(step: Step) -> str:
    return " ".join(rewrite.reason for rewrite in step.rewrites)
