"""The Compare page: the open model against any other, or on two providers."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import streamlit as st

from passlens.app.canvas import graph_canvas
from passlens.app.document import Document
from passlens.app.jobs import Job
from passlens.app.state import bound_field, bound_option, workbench
from passlens.app.views.forms.layer_errors import show_layer_errors, show_quantized_verdict
from passlens.app.views.forms.model_picker import model_picker
from passlens.app.views.forms.provider_form import parse_options, provider_menu
from passlens.app.views.forms.reduced import reduce_menu
from passlens.app.widgets import await_job, columns_of, computed, plain
from passlens.app.workbench import Workbench
from passlens.runtime.checking.model_comparison import ModelComparison, compare_results
from passlens.runtime.checking.provider_comparison import compare_runtimes
from passlens.runtime.diff.structure import ModelDiff, diff_models
from passlens.runtime.editing.reduce.verification import reduce_provider_difference
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.options import ProviderOptions
from passlens.runtime.execution.providers import BUILTIN, CPU, available_providers, short_provider
from passlens.runtime.graph.model import Model
from passlens.viz.tables import op_count_table

HEIGHT = 560
DIFF_HEIGHT = "max(420px, 100vh - 275px)"
"""What the window has left below the verdicts."""


@dataclass
class CompareState:
    other: Document | Literal["optimized", "unedited", "providers"] | None = None
    """Another model, or the form of the open one that is meant, whatever that is by now."""
    provider: str = BUILTIN
    against: str = CPU
    options: str = ""
    against_options: str = ""


def show() -> None:
    bench = workbench()
    state = bench.page(CompareState)
    if state.other is None:
        with st.columns([1, 1.4])[0]:
            st.subheader(f"Compare {plain(bench.name)} with another model", anchor=False)
            st.caption(
                "Another tool's output, say, or a second export. You get what changed in the "
                "structure, whether the results are the same, and the first tensor that diverges. "
                "For a quantized model you get the error by layer, with noise told from faults."
            )
            _choose(bench, state)
        return
    if state.other == "providers":
        _providers(bench, state)
        return
    (a, first_name), (b, second_name) = _sides(bench, state)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader(plain(f"{first_name} against {second_name}"), anchor=False)
        typed = provider_menu(bench, [a, b])
        st.button("Choose another", on_click=_choose_another, args=(bench, state))
    provider, options = next(iter(parse_options(typed).items()))
    chosen = bench.values.check_settings(a)

    diff = computed("diff", (a, b), lambda job: _aligned_diff(a, b), "Matching nodes")
    if diff is None:
        return

    def work(job: Job[ModelComparison]) -> ModelComparison:
        settings = replace(chosen, provider=provider, options=options, cancel=job.cancel)
        return compare_results(diff, settings, on_progress=job.report)

    key = diff, provider, options, bench.values.revision
    job = bench.jobs.get("compare", key, work)
    structure, results = st.columns([1, 2])
    with structure, st.container(border=True, height="stretch", gap="xsmall"):
        _structure(diff)
    # The graphs do not wait for the runs, which may take long or never end.
    pending, focus = not job.wait(0.5), None
    errors = None
    with suppress(PasslensError):
        if not pending and (divergence := job.result().divergence):
            focus = divergence.node.id
        errors = None if pending else job.result().quantization
    if errors and _chosen_view() == "Error by layer":
        show_layer_errors(errors, b if errors.swapped else a, key="compare_layers", height=HEIGHT)
    else:
        _changes(diff, focus)
    with results, st.container(border=True, height="stretch", gap="xsmall"):
        if comparison := computed("compare", key, work, "Comparing"):
            _results(comparison)
            if pending and comparison.divergence:
                st.rerun()


def _chosen_view() -> str | None:
    return st.segmented_control(
        "View",
        ["Error by layer", "Changes"],
        default="Error by layer",
        required=True,
        key="compare_view",
        label_visibility="collapsed",
    )


def _providers(bench: Workbench, state: CompareState) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader(plain(f"{bench.name} on two providers"), anchor=False)
        st.button("Choose another", on_click=_choose_another, args=(bench, state))
    side, graph = st.columns([1, 1.4], gap="medium")
    with side:
        first = _runtime("Provider", state, "provider", "options")
        second = _runtime("Against", state, "against", "against_options")
        model, chosen = bench.model, bench.values.check_settings(bench.model)

        def work(job: Job[ModelComparison]) -> ModelComparison:
            settings = replace(chosen, provider=first[0], options=first[1], cancel=job.cancel)
            return compare_runtimes(model, settings, *second)

        key = model, first, second, bench.values.revision
        with st.container(border=True, gap="xsmall"):
            if comparison := computed("compare", key, work, "Comparing"):
                _results(comparison)
                if comparison.results.refuses:
                    differing = model, first, second, comparison.results
                    reduce_menu(bench.name, key, partial(reduce_provider_difference, *differing))
    with graph:
        focus = comparison.divergence.node.id if comparison and comparison.divergence else None
        graph_canvas(model, key="compare_providers", focus=focus, height=HEIGHT)


def _runtime(label: str, state: CompareState, name: str, typed: str) -> tuple[str, ProviderOptions]:
    """Asks for a provider and its options, which are the fields `name` and `typed` of `state`."""
    left, right = st.columns([1, 2])
    provider = left.selectbox(
        label,
        format_func=short_provider,
        **bound_option(
            f"compare_{name}",
            available_providers(),
            getattr(state, name),
            partial(setattr, state, name),
        ),
    )
    text = right.text_input(
        "Options",
        placeholder="key=value;key=value",
        **bound_field(f"compare_{typed}", state, typed),
    )
    return provider, parse_options({provider: text})[provider]


def _sides(bench: Workbench, state: CompareState) -> list[tuple[Model, str]]:
    """The earlier model first."""
    own = bench.model, bench.name
    if isinstance(state.other, Document):
        return [own, (state.other.editor.model, state.other.name)]
    if state.other == "unedited":
        return [(bench.document.history[0], "The unedited model"), own]
    try:
        return [own, (await_job(bench.tracing(), "Optimizing").model, "its optimized form")]
    except PasslensError:
        state.other = None  # Else the page would have no way to choose another.
        raise


def _choose(bench: Workbench, state: CompareState) -> None:
    state.other = model_picker("compare")
    st.divider()
    with st.container(horizontal=True):
        if st.button("With its optimized form"):
            state.other = "optimized"
        if bench.editor.steps and st.button("With itself before the edits"):
            state.other = "unedited"
        if CPU in available_providers() and st.button("On two providers"):
            state.other = "providers"
    if state.other:
        st.rerun()


def _choose_another(bench: Workbench, state: CompareState) -> None:
    state.other = None
    bench.jobs.forget("diff", "compare")


def _aligned_diff(a: Model, b: Model) -> ModelDiff:
    diff = diff_models(a, b)
    _ = diff.aligned  # It takes a while for a large model, so the job does it.
    return diff


def _structure(diff: ModelDiff) -> None:
    if diff.same_structure:
        st.subheader(":green[Same structure]", anchor=False)
        st.caption("Operators, attributes, weights, wiring, interface and opset all match.")
    else:
        st.subheader(":orange[Different structure]", anchor=False)
        st.markdown(" ".join(f":gray-badge[{kind}: {n:,}]" for kind, n in diff.counts.items()))
    for note in diff.notes[:3]:
        st.caption(plain(note))


def _results(comparison: ModelComparison) -> None:
    if comparison.quantization:
        show_quantized_verdict(comparison.quantization)
        return
    results, divergence = comparison.results, comparison.divergence
    title = {
        "equal": ":green[Same results]",
        "different": ":red[Different results]",
        "not checked": ":orange[Results not checked]",
    }
    st.subheader(title[results.status], anchor=False)
    st.caption(plain(" ".join([results.reason, *results.details])))
    if divergence:
        st.markdown(f"**First divergence: {plain(divergence.node)}**")
        st.markdown("  \n".join(map(plain, divergence.details)))
    elif comparison.untraced:
        st.markdown(plain(f"The first diverging tensor was not found. {comparison.untraced}"))
    elif comparison.restructured:
        st.markdown("The second model is the first one restructured.")


def _changes(diff: ModelDiff, focus: int | None) -> None:
    graphs, lists = st.columns([2, 1])
    changes, counts = lists.tabs([f"Changes ({len(diff.changes):,})", "Op counts"])
    picked = changes.dataframe(
        {
            "Kind": [change.kind for change in diff.changes],
            "Change": list(map(str, diff.changes)),
        },
        column_config={"Change": st.column_config.TextColumn(width=290)},
        hide_index=True,
        row_height=58,  # From this height on, the text wraps.
        height="content" if len(diff.changes) < 8 else HEIGHT - 50,
        on_select="rerun",
        selection_mode="single-row",
        key=f"changes {id(diff)}",
    ).selection.rows
    table = op_count_table(diff.a, diff.b)
    counts.dataframe(
        columns_of(*table),
        hide_index=True,
        height="content" if len(table.rows) < 14 else HEIGHT - 50,
    )
    if picked:
        changes.text(str(diff.changes[picked[0]]))
        focus = diff.drawn_id(diff.changes[picked[0]])
    with graphs:
        graph_canvas(diff.a, diff.aligned, key="compare", focus=focus, height=DIFF_HEIGHT)
