"""The Quantize page for a model that another tool quantized."""

from __future__ import annotations

from typing import Any

import streamlit as st

from passlens.app.document import Document
from passlens.app.jobs import Job
from passlens.app.quantizing import Quantizing
from passlens.app.streamlit_internals import Container
from passlens.app.views.forms.layer_errors import show_layer_errors
from passlens.app.views.forms.layers import HEIGHT, show_figures, show_histogram
from passlens.app.views.forms.model_picker import model_picker
from passlens.app.views.quantize.samples import samples_text
from passlens.app.widgets import await_job, computed, plain, reporting_errors
from passlens.runtime.checking.model_comparison import ModelComparison, compare_results
from passlens.runtime.checking.quantized.forms import is_narrower
from passlens.runtime.checking.quantized.layer_errors import LayerError
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.diff.structure import diff_models
from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.statistics import weight_bytes
from passlens.runtime.inputs.samples import Samples
from passlens.runtime.passes.precision.calibration import Calibration
from passlens.runtime.passes.precision.measuring import histogram_of, measure_quantized
from passlens.viz.labels import clip
from passlens.viz.quantization import accuracy_figures, latency_figure, size_figure


def show_other_tool(quantizing: Quantizing, bar: Container) -> None:
    bench, state = quantizing.bench, quantizing.state
    if state.other is None:
        with st.columns([1, 1])[0], st.container(border=True):
            st.subheader(f"{plain(bench.name)}, as another tool quantized it", anchor=False)
            st.caption("You get each layer's harm, and whether it is noise or a fault.")
            state.other = model_picker("other_tool")
        if state.other:
            st.rerun()
        return
    with bar:
        st.caption(plain(f"against {clip(state.other.name, 40)}"), width="content")
        st.button("Choose another", on_click=setattr, args=(state, "other", None))
    _inspect(quantizing, state.other, await_job(quantizing.reading(), "Reading the samples"))


def _inspect(quantizing: Quantizing, other: Document, samples: Samples) -> None:
    model, quantized = quantizing.bench.model, other.editor.model
    if not is_narrower(quantized, model):
        raise PasslensError(
            f'"{other.name}" has no narrower types than the open model. Open the float model, and '
            "choose the quantized one here."
        )

    def runner(job: Job[Any]) -> Calibration:
        found = samples.samples, samples.generated
        return Calibration(*found, on_progress=job.report, cancel=job.cancel)

    def compare(job: Job[ModelComparison]) -> ModelComparison:
        # Generated inputs are not passed as the user's, since they cannot convict a range.
        own = [] if samples.generated else [samples.samples[0].read()]
        settings = CheckSettings(own, only_given_inputs=bool(own), cancel=job.cancel)
        return compare_results(diff_models(model, quantized), settings, on_progress=job.report)

    def histogram(layer: LayerError) -> None:
        if not any(layer.tensor in node.outputs for node in model.graph.nodes):
            return  # It lies in a function.
        asked = model, layer.tensor, layer.range
        found = computed(
            "other histogram",
            (asked, samples),
            lambda job: histogram_of(*asked, runner(job)),
            "Running the layer",
        )
        if found:
            show_histogram("Result", found)

    key = model, quantized, samples
    with st.container(key="figures", gap="xxsmall"):
        figures = st.container(horizontal=True, gap="large")
        measured = computed(
            "other figures",
            key,
            lambda job: measure_quantized(model, quantized, runner(job)),
            "Scoring",
        )
        if measured:
            accuracy, latency = measured
            size = size_figure(weight_bytes(model), weight_bytes(quantized))
            with figures:
                show_figures([size, latency_figure(latency), *accuracy_figures(accuracy)])
        if not (comparison := computed("other layers", key, compare, "Comparing the layers")):
            return
        if not (errors := comparison.quantization) or not errors.layers:
            st.info(
                plain(f"No layer's error was measured. {comparison.results} {comparison.untraced}")
            )
            return
        colour = "red" if errors.faults or errors.unjudged else "orange"
        source = samples_text(quantizing.choice, quantizing.reading())
        basis = f"The figures are on a quarter of the {source}, and the layers on one."
        notes = " ".join([basis, *errors.notes])
        st.markdown(f":{colour}-badge[{errors.verdict.capitalize()}] :gray[{plain(notes)}]")
    with reporting_errors():
        show_layer_errors(errors, model, key="other_harm", height=HEIGHT, histogram=histogram)
