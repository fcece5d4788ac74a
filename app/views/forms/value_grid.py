"""A small tensor in a table whose cells can be typed over."""

from __future__ import annotations

import pandas as pd
import streamlit as st

from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.inputs.grid import MAX_CELLS, to_grid

TEXT_LABEL = "Rows of values, or nested lists"
TEXT_EXAMPLE = "1, 2, 3\n4, 5, 6"


def fits_grid(tensor: Tensor) -> bool:
    return 0 < tensor.size <= MAX_CELLS and tensor.type.dtype.kind != "c" and not tensor.unavailable


def value_grid(values: Array, key: str, most_rows: int) -> Array | None:
    """The cells as `from_grid` takes them, or None while they are as they were."""
    # As text: a cell of numbers drops what it cannot read, such as 1e-5 or 0,5, without a word.
    grid = pd.DataFrame(to_grid(values).astype(str), dtype=object).rename(columns=str)
    if values.dtype != object:
        grid = grid.map(lambda cell: str(cell).removesuffix(".0")).astype(object)
    edited = st.data_editor(grid, key=key, height=38 + 35 * min(len(grid), most_rows))
    return None if edited.equals(grid) else edited.fillna("").to_numpy(object)
