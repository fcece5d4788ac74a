"""Many rows of floats times the packed weights of block_product.py.

Here the multiplying takes the time. So a task turns a piece of one panel into floats in its
scratch memory, and gives that to the float kernel, whose sums stay in registers.
"""

from __future__ import annotations

import math

import numpy as np

from passlens.runtime.kernels.compiled.epilogue import activate, activation_arguments, summed_biases
from passlens.runtime.kernels.compiled.integer.block_format import (
    BlockFormat,
    packed_width,
    read_header,
)
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.routine import Float, Floats, Int, Int32s, Task
from passlens.runtime.kernels.compiled.jit.values import Pointer, Value
from passlens.runtime.kernels.compiled.packing import Panels, panel_at, split_columns
from passlens.runtime.kernels.compiled.panel import Depth, multiply_panel
from passlens.runtime.kernels.compiled.product import even_pieces
from passlens.runtime.kernels.compiled.registry import Site

_MOST_ROWS = 264
_CHUNK = 128
"""Of the depth. The floats stay in the first-level cache."""


def tall_block_product(
    site: Site, form: BlockFormat, rows: int, depth: int, columns: int
) -> Launch:
    """A launch that takes what that of `block_product` does."""
    panels, block_rows = split_columns(site.cpu, columns), even_pieces(rows, _MOST_ROWS, 24)
    return Launch(
        site.cpu,
        _tall_product,
        {"form": form},
        count=-(-rows // block_rows) * -(-columns // panels.width),
        cycles=rows * depth * panels.padded / (2 * site.cpu.lanes),
        scratch=4 * (_CHUNK + 1) * panels.width + 16 * block_rows,
        rows=rows,
        depth=depth,
        block_rows=block_rows,
        panels=panels,
        **activation_arguments(site),
    )


@Task
def _tall_product(
    code: Code,
    task: Int,
    scratch: Floats,
    x: Floats,
    weights: Int32s,
    bias: Floats,
    second_bias: Floats,
    residual: Floats,
    y: Floats,
    rows: Int,
    depth: Int,
    block_rows: Int,
    panels: Panels[Value],
    low: Float,
    high: Float,
    formula: Int,
    *,
    form: BlockFormat,
) -> None:
    each = (panels.padded + panels.width - 1) // panels.width
    top, column = task // each * block_rows, task % each * panels.width
    height = code.min(rows - top, block_rows)
    width, columns, routine = panel_at(code, panels, column)
    panel_bias, panel = scratch, scratch + width
    sources = (panel + _CHUNK * width).view(np.int64)
    targets = sources + height
    for row in code.range(height):
        sources[row] = (x + (top + row) * depth).address
        targets[row] = (top + row) * panels.columns + column

    blocks = (depth + form.size - 1) // form.size
    for k, length in code.pieces(depth, _CHUNK):
        is_first, is_last = k.equals(0), (k + length).equals(depth)
        given = [code.select(is_first, b, None) for b in (bias, second_bias)]
        for at in code.range(0, width, code.lanes):
            (panel_bias + at).store(summed_biases(code, given, column + at, columns - at))
            _dequantize(code, form, weights, blocks, column + at, k, length, panel + at, width)
        multiply_panel.call(
            code,
            routine,
            *(sources, Depth(1, 0, k, length), panel, y, targets, height, columns, 1, panel_bias),
            code.select(is_first, residual, y),  # Later chunks add to the first.
            code.select(is_last, low, -math.inf),
            code.select(is_last, high, math.inf),
            None,
        )
    with code.when(formula.differs(0)):
        activate.call(code, formula, y, targets, height, columns)


def _dequantize(
    code: Code,
    form: BlockFormat,
    weights: Pointer,
    blocks: Value,
    column: Value,
    start: Value,
    length: Value,
    floats: Pointer,
    pitch: Value,
) -> None:
    """One vector of columns, from depth `start`, in whole words."""
    width = packed_width(code.cpu)
    first = weights + (column // width * blocks * form.words * width + column % width)
    for k in code.range(0, length, form.per_word):
        block = first + (start + k) // form.size * form.words * width
        scale, zero = read_header(form, block)
        place = block + (form.header + (start + k) % form.size // form.per_word) * width
        (place + _CHUNK // form.size * form.words * width).prefetch(level=2)
        word = place.load()
        for at in range(form.per_word):
            codes = (word >> at * form.bits) & (2**form.bits - 1)
            (floats + (k + at) * pitch).store((codes.to(np.float32) - zero) * scale)
