"""Products whose weights alone are quantized: MatMulNBits, and DequantizeLinear -> MatMul."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import ml_dtypes
import numpy as np

from passlens.runtime.kernels.compiled.epilogue import sort_addends
from passlens.runtime.kernels.compiled.integer.block_format import BlockFormat, pack_blocks
from passlens.runtime.kernels.compiled.integer.block_panels import tall_block_product
from passlens.runtime.kernels.compiled.integer.block_product import block_product
from passlens.runtime.kernels.compiled.integer.finish import BYTE_TYPES
from passlens.runtime.kernels.compiled.integer.scaling import Scaling, Weights
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.memory import allocator
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32, compiled
from passlens.runtime.kernels.microsoft import block_quantized
from passlens.runtime.kernels.narrow import NARROW_INTEGERS
from passlens.runtime.kernels.registry import Array

_WEIGHT_TYPES = {*NARROW_INTEGERS, *BYTE_TYPES}
_TALL = 12
"""From this many rows, it pays to store the unpacked floats."""
_ANY_BLOCK = 128
"""For weights that have one scale for a whole column."""


def _layer(
    site: Site, form: BlockFormat, a: Array, columns: int, addends: Sequence[Array | None]
) -> Callable[..., Array]:
    """A function of the input, the packed weights and the addends."""
    shape = (*a.shape[:-1], columns)
    new, arrange = allocator(shape), sort_addends(addends, shape)
    rows = a.size // a.shape[-1]
    method = block_product if rows < _TALL or form.rounds_input else tall_block_product
    launch = method(site, form, rows, a.shape[-1], columns)

    def run(a: Array, weights: Array, *addends: Array | None) -> Array:
        launch(np.ascontiguousarray(a), weights, *arrange(*addends), y := new())
        return y

    return run


@compiled(block_quantized.matmul_n_bits, fuses=True)
def matmul_n_bits(
    site: Site,
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: Array | None = None,
    *addends: Array | None,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Prepared | None:
    if not all_float32(a, scales) or a.shape[-1:] != (K,) or g_idx is not None or weight_prepacked:
        return None
    if bits not in (2, 4, 8) or block_size < 1 or block_size % 16 or b.dtype != np.uint8:
        return None
    blocks = -(-K // block_size)
    if b.size * 8 != N * blocks * block_size * bits or scales.size != N * blocks:
        return None
    if zero_points is not None:
        is_packed = zero_points.dtype == np.uint8
        each = -(-blocks * bits // 8) if is_packed else blocks
        if zero_points.size != N * each or not (is_packed or all_float32(zero_points)):
            return None
    rounds = block_quantized.rounds_input(accuracy_level, bits, block_size, zero_points)
    form = BlockFormat(bits, block_size, zero_points is not None, rounds)
    layer, pack = _layer(site, form, a, N, addends), partial(site.once, _pack_n_bits)
    if site.is_constant(b, scales, zero_points):
        kept = pack(b, scales, zero_points, N, bits, site.cpu)
        return lambda a, *others: layer(a, kept, *others[4:])

    def run(a: Array, b: Array, scales: Array, zeros: Array | None = None, *others: Array) -> Array:
        return layer(a, pack(b, scales, zeros, N, bits, site.cpu), *others[1:])

    return run


def _pack_n_bits(
    b: Array, scales: Array, zero_points: Array | None, columns: int, bits: int, cpu: Cpu
) -> Array:
    scales = scales.reshape(columns, -1)
    if zero_points is not None:
        zero_points = block_quantized.unpack_zero_points(zero_points.reshape(columns, -1), bits)
        zero_points = zero_points[:, : scales.shape[1]]
    return pack_blocks(b.reshape(*scales.shape, -1), scales, zero_points, cpu)


def stored_format(w: Array, scaling: Scaling, depth_axis: int) -> BlockFormat | None:
    """Of the matrix that a DequantizeLinear reads, if its scales are for blocks of the depth."""
    zero_point, size = scaling.zero_point, scaling.node.attributes.get("block_size", 0)
    if w.dtype not in _WEIGHT_TYPES or w.ndim != 2 or not w.size:
        return None
    if zero_point is not None and zero_point.dtype != w.dtype:
        return None
    if scaling.per_channel(w, 1 - depth_axis):
        size = _ANY_BLOCK
    elif type(size) is int and size > 0 and scaling.axis_in(w) == depth_axis:
        blocked = tuple(-(-n // size) if at == depth_axis else n for at, n in enumerate(w.shape))
        if scaling.scale.shape != blocked:
            return None
    else:
        return None
    size = min(size, -(-w.shape[depth_axis] // 16) * 16)
    bits = ml_dtypes.iinfo(w.dtype).bits
    is_symmetric = (_zero_codes(w, scaling) == 2 ** (bits - 1)).all()
    return None if size % 16 else BlockFormat(bits, size, not is_symmetric)


def dequantized_product(
    site: Site,
    a: Array,
    w: Weights,
    addends: Sequence[Array | None],
    scaling: Scaling,
    form: BlockFormat,
    transposed: bool,
) -> Callable[..., Array]:
    """A function of `a` and the addends. `form` is the `stored_format` of the weights."""
    columns, depth = w.values.shape if transposed else w.values.shape[::-1]
    if not all_float32(a) or a.shape[-1:] != (depth,):
        raise ValueError("the input does not fit the weights")
    layer = _layer(site, form, a, columns, addends)
    weights = site.once(
        _pack_dequantized, w.stored, bool(w.nodes), scaling, form, transposed, site.cpu
    )
    return lambda a, *addends: layer(a, weights, *addends)


def _codes(values: Array) -> Array:
    """Counted from the lowest value of their type, which is stored in the low bits of a byte."""
    limits = ml_dtypes.iinfo(values.dtype)
    return np.asarray((values.view(np.uint8) ^ -limits.min) & (2**limits.bits - 1))


def _zero_codes(w: Array, scaling: Scaling) -> Array:
    return _codes(np.zeros((), w.dtype) if scaling.zero_point is None else scaling.zero_point)


def _pack_dequantized(
    stored: Array, is_view: bool, scaling: Scaling, form: BlockFormat, transposed: bool, cpu: Cpu
) -> Array:
    w = stored.T if is_view else stored

    def by_column(x: Array) -> Array:
        return x.reshape(-1, 1) if x.ndim < 2 else x if transposed else x.T

    codes, per_byte = by_column(_codes(w)), 8 // form.bits
    shape = (len(codes), -(-codes.shape[1] // form.size))
    packed = np.zeros_like(codes, shape=(len(codes), shape[1] * form.size // per_byte))
    for place in range(per_byte):
        part = codes[:, place::per_byte]
        packed[:, : part.shape[1]] |= part * np.uint8(1 << place * form.bits)
    scales = np.broadcast_to(by_column(scaling.scale), shape)
    zeros = np.broadcast_to(by_column(_zero_codes(w, scaling)), shape)
    return pack_blocks(
        packed.reshape(*shape, -1), scales, zeros if form.has_zero_points else None, cpu
    )
