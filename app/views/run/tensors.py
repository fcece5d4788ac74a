"""The Tensors tab of the Run page: click a node to see what it computed."""

from __future__ import annotations

import streamlit as st

from passlens.app.canvas import graph_canvas, selected_value
from passlens.app.state import workbench
from passlens.app.views.run.setup import Setup
from passlens.app.views.run.value import show_value
from passlens.app.widgets import computed, job_result, plain, reporting_errors
from passlens.runtime.execution.probing import NonFinite, capture, first_non_finite
from passlens.runtime.graph.model import Model, Node
from passlens.viz.charts.latency_steps import named_models

HEIGHT = "max(420px, 100vh - 230px)"


def show_tensors(setup: Setup) -> None:
    models = named_models(setup.trace)
    graph, panel = st.columns([1.15, 1], gap="medium")
    with graph:
        with st.container(horizontal=True):
            model = models[st.selectbox("Step", list(models), label_visibility="collapsed")]
            search = st.button("Find the first NaN or infinity", icon=":material/search:")
        with panel, reporting_errors():
            found = _non_finite(setup, model, search)
        focus = found[-1].node.id if found else None
        selected = graph_canvas(model, key="tensors", focus=focus, height=HEIGHT)
    name = selected_value("tensors") or next((value.name for value in model.graph.outputs), "")
    node = selected.node if selected else _producer(model, name)
    with panel, reporting_errors():
        if node:
            _show_node(setup, model, node, found[-1].turn if node.id == focus else 0, name)
        elif name in setup.feeds:
            st.markdown(f"**Input** {plain(name)}")
            show_value(setup.feeds[name], is_output=False)
        else:
            st.caption("Click a node to see what it computed.")


def _non_finite(setup: Setup, model: Model, search: bool) -> list[NonFinite]:
    question = setup, model
    if search:
        workbench().jobs.start("nan", question, lambda job: first_non_finite(setup.run(model, job)))
    job = workbench().jobs.find("nan", question)
    found: list[NonFinite] | None = job_result(job, "Searching") if job else None
    if found == []:
        st.success("No node produces NaN or infinity.", icon=":material/check_circle:")
    for finding in found or ():
        st.warning(plain(finding), icon=":material/warning:")
    return found or []


def _producer(model: Model, name: str) -> Node | None:
    return next((node for node in model.graph.nodes if name and name in node.outputs), None)


def _show_node(setup: Setup, model: Model, node: Node, first_turn: int, wanted: str) -> None:
    st.markdown(f"**{plain(node.op)}** {plain(node.label)}")
    key = f"turn {node.id} {first_turn}"
    turn = st.session_state.get(key, first_turn)
    captured = computed(
        "tensor",
        (setup, model, node.id, turn),
        lambda job: capture(setup.run(model, job), node, turn),
        "Running",
    )
    if captured is None:
        return
    if captured.turns > 1:
        label = f"Iteration (0 to {captured.turns - 1:,})"
        st.number_input(label, 0, captured.turns - 1, captured.turn, key=key, width=200)
    if not captured.turns:
        st.info("With these inputs, this node does not run.", icon=":material/alt_route:")
    elif names := list(captured.outputs):
        first = names.index(wanted) if wanted in names else 0
        name = st.selectbox("Output", names, first) if len(names) > 1 else names[0]
        is_output = any(value.name == name for value in model.graph.outputs)
        show_value(captured.outputs[name], is_output=is_output)
