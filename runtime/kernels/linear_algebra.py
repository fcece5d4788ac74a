"""MatMul, Gemm, Einsum and Det. Integers go through BLAS too, wherever floats are exact."""

from __future__ import annotations

import math

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import EVERY_TIME, Array, Once, kernel

_EXACT_IN_FLOAT64 = 2**53


@kernel("MatMul", fresh=True)
def matmul(a: Array, b: Array, *, once: Once = EVERY_TIME) -> Array:
    return _any_product(a, b, False, once).astype(a.dtype, copy=False)


@kernel("Gemm", fresh=True)
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
    opset: int = 29,
    once: Once = EVERY_TIME,
) -> Array:
    if b.ndim != 2 or (a.ndim != 2 and opset < 29):
        raise ValueError("it multiplies matrices, which have rank 2")
    y = _any_product(a.mT if transA and a.ndim > 1 else a, b, bool(transB), once)
    if alpha != 1:
        y = y * alpha
    if c is not None and beta != 0:
        if not broadcast and c.shape != y.shape:
            raise ValueError("broadcast is 0, so C must have the shape of the product")
        addend = c if beta == 1 else widened(c) * beta
        y = y.astype(np.result_type(y, widened(addend)), copy=False)
        y += widened(addend)
    return y.astype(a.dtype, copy=False)


def _any_product(a: Array, b: Array, transpose: bool, once: Once) -> Array:
    if a.dtype != b.dtype:
        raise ValueError("its operands differ in type")
    if b.itemsize < 4:
        a, b = widened(a), once(widened, b)
    b = b.T if transpose else b
    if a.dtype.kind in "iu" and a.size > 64:
        bound = _magnitude(a) * _magnitude(b) * a.shape[-1]
        if bound < min(_EXACT_IN_FLOAT64, np.iinfo(a.dtype).max):
            return product(a.astype(np.float64), b.astype(np.float64)).astype(a.dtype)
    return product(a, b)


def _magnitude(x: Array) -> int:
    return max(int(x.max(initial=0)), -int(x.min(initial=0)))


def product(a: Array, b: Array) -> Array:
    """`a @ b`, within the memory limit."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    if b.ndim == 2:
        shape = (*a.shape[:-1], b.shape[1])
        check_allocation(shape, a.dtype)
        # One tall product, where NumPy would make one for each matrix of the batch.
        return (a.reshape(math.prod(shape[:-1]), len(b)) @ b).reshape(shape)
    if b.ndim > 2:
        batch = a.shape[:-2]
        batch = batch if batch == b.shape[:-2] else np.broadcast_shapes(batch, b.shape[:-2])
        check_allocation((*batch, *a.shape[-2:-1], b.shape[-1]), a.dtype)
    return np.asarray(a @ b)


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
