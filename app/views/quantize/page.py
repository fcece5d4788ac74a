"""The Quantize page: lower the precision, see which layers it harms, and keep those in float."""

from __future__ import annotations

from functools import partial

import streamlit as st

from passlens.app.jobs import Job
from passlens.app.quantizing import Quantizing
from passlens.app.state import bound, workbench
from passlens.app.views.forms import layers as view
from passlens.app.views.quantize.other_tool import show_other_tool
from passlens.app.views.quantize.samples import samples_text
from passlens.app.views.quantize.toolbar import choices, exports
from passlens.app.widgets import plain, reporting_errors, watch_job
from passlens.runtime.checking.quantized.layer_errors import show_sqnr
from passlens.runtime.checking.verdict import Verdict
from passlens.runtime.graph.statistics import weight_bytes
from passlens.runtime.passes.precision.quantizer import Quantizer
from passlens.runtime.passes.precision.records import Layer, Quantization
from passlens.runtime.passes.trace import Trace
from passlens.runtime.wording import show_bytes
from passlens.viz.charts.quantization import tradeoff_chart
from passlens.viz.quantization import FLOAT, figures_of, harm_heat

SMALL_BYTES = 2**20
"""A model with fewer is quantized so soon that the page does not wait to be asked."""
_CURVE_HEIGHT = 200
_PRECISIONS = {
    "float16": "Half the size, with little error. It is faster on a GPU, and seldom on a CPU.",
    "int8": "A quarter of the size, and often faster on a CPU. Ranges are chosen from the samples.",
    "int4": "The weights of matrix products in four bits: the smallest, with the most error.",
}


def show() -> None:
    quantizing = Quantizing(workbench())
    st.html(f"<style>{view.FIGURES_CSS}</style>")
    bar = st.container(horizontal=True, vertical_alignment="center")
    with bar:
        choices(quantizing)
    if quantizing.state.inspects_other:
        show_other_tool(quantizing, bar)
    elif quantizer := _calibrated(quantizing):
        tracing = quantizing.tracing(quantizer)
        trace = tracing.result() if tracing.wait(0.4) and tracing.succeeded else None
        with st.container(key="figures", gap="xxsmall"):
            verdict = _outcome(quantizing, quantizer, tracing, trace)
        with bar:
            exports(quantizing, trace, verdict)
        _layers(quantizing, quantizer, trace.quantization if trace else None)


def _calibrated(quantizing: Quantizing) -> Quantizer | None:
    """Until there is a quantizer, the page tells what it will do and how far it has come."""
    reading, job = quantizing.reading(), quantizing.calibration()
    if job is None and weight_bytes(quantizing.bench.model) < SMALL_BYTES:
        quantizing.calibrate()
        job = quantizing.calibration()
    if job and job.wait(0.5) and job.succeeded:
        return job.result()
    to, size = quantizing.state.to, show_bytes(weight_bytes(quantizing.bench.model))
    with st.columns([1, 1])[0], st.container(border=True), reporting_errors():
        st.subheader(f"Quantize {size} of weights to {to}", anchor=False)
        st.markdown(
            f"{_PRECISIONS[to]} The model is optimized first. Then each layer is quantized alone, "
            "to measure its harm at the outputs, and you choose which stay in float."
        )
        if is_read := reading.wait(0.2):
            notes = reading.result().notes
            st.caption(plain(" ".join([f"On {samples_text(quantizing.choice, reading)}.", *notes])))
        if quantizing.choice.source is None:
            st.info("Give real inputs under **Samples**, or the figures may be far off.")
        if job and not job.done and not job.cancel.is_set():
            watch_job(job, "Calibrating", stoppable=True)
            return None
        st.button("Quantize", type="primary", on_click=quantizing.calibrate)
        if not is_read:
            watch_job(reading, "Reading the samples")
        if job and job.cancel.is_set():
            st.info("Stopped.", icon=":material/stop_circle:")
        elif job and job.done and job.result():
            st.rerun()
    return None


def _outcome(
    quantizing: Quantizing, quantizer: Quantizer, tracing: Job[Trace], trace: Trace | None
) -> Verdict | None:
    """The figures and the verdict, or what is being done to get them."""
    with reporting_errors():
        if tracing.cancel.is_set() and not trace:
            st.button("Start again", on_click=quantizing.bench.jobs.forget, args=("quantized",))
        elif not tracing.done:
            watch_job(tracing, "Quantizing", stoppable=True)
        elif tracing.result() is not trace:
            st.rerun()
        elif trace and (record := trace.quantization):
            with st.container(horizontal=True, gap="large"):
                view.show_figures(figures_of(record))
            if not (verifying := quantizing.verifying(quantizer)).wait(0.4):
                watch_job(verifying, "Verifying", brief=True)
                return None
            _verdict_line(quantizing, record, verifying.result())
            return verifying.result()
    return None


def _verdict_line(quantizing: Quantizing, record: Quantization, verdict: Verdict) -> None:
    if verdict.refuses:
        text = f":red-badge[No download] :red[{plain(verdict.reason)}]"
    elif record.generated:
        text = (
            ":orange-badge[Lossy] :orange[The figures rest on generated inputs.] "
            ":gray[Give real ones under **Samples**.]"
        )
    else:
        scored, samples = record.accuracy.samples, quantizing.reading()
        basis = (
            f"Of {samples_text(quantizing.choice, samples)}, {record.calibration_samples:,} "
            f"calibrated and {scored:,} scored, on {record.runtime}."
        )
        text = f":orange-badge[Lossy] :gray[{plain(' '.join([basis, *record.notes]))}]"
    st.markdown(text, help="\n\n".join(map(plain, (verdict, *verdict.details))))


def _layers(quantizing: Quantizing, quantizer: Quantizer, record: Quantization | None) -> None:
    """Without a `record`, which is still being made, the ranking is known all the same."""
    state, pinned = quantizing.state, quantizing.kept(quantizer)
    layers = record.layers if record else quantizer.layers
    kept = [
        layer
        for layer in layers
        if layer.method and (not layer.quantized if record else layer.name in pinned)
    ]

    def keep(layer: Layer, wanted: bool) -> None:
        others = tuple(name for name in state.keep if name != layer.name)
        state.keep = (*others, layer.name) if wanted else others

    def form(layer: Layer) -> str:
        by_budget = layer in kept and layer.name not in pinned
        return FLOAT + "*" * by_budget if layer in kept else layer.method.partition(",")[0]

    graph, listing, panel = view.layer_columns(view.HEIGHT)
    with graph:
        shown = view.layer_graph(
            quantizer.start.model, layers, harm_heat(layers, kept), "harm", view.HEIGHT
        )
    with listing:
        view.ranking(
            layers,
            shown,
            "harm",
            list(map(form, layers)),
            room=7,
            on_form=lambda layer: keep(layer, layer.name not in pinned),
        )
        with st.container(horizontal=True, vertical_alignment="center", height=24, border=False):
            st.caption("Click a point to keep its layers in float." * bool(record), width="stretch")
            if pinned:
                st.button("Keep none", type="tertiary", on_click=setattr, args=(state, "keep", ()))
        if record:
            _curve(quantizing, record)
        else:  # The table must not jump while the curve is away.
            st.space(_CURVE_HEIGHT)
    with panel:
        sizes = " → ".join(map(show_bytes, (shown.float_bytes, shown.quantized_bytes)))
        harm = shown.method and f"{show_sqnr(shown.sqnr)} alone"
        view.layer_heading(shown, [shown.method, harm, sizes * bool(shown.saved_bytes)])
        if shown.method:
            switch = bound(f"keep {shown.name}", shown.name in pinned, partial(keep, shown))
            st.toggle("Keep in float", **switch)
        view.histograms(shown, [panel, panel])
        st.caption(plain(shown.reason))


def _curve(quantizing: Quantizing, record: Quantization) -> None:
    state, key = quantizing.state, f"curve {id(record)}"

    def choose() -> None:
        for point in st.session_state[key]["selection"]["points"]:
            if point["curve_number"] == 0:
                at = point["customdata"]
                state.keep, state.min_sqnr = record.curve[at].kept, None

    st.plotly_chart(
        tradeoff_chart(record, _CURVE_HEIGHT),
        config={"displayModeBar": False},
        key=key,
        on_select=choose,
        selection_mode="points",
    )
