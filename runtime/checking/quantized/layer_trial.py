"""One layer in both its forms, on the same input: the error that it adds, and what is expected."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from passlens.runtime.checking.accuracy import decibels
from passlens.runtime.checking.comparer import is_float
from passlens.runtime.checking.quantized.dither import STEP_POWER, Dither
from passlens.runtime.checking.quantized.forms import form_of
from passlens.runtime.checking.quantized.pairing import PairedRuns
from passlens.runtime.checking.quantized.power import (
    channel_power,
    comparable,
    gain,
    power,
)
from passlens.runtime.checking.quantized.skeleton import Grid
from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Value
from passlens.runtime.graph.tensor import Array

_NEGLIGIBLE = 1e-6
"""An error of this share of the power, 60 dB down, may be another order of summation."""
_MARGIN = 10
"""The power of honest noise stays within this many times the prediction: 10 dB."""
_CHANNEL_MARGIN = 40
"""One channel of thousands may be unlucky."""
_ALIGNED_MARGIN = 2
"""Noise points in all directions, so hardly any of it should be a multiple of the signal."""
_ENOUGH = 512
"""With fewer values than this, one draw of the noise says too little."""
_MOST_DRAWS, _SECOND_LOOK = 12, 6
_SWAMPED = 0.1
"""Steps this coarse flatten whole channels, so only the total error can be predicted."""


@dataclass(frozen=True, eq=False)
class RangeFit:
    """How a quantized activation's range suits the values that come to it."""

    grid: Grid
    low: float
    high: float
    """The least and the greatest of those values."""
    signal: float
    clipped: float
    """The power of what lies outside the range."""
    rounded: float
    """The power of the rounding errors."""
    at_input: bool
    """No range comes before it that could vouch for the values."""

    @classmethod
    def of(cls, grid: Grid, values: Array, at_input: bool = False) -> RangeFit:
        assert grid.range
        values = values[np.isfinite(values)]
        rounded = int(np.count_nonzero(values)) * float(grid.scale.item()) ** 2 / STEP_POWER
        ends = float(values.min(initial=0)), float(values.max(initial=0))
        rounded = 0 if is_float(grid.zero_point.dtype) else rounded
        return cls(
            grid, *ends, power(values), power(values - values.clip(*grid.range)), rounded, at_input
        )


class LayerTrial:
    """The layer that ends at the float model's `tensor` and starts at the nearest `cuts`.

    Its inputs are the quantized model's, so no earlier error counts against it. What cannot be
    run raises PasslensError.
    """

    def __init__(
        self, runs: PairedRuns, dither: Dither, tensor: str, cuts: Mapping[str, str]
    ) -> None:
        self.runs, self._dither, self._cuts = runs, dither, cuts
        self.tensor, self.partner = tensor, runs.cuts[tensor]
        self.wide = runs.wide.leading_to(tensor, cuts)
        self.narrow = runs.narrow.leading_to(self.partner, set(cuts.values()))
        self.inputs = [value.name for value in self.wide.inputs if value.name in cuts]
        self.grid = runs.skeleton.grid_of(self.partner)
        self._moves: Array = np.zeros(())
        self._draws = 0

    @cached_property
    def raw_results(self) -> tuple[Array, Array]:
        """What the float layer gives, and what the quantized one gave."""
        given = {
            name: self.runs.real(self._cuts[name]).astype(self.runs.originals[name].dtype)
            for name in self.inputs
        }
        return self.runs.wide.run(self.wide, given), self.runs.real(self.partner)

    @cached_property
    def results(self) -> tuple[Array, Array]:
        want, got = self.raw_results
        return comparable(want, got) if want.shape == got.shape else (want, got)

    @property
    def reads_non_finite(self) -> bool:
        """Whether the quantized model had overflowed before this layer."""
        pairs = ((self.runs.originals[n], self.runs.real(self._cuts[n])) for n in self.inputs)
        alike = (comparable(a, b)[1] for a, b in pairs if a.shape == b.shape and is_float(a.dtype))
        return not all(np.isfinite(values).all() for values in alike)

    @cached_property
    def signal(self) -> float:
        return power(self.results[0])

    @cached_property
    def error(self) -> float:
        want, got = self.results
        return power(got - want) if want.shape == got.shape else np.inf

    @property
    def sqnr(self) -> float:
        return decibels(self.signal, self.error)

    @property
    def negligible(self) -> bool:
        return self.error <= _NEGLIGIBLE * self.signal

    @cached_property
    def within_range(self) -> Array:
        """The float layer's result, clipped as the quantized one is meant to be."""
        want = self.results[0]
        return want.clip(*self.grid.range) if self.grid and self.grid.range else want

    @property
    def noise(self) -> Array:
        """For each element of the result, the typical size of what rounding does to it."""
        if not self._draws:
            self._draw(min(_MOST_DRAWS, -(-_ENOUGH // max(self.results[1].size, 1))))
        return np.asarray(np.sqrt(self._moves / (self._draws * STEP_POWER)))

    def _draw(self, count: int) -> None:
        want, got = self.results
        if not self._dither.rounds(self.narrow):
            self._moves, self._draws = np.zeros(got.shape), 1
            return
        for _ in range(count):
            graph = self._dither.graph(self.narrow, self._inner_inputs)
            moved = self.runs.real(self.partner, self.runs.narrow.run(graph, self.runs.stored))
            if moved.shape == got.shape:  # Else a step has changed what is selected.
                # Both are 0 in masked places and where a Relu cut them, and no noise is there.
                counts = np.isfinite(moved) & ((got != 0) | (want != 0))
                moves = np.square(np.where(counts, moved, got) - got, dtype=np.float64)
                self._moves, self._draws = self._moves + moves, self._draws + 1
        if not self._draws:
            raise PasslensError("Rounding changes the shape of its result.")

    @cached_property
    def _inner_inputs(self) -> dict[str, Array]:
        """The floats that are quantized inside the layer."""
        names = [
            node.inputs[0]
            for node in self.narrow.nodes
            if ((form := form_of(node)) and form.rounds_input)
            or (node.op_type == "QuantizeLinear" and self._is_inner(node.outputs[0]))
        ]
        narrow, stored, found = self.runs.narrow, self.runs.stored, {}
        for name in dict.fromkeys(names):
            if name in narrow.feeds:
                found[name] = narrow.feeds[name]
            elif Value(name) in self.narrow.inputs:
                found[name] = stored[name]
            elif (graph := narrow.leading_to(name, set(self._cuts.values()))).inputs:
                found[name] = narrow.run(graph, stored)
        return found

    def _is_inner(self, name: str) -> bool:
        grid = self.runs.skeleton.grids.get(name)
        return grid is not None and grid is not self.grid and grid.range is not None

    @cached_property
    def inner_ranges(self) -> list[RangeFit]:
        grids = self.runs.skeleton.grids
        return [
            RangeFit.of(
                grids[node.outputs[0]],
                self._inner_inputs[node.inputs[0]].astype("f"),
                not self.inputs,
            )
            for node in self.narrow.nodes
            if node.op_type == "QuantizeLinear"
            and self._is_inner(node.outputs[0])
            and node.inputs[0] in self._inner_inputs
        ]

    @cached_property
    def result_range(self) -> RangeFit | None:
        """Judged on the float model's own values, which no earlier fault has moved."""
        if not (self.grid and self.grid.range):
            return None
        return RangeFit.of(
            self.grid, self.runs.originals[self.tensor], not (self.inputs or self.inner_ranges)
        )

    @cached_property
    def _unplaced(self) -> float:
        """The share of the power that may be lost in ways that `noise` does not simulate."""
        return _NEGLIGIBLE + sum(
            fit.clipped / fit.signal for fit in self.inner_ranges if fit.signal
        )

    @property
    def expected(self) -> float:
        """The power of the error that rounding and clipping explain."""
        clipped = power(self.results[0] - self.within_range)
        return power(self.noise) + clipped + (self._unplaced - _NEGLIGIBLE) * self.signal

    @cached_property
    def explained(self) -> bool:
        if self.negligible:
            return True
        if not np.isfinite(self.error):
            return False
        if not self._is_like_noise():
            self._draw(_SECOND_LOOK)  # In a small filter, one draw of steps may cancel by chance.
            return self._is_like_noise()
        return True

    def _is_like_noise(self) -> bool:
        want, got = self.within_range, self.results[1]
        expected = power(self.noise) + self._unplaced * self.signal
        margin = _MARGIN if got.size >= _ENOUGH // _MOST_DRAWS else _CHANNEL_MARGIN
        if expected > _SWAMPED * self.signal:
            return power(got - want) <= margin * expected
        aligned = (gain(want, got) - 1) ** 2 * power(want) if got.size >= _ENOUGH else 0
        return (
            power(got - want) <= margin * expected
            and aligned <= _ALIGNED_MARGIN * expected
            and not self.wrong_channels.size
        )

    @property
    def channel_axis(self) -> int:
        return 1 if any("Conv" in node.op_type for node in self.wide.nodes) else -1

    @property
    def wrong_channels(self) -> Array:
        """Those of the result whose error rounding does not explain."""
        want, got, axis = self.within_range, self.results[1], self.channel_axis
        if got.ndim < 2:
            return np.zeros(0, int)
        expected = channel_power(self.noise, axis) + self._unplaced * channel_power(want, axis)
        expected = np.maximum(expected, expected.mean())
        return np.flatnonzero(channel_power(got - want, axis) > _CHANNEL_MARGIN * expected)
