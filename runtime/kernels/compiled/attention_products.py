"""The two products of one attention head, for a block of queries: `Direct`, or `Packed`.

Both `score` the block against the first `seen` keys, and later `mix` the values by those scores.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.values import Pointer, Value
from passlens.runtime.kernels.compiled.packing import Panels, panel_at
from passlens.runtime.kernels.compiled.panel import Depth, copy_matrix, multiply_panel
from passlens.runtime.kernels.compiled.rows import summed

BLOCK = 24
"""Queries whose scores exist at once: a whole number of tiles of every height."""
_CHUNK = 256
"""Rows of a panel of values that stay in the cache while a block uses them."""
_ZEROS = 64
HEADER = _ZEROS + 4 * BLOCK
"""Floats of scratch before the scores: a bias of zeros, and two tables of a block's rows."""


class Matrix(NamedTuple):
    start: Pointer
    pitch: Value

    def row(self, number: Value | int) -> Pointer:
        return self.start + self.pitch * number


class Head(NamedTuple):
    q: Matrix
    k: Matrix
    v: Matrix
    y: Matrix
    scores: Matrix
    keys: Value
    depth: Value
    value_depth: Value


class Direct:
    """One query at a time, from the keys and the values as they are."""

    def __init__(self, code: Code, head: Head) -> None:
        self._code, self._head = code, head

    def may_skip_keys(self, wanted: Value) -> Value:
        return self._code.constant(0, bool)

    def score(self, top: Value, rows: Value, seen: Value, scale: Value) -> None:
        code, head = self._code, self._head
        for row in code.range(rows):
            query = head.q.row(top + row)
            for key in code.range(seen):
                total = code.variable(code.floats())
                for at, part in code.vectors(head.depth):
                    a, b = ((x + at).load(count=part) for x in (query, head.k.row(key)))
                    total.set(code.fma(a, b, total))
                head.scores.row(row)[key] = total.reduce() * scale

    def mix(self, top: Value, rows: Value, seen: Value) -> None:
        code, head, lanes = self._code, self._head, 4 * self._code.lanes
        for row in code.range(rows):
            for at, part in code.pieces(head.value_depth, lanes):
                total = code.variable(code.constant(0, np.float32, lanes))
                for key in code.range(seen):
                    value = (head.v.row(key) + at).load(lanes, count=part)
                    total.set(code.fma(head.scores.row(row)[key], value, total))
                (head.y.row(top + row) + at).store(total, count=part)


class Packed:
    """By `multiply_panel`, from panels of the keys and the values that follow the scores."""

    def __init__(
        self,
        code: Code,
        head: Head,
        scratch: Pointer,
        key_panels: Panels[Value],
        value_panels: Panels[Value],
        copy: Value,
    ) -> None:
        self._code, self._head = code, head
        self._key_panels, self._value_panels = key_panels, value_panels
        self._zeros, self._sources = scratch, (scratch + _ZEROS).view(np.int64)
        self._targets = self._sources + BLOCK
        self._zeros.store(code.constant(0, np.float32, _ZEROS))

        self._values = head.scores.row(BLOCK)
        for column in code.range(0, value_panels.padded, value_panels.width):
            width, columns, _ = panel_at(code, value_panels, column)
            values = (head.v.start + column, head.v.pitch, 1, head.keys, columns)
            copy_matrix.call(code, copy, *values, self._values + column * head.keys, width, width)
        self._keys = self._values + value_panels.padded * head.keys
        self._size = code.variable(value_panels.padded * head.keys)
        for column in code.range(0, head.keys, key_panels.width):
            width, columns, _ = panel_at(code, key_panels, column)
            keys = (head.k.row(column), 1, head.k.pitch, head.depth, columns)
            copy_matrix.call(code, copy, *keys, self._keys + column * head.depth, width, width)
            self._size.set(self._size + width * head.depth)

    def may_skip_keys(self, wanted: Value) -> Value:
        """A weight of zero does not silence NaN or infinity, so with those no key is skipped."""
        code, size = self._code, self._code.select(wanted, self._size, 0)
        total = summed(code, size, lambda at, part: (self._values + at).load(count=part) * 0)
        return wanted & total.equals(0)

    def score(self, top: Value, rows: Value, seen: Value, scale: Value) -> None:
        code, head = self._code, self._head
        self._list_rows(rows, Matrix(head.q.row(top), head.q.pitch), head.scores.pitch)
        for column in code.range(0, seen, self._key_panels.width):
            _, columns, routine = panel_at(code, self._key_panels, column)
            panel, scores = self._keys + column * head.depth, head.scores.start + column
            self._multiply(routine, 0, head.depth, panel, scores, rows, columns, scale, None)

    def mix(self, top: Value, rows: Value, seen: Value) -> None:
        code, head, panels = self._code, self._head, self._value_panels
        self._list_rows(rows, head.scores, head.y.pitch)
        for column in code.range(0, panels.padded, panels.width):
            width, columns, routine = panel_at(code, panels, column)
            y = head.y.row(top) + column
            for key in code.range(0, code.max(seen, 1), _CHUNK):
                panel, length = (
                    self._values + (column * head.keys + key * width),
                    code.min(seen - key, _CHUNK),
                )
                so_far = code.select(key > 0, y, None)
                self._multiply(routine, key, length, panel, y, rows, columns, 1, so_far)

    def _list_rows(self, rows: Value, source: Matrix, target_pitch: Value) -> None:
        for row in self._code.range(rows):
            self._sources[row], self._targets[row] = source.row(row).address, row * target_pitch

    def _multiply(
        self,
        routine: Value,
        start: Value | int,
        length: Value,
        panel: Pointer,
        y: Pointer,
        rows: Value,
        columns: Value,
        scale: Value | int,
        addend: Pointer | None,
    ) -> None:
        operands = (self._sources, Depth(1, 0, start, length), panel, y, self._targets)
        epilogue = (scale, self._zeros, addend, -math.inf, math.inf)
        multiply_panel.call(self._code, routine, *operands, rows, columns, *epilogue, None)
