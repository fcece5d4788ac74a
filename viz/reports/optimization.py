"""An optimization as one HTML file that works offline and holds no weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from passlens.runtime.checking.quantized.layer_errors import show_sqnr
from passlens.runtime.graph.statistics import parameter_count
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.trace import Trace
from passlens.viz.colouring import Colouring
from passlens.viz.explorer.offline import explorer_element, explorer_script
from passlens.viz.quantization import figures_of, layer_table, record_heat
from passlens.viz.reports.templating import render
from passlens.viz.tables import op_count_table, step_label

if TYPE_CHECKING:
    from passlens.runtime.checking.verdict import Verdict
    from passlens.runtime.passes.deployment.cautions import Caution
    from passlens.runtime.passes.precision.records import Quantization
    from passlens.runtime.timing.benchmarking import Benchmark


def trace_report(
    trace: Trace,
    name: str,
    verification: Verdict | None = None,
    latency: Sequence[Benchmark] = (),
    rules: Sequence[Rule] = (),
    cautions: Sequence[Caution] = (),
    colours: Sequence[str] = (),
    colouring: Colouring | None = None,
) -> str:
    """The tables repeat some of the explorer, for printing and for viewers that run no script."""
    explorer = explorer_element(
        trace,
        verification,
        name=name,
        height="calc(100vh - 130px)",
        page_keys=True,
        rules=rules,
        colours=colours,
        colouring=colouring,
    )
    return render(
        "optimization.html",
        title=name,
        headline=headline(trace),
        explorer=explorer,
        script=explorer_script(),
        verification=verification,
        cautions=cautions,
        quantization=trace.quantization and _quantization(trace.quantization, name),
        latency=[_latency(result, at) for at, result in enumerate(latency)],
        steps=list(_steps(trace, verification)),
        converged=trace.converged,
        op_counts=_op_counts(trace),
    )


def headline(trace: Trace) -> str:
    ends = (trace.original, trace.model)
    nodes = " → ".join(f"{model.op_counts().total():,}" for model in ends)
    parameters = " → ".join(dict.fromkeys(f"{parameter_count(model):,}" for model in ends))
    opsets = " → ".join(dict.fromkeys(str(model.opset) for model in ends))
    text = f"{nodes} nodes · {parameters} parameters · opset {opsets}"
    if record := trace.quantization:
        text += f" · {record.settings.to} at an SQNR of {show_sqnr(record.accuracy.sqnr)}"
    return text


def _quantization(record: Quantization, name: str) -> dict[str, object]:
    graph = explorer_element(
        Trace(record.float_model), name=name, timeline=False, heat=record_heat(record)
    )
    return {"figures": figures_of(record), "graph": graph, "layers": layer_table(record)}


def _steps(trace: Trace, verification: Verdict | None) -> Iterator[tuple[object, ...]]:
    verdicts = {} if verification is None else verification.steps
    for at, step in enumerate(trace.steps):
        if step.changed or step.failure:
            status = verdicts[at].label if at in verdicts else "not checked"
            status = "lossy" if step.lossy and at not in verdicts else status
            yield step_label(step), len(step.rewrites), step.after.op_counts().total(), status


def _op_counts(trace: Trace) -> tuple[Sequence[str], list[list[object]]]:
    header, rows = op_count_table(trace.original, trace.model)
    return header, [[*row, f"{n:+,}".replace("-", "−") if n else ""] for *row, n in rows]


def _latency(result: Benchmark, at: int) -> dict[str, object]:
    from passlens.runtime.timing import table
    from passlens.viz.charts.latency import latency_histogram

    timings, generations = result.timings, result.generations
    figure = latency_histogram(timings).update_layout(
        template="none",
        paper_bgcolor="rgba(0,0,0,0)",
        plot_bgcolor="rgba(0,0,0,0)",
        font_color="#7d8799",  # Legible on the light page and on the dark one.
        xaxis={"automargin": True, "showgrid": False},
        yaxis={"automargin": True, "gridcolor": "rgba(128,128,128,0.2)"},
    )
    chart = figure.to_html(
        full_html=False,
        include_plotlyjs=not at,
        div_id=f"latency-{at}" if at else "latency",
        config={"displayModeBar": False},
    )
    tables = [table.generation_table(timings, generations)] if generations else []
    return {
        "workload": result.workload,
        "verdicts": [*table.verdicts(timings), *table.token_verdicts(timings, generations)],
        "tables": [*tables, table.timing_table(timings)],
        "legend": table.legend(timings),
        "chart": chart,
    }
