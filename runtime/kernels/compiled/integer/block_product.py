"""Floats times the weights of block_format.py.

The weights stay packed in memory. The kernel unpacks a *chunk* of a panel into eight registers for
each vector of columns, multiplies all its rows by those, and goes on to the next. With one row, as
in a decoding step, the time is that of reading the packed weights once.

It works in floats, or in integers if the input may be rounded to int8. A chunk is then four times
as deep, and its sums are scaled when they are complete.
"""

from __future__ import annotations

import numpy as np

from passlens.runtime.kernels.compiled.epilogue import activate, activation_arguments, summed_biases
from passlens.runtime.kernels.compiled.integer.block_format import (
    BlockFormat,
    packed_width,
    read_header,
)
from passlens.runtime.kernels.compiled.integer.dot import dot_codes, input_type
from passlens.runtime.kernels.compiled.integer.finish import ROUNDER
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.routine import Float, Floats, Int, Int32s, Task
from passlens.runtime.kernels.compiled.jit.team import TEAM
from passlens.runtime.kernels.compiled.jit.values import Pointer, Value
from passlens.runtime.kernels.compiled.product import even_pieces
from passlens.runtime.kernels.compiled.registry import Site

_MOST_ROWS, _MOST_COLUMNS = 48, 4096
"""Of a task."""
_LINE, _AHEAD = 16, 1024
"""In words: a cache line, and how far ahead the weights are fetched."""


def _in_integers(form: BlockFormat, cpu: Cpu) -> bool:
    """Only VNNI multiplies codes that need a whole unsigned byte."""
    return form.rounds_input and (form.bits < 8 or input_type(cpu) == np.uint8)


def _chunk(form: BlockFormat, cpu: Cpu) -> tuple[int, int]:
    """Its depth, and the words of the record that one row of the input has for it."""
    if not _in_integers(form, cpu):
        depth = max(8, form.per_word)
        return depth, depth
    depth = 16 if form.size % 32 else 32
    return depth, depth // 4 + 2


def block_product(site: Site, form: BlockFormat, rows: int, depth: int, columns: int) -> Launch:
    """A launch that takes the dense input, the weights, two biases, a residual and the result."""
    cpu, width = site.cpu, packed_width(site.cpu)
    block_rows = even_pieces(rows, _MOST_ROWS)
    # Each task arranges its rows of the input anew, so there are as few tasks as will do.
    share = -(-columns // TEAM.get().threads)
    block_columns = even_pieces(columns, min(share, _MOST_COLUMNS), width)
    (chunk, record), blocks = _chunk(form, cpu), -(-depth // form.size)
    return Launch(
        cpu,
        _block_product,
        {"form": form},
        count=-(-rows // block_rows) * -(-columns // block_columns),
        cycles=(rows + 4) * depth * columns / (2 * cpu.lanes),
        scratch=4 * block_rows * (width + 2 + blocks * form.size // chunk * record),
        rows=rows,
        depth=depth,
        columns=columns,
        block_rows=block_rows,
        block_columns=block_columns,
        **activation_arguments(site),
    )


@Task
def _block_product(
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
    columns: Int,
    block_rows: Int,
    block_columns: Int,
    low: Float,
    high: Float,
    formula: Int,
    *,
    form: BlockFormat,
) -> None:
    lanes, width = code.lanes, packed_width(code.cpu)
    row_blocks, blocks = (rows + block_rows - 1) // block_rows, (depth + form.size - 1) // form.size
    top, left = task % row_blocks * block_rows, task // row_blocks * block_columns
    height, count = code.min(rows - top, block_rows), code.min(columns - left, block_columns)
    sums, targets = scratch, (scratch + height * width).view(np.int64)
    inputs = (targets + height).view(np.float32)
    for row in code.range(height):
        targets[row] = (top + row) * columns + left
        _arrange_row(code, form, x + (top + row) * depth, depth, inputs, row, height)

    block_words = form.words * width
    for column, used in code.pieces(count, width):
        for at in code.range(0, height * width, lanes):
            (sums + at).store(code.floats())
        panel = weights + (left + column) // width * blocks * block_words
        for block in code.range(blocks):
            _multiply_block(code, form, panel + block * block_words, inputs, block, height, sums)
        for at, part in code.pieces(used, lanes):
            biases = summed_biases(code, (bias, second_bias), left + column + at, part)
            for row in code.range(height):
                place = targets[row] + column + at
                total = (sums + (row * width + at)).load() + biases
                total += summed_biases(code, (residual,), place, part)
                (y + place).store(code.clamp(total, low, high), count=part)
    with code.when(formula.differs(0)):
        activate.call(code, formula, y, targets, height, count)


def _arrange_row(
    code: Code,
    form: BlockFormat,
    x: Pointer,
    depth: Value,
    inputs: Pointer,
    row: Value,
    rows: Value,
) -> None:
    """Into records by [chunk, row]. One has floats, or else bytes, their scale and their sum."""
    chunk, record = _chunk(form, code.cpu)
    planes = 8 // form.bits
    # The order in which `_multiply_block` finds the codes: a plane has one of each byte of a word.
    words = range(0, chunk, form.per_word)
    order = [w + byte * planes + p for w in words for p in range(planes) for byte in range(4)]
    for start in code.range(0, depth, form.size):
        if form.rounds_input:
            largest = code.variable(code.constant(0, np.int32, chunk))
            for k in code.range(start, start + form.size, chunk):
                size = abs((x + k).load(chunk, count=depth - k))
                largest.set(code.max(largest, size.view(np.int32)))  # As bits, which keeps a NaN.
            peak = largest.reduce(code.max).view(np.float32)
            factor = 127 / code.select(peak.equals(0), 1, peak)
            step = peak / 127 + peak * factor * 0  # An infinity makes it NaN, as in the reference.
        for k in code.range(start, start + form.size, chunk):
            values = (x + k).load(chunk, count=depth - k)
            target = inputs + (k // chunk * rows + row) * record
            if _in_integers(form, code.cpu):
                rounded = values * factor + ROUNDER
                target.view(np.int8).store(rounded.view(np.int32).to(np.int8).shuffle(order))
                target[record - 2], target[record - 1] = step, (rounded - ROUNDER).reduce()
            elif form.rounds_input:
                target.store((values * factor + ROUNDER - ROUNDER) * step)
            else:
                target.store(values)


def _multiply_block(
    code: Code,
    form: BlockFormat,
    weights: Pointer,
    inputs: Pointer,
    block: Value,
    rows: Value,
    sums: Pointer,
) -> None:
    width, (chunk, record) = packed_width(code.cpu), _chunk(form, code.cpu)
    columns, header = range(0, width, code.lanes), form.header
    in_integers, chunks, words = (
        _in_integers(form, code.cpu),
        form.size // chunk,
        chunk // form.per_word,
    )
    scales, zeros = zip(*[read_header(form, weights + c) for c in columns], strict=True)
    for line in range(0, header * width, _LINE):
        (weights + (_AHEAD + line)).prefetch(level=2)

    # Integers take a code from each byte of a word at a time, and floats one from the whole word.
    shifts = range(0, 8 if in_integers else 32, form.bits)
    mask = (2**form.bits - 1) * (0x01010101 if in_integers else 1)
    for at in code.range(chunks):
        packed = (weights + (header + at * words) * width).view(np.uint32)
        for line in range(0, words * width, _LINE):
            (packed + (_AHEAD + line)).prefetch(level=2)
        unpacked = []
        for c, scale, zero in zip(columns, scales, zeros, strict=True):
            loaded = [(packed + (word * width + c)).load() for word in range(words)]
            codes = [((word >> shift) & mask).view(np.int32) for word in loaded for shift in shifts]
            unpacked.append(
                codes if in_integers else [(q.to(np.float32) - zero) * scale for q in codes]
            )

        records = inputs + (block * chunks + at) * rows * record
        for row in code.range(rows):
            given = records + row * record
            values = [given[k].spread(code.lanes) for k in range(len(unpacked[0]))]
            for c, vectors, scale, zero in zip(columns, unpacked, scales, zeros, strict=True):
                cell = sums + (row * width + c)
                if in_integers:
                    exact = dot_codes(vectors, values).to(np.float32)
                    centered = code.fma(-zero, given[record - 1], exact)
                    cell.store(code.fma(centered, scale * given[record - 2], cell.load()))
                else:
                    total = values[0] * vectors[0]  # Not from the cell, which the last chunk wrote.
                    for value, vector in zip(values[1:], vectors[1:], strict=True):
                        total = code.fma(value, vector, total)
                    cell.store(cell.load() + total)
