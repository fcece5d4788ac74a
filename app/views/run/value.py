"""One value of a run: its statistics, and the views that suit its shape."""

from __future__ import annotations

from typing import Any

import numpy as np
import streamlit as st

from passlens.app.state import workbench
from passlens.app.widgets import chart
from passlens.runtime.execution.tensor_summary import describe, is_numeric
from passlens.runtime.graph.tensor import Array
from passlens.runtime.inputs.text import scores_tokens
from passlens.viz.charts import tensor_views as views

FEW = 9
"""This many values are best simply read."""


def show_value(value: Any, *, is_output: bool) -> None:
    st.markdown(f"`{describe(value)}`")
    while isinstance(value, list | tuple) and value:
        label = f"Element (0 to {len(value) - 1:,})"
        value = value[st.number_input(label, 0, len(value) - 1, key=f"element {id(value)}")]
        st.markdown(f"`{describe(value)}`")
    if isinstance(value, dict):
        st.dataframe({"Key": list(value), "Value": list(map(str, value.values()))}, hide_index=True)
    elif isinstance(value, np.ndarray | np.generic) and value.size:
        _show_tensor(np.asarray(value), is_output)


def _show_tensor(array: Array, is_output: bool) -> None:
    st.dataframe([views.statistics_row(array)], hide_index=True)
    ways = {"Values": _values}
    if is_numeric(array) and array.size > 1:
        ways["Histogram"] = _histogram
        if array.ndim >= 2 and min(array.shape[-2:]) > 1:
            ways["Images"] = _images
        if array.dtype.kind not in "biuc" and array.shape[-1] > 1:
            ways["Top classes"] = _classes
    by_rank = {2: "Top classes" if is_output else "Values", 3: "Histogram", 4: "Images"}
    default = by_rank.get(array.ndim) if array.size > FEW else "Values"
    way = st.segmented_control(
        "View",
        list(ways),
        default=default if default in ways else "Values",
        required=True,
        label_visibility="collapsed",
    )
    ways[way](array)


def _index(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Ask for a position along each of these leading axes that has more than one."""
    return tuple(_position(f"Axis {axis}", size) for axis, size in enumerate(shape))


def _position(label: str, size: int, step: int = 1) -> int:
    if size <= step:
        return 0
    return int(st.number_input(f"{label} (0 to {size - 1:,})", 0, size - 1, 0, step, width=160))


def _values(array: Array) -> None:
    rows, columns = np.atleast_2d(array).shape[-2:]
    with st.container(horizontal=True):
        index = _index(array.shape[:-2])
        row = _position("From row", rows, views.GRID_ROWS)
        column = _position("From column", columns, views.GRID_COLUMNS)
    grid = views.slice_grid(array, index, row, column)
    floats = grid.columns if grid.dtypes.iloc[0].kind == "f" else ()
    formats = {name: st.column_config.NumberColumn(format="%.6g") for name in floats}
    st.dataframe(grid, column_config=formats, placeholder="NaN")


def _histogram(array: Array) -> None:
    chart(views.value_histogram(array), "value_histogram")


def _images(array: Array) -> None:
    if array.ndim == 2:
        array = array[None]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if array.ndim == 4 and st.toggle("Channels last"):
            array = np.moveaxis(array, -1, 1)
        maps = array[_index(array.shape[:-3])]
        first = _position("From channel", len(maps), views.MOST_MAPS)
    st.image(views.feature_maps(maps[first:]), output_format="PNG")
    last = min(first + views.MOST_MAPS, len(maps)) - 1
    st.caption(
        f"Channels {first} to {last}, row by row, each from its least value (violet) to its "
        "greatest (yellow). Red is NaN or infinity."
    )


def _classes(array: Array) -> None:
    with st.container(horizontal=True):
        scores = array[_index(array.shape[:-1])]
    bench = workbench()
    tokenizer = bench.values.tokenizer
    spell = tokenizer.spell if tokenizer and scores_tokens(bench.model, tokenizer, array) else None
    chart(views.top_class_chart(scores, spell), "top_classes")
    st.caption("The last axis, read as logits, or as probabilities if it sums to 1.")
