"""Charts of a benchmark: overlaid histograms, and the latency after each step."""

from __future__ import annotations

import html
from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from passlens.runtime.timing.statistics import Timing, fitting_unit, format_seconds, speedup
from passlens.viz.charts.latency_bins import chart_notes, shared_bins

COLOURS = (
    "#e8833a", "#3b82d6", "#2fa37c", "#a56bd6", "#d6557f", "#8a9a2b", "#21a5b8", "#8d7b6b",
)  # fmt: skip
"""Orange and blue come first, which people with any kind of colour blindness can tell apart."""

_MARKS = ((50, "solid"), (90, "dash"), (99, "dot"))


def literal(text: str) -> str:
    """`text` for Plotly, which reads HTML tags and %{...} templates in labels."""
    return html.escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")


def latency_histogram(
    timings: Sequence[Timing], *, log: bool = False, marks: bool = True
) -> go.Figure:
    """Overlaid histograms on shared bins. The slowest outliers are counted, not drawn."""
    bins = shared_bins(timings, 70, log=log)
    unit, length = fitting_unit(bins.edges[0])
    edges = bins.edges / length
    figure = go.Figure()
    for at, (timing, counts) in enumerate(zip(timings, bins.counts, strict=True)):
        colour, name = COLOURS[at % len(COLOURS)], literal(timing.name)
        shares = 100 * counts / len(timing.samples)
        figure.add_bar(
            x=edges[:-1],
            y=shares,
            width=np.diff(edges),
            offset=0,
            name=name,
            legendgroup=str(at),
            marker={"color": colour, "line_width": 0},
            opacity=0.65,
            customdata=np.column_stack([edges[:-1], edges[1:], counts]),
            hovertemplate=f"%{{customdata[0]:.4g}} to %{{customdata[1]:.4g}} {unit}: "
            "%{customdata[2]} samples",
        )
        for rank, (percent, dash) in enumerate(_MARKS if marks else ()):
            x = timing.percentile(percent) / length
            if x > edges[-1]:
                continue
            # Each mark has its own height, so that labels of close percentiles do not collide.
            figure.add_scatter(
                x=[x, x],
                y=[0, 0.94 - 0.06 * (rank + len(_MARKS) * (at % 2))],
                yaxis="y2",
                mode="lines+text",
                text=["", f" p{percent}"],
                textposition="middle right",
                textfont={"color": colour, "size": 11},
                line={"color": colour, "dash": dash, "width": 1.2},
                cliponaxis=False,
                legendgroup=str(at),
                showlegend=False,
                hovertemplate=f"p{percent}: {x:.4g} {unit}<extra>{name}</extra>",
            )
    title = " · ".join([f"Latency of one call ({unit})", *chart_notes(timings, bins.beyond)])
    return figure.update_layout(
        barmode="overlay",
        showlegend=True,
        xaxis={"title": title, "type": "log" if log else "linear", "minorloglabels": "complete"},
        yaxis={"title": "Share of samples", "ticksuffix": "%"},
        yaxis2={"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        margin={"l": 0, "r": 30, "t": 30, "b": 0},
        height=340,
    )


def step_chart(timings: Sequence[Timing]) -> go.Figure:
    """A bar for each of successive models, coloured where it differs from the one before."""
    unit, length = fitting_unit(min(timing.mean for timing in timings))
    texts, colours = [], []
    for previous, timing in zip([None, *timings], timings, strict=False):
        change = speedup(previous, timing) if previous else None
        median = format_seconds(timing.percentile(50))
        texts.append(f"{median} · {change.verdict}" if change else median)
        measurable = change and change.measurable
        colours.append(COLOURS[change.ratio > 1] if change and measurable else "#9aa3ad")
    medians = [timing.percentile(50) / length for timing in timings]
    rows = list(range(len(timings)))
    bars = go.Bar(
        x=medians,
        y=rows,
        orientation="h",
        marker_color=colours,
        text=texts,
        textposition="outside",
        cliponaxis=False,
        hoverinfo="skip",
    )
    return go.Figure(bars).update_layout(
        xaxis={
            "title": f"Median latency after each pass ({unit}), against the row above",
            "range": [0, 1.4 * max(medians)],
        },
        yaxis={
            "tickvals": rows,
            "ticktext": [literal(timing.name) for timing in timings],
            "autorange": "reversed",
        },
        margin={"l": 0, "r": 0, "t": 10, "b": 0},
        height=90 + 30 * len(timings),
    )
