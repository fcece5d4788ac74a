"""The Edit page's forms for weights."""

from __future__ import annotations

import streamlit as st

from passlens.app.views.edit.actions import edit_state, editing, form_key, shown_model, subsection
from passlens.app.views.edit.interface import element_type_box
from passlens.app.views.edit.nodes import selected_node
from passlens.app.views.forms.value_grid import TEXT_EXAMPLE, TEXT_LABEL, fits_grid, value_grid
from passlens.app.widgets import plain
from passlens.runtime.editing.references import Ref, value_ref
from passlens.runtime.graph.constants import weights_of
from passlens.runtime.graph.model import Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.type_text import to_type
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.inputs.files import parse_tensor, read_tensor
from passlens.runtime.inputs.grid import from_grid, to_text

FILE_LABEL = "NumPy, ONNX .pb, JSON, CSV or TSV"


def panel() -> None:
    model = shown_model()
    weights = [
        (scope, name, tensor)
        for scope, graph in model.graph.scopes()
        for name, tensor in weights_of(graph).items()
    ]
    if not weights or subsection("weight_action", ["Change", "Add"]) == "Add":
        _add()
        return
    selected = selected_node(model)
    near = (*selected[1].inputs, *selected[1].outputs) if selected else ()
    names = [name for _, name, _ in weights]
    last_node, last_name = edit_state().weight
    node_id = selected[1].id if selected else None
    wishes = (last_name, *near) if last_node == node_id else (*near, last_name)
    at = st.selectbox(
        "Weight",
        range(len(weights)),
        next((names.index(name) for name in wishes if name in names), 0),
        format_func=lambda at: f"{names[at]}  {weights[at][2].type}",
        key=form_key("weight", node_id),
    )
    scope, name, tensor = weights[at]
    edit_state().weight = node_id, name
    ref, key = value_ref(model, scope, name), form_key("weight", at)
    forms = {"File": _file, "Make it an input": _to_input}
    is_small = fits_grid(tensor)
    if is_small:
        forms = {"Grid": _grid, "Text": _text, **forms}
    form = forms[subsection("small_weight" if is_small else "large_weight", list(forms))]
    form(ref, Value(name, tensor.type), tensor, key)


def _grid(ref: Ref, declared: Value, tensor: Tensor, key: str) -> None:
    with st.form(f"{key} grid form", border=False):
        cells = value_grid(tensor.array, f"{key} grid", most_rows=11)
        if st.form_submit_button("Apply", type="primary"):
            with editing() as editor:
                if cells is not None:
                    editor.set_weight(ref, from_grid(cells, tensor.shape, declared))


def _text(ref: Ref, declared: Value, tensor: Tensor, key: str) -> None:
    with st.form(f"{key} text", border=False):
        text = st.text_area(TEXT_LABEL, to_text(tensor.array))
        if st.form_submit_button("Apply", type="primary"):
            with editing() as editor:
                any_sizes = TensorType(tensor.elem_type, (None,) * len(tensor.shape))
                editor.set_weight(ref, parse_tensor(text, Value(declared.name, any_sizes)))


def _file(ref: Ref, declared: Value, tensor: Tensor, key: str) -> None:
    file = st.file_uploader(FILE_LABEL, key=f"{key} file")
    if st.checkbox("Allow another shape", key=f"{key} reshape"):
        declared = Value(declared.name, TensorType(tensor.elem_type))
    if st.button("Replace the values", type="primary", disabled=file is None) and file:
        with editing() as editor:
            editor.set_weight(
                ref, read_tensor(file.getvalue(), declared, name=file.name, on_note=_tell)
            )


def _to_input(ref: Ref, declared: Value, tensor: Tensor, key: str) -> None:
    st.caption("Whoever runs the model must then feed it. Inputs has the way back.")
    if st.button("Turn into an input", type="primary"):
        with editing() as editor:
            editor.weight_to_input(ref)


def _add() -> None:
    with st.form(form_key("add weight"), border=False):
        columns = st.columns(3)
        name = columns[0].text_input("Name")
        with columns[1]:
            element_type = element_type_box("float32")
        shape = columns[2].text_input("Shape", placeholder="As the values are")
        text = st.text_area(TEXT_LABEL, placeholder=TEXT_EXAMPLE)
        file = st.file_uploader(f"Or a file: {FILE_LABEL}")
        submitted = st.form_submit_button("Add weight", type="primary")
    if submitted:
        with editing() as editor:
            declared = Value(name, to_type(element_type, shape.strip() or None))
            if file:
                editor.add_weight(
                    name, read_tensor(file.getvalue(), declared, name=file.name, on_note=_tell)
                )
            else:
                editor.add_weight(name, parse_tensor(text, declared))


def _tell(note: str) -> None:
    st.toast(plain(note), duration="long")  # It outlasts the redrawing that follows an edit.
