"""Reading the axes, lists and options that operators take."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from passlens.runtime.graph.tensor import Array

Integers: TypeAlias = Array | Sequence[int]
"""An attribute in old opsets and an input in new ones."""


def integers(values: Integers | None) -> list[int]:
    """As a list, which is empty for an omitted argument."""
    if isinstance(values, np.ndarray | np.generic):
        return values.reshape(-1).tolist()
    return list(values or ())


def axis_index(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axis_indices(axes: Integers, rank: int) -> list[int]:
    found = [axis_index(axis, rank) for axis in integers(axes)]
    if len(set(found)) < len(found):
        raise ValueError(f"the axes {integers(axes)} name one axis twice")
    return found


def along(axis: int, index: slice | Array) -> tuple[Any, ...]:
    """The subscript that applies `index` to `axis`, which counts from the front."""
    return (*[slice(None)] * axis, index)


def trailing(indices: Iterable[slice | Array]) -> tuple[Any, ...]:
    """The subscript for the last axes. With it, even a tensor of rank 0 gives an array."""
    return (..., *indices)


def spread_along(vector: Array, axis: int, rank: int) -> Array:
    """`vector` shaped to broadcast along one axis of a tensor of `rank`."""
    return vector.reshape(vector.size, *[1] * (rank - 1 - axis_index(axis, rank)))


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f'{name} is "{value}", not one of: {", ".join(map(str, choices))}')
