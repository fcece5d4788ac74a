"""Charts of a quantization: a layer's values with its clipping range, and accuracy against size."""

from __future__ import annotations

import math

import numpy as np
import plotly.graph_objects as go

from passlens.runtime.passes.precision.histogram import Histogram
from passlens.runtime.passes.precision.records import Quantization
from passlens.runtime.wording import counted, show_bytes
from passlens.viz.charts.latency import COLOURS, literal
from passlens.viz.labels import clip

_ORANGE, _BLUE = COLOURS[:2]
_GREY = "#8a93a5"
_MARGIN = {"l": 0, "r": 4, "t": 8, "b": 0}


def clipping_histogram(histogram: Histogram, height: int) -> go.Figure:
    """Counts are on a log scale, since it is the rare large values that decide a range."""
    edges, counts = histogram.edges, histogram.counts
    low, high = histogram.clip or (edges[0], edges[-1])
    figure = go.Figure()
    figure.add_bar(
        x=(edges[:-1] + edges[1:]) / 2,
        y=counts,
        width=np.diff(edges),
        marker={"color": np.where(_clipped(histogram), _ORANGE, _BLUE), "line_width": 0},
        hovertemplate="%{y:,} near %{x:.3g}<extra></extra>",
    )
    if histogram.clip:
        figure.add_vrect(low, high, fillcolor=_BLUE, opacity=0.08, line_width=0, layer="below")
        for end in histogram.clip:
            figure.add_vline(end, line={"color": _ORANGE, "width": 1.5, "dash": "dash"})
    first, last = min(low, edges[0]), max(high, edges[-1])
    room, decades = (last - first) / 40, math.log10(max(counts.max(), 10))
    return figure.update_layout(
        xaxis={"range": [first - room, last + room]},
        yaxis={"type": "log", "range": [-0.3, decades + 0.2], "dtick": math.ceil(decades / 3)},
        height=height,
        margin=_MARGIN,
        dragmode=False,
    )


def clipping_text(histogram: Histogram) -> str:
    if not histogram.clip:
        return ""
    share = histogram.counts[_clipped(histogram)].sum() / max(histogram.counts.sum(), 1)
    lost = f", about {100 * share:.2g}% clipped" if share else ""
    return f"range {histogram.clip[0]:.3g} to {histogram.clip[1]:.3g}{lost}"


def _clipped(histogram: Histogram) -> np.typing.NDArray[np.bool_]:
    """The bins that lie wholly outside the range."""
    low, high = histogram.clip or (-math.inf, math.inf)
    return (histogram.edges[1:] <= low) | (histogram.edges[:-1] > high)


def tradeoff_chart(record: Quantization, height: int) -> go.Figure:
    """The first trace is the curve, and each of its points holds its index in `record.curve`."""
    unit, size = ("MB", 2**20) if record.bytes_before >= 2**21 else ("KB", 2**10)
    points = {at: point for at, point in enumerate(record.curve) if math.isfinite(point.sqnr)}
    texts = [
        f"{counted(len(point.kept), 'layer')} in float: {show_bytes(point.weight_bytes)}, "
        f"about {point.sqnr:.1f} dB"
        + "".join(f"<br>with {literal(clip(name, 44))}" for name in point.kept[-1:])
        for point in points.values()
    ]
    figure = go.Figure()
    figure.add_scatter(
        x=[point.weight_bytes / size for point in points.values()],
        y=[point.sqnr for point in points.values()],
        customdata=list(points),
        mode="lines+markers",
        name="estimated",
        line={"color": _BLUE, "width": 1.5},
        marker={"size": 7 if len(points) < 30 else 5},
        unselected={"marker": {"opacity": 1}},
        hovertext=texts,
        hoverinfo="text",
    )
    figure.add_scatter(
        x=[record.bytes_after / size],
        y=[record.accuracy.sqnr],
        mode="markers",
        name="measured",
        marker={"color": _ORANGE, "size": 13, "symbol": "circle-open", "line_width": 2.5},
        unselected={"marker": {"opacity": 1}},
        hoverinfo="skip",
    )
    if (budget := record.settings.min_sqnr) is not None:
        line = {"color": _GREY, "width": 1, "dash": "dash"}
        figure.add_hline(budget, line=line, name="budget", showlegend=True)
    return figure.update_layout(
        xaxis={"title": {"text": f"Weights ({unit})", "standoff": 8}},
        yaxis={"title": {"text": "SQNR (dB)", "standoff": 12}},
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        height=height,
        margin=_MARGIN | {"t": 24},
        dragmode=False,
        clickmode="event+select",
    )
