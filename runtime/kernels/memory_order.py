"""Working with arrays in the order in which they lie in memory.

ONNX puts channels before the spatial axes, but convolution is faster with them last. So kernels
keep images channels-last in memory and hand on a transposed view, which has the standard's shape.
NumPy's elementwise operations keep that order, so a whole network runs without reordering.
"""

from __future__ import annotations

import numpy as np

from passlens.runtime.kernels.registry import Array

RUN = 8192
"""NumPy's loops reach full speed on runs of this many elements."""


def channels_last(x: Array) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1)


def channels_first(x: Array) -> Array:
    return x.transpose(0, -1, *range(1, x.ndim - 1))


def flat_pair(x: Array, overwrite: bool) -> tuple[Array, Array, Array]:
    """An array for an elementwise result, and `x` and that array as matching flat views."""
    if not x.flags.forc:
        dense = x.ndim > 2 and channels_last(x).flags.c_contiguous
        x, overwrite = (x, overwrite) if dense else (x.copy("K"), True)
    result = x if overwrite else np.empty_like(x)
    return result, x.ravel("K"), result.ravel("K")


def repeated(vector: Array) -> Array:
    """`vector` over and over, long enough for `periodic` to be fast."""
    return np.tile(vector.ravel(), -(-RUN // max(vector.size, 1)))


def periodic(ufunc: np.ufunc, flat: Array, pattern: Array, out: Array) -> None:
    """Apply `ufunc` to `flat` and to `pattern` repeated to the same length.

    Broadcasting a bias over rows of 16 channels is four times slower than over long rows.
    """
    width = len(pattern)
    whole = len(flat) - len(flat) % width if width else 0
    if whole:
        ufunc(flat[:whole].reshape(-1, width), pattern, out=out[:whole].reshape(-1, width))
    if whole < len(flat):
        ufunc(flat[whole:], pattern[: len(flat) - whole], out=out[whole:])


def sum_along(x: Array, axis: int) -> Array:
    """`x.sum(axis, keepdims=True)`. Over many short rows a product with ones is far faster."""
    if axis in (-1, x.ndim - 1) and x.shape[-1] < RUN < x.size and x.flags.c_contiguous:
        sums: Array = x.reshape(-1, x.shape[-1]) @ np.ones(x.shape[-1], x.dtype)
        return sums.reshape(*x.shape[:-1], 1)
    return np.asarray(x.sum(axis, keepdims=True))
