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
    grid = pd.DataFrame(to_grid(values)).rename(columns=str)
    edited = st.data_editor(grid, key=key, height=38 + 35 * min(len(grid), most_rows))
    if edited.equals(grid):
        return None
    # The table shows a cleared cell as NaN, which must not pass for a value that was typed.
    return edited.astype(object).mask(edited.isna() & grid.notna(), None).to_numpy()
