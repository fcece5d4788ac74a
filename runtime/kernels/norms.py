"""Dividing by a norm. Unlike the normalization layers, these have no learned weights."""

from __future__ import annotations

import numpy as np

from passlens.runtime.kernels.arguments import axis_index, check_choice
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import Array, kernel


@kernel("LpNormalization", fresh=True)
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    check_choice("p", p, (1, 2))
    wide = widened(x)
    norm = np.linalg.norm(wide, p, axis_index(axis, x.ndim), keepdims=True)
    return like(wide / np.where(norm == 0, 1, norm), x)


@kernel("LRN", fresh=True)
def local_response_normalization(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    if size < 1:
        raise ValueError("the size must be positive")
    wide = widened(x)
    squares = wide * wide
    total = squares.copy(order="K")
    for distance in range(1, min(size // 2 + 1, x.shape[1])):
        total[:, :-distance] += squares[:, distance:]
        if distance <= (size - 1) // 2:  # An even window reaches one channel further up than down.
            total[:, distance:] += squares[:, :-distance]
    return like(wide * (bias + alpha / size * total) ** -beta, x)
