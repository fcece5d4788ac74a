"""The Edit page's forms for nodes. Their fields come from the operator's schema."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import streamlit as st

from passlens.app.views.edit.actions import edit_state, editing, form_key, shown_model, subsection
from passlens.app.widgets import plain
from passlens.runtime.editing.attributes import (
    Field,
    attribute_fields,
    input_slots,
    operator_names,
    operator_summary,
)
from passlens.runtime.editing.operands import read_operands, visible_values
from passlens.runtime.editing.references import graph_path, value_ref
from passlens.runtime.graph.model import Model, Node, Scope


def selected_node(model: Model) -> tuple[Scope, Node] | None:
    wanted = edit_state().node
    found = ((s, n) for s, graph in model.graph.scopes() for n in graph.nodes if n.id == wanted)
    return next(found, None)


def node_panel() -> None:
    model = shown_model()
    labels = {node.id: f"{node.label}  ({node.op})" for node in model.graph.walk()}
    selected = selected_node(model)
    key = form_key("node", selected and selected[1].id)
    st.selectbox(
        "Node",
        list(labels),
        list(labels).index(selected[1].id) if selected else None,
        format_func=labels.__getitem__,
        placeholder="Click a node in the graph, or search here",
        key=key,
        on_change=lambda: setattr(edit_state(), "node", st.session_state[key]),
        label_visibility="collapsed",
    )
    if not selected:
        st.caption("Change its operator, attributes and inputs, insert a node by it, or delete it.")
    else:
        forms = {"Change": _change, "Insert": _insert, "Delete": _delete}
        forms[subsection("node_action", list(forms))](model, *selected)


def add_panel() -> None:
    forms = {"Node": _add, "Domain": _add_domain}
    forms[subsection("addition", list(forms))](shown_model(), form_key("add"))


def _change(model: Model, scope: Scope, node: Node) -> None:
    key = form_key(node.id)
    op = _operator(model, key, node.op) or node.op
    with st.form(f"{key} {op}", border=False):
        texts = _attribute_inputs(attribute_fields(op, model.opsets, node), f"{key} {op}")
        inputs = _connections(model, scope, op, node.inputs, f"{key} {op}")
        left, right = st.columns(2)
        name = left.text_input("Node name", node.name, key=f"{key} name")
        results = {
            old: right.text_input(f"Output {at}", old, key=f"{key} output {at}")
            for at, old in enumerate(node.outputs)
            if old
        }
        submitted = st.form_submit_button("Apply", type="primary")
    if submitted:
        with editing() as editor:
            changed = _parsed(texts)
            if op != node.op:
                editor.set_op(node, op, **changed)
            elif changed:
                editor.set_attributes(node, **changed)
            for position, operand in enumerate(read_operands(model, scope, op, inputs)):
                if inputs[position] == node.input(position):
                    continue
                if not isinstance(operand, str):
                    operand = editor.add_node("Constant", value=operand)
                editor.rewire(node, position, operand)
            if name != node.name:
                editor.rename_node(node, name)
            for old, new in results.items():
                if new != old:
                    editor.rename_value(value_ref(shown_model(), scope, old), new)


def _insert(model: Model, scope: Scope, node: Node) -> None:
    key = form_key(node.id, "insert")
    places = {f"After it, on {name}": (name, None) for name in node.outputs if name}
    edges = {f"Before it, on {name}": (name, node) for name in node.inputs if name}
    choices: dict[str, tuple[str, Node | None]] = {**places, **edges}
    if not (where := st.selectbox("Where", list(choices), key=f"{key} where")):
        return
    value, before = choices[where]
    if not (op := _operator(model, key)):
        return
    with st.form(f"{key} {op}", border=False):
        texts = _attribute_inputs(attribute_fields(op, model.opsets), f"{key} {op}")
        inputs = _connections(model, scope, op, [value], f"{key} {op}", first=1)
        if st.form_submit_button("Insert", type="primary"):
            with editing() as editor:
                _, *operands = read_operands(model, scope, op, [value, *inputs])
                source = value_ref(model, scope, value)
                editor.insert_node(source, op, *operands, before=before, **_parsed(texts))


def _delete(model: Model, scope: Scope, node: Node) -> None:
    positions = [at for at, name in enumerate(node.inputs) if name]
    reconnect = None
    if len(positions) > 1:
        reconnect = st.selectbox(
            "What its readers get instead",
            positions,
            None,
            format_func=node.input,
            placeholder="Its first input that is not a weight",
            key=form_key(node.id, "reconnect"),
        )
    row = st.container(horizontal=True)
    alone = row.button("Delete and reconnect", type="primary", icon=":material/delete:")
    everything = row.button("Delete with all that depends on it")
    if alone or everything:
        with editing() as editor:
            if alone:
                editor.delete_node(node, reconnect=reconnect)
            else:
                editor.delete_dependents(node)


def _add(model: Model, key: str) -> None:
    scopes = [scope for scope, _ in model.graph.scopes()]
    scope: Scope = ()
    if len(scopes) > 1:
        paths = {" › ".join(graph_path(model, s)) or "The main graph": s for s in scopes}
        scope = paths[st.selectbox("Graph", list(paths), key=f"{key} graph")]
    if not (op := _operator(model, key)):
        return
    with st.form(f"{key} {op}", border=False):
        texts = _attribute_inputs(attribute_fields(op, model.opsets), f"{key} {op}")
        inputs = _connections(model, scope, op, (), f"{key} {op}")
        outputs = st.text_input("Output names", placeholder="Made up", help="Separated by commas.")
        expose = not scope and st.checkbox(
            "Make it an output of the model", not model.graph.outputs
        )
        submitted = st.form_submit_button("Add node", type="primary")
    if submitted:
        with editing() as editor:
            result = editor.add_node(
                op,
                *read_operands(model, scope, op, inputs),
                outputs=[name.strip() for name in outputs.split(",")] if outputs.strip() else "",
                inside=graph_path(model, scope),
                **_parsed(texts),
            )
            if expose:
                editor.add_output(result)


def _add_domain(model: Model, key: str) -> None:
    imported = (f"{domain or 'ai.onnx'} {version}" for domain, version in model.opsets.items())
    st.caption(plain(f"Imported: {', '.join(imported)}."))
    with st.form(f"{key} domain", border=False):
        left, right = st.columns([2, 1])
        domain = left.text_input("Domain", placeholder="ai.onnx.ml")
        version = right.number_input("Version", min_value=1)
        if st.form_submit_button("Add domain", type="primary"):
            with editing() as editor:
                editor.add_domain(domain.strip(), version)


def _operator(model: Model, key: str, current: str | None = None) -> str | None:
    names = operator_names(model)
    op: str | None = st.selectbox(
        "Operator",
        names,
        names.index(current) if current else None,
        accept_new_options=True,
        placeholder="Choose an operator",
        key=f"{key} op",
    )
    if op and (summary := operator_summary(op, model.opsets)):
        st.caption(plain(summary))
    return op


def _attribute_inputs(fields: Sequence[Field], key: str) -> list[tuple[Field, str]]:
    texts = []
    for at, field in enumerate(fields):
        if at % 2 == 0:
            columns = st.columns(2)
        kind = field.kind + (", required" if field.required else "")
        label, column = f"{plain(field.name)} :gray[{plain(kind)}]", columns[at % 2]
        shared: dict[str, Any] = {
            "placeholder": f"{field.default} (default)" if field.default else None,
            "help": plain(field.help) or None,
            "key": f"{key} attribute {field.name}",
        }
        if field.choices:
            # With no index of its own, the box has a button that clears it.
            st.session_state.setdefault(shared["key"], field.text or None)
            choices = dict.fromkeys(filter(None, (*field.choices, field.text)))
            text = column.selectbox(label, list(choices), None, accept_new_options=True, **shared)
        else:
            text = column.text_input(label, field.text, disabled=not field.typeable, **shared)
        texts.append((field, text or ""))
    return texts


def _parsed(texts: Sequence[tuple[Field, str]]) -> dict[str, Any]:
    """Only what was typed over, so that all else keeps its exact value."""
    return {field.name: field.parse(text) for field, text in texts if text != field.text}


def _connections(
    model: Model, scope: Scope, op: str, connected: Sequence[str], key: str, first: int = 0
) -> list[str]:
    values = visible_values(model, scope)
    names = list(dict.fromkeys([*values, *filter(None, connected)]))
    chosen = []
    slots = input_slots(op, model.opsets, len(connected))
    for at, (slot, required) in enumerate(slots[first:], first):
        current = connected[at] if at < len(connected) else ""
        detail = str(values.get(current) or ("required" if required else "optional"))
        title = at if slot == "input" else slot.removeprefix("input ")
        widget = f"{key} input {at}"
        # With no index of its own, the box has a button that clears it.
        st.session_state.setdefault(widget, current or None)
        choice = st.selectbox(
            f"Input {plain(title)} :gray[{plain(detail)}]",
            names,
            None,
            accept_new_options=True,
            placeholder="A value, or numbers such as 0.5 or [1, 2]",
            key=widget,
        )
        chosen.append(choice or "")
    return chosen
