"""Weights of 2, 4 or 8 bits that have a scale for each block of their depth.

They are kept as 32-bit words of codes, reordered so that a vector holds one word for each of its
columns, and a panel of columns is read from start to end.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.memory import aligned
from passlens.runtime.kernels.compiled.jit.values import Pointer, Value
from passlens.runtime.kernels.registry import Array


class BlockFormat(NamedTuple):
    """A weight is (code - zero point) * scale."""

    bits: int
    size: int
    """Of a block: a multiple of 16."""
    has_zero_points: bool
    """Otherwise they are the middle code."""
    rounds_input: bool = False
    """To 255 steps for each block."""

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def header(self) -> int:
        """Words before a block's codes: its scale and, if it has one, its zero point, as floats."""
        return 1 + self.has_zero_points

    @property
    def words(self) -> int:
        """Of a block, for each column."""
        return self.header + self.size // self.per_word


def packed_width(cpu: Cpu) -> int:
    """Columns of a panel. Half of the registers hold eight rows of it."""
    return cpu.lanes * cpu.registers // 16


def pack_blocks(codes: Array, scales: Array, zero_points: Array | None, cpu: Cpu) -> Array:
    """[panel, block, word, column], from [column, block, byte] and two of [column, block]."""
    columns, blocks = scales.shape
    headers = [x.astype(np.float32, copy=False) for x in (scales, zero_points) if x is not None]
    parts = [*(x[..., None] for x in headers), np.ascontiguousarray(codes)]
    width, words = packed_width(cpu), len(headers) + codes.shape[-1] // 4
    packed = aligned((-(-columns // width), blocks, words, width), np.int32)
    packed[-1] = 0
    whole, rest = divmod(columns, width)
    for at, part in enumerate(x.view(np.int32) for x in parts):
        target = packed[:, :, at : at + part.shape[-1]].transpose(0, 3, 1, 2)
        target[:whole] = part[: whole * width].reshape(whole, width, *part.shape[1:])
        target[whole:, :rest] = part[whole * width :]
    return packed


def read_header(form: BlockFormat, block: Pointer) -> tuple[Value, Value]:
    """The scales and the zero points of a vector of columns."""
    code, floats = block.code, block.view(np.float32)
    if form.has_zero_points:
        return floats.load(), (floats + packed_width(code.cpu)).load()
    return floats.load(), code.floats(2 ** (form.bits - 1))
