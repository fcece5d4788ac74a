"""The Edit page's forms for the model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence

import streamlit as st

from passlens.app.state import workbench
from passlens.app.views.edit.actions import edit_state, editing, form_key, shown_model, subsection
from passlens.app.views.forms.input_form import input_form
from passlens.app.widgets import plain
from passlens.runtime.editing.dimensions import dimension_choices
from passlens.runtime.editing.operands import visible_values
from passlens.runtime.editing.weights import earlier_values
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.type_text import to_shape
from passlens.runtime.graph.value_types import ELEM_NAMES, TensorType, elem_name, format_shape

SIZE_HELP = "A number fixes a size, a name or ? frees it. Reshapes that hard-code it are mended."


def inputs_panel() -> None:
    model = shown_model()
    forms = {"Change": _change_input, "Sizes": _sizes, "Values": _values, "Add": _add_input}
    forms[subsection("input_action", list(forms)) if model.graph.inputs else "Add"](model)


def outputs_panel() -> None:
    model = shown_model()
    forms = {"Change": _change_output, "Add": _add_output, "Extract a part": _extract}
    forms[subsection("output_action", list(forms)) if model.graph.outputs else "Add"](model)


def element_type_box(current: str) -> str:
    names = list(dict.fromkeys([*(name for code, name in ELEM_NAMES.items() if code), current]))
    return st.selectbox("Element type", names, names.index(current))


def _choose(kind: str, values: Sequence[Value]) -> Value:
    at = edit_state().positions[kind] = st.selectbox(
        kind,
        range(len(values)),
        min(edit_state().positions.get(kind, 0), len(values) - 1),
        format_func=lambda at: f"{values[at].name}  {values[at].type}",
        key=form_key(kind),
    )
    return values[at]


def _change_input(model: Model) -> None:
    value = _choose("Input", model.graph.inputs)
    _change(value, reshape=True)
    row = st.container(horizontal=True)
    remove = row.button("Remove input", icon=":material/delete:")
    held = earlier_values(value.name, workbench().document.history)
    freeze = row.button(
        "Turn into a weight",
        help="With the values that it had as a weight." if held else "With its present values.",
    )
    if remove or freeze:
        with editing() as editor:
            if remove:
                editor.remove_input(value.name)
            else:
                editor.input_to_weight(
                    value.name, None if held else workbench().inputs().get(value.name)
                )


def _change_output(model: Model) -> None:
    value = _choose("Output", model.graph.outputs)
    _change(value, reshape=False)
    if st.button("Remove output", icon=":material/delete:"):
        with editing() as editor:
            editor.remove_output(value.name)


def _change(value: Value, *, reshape: bool) -> None:
    tensor = value.type if isinstance(value.type, TensorType) else None
    with st.form(form_key("interface", reshape, value.name), border=False):
        name = st.text_input("Name", value.name)
        if tensor:
            left, right = st.columns(2)
            with left:
                element_type = element_type_box(elem_name(tensor.elem_type))
            shown = format_shape(tensor.shape)
            about = SIZE_HELP if reshape else "An output's shape follows from the graph."
            shape = right.text_input("Shape", shown, help=about, disabled=not reshape)
        submitted = st.form_submit_button("Apply", type="primary")
    if submitted:
        with editing() as editor:
            if tensor and shape != shown:
                editor.set_shapes({value.name: to_shape(shape)})
            if tensor and element_type != elem_name(tensor.elem_type):
                editor.set_element_type(value.name, element_type)
            if name != value.name:
                editor.rename_value(value.name, name)


def _sizes(model: Model) -> None:
    if not (choices := dimension_choices(model)):
        st.caption("No input has a dimension.")
        return
    st.caption(plain(f"Changes a dimension in all the inputs that share it. {SIZE_HELP}"))
    with st.form(form_key("sizes"), border=False):
        left, right = st.columns(2)
        dim = left.selectbox("Dimension", list(choices), format_func=choices.__getitem__)
        size = right.text_input("New size", placeholder="4, or batch")
        if st.form_submit_button("Apply", type="primary"):
            with editing() as editor:
                editor.set_dim(dim, size)


def _values(model: Model) -> None:
    st.caption("These feed the runs and checks on the other pages. They are not part of the model.")
    input_form()


def _add_input(model: Model) -> None:
    with st.form(form_key("add input"), border=False):
        name = st.text_input("Name", placeholder="x")
        declared = st.text_input(
            "Type",
            "float32[batch,4]",
            help=plain("Also sequence(int64[?]), optional(...), sparse(...) or map(string, ...)."),
        )
        if st.form_submit_button("Add input", type="primary"):
            with editing() as editor:
                editor.add_input(name, declared)


def _add_output(model: Model) -> None:
    values = visible_values(model, ())
    with st.form(form_key("add output"), border=False):
        name = st.selectbox(
            "Value", list(values), None, format_func=lambda n: f"{n}  {values[n] or ''}"
        )
        declared = st.text_input("Type", placeholder="Inferred")
        if st.form_submit_button("Add output", type="primary") and name:
            with editing() as editor:
                editor.add_output(name, declared.strip() or None)


def _extract(model: Model) -> None:
    names = list(visible_values(model, ()))
    with st.form(form_key("extract"), border=False):
        inputs = st.multiselect("From", names, placeholder="The model's inputs")
        outputs = st.multiselect("To", names, placeholder="The model's outputs")
        if st.form_submit_button("Keep only this part", type="primary"):
            with editing() as editor:
                editor.extract(
                    inputs=inputs, outputs=outputs or [v.name for v in model.graph.outputs]
                )
