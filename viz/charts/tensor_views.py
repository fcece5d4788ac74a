"""Views of a tensor: statistics, a histogram, a grid of values, images and top classes."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Sequence
from html import escape

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from PIL import Image
from plotly.colors import hex_to_rgb, sequential

from passlens.runtime.execution.tensor_summary import (
    as_real,
    finite_values,
    is_numeric,
    summarize,
    top_classes,
)
from passlens.runtime.graph.tensor import Array
from passlens.viz.charts.latency import COLOURS

GRID_ROWS, GRID_COLUMNS = 200, 64
MOST_MAPS = 64

_BINS = 60
_SHEET_PIXELS = 640
_NOT_FINITE = (255, 0, 80)
_MARGIN = {"l": 0, "r": 0, "t": 10, "b": 0}


def statistics_row(array: Array) -> dict[str, str]:
    summary = summarize(array)
    if not is_numeric(array):
        return {"Values": f"{summary.size:,}"}
    figures = {
        "Min": summary.minimum,
        "Max": summary.maximum,
        "Mean": summary.mean,
        "StdDev": summary.stddev,
    }
    return {name: "" if x is None else f"{x:.5g}" for name, x in figures.items()} | {
        "Zeros": f"{summary.zeros / max(summary.size, 1):.1%}",
        "NaN": f"{summary.nans:,}",
        "Infinite": f"{summary.infinities:,}",
    }


def value_histogram(array: Array) -> go.Figure:
    """Of the finite values. It is binned here, so the browser gets 60 numbers, not millions."""
    values = finite_values(array)
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    scale = max(abs(low), abs(high)) or 1.0
    if high / scale - low / scale < 1e-9:
        centres, counts = np.array([low]), np.array([values.size])
    elif array.dtype.kind in "biu" and high - low < _BINS:
        centres, counts = np.unique(values, return_counts=True)
    else:
        # Scaled first: the range of a mask that holds the lowest float would overflow.
        scaled = np.divide(values, scale, dtype=np.float64)
        counts, edges = np.histogram(scaled, _BINS)
        centres = (edges[:-1] + edges[1:]) / 2 * scale
    bars = go.Bar(
        x=centres, y=counts, marker_color=COLOURS[1], hovertemplate="%{x}: %{y}<extra></extra>"
    )
    return go.Figure(bars).update_layout(
        xaxis_title="Value", yaxis_title="Count", bargap=0.05, margin=_MARGIN, height=260
    )


def slice_grid(
    array: Array, index: Sequence[int] = (), row: int = 0, column: int = 0
) -> pd.DataFrame:
    """A table of the last two axes at `index`, from the given row and column on."""
    plane = np.atleast_2d(np.asarray(array[tuple(index)]))
    part = plane[row : row + GRID_ROWS, column : column + GRID_COLUMNS]
    if part.dtype.kind not in "biu":
        part = as_real(part) if is_numeric(part) and part.dtype.kind != "c" else part.astype(str)
    return pd.DataFrame(
        part,
        index=range(row, row + part.shape[0]),
        columns=[str(at) for at in range(column, column + part.shape[1])],
    )


def feature_maps(maps: Array) -> bytes:
    """A PNG sheet of [channels, height, width], each map scaled from its own least to greatest."""
    maps = maps[:MOST_MAPS]
    count, height, width = maps.shape
    columns = min(count, math.ceil(math.sqrt(1.5 * count * height / width)), 16)
    side = min(_SHEET_PIXELS // columns, 320)
    size = tuple(max(4, round(side * extent / max(height, width))) for extent in (width, height))
    step = (size[0] + 3, size[1] + 3)
    sheet = Image.new("RGBA", (columns * step[0], math.ceil(count / columns) * step[1]))
    for at, plane in enumerate(maps):
        tile = Image.fromarray(_colour(plane)).resize((size[0], size[1]), Image.Resampling.NEAREST)
        sheet.paste(tile, (at % columns * step[0], at // columns * step[1]))
    png = io.BytesIO()
    sheet.save(png, "PNG")
    return png.getvalue()


def _colour(plane: Array) -> Array:
    values = as_real(plane).astype(np.float64) / 2  # Halved so that the range cannot overflow.
    finite = np.isfinite(values)
    low, high = (values[finite].min(), values[finite].max()) if finite.any() else (0.0, 0.0)
    levels = (np.where(finite, values, low) - low) / ((high - low) or 1)
    palette = np.array([hex_to_rgb(colour) for colour in sequential.Viridis])
    stops = np.linspace(0, 1, len(palette))
    pixels = np.stack([np.interp(levels, stops, channel) for channel in palette.T], axis=-1)
    pixels[~finite] = _NOT_FINITE
    return pixels.astype(np.uint8)


def top_class_chart(scores: Array, spell: Callable[[int], str] | None = None) -> go.Figure:
    """With `spell`, the classes are tokens."""
    best = top_classes(scores)
    names = [f"{spell(top.index)!r}, token" if spell else "class" for top in best]
    bars = go.Bar(
        x=[top.probability for top in best],
        y=[
            f"{escape(name, quote=False)} {top.index}"
            for name, top in zip(names, best, strict=True)
        ],
        text=[f"{top.probability:.1%} (value {top.value:.4g})" for top in best],
        orientation="h",
        marker_color=COLOURS[1],
        hoverinfo="skip",
    )
    return go.Figure(bars).update_layout(
        xaxis={"title": "Probability", "tickformat": ".0%", "range": [0, 1]},
        yaxis={"autorange": "reversed"},
        margin=_MARGIN,
        height=230,
    )
