"""A tensor as rows and columns, to be edited cell by cell."""

from __future__ import annotations

import json
from dataclasses import replace

import numpy as np

from passlens.runtime.graph.model import Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import to_elem_type
from passlens.runtime.inputs.fitting import TensorError, fit, integer_limits, tensor_type
from passlens.runtime.inputs.numerals import parse_number, quoted, tidy

MAX_CELLS = 4096


def to_grid(values: Array) -> Array:
    """The last axis runs along the rows. The cells have a type that any table widget knows."""
    grid = values.reshape(-1, values.shape[-1] if values.ndim else 1)
    if values.dtype.kind in "Obiu":
        return grid
    if integer_limits(to_elem_type(values.dtype)):
        return grid.astype(np.int64)
    # Through text, so that float32's 0.1 shows as 0.1 and not as 0.10000000149.
    return grid.astype(str if values.dtype.kind == "f" else np.float32).astype(np.float64)


def from_grid(grid: Array, shape: tuple[int, ...], declared: Value) -> Array:
    """The cells may be numbers, or text as it was typed."""

    def locate(index: int) -> str:
        return "Row {}, column {}".format(*divmod(index, grid.shape[1]))

    if grid.dtype == object and tensor_type(declared).dtype != object:
        cells = [_number(cell, locate(at)) for at, cell in enumerate(grid.flat)]
        grid = np.array(cells, object).reshape(grid.shape)
    exact = replace(declared, type=replace(tensor_type(declared), shape=shape))
    return fit(grid.reshape(shape), exact, locate=locate)


def _number(cell: object, place: str) -> object:
    if not isinstance(cell, str | None):
        return cell
    if not (text := tidy(cell or "")):
        raise TensorError(f"{place} is empty. Fill it in.")
    point, comma = parse_number(text), parse_number(text, ",")
    if point is None and comma is None:
        raise TensorError(f"{place} is {quoted(text)}, not a number.")
    if "," in text and None not in (point, comma):
        raise TensorError(
            f"{place} is {quoted(text)}, which may mean {point} or {comma}. Type one of those."
        )
    return comma if point is None else point


def to_text(values: Array) -> str:
    """What `parse_tensor` reads back as the same values."""
    if values.dtype == object:
        return json.dumps(values.tolist(), ensure_ascii=False)
    rows = to_grid(values)
    if values.ndim <= 2:
        return "\n".join(", ".join(map(str, row)) for row in rows.tolist())
    return str(rows.reshape(values.shape).tolist()).replace("], ", "],\n")
