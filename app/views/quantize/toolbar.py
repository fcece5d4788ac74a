"""The row above the Quantize page: the precision, the samples, the budget and the exports."""

from __future__ import annotations

from functools import partial
from pathlib import PurePath

import streamlit as st

from passlens.app.quantizing import Quantizing
from passlens.app.state import bound, bound_field, bound_option, go_to
from passlens.app.views.explore.page import ExploreState
from passlens.app.views.forms.download import download_model
from passlens.app.views.forms.model_picker import model_menu
from passlens.app.views.quantize.samples import samples_menu
from passlens.runtime.checking.verdict import Verdict
from passlens.runtime.passes.precision.settings import ACTIVATIONS, PRECISIONS
from passlens.runtime.passes.trace import Trace
from passlens.viz.reports.optimization import trace_report
from passlens.viz.tables import step_label

OTHER = "another tool's"


def choices(quantizing: Quantizing) -> None:
    state = quantizing.state

    def choose(precision: str) -> None:
        state.inspects_other = precision == OTHER
        state.to = state.to if state.inspects_other else precision

    model_menu(quantizing.bench, "quantize")
    st.segmented_control(
        "Precision",
        [*PRECISIONS, OTHER],
        required=True,
        label_visibility="collapsed",
        **bound("precision", OTHER if state.inspects_other else state.to, choose, "default"),
    )
    samples_menu(quantizing)
    if state.inspects_other:
        return
    if state.to == "int8":
        st.selectbox(
            "Ranges of activations",
            format_func="Activations: {}".format,
            label_visibility="collapsed",
            width=170,
            **bound_option(
                "activations",
                ACTIVATIONS,
                state.activations,
                partial(setattr, state, "activations"),
            ),
        )
    st.caption(
        "Budget",
        width="content",
        help="The least SQNR at the outputs. The fewest bytes that meet it stay in float.",
    )
    st.number_input(
        "Budget in dB",
        value=None,
        step=1.0,
        format="%g",
        placeholder="in dB",
        label_visibility="collapsed",
        width=84,
        **bound_field("min_sqnr", state, "min_sqnr", None),
    )


def exports(quantizing: Quantizing, trace: Trace | None, verdict: Verdict | None) -> None:
    """Each is None until it is ready."""
    bench, to = quantizing.bench, quantizing.state.to
    st.space("stretch")
    hint = "See each layer's rewrite in the explorer."
    if st.button("Steps", help=hint, disabled=not trace) and trace:
        quantizing.state.in_timeline = True
        explore = bench.page(ExploreState)
        explore.link, explore.explorer = {"step": step_label(trace.steps[-1])}, None
        go_to("explore")
    name, rules = PurePath(bench.name), bench.pipeline.loaded_rules
    st.download_button(
        "Report",
        partial(trace_report, trace, name.name, verdict, rules=rules) if trace else b"",
        f"{name.stem}.{to}.html",
        "text/html",
        help="The steps, figures and layers, as one HTML file that works offline.",
        on_click="ignore",
        disabled=verdict is None,
    )
    download_model("Download", trace.model if trace else None, verdict, bench.name, to)
