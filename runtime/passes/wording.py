"""The pieces of the sentences that explain rewrites."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.graph.value_types import Shape
from passlens.runtime.operators.shapes.sizes import Size, SizeName, as_declared

SHOWN = 8
"""A sentence spells out a tensor or a list of up to this many elements."""


def show_list(values: Iterable[object]) -> str:
    return "[" + ", ".join("?" if value is None else str(value) for value in values) + "]"


def show_sizes(sizes: Iterable[object]) -> str:
    """Like `show_list`, in the model's own names: without those that inference made up."""
    amounts = (size.size if isinstance(size, SizeName) else size for size in sizes)
    shown = (as_declared(size) if isinstance(size, Size) else size for size in amounts)
    return show_list(None if "?" in str(size) else size for size in shown)


def show_tensor(tensor: Tensor | Array) -> str:
    """The values of a small tensor, or the type of a large one."""
    if not isinstance(tensor, Tensor):
        tensor = Tensor.of(tensor)
    if tensor.unavailable or tensor.size > SHOWN or len(tensor.shape) > 1:
        return f"a tensor of {tensor.type}"
    values = [
        f"{v:g}" if isinstance(v, float) else repr(v) for v in np.ravel(tensor.array).tolist()
    ]
    return show_list(values) if tensor.shape else values[0]


def show_names(names: Iterable[str]) -> str:
    quoted = [f'"{name}"' for name in names if name]
    if len(quoted) > SHOWN:
        quoted[SHOWN - 1 :] = [f"{len(quoted) - SHOWN + 1} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def show_shape(shape: Shape | None) -> str:
    return "of unknown rank" if shape is None else show_sizes(shape)


def show_range(values: Array | float) -> str:
    """A constant, for a sentence: its value, or else its size and range."""
    array = np.asarray(values)
    if array.size == 1:
        return f"{array.item():.6g}"
    if not array.size:
        return "no values"
    return f"{array.size} values from {array.min():.4g} to {array.max():.4g}"
