"""Weights of 2, 4 or 8 bits, packed into bytes from the low bits up, with a scale for each block.

Only the rows in use become floats, a few at a time, and no float copy is kept.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import along, axis_index, check_choice
from passlens.runtime.kernels.interruption import checkpoint
from passlens.runtime.kernels.microsoft.domain import microsoft_kernel, refuse
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import Array

_AT_ONCE = 2**18
"""Weights to unpack at a time, so that they are still in the cache when multiplied."""
_INT8_ACCURACY = 4


@microsoft_kernel("MatMulNBits")
def matmul_n_bits(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Array:
    """`b` is [N, block, byte]: each of its rows holds one column of the weight matrix."""
    refuse(weight_prepacked=bool(weight_prepacked))
    check_choice("bits", bits, (2, 4, 8))
    if a.shape[-1:] != (K,):
        raise ValueError(f"K is {K}, but its input is {list(a.shape)}")
    blocks = -(-K // block_size)
    check_allocation(shape := (*a.shape[:-1], N), np.float32)
    rows = widened(a).reshape(-1, K)
    y = np.zeros((len(rows), N), np.float32)
    if b.size:  # Empty weights stand for a projection that is left out.
        if b.size * 8 != N * blocks * block_size * bits or scales.size != N * blocks:
            raise ValueError(f"its weights and scales are not {N} rows of {blocks} blocks")
        if g_idx is None and rounds_input(accuracy_level, bits, block_size, zero_points):
            rows = _rounded_to_int8(rows, block_size)
        b, scales = b.reshape(N, blocks, -1), widened(scales).reshape(N, blocks)
        zeros = unpack_zero_points(
            None if zero_points is None else zero_points.reshape(N, -1), bits
        )
        zeros = np.broadcast_to(zeros[:, :blocks], scales.shape)
        step = max(_AT_ONCE // K, 1)
        for at in range(0, N, step):
            checkpoint()
            part = slice(at, at + step)
            y[:, part] = rows @ _weights(b[part], scales[part], zeros[part], g_idx, bits)[:, :K].T
    if bias is not None:
        y += widened(bias)
    return like(y.reshape(shape), a)


def rounds_input(accuracy_level: int, bits: int, block_size: int, zeros: Array | None) -> bool:
    """Whether onnxruntime multiplies in int8, which it cannot do for every kind of weights."""
    whole = zeros is None or zeros.dtype == np.uint8
    return accuracy_level == _INT8_ACCURACY and whole and (bits, block_size) != (2, 16)


def _weights(packed: Array, scales: Array, zeros: Array, groups: Array | None, bits: int) -> Array:
    """`groups` names each weight's block, where those are not consecutive."""
    weights = _unpacked(packed, bits)
    if groups is not None:
        if ((groups < 0) | (groups >= scales.shape[1])).any():
            raise ValueError(f"g_idx names a block outside 0 to {scales.shape[1] - 1}")
        weights = weights.reshape(len(packed), -1, 1)[:, : len(groups)]
        scales, zeros = scales[:, groups], zeros[:, groups]
    weights -= zeros[..., None]
    weights *= scales[..., None]
    return weights.reshape(len(packed), -1)


def _rounded_to_int8(rows: Array, block_size: int) -> Array:
    """The values that onnxruntime multiplies at accuracy level 4: 255 steps for each block."""
    count, width = rows.shape
    padded = np.pad(rows, [(0, 0), (0, -width % block_size)]) if width % block_size else rows
    blocks = padded.reshape(-1, block_size)
    peak = np.abs(blocks).max(1, keepdims=True)
    rounded: Array = np.rint(blocks * (127 / np.where(peak == 0, 1, peak))) * (peak / 127)
    return rounded.reshape(count, padded.shape[1])[:, :width]


def unpack_zero_points(given: Array | None, bits: int) -> Array:
    if given is None:
        return np.full((1, 1), 2 ** (bits - 1), np.float32)
    return _unpacked(given, bits) if given.dtype == np.uint8 else widened(given)


def _unpacked(packed: Array, bits: int) -> Array:
    """As floats, with a last axis that is longer by the number of values in a byte."""
    values: Array = _byte_table(bits).take(packed, 0, mode="wrap")
    return values.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


@cache
def _byte_table(bits: int) -> Array:
    shifted = np.arange(256)[:, None] >> np.arange(0, 8, bits)
    return np.asarray(shifted % 2**bits, np.float32)


@microsoft_kernel("GatherBlockQuantized")
def gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    """An index out of range gives zeros."""
    gathered, blocked = axis_index(gather_axis, data.ndim), axis_index(quantize_axis, data.ndim)
    packed = data.dtype == np.uint8
    shape = list(data.shape)
    if packed:
        check_choice("bits", bits, (2, 4, 8))
        if gathered != 0 or (bits < 8 and not 0 < blocked == data.ndim - 1):
            raise ValueError("bytes must be gathered along axis 0, and quantized along the last")
        shape[-1] *= 8 // bits
    size, block_size = shape[gathered], block_size or shape[blocked]
    if scales.ndim != data.ndim or scales.shape[blocked] != -(-shape[blocked] // block_size):
        raise ValueError(f"its scales do not fit blocks of {block_size} in {shape}")
    result = (*shape[:gathered], *indices.shape, *shape[gathered + 1 :])
    check_allocation(result, np.float32)
    wanted = indices.reshape(-1)
    rows = wanted % size

    def floats(x: Array) -> Array:
        return _unpacked(x, bits) if x.dtype == np.uint8 else x.astype(np.float32)

    def for_each_value(parameter: Array) -> Array:
        if gathered == blocked:
            return floats(parameter.take(rows // block_size, gathered))
        if parameter.shape[gathered] > 1:
            parameter = parameter.take(rows, gathered)
        return floats(parameter).take(np.arange(shape[blocked]) // block_size, blocked)

    y = floats(data.take(rows, gathered))
    if zero_points is not None:
        y -= for_each_value(zero_points)
    elif packed:
        y -= 2 ** (bits - 1)
    y *= for_each_value(scales)
    y[along(gathered, (wanted < -size) | (wanted >= size))] = 0
    return like(y.reshape(result), scales)
