"""DequantizePacked: GGUF's block formats, except the seven IQ ones that need large codebooks.

Each format is a record type for one block, and a function from an array of blocks to their values.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.registry import Array, kernel

BlockDecoder: TypeAlias = Callable[[Array], Array]

_FORMATS: dict[str, tuple[int, np.dtype[Any], BlockDecoder]] = {}
_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_DOUBLED_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])
_HALF = "<f2"


@kernel("DequantizePacked", since=29)
def dequantize_packed(
    x: Array, *, format: str, shape: tuple[int, ...], output_dtype: int = 1
) -> Array:
    check_choice("format", format, _FORMATS)
    elements, record, decode = _FORMATS[format]
    check_allocation(shape, np.float32)
    count = math.prod(shape) // elements
    if not shape or shape[-1] % elements or x.shape != (count * record.itemsize,):
        raise ValueError(
            f"{format} has {record.itemsize} bytes for each {elements} elements of a row, "
            f"which does not fit {x.size} bytes and the shape {list(shape)}"
        )
    values = decode(np.ascontiguousarray(x).view(record)) if count else np.zeros(0)
    return values.reshape(shape).astype(to_dtype(output_dtype), copy=False)


def _format(name: str, elements: int, **fields: str) -> Callable[[BlockDecoder], BlockDecoder]:
    def register(decode: BlockDecoder) -> BlockDecoder:
        _FORMATS[f"gguf:{name}"] = (elements, np.dtype(list(fields.items())), decode)
        return decode

    return register


def _codes(data: Array, bits: int, run: int) -> Array:
    """From each `run` bytes, the lowest `bits` of all of them, then the next bits, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = (data.reshape(len(data), -1, 1, run) >> shifts) & (2**bits - 1)
    return np.asarray(fields.reshape(len(data), -1), np.int16)


def _times(scales: Array, codes: Array) -> Array:
    """Each of a block's scales multiplies an equal share of its codes."""
    factors = scales.astype(np.float32).reshape(len(codes), -1, 1)
    shares = codes.astype(np.float32).reshape(*factors.shape[:2], -1)
    return (factors * shares).reshape(codes.shape)


def _offset(block: Array, codes: Array) -> Array:
    return np.asarray(_times(block["scale"], codes) + block["offset"][:, None])


def _five_bits(block: Array, run: int, high_run: int) -> Array:
    return np.asarray(_codes(block["low"], 4, run) + 16 * _codes(block["high"], 1, high_run))


@_format("q1_0", 128, scale=_HALF, codes="16u1")
def _q1_0(block: Array) -> Array:
    return _times(block["scale"], 2 * _codes(block["codes"], 1, 1) - 1)


@_format("q2_0", 64, scale=_HALF, codes="16u1")
def _q2_0(block: Array) -> Array:
    return _times(block["scale"], _codes(block["codes"], 2, 1) - 1)


@_format("q4_0", 32, scale=_HALF, codes="16u1")
def _q4_0(block: Array) -> Array:
    return _times(block["scale"], _codes(block["codes"], 4, 16) - 8)


@_format("q4_1", 32, scale=_HALF, offset=_HALF, codes="16u1")
def _q4_1(block: Array) -> Array:
    return _offset(block, _codes(block["codes"], 4, 16))


@_format("q5_0", 32, scale=_HALF, high="4u1", low="16u1")
def _q5_0(block: Array) -> Array:
    return _times(block["scale"], _five_bits(block, 16, 1) - 16)


@_format("q5_1", 32, scale=_HALF, offset=_HALF, high="4u1", low="16u1")
def _q5_1(block: Array) -> Array:
    return _offset(block, _five_bits(block, 16, 1))


@_format("q8_0", 32, scale=_HALF, codes="32i1")
@_format("q8_1", 32, scale=_HALF, total=_HALF, codes="32i1")
@_format("q8_k", 256, scale="<f4", codes="256i1", totals="16<i2")
def _q8(block: Array) -> Array:
    return _times(block["scale"], block["codes"])


def _two_levels(block: Array, scales: Array, minima: Array, codes: Array) -> Array:
    """The K formats quantize the scale and the minimum of each group in their turn."""
    lowest = _times(block["minimum"], minima).repeat(256 // minima.shape[1], 1)
    return _times(_times(block["scale"], scales), codes) - lowest


@_format("q2_k", 256, groups="16u1", codes="64u1", scale=_HALF, minimum=_HALF)
def _q2_k(block: Array) -> Array:
    groups = block["groups"]
    return _two_levels(block, groups & 15, groups >> 4, _codes(block["codes"], 2, 32))


@_format("q3_k", 256, high="32u1", low="64u1", groups_low="8u1", groups_high="4u1", scale=_HALF)
def _q3_k(block: Array) -> Array:
    scales = _codes(block["groups_low"], 4, 8) + 16 * _codes(block["groups_high"], 2, 4) - 32
    codes = _codes(block["low"], 2, 32) + 4 * _codes(block["high"], 1, 32) - 4
    return _times(_times(block["scale"], scales), codes)


def _six_bit_groups(block: Array) -> tuple[Array, Array]:
    """Four scales and four minima have a byte each; the other four use what those leave over."""
    scales, minima, shared = np.split(block["groups"], 3, 1)
    return (
        np.hstack([scales & 63, (shared & 15) + 16 * (scales >> 6)]),
        np.hstack([minima & 63, (shared >> 4) + 16 * (minima >> 6)]),
    )


@_format("q4_k", 256, scale=_HALF, minimum=_HALF, groups="12u1", codes="128u1")
def _q4_k(block: Array) -> Array:
    return _two_levels(block, *_six_bit_groups(block), _codes(block["codes"], 4, 32))


@_format("q5_k", 256, scale=_HALF, minimum=_HALF, groups="12u1", high="32u1", low="128u1")
def _q5_k(block: Array) -> Array:
    return _two_levels(block, *_six_bit_groups(block), _five_bits(block, 32, 32))


@_format("q6_k", 256, low="128u1", high="64u1", groups="16i1", scale=_HALF)
def _q6_k(block: Array) -> Array:
    codes = _codes(block["low"], 4, 64) + 16 * _codes(block["high"], 2, 32) - 32
    return _times(_times(block["scale"], block["groups"]), codes)


@_format("iq4_nl", 32, scale=_HALF, codes="16u1")
def _iq4_nl(block: Array) -> Array:
    return _times(block["scale"], _NONLINEAR[_codes(block["codes"], 4, 16)])


@_format("iq4_xs", 256, scale=_HALF, groups_high="2u1", groups_low="4u1", codes="128u1")
def _iq4_xs(block: Array) -> Array:
    scales = _codes(block["groups_low"], 4, 1) + 16 * _codes(block["groups_high"], 2, 1) - 32
    return _times(_times(block["scale"], scales), _NONLINEAR[_codes(block["codes"], 4, 16)])


@_format("tq1_0", 256, first="32u1", second="16u1", last="4u1", scale=_HALF)
def _tq1_0(block: Array) -> Array:
    """A byte is a fraction of 256 in base 3. Multiplying by 3, with overflow, drops a digit."""
    runs = (("first", 5), ("second", 5), ("last", 4))
    rests = np.hstack([block[name] * 3**digit for name, digits in runs for digit in range(digits)])
    return _times(block["scale"], rests.astype(np.int16) * 3 // 256 - 1)


@_format("tq2_0", 256, codes="64u1", scale=_HALF)
def _tq2_0(block: Array) -> Array:
    return _times(block["scale"], _codes(block["codes"], 2, 32) - 1)


@_format("mxfp4", 32, exponent="u1", codes="16u1")
def _mxfp4(block: Array) -> Array:
    half_scale = 2.0 ** (block["exponent"] - 128.0)  # The whole one can overflow float32.
    return _times(half_scale, _DOUBLED_FLOAT4[_codes(block["codes"], 4, 16)])


@_format("nvfp4", 64, groups="4u1", codes="32u1")
def _nvfp4(block: Array) -> Array:
    groups = block["groups"]
    scales = (groups & 127).view(ml_dtypes.float8_e4m3fn).astype(np.float32)
    # The format has no NaN: of the two bytes that would be, one is zero and the other 480.
    scales = np.where(groups == 127, 0, np.nan_to_num(scales, nan=480))
    return _times(scales / 2, _DOUBLED_FLOAT4[_codes(block["codes"], 4, 8)])
