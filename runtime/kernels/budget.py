"""The limit on the size of one tensor, applied before the tensor is allocated."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from passlens.runtime.graph.limits import MB, TENSOR_MB
from passlens.runtime.graph.value_types import format_shape

SMALL = 4096
"""Tensors of at most this many elements are not checked: that would cost more than they do."""


def check_size(shape: Sequence[int], dtype: DTypeLike) -> None:
    """Raise LimitError if a tensor of this shape and type is over the limit."""
    sizes = tuple(map(int, shape))  # Python's integers cannot overflow.
    count = math.prod(sizes)
    if count > SMALL and (megabytes := count * np.dtype(dtype).itemsize / MB) > TENSOR_MB.value:
        TENSOR_MB.check(megabytes, f"A {np.dtype(dtype)}{format_shape(sizes)} tensor")
