"""Refusing a result that is over the memory limit, before it is allocated."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from passlens.runtime.graph.tensor import Array
from passlens.runtime.limits import MB, TENSOR_MB

_FEW = 4096
"""Up to this many elements, reading the limit would cost more than the operator."""


def check_allocation(shape: Sequence[int], dtype: DTypeLike) -> None:
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {list(shape)} has a negative size")
    if (count := math.prod(map(int, shape))) > _FEW:
        megabytes = count * np.dtype(dtype).itemsize / MB
        TENSOR_MB.check(megabytes, f"A tensor of shape {list(shape)}")


def check_broadcast(a: Array, b: Array) -> None:
    """A column and a row, both small, can broadcast to a matrix that is not."""
    if a.size * b.size > _FEW and b.size > 1 and a.shape[-b.ndim :] != b.shape:
        check_allocation(np.broadcast(a, b).shape, a.dtype)
