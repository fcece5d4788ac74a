"""Finds the tensors of a float model that a quantized one still has, and holds their values."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from passlens.runtime.checking.accuracy import decibels
from passlens.runtime.checking.comparer import is_float
from passlens.runtime.checking.quantized.forms import form_of
from passlens.runtime.checking.quantized.power import comparable, gain, power
from passlens.runtime.checking.quantized.segments import Segments
from passlens.runtime.checking.quantized.skeleton import Skeleton
from passlens.runtime.checking.tensor_pairs import HELD_BYTES, counterparts_in
from passlens.runtime.diff.matching import pair_values
from passlens.runtime.diff.structure import diff_models
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import to_elem_type

_UNRELATED = 3.0
"""Below this SQNR, values say nothing about which tensor is which."""
_ALIKE = 12.0
"""From here on, values outweigh a producer that does not match."""
_IDENTICAL = 200.0
_PLACE_BONUS, _SAME_SIZE_BONUS, _NAME_BONUS = 6, 3, 3
"""In decibels: a tensor with the same place, size or name wins a close call."""
_FUSED = 4
_SAMPLED = 256
_ROOM = 4 * HELD_BYTES


class PairedRuns:
    """One run of each model. `cuts` maps the float model's tensors to the quantized one's."""

    def __init__(self, wide: Run, narrow: Run) -> None:
        self.wide, self.narrow = Segments(wide), Segments(narrow)
        self.skeleton = Skeleton(narrow.model)
        self.diff = diff_models(wide.model, self.skeleton.model)
        self.outputs = pair_values(wide.model.graph.outputs, narrow.model.graph.outputs)
        placed = self._placed_alike()
        ours = _Holder(wide, _varying(self.wide), self.outputs.keys())
        carriers = set(filter(None, map(self.skeleton.carrier, _varying(self.narrow))))
        needed = {name for tensor in ours.values for name in placed.get(tensor, ())}
        theirs = _Holder(
            narrow, set() if ours.thinned else carriers, needed | {*self.outputs.values()}
        )
        self.originals, self.thinned, self.narrow_types = ours.values, ours.thinned, theirs.types
        self.stored = theirs.values
        """As the quantized model has them, which may be as integers."""
        self.cuts = self._chosen(placed)
        self.originals = {name: self.originals[name] for name in self.cuts}
        self.stored = {name: self.stored[name] for name in self.cuts.values()}

    def real(self, name: str, stored: Array | None = None) -> Array:
        """The numbers that the quantized model's tensor `name` stands for."""
        values = self.stored[name] if stored is None else stored
        grid = self.skeleton.grids.get(name)
        return grid.real(values) if grid else values

    def _placed_alike(self) -> dict[str, set[str]]:
        """For each float tensor, those with a matching producer, reader or name."""
        skeleton, found = self.skeleton, defaultdict(set)
        pairs = [
            (ours.name, theirs.name)
            for theirs, sources in counterparts_in(self.diff.matching).items()
            for ours in sources
            if not ours.scope and not theirs.scope
        ]
        computed = (name for node in self.wide.model.graph.nodes for name in node.outputs)
        pairs += [(name, name) for name in computed if skeleton.wiring.is_produced(name)]
        for ours, theirs in pairs:
            if carrier := skeleton.carrier(theirs):
                found[ours].add(carrier)
        return found

    def _valued_alike(self) -> Iterator[tuple[str, str]]:
        """Tensors that look the same at a few places, wherever they are in their graphs."""
        by_shape: defaultdict[tuple[int, ...], dict[str, Array]] = defaultdict(dict)
        for name, values in self.originals.items():
            if is_float(values.dtype) and values.size >= _SAMPLED // 8:
                by_shape[values.shape][name] = _sample(values)
        stacks = {shape: np.stack([*samples.values()]) for shape, samples in by_shape.items()}
        for theirs, stored in self.stored.items():
            if stored.shape in stacks and is_float((values := self.real(theirs)).dtype):
                stack, names = stacks[stored.shape], list(by_shape[stored.shape])
                with np.errstate(all="ignore"):
                    shares = np.square(stack - _sample(values)).sum(1) / stack.var(1) / _SAMPLED
                yield from (
                    (names[at], theirs) for at in np.argsort(shares)[:3] if shares[at] < 0.1
                )

    def _made_alike(self, ours: str, theirs: str) -> bool:
        """Whether the operator that makes `theirs` is among the last few that make `ours`."""
        maker = self.skeleton.wiring.producer(self.skeleton.origin(theirs))
        op = maker and (form.float_op if (form := form_of(maker)) else maker.op)
        names = [ours]
        for _ in range(_FUSED):
            nodes = list(filter(None, map(self.wide.wiring.producer, names)))
            if any(node.op == op or {node.op, op} == {"Gemm", "MatMul"} for node in nodes):
                return True
            names = [name for node in nodes for name in node.inputs[:2]]
        return False

    def _chosen(self, placed: dict[str, set[str]]) -> dict[str, str]:
        """The closest values pair first.

        Among equals it is the one that most nodes read, so that none of them goes around the cut,
        and then the latest, as a fusion ends there.
        """
        cuts = {a: b for a, b in self.outputs.items() if a in self.originals and b in self.stored}
        by_place = {(a, b) for a in self.originals for b in placed.get(a, ()) if b in self.stored}
        # Where values decide sizes, as a duration does, rounding changes the shapes that follow.
        resized = any(self.originals[a].shape != self.stored[b].shape for a, b in cuts.items())
        scored = []
        for ours, theirs in by_place.union(self._valued_alike()):
            want, got = self.originals[ours], self.real(theirs)
            alike = want.shape == got.shape
            if (
                is_float(want.dtype)
                and is_float(got.dtype)
                and (alike or (resized and _is_resized(want, got)))
            ):
                fit = _likeness(*comparable(want, got)) if alike else 0
                if fit < _ALIKE and not self._made_alike(ours, theirs):
                    continue
                rank = round(fit) + _PLACE_BONUS * ((ours, theirs) in by_place)
                rank += _NAME_BONUS * (self.skeleton.origin(theirs) == ours)
                readers = sum(node.op != "Shape" for node in self.wide.wiring.consumers(ours))
                moments = readers, self.wide.moment(ours), self.narrow.moment(theirs)
                scored.append((rank, moments, ours, theirs))
        taken = set(cuts.values())
        for _, _, ours, theirs in sorted(scored, reverse=True):
            if ours not in cuts and theirs not in taken:
                cuts[ours] = theirs
                taken.add(theirs)
        return dict(sorted(cuts.items(), key=lambda pair: self.wide.moment(pair[0])))


def _varying(segments: Segments) -> set[str]:
    """The values that depend on an input. The others are weights in the making."""
    found = {value.name for value in segments.model.graph.inputs}
    for node in segments.wiring.in_order():
        if found.intersection(node.uses):
            found.update(node.outputs)
    return found


def _is_resized(want: Array, got: Array) -> bool:
    """Whether the shapes differ as by a few steps more or less, and not as another layout does."""
    sizes = zip(want.shape, got.shape, strict=False)
    return want.ndim == got.ndim and all(abs(a - b) <= max(a, b) / 4 + 1 for a, b in sizes)


def _likeness(want: Array, got: Array) -> float:
    """In decibels. A wrong scale must not hide which tensor this is, so it costs little."""
    if power(got) == math.inf:
        return _UNRELATED
    factor = gain(want, got)
    fit = min(max(decibels(power(got), power(got - factor * want)), _UNRELATED), _IDENTICAL)
    return fit + _SAME_SIZE_BONUS * max(1 - abs(math.log2(factor)), 0) if factor > 0 else fit


def _sample(values: Array) -> Array:
    places = np.random.default_rng(0).integers(values.size, size=_SAMPLED)
    return np.asarray(values[np.unravel_index(places, values.shape)], np.float64)


class _Holder:
    """Keeps the `needed` tensors, and the `wanted` ones or, if those do not fit, an even share."""

    def __init__(self, run: Run, wanted: Container[str], needed: Container[str]) -> None:
        self.values: dict[str, Array] = {}
        self.types: dict[str, int] = {}
        self._wanted, self._needed = wanted, needed
        self._main = {node.id for node in run.model.graph.nodes}
        self._spare: list[str] = []
        self._stride, self._count, self._bytes = 1, 0, 0
        run.watch(self._see)
        self.thinned = self._stride > 1

    def _see(self, node: Node, turn: int, outputs: list[Any]) -> None:
        for name, value in zip(node.outputs, outputs, strict=False):
            if not isinstance(value, np.ndarray) or value.dtype.kind in "UT":
                continue
            self.types[name] = to_elem_type(value.dtype)
            if node.id not in self._main:
                continue
            if name in self._needed:
                self.values[name] = value
            elif name in self._wanted and (is_float(value.dtype) or value.itemsize <= 2):
                self._keep_if_room(name, value)

    def _keep_if_room(self, name: str, value: Array) -> None:
        self._count += 1
        if self._count % self._stride == 0:
            self.values[name] = value
            self._spare.append(name)
            self._bytes += value.nbytes
        while self._bytes > _ROOM:
            self._bytes -= sum(self.values.pop(dropped).nbytes for dropped in self._spare[::2])
            del self._spare[::2]
            self._stride *= 2
