"""Linear algebra other than the plain matrix product."""

from __future__ import annotations

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import Array, kernel


@kernel("Einsum", since=12)
def einsum(*operands: Array, equation: str) -> Array:
    equation = equation.replace(" ", "")
    check_allocation(_einsum_sizes(equation, operands), operands[0].dtype)
    # With `optimize`, NumPy hands the products to BLAS.
    result = np.einsum(equation, *map(widened, operands), optimize=len(operands) > 1)
    return like(result, operands[0])


def _einsum_sizes(equation: str, operands: tuple[Array, ...]) -> list[int]:
    """The sizes of the result's axes, in no particular order."""
    left, arrow, output = equation.partition("->")
    if len(terms := left.split(",")) != len(operands):
        raise ValueError(f"the equation has {len(terms)} terms for {len(operands)} inputs")
    sizes: dict[str, int] = {}
    batches = []
    for term, operand in zip(terms, operands, strict=True):
        before, _, after = term.partition("...")
        end = operand.ndim - len(after)
        batches.append(operand.shape[len(before) : end])
        named = operand.shape[: len(before)] + operand.shape[end:]
        for label, size in zip(before + after, named, strict=False):
            sizes[label] = max(size, sizes.get(label, 0))
    kept = (
        n for label, n in sizes.items() if (label in output if arrow else left.count(label) == 1)
    )
    return [*np.broadcast_shapes(*batches), *kept]


@kernel("Det", since=11, fresh=True)
def determinant(x: Array) -> Array:
    return like(np.linalg.det(widened(x)), x)


@kernel("RotaryEmbedding", since=23, fresh=True)
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    """Turn pairs of features by an angle that depends on the token's position."""
    if x.ndim == 3 and not num_heads:
        raise ValueError("an input of rank 3 needs num_heads")
    heads = x if x.ndim == 4 else x.reshape(*x.shape[:2], num_heads, x.shape[2] // num_heads)
    width = rotary_embedding_dim or heads.shape[3]
    half = width // 2
    if positions is not None:
        cos, sin = cos[positions], sin[positions]
    head_axis = 1 if x.ndim == 4 else 2
    cos, sin = (np.expand_dims(widened(table[..., :half]), head_axis) for table in (cos, sin))
    first = slice(0, width, 2) if interleaved else slice(half)
    second = slice(1, width, 2) if interleaved else slice(half, width)
    real, imaginary = widened(heads[..., first]), widened(heads[..., second])
    y = heads.copy()
    y[..., first] = real * cos - imaginary * sin
    y[..., second] = real * sin + imaginary * cos
    return y.reshape(x.shape)
