"""An optimization as one HTML file that works offline and holds no weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from passlens.runtime.graph.statistics import parameter_count
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.trace import Trace
from passlens.viz.explorer.offline import explorer_element, explorer_script
from passlens.viz.reports.page import badge, page, table, text
from passlens.viz.tables import op_count_table, step_label

if TYPE_CHECKING:
    from passlens.runtime.checking.verdict import Verdict
    from passlens.runtime.timing.benchmarking import Benchmark

_NOT_VERIFIED = "Verification was switched off."


def trace_report(
    trace: Trace,
    name: str,
    verification: Verdict | None = None,
    latency: Benchmark | None = None,
    rules: Sequence[Rule] = (),
) -> str:
    """The tables repeat some of the explorer, for printing and for viewers that run no script."""
    explorer = explorer_element(
        trace, verification, name=name, height="calc(100vh - 130px)", page_keys=True, rules=rules
    )
    status, reason = (
        (verification.status, verification.reason)
        if verification is not None
        else ("not checked", _NOT_VERIFIED)
    )
    unfinished = "<p>The passes still had work to do when the rounds ran out.</p>"
    body = [
        f'<section class="explorer-frame">{explorer}</section>',
        _section("Verification", f"<p>{badge(status)} {text(reason)}</p>"),
        *([_section("Latency", _latency(latency))] if latency else []),
        '<div class="columns">',
        _section("Steps", _steps(trace, verification) + unfinished * (not trace.converged)),
        _section("Op counts", _op_counts(trace)),
        "</div>",
        explorer_script(),
    ]
    return page(name, f"{text(headline(trace))} {badge(status)}", "\n".join(body))


def headline(trace: Trace) -> str:
    ends = (trace.original, trace.model)
    nodes = " → ".join(f"{model.op_counts().total():,}" for model in ends)
    parameters = " → ".join(dict.fromkeys(f"{parameter_count(model):,}" for model in ends))
    opsets = " → ".join(dict.fromkeys(str(model.opset) for model in ends))
    return f"{nodes} nodes · {parameters} parameters · opset {opsets}"


def _section(title: str, html: str) -> str:
    return f"<section><h2>{title}</h2>{html}</section>"


def _steps(trace: Trace, verification: Verdict | None) -> str:
    verdicts = {} if verification is None else verification.steps
    rows = [
        [
            text(step_label(step)),
            f"{len(step.rewrites):,}",
            f"{step.after.op_counts().total():,}",
            badge(verdicts[at].status if at in verdicts else "not checked"),
        ]
        for at, step in enumerate(trace.steps)
        if step.changed
    ]
    if not rows:
        return "<p>No pass found anything to do.</p>"
    return table(["Step", "Rewrites", "Nodes after", "Outputs"], rows)


def _op_counts(trace: Trace) -> str:
    header, rows = op_count_table(trace.original, trace.model)
    cells = [
        [text(op), f"{before:,}", f"{after:,}", f"{change:+,}".replace("-", "−") * bool(change)]
        for op, before, after, change in rows
    ]
    return table(header, cells)


def _latency(result: Benchmark) -> str:
    from passlens.runtime.timing.table import legend, timing_table, verdicts
    from passlens.viz.charts.latency import latency_histogram

    header, *rows = timing_table(result.timings)
    figure = latency_histogram(result.timings).update_layout(
        template="none",
        paper_bgcolor="rgba(0,0,0,0)",
        plot_bgcolor="rgba(0,0,0,0)",
        font_color="#7d8799",  # Legible on the light page and on the dark one.
        xaxis={"automargin": True, "showgrid": False},
        yaxis={"automargin": True, "gridcolor": "rgba(128,128,128,0.2)"},
    )
    chart = figure.to_html(full_html=False, div_id="latency", config={"displayModeBar": False})
    return "".join(
        [
            *(f"<p>{text(line)}</p>" for line in verdicts(result.timings)),
            table(header, ([text(cell) for cell in row] for row in rows)),
            f'<p class="note">{text(legend(result.timings))}</p>',
            chart,
        ]
    )
