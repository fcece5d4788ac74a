"""The Tensors tab of the Run page: click a node to see what it computed."""

from __future__ import annotations

from contextlib import suppress

import streamlit as st

from passlens.app.canvas import SelectedValue, graph_canvas, selected_value
from passlens.app.jobs import Job
from passlens.app.state import workbench
from passlens.app.views.run.setup import Setup, runtime_label
from passlens.app.views.run.value import show_value
from passlens.app.widgets import await_job, computed, job_result, plain, reporting_errors
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.probing import (
    Capture,
    NonFinite,
    capture,
    capture_value,
    first_non_finite,
)
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.timing.one_path import kernels_of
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
            _say_where(setup, model)
            found = _non_finite(setup, model, search)
        last = found[-1] if found else None
        focus = last.node.id if last else None
        selected = graph_canvas(model, key="tensors", focus=focus, focus_cause=last, height=HEIGHT)
    first_output = next((SelectedValue(value.name, ()) for value in model.graph.outputs), None)
    with panel, reporting_errors():
        if selected:
            st.markdown(f"**{plain(selected.node.op)}** {plain(selected.node.label)}")
            _show_node(setup, model, selected.node, last if selected.node.id == focus else None)
        elif value := selected_value("tensors") or first_output:
            _show_port(setup, model, value)
        else:
            st.caption("Click a node to see what it computed.")


def _say_where(setup: Setup, model: Model) -> None:
    def work(job: Job[str]) -> str:
        with suppress(PasslensError):  # The run will say why.
            return kernels_of(setup.exact_run(model, job))
        return ""

    kernels = await_job(workbench().jobs.get("kernels", (setup, model), work), "Planning")
    st.caption(plain(f"On {runtime_label(setup.first_provider, kernels)}."))


def _non_finite(setup: Setup, model: Model, search: bool) -> list[NonFinite]:
    question = setup, model
    if search:
        workbench().jobs.start(
            "nan", question, lambda job: first_non_finite(setup.exact_run(model, job))
        )
    job = workbench().jobs.find("nan", question)
    found: list[NonFinite] | None = job_result(job, "Searching") if job else None
    if found == []:
        st.success("No node produces NaN or infinity.", icon=":material/check_circle:")
    for finding in found or ():
        st.warning(plain(finding), icon=":material/warning:")
    return found or []


def _show_port(setup: Setup, model: Model, value: SelectedValue) -> None:
    if (graph := dict(model.graph.scopes()).get(value.scope)) is None:
        st.info("This value cannot be watched: it is in a function, or not in this step.")
        return
    is_output = any(output.name == value.name for output in graph.outputs)
    st.markdown(f"**{'Output' if is_output else 'Input'}** {plain(value.name)}")
    if not value.scope and value.name in setup.feeds:
        show_value(setup.feeds[value.name], is_output=False)
    else:
        _show_node(setup, model, value, None)


def _show_node(
    setup: Setup, model: Model, subject: Node | SelectedValue, finding: NonFinite | None
) -> None:
    def work(job: Job[Capture]) -> Capture:
        if isinstance(subject, Node):
            return capture(setup.exact_run(model, job), subject, turn)
        return capture_value(setup.exact_run(model, job), subject.scope, subject.name, turn)

    key = f"turn {subject.id if isinstance(subject, Node) else subject} {id(finding)}"
    turn = st.session_state.get(key, finding.turn if finding else 0)
    captured = computed("tensor", (setup, model, subject, turn), work, "Running")
    if captured is None:
        return
    if captured.turns > 1:
        label = f"Iteration (0 to {captured.turns - 1:,})"
        st.number_input(label, 0, captured.turns - 1, captured.turn, key=key, width=200)
    if not captured.turns:
        st.info(
            "With these inputs, this part of the graph does not run.", icon=":material/alt_route:"
        )
    elif names := list(captured.outputs):
        name = st.selectbox("Output", names) if len(names) > 1 else names[0]
        is_output = any(value.name == name for value in model.graph.outputs)
        show_value(captured.outputs[name], is_output=is_output)
