"""MatMul and Gemm."""

from __future__ import annotations

import math

import numpy as np

from passlens.runtime.kernels import linear_algebra
from passlens.runtime.kernels.compiled.epilogue import sort_addends
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.memory import allocator, element_strides
from passlens.runtime.kernels.compiled.packing import matrix_offsets, pack, split_columns
from passlens.runtime.kernels.compiled.product import Operands, product
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32, compiled
from passlens.runtime.kernels.compiled.single_row import single_row
from passlens.runtime.kernels.compiled.windows import ONE_TAP, matrix_grid
from passlens.runtime.kernels.registry import Array

_MOST_MATRICES = 2**16
"""Of a stack. Each has a row in a table."""


@compiled(linear_algebra.matmul, fuses=True)
def matmul(site: Site, a: Array, b: Array, *addends: Array) -> Prepared | None:
    return prepare_product(site, a, b, addends)


@compiled(linear_algebra.gemm, fuses=True)
def gemm(
    site: Site,
    a: Array,
    b: Array,
    *addends: Array | None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Prepared | None:
    if a.ndim != 2 or b.ndim != 2 or beta != 1:
        return None
    run = prepare_product(site, a.T if transA else a, b, addends, alpha, bool(transB))
    return (lambda a, *others: run(a.T, *others)) if run and transA else run


def prepare_product(
    site: Site,
    a: Array,
    b: Array,
    addends: tuple[Array | None, ...] = (),
    scale: float = 1.0,
    transposed: bool = False,
) -> Prepared | None:
    """`a @ b * scale` and the site's epilogue, as a function of `a`, `b` and the addends."""
    right = b.mT if transposed else b
    if not all_float32(a, b) or a.ndim < 2 or b.ndim < 2 or a.shape[-1] != right.shape[-2]:
        return None
    depth, columns = right.shape[-2:]
    stack = () if b.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if math.prod(stack) > _MOST_MATRICES:
        return None
    shape = (*(stack or a.shape[:-2]), a.shape[-2], columns)
    new, arrange = allocator(shape), sort_addends(addends, shape)
    rows = math.prod(shape[len(stack) : -1])  # Beside one matrix, a stack is one tall matrix.

    a_strides, b_strides = _strides(a, stack), _strides(right, stack)
    in_rows = a_strides and a_strides[-1] in (1, int(depth > 1)) and (stack or a.ndim == 2)
    must_copy = not (in_rows or a.flags.c_contiguous)
    if must_copy:
        a_strides = _strides(np.ascontiguousarray(a), stack)
    if a_strides is None or b_strides is None:
        return None

    weights = None
    if rows == 1 and not stack and 1 in b_strides:
        launch = single_row(site, depth, columns, b_strides, scale)
    else:
        groups = np.arange(math.prod(stack))
        starts = matrix_offsets(stack, b_strides)
        if site.is_constant(b) and b.shape[:-2] == stack and not site.is_huge:
            weights = site.once(_pack, b, transposed, site.cpu)
            starts = groups * depth * split_columns(site.cpu, columns).padded
        none = np.zeros_like(groups)
        row_step = a_strides[-2] if in_rows or stack else depth
        launch = product(
            site,
            matrix_grid(rows, 4 * row_step, columns),
            ONE_TAP,
            Operands(
                4 * matrix_offsets(stack, a_strides), none, starts, groups * rows * columns, none
            ),
            depth=depth,
            columns=columns,
            scale=scale,
            strides=(b_strides[-2], b_strides[-1]) if weights is None else None,
        )

    def run(a: Array, b: Array, *addends: Array | None) -> Array:
        y = new()
        a = np.ascontiguousarray(a) if must_copy else a
        launch(a, b if weights is None else weights, *arrange(*addends), y)
        return y

    return run


def _strides(x: Array, stack: tuple[int, ...]) -> tuple[int, ...] | None:
    """In elements, with 0 for the axes of `stack` over which `x` is broadcast."""
    strides = element_strides(x)
    return strides and (0,) * (len(stack) + 2 - x.ndim) + strides


def _pack(b: Array, transposed: bool, cpu: Cpu) -> Array:
    return pack(b.mT if transposed else b, cpu)
