"""Approximate tandem repeats in the sequence of operators along a main path.

Likely periods come from the distances between equal substrings. Where a period holds exactly, one
copy is taken as the unit, and is extended both ways for as long as what follows resembles it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from operator import eq

_PERIODS, _PHASES, _ROUNDS = 8, 4, 4
"""So many of each are tried, which keeps the work linear."""
_CONTEXT_DOUBLINGS = 6
_LEAST_LIKENESS = 0.72
_LEAST_LIKENESS_OF_TWO = 0.85
_SHORTEST_INEXACT = 5


@dataclass(frozen=True)
class Repeat:
    bounds: list[int]
    """Where each copy starts, and where the last one ends."""
    saving: float
    """How much shorter the sequence is when written as a unit, a count and the differences."""
    is_exact: bool = False


def find_repeats(ops: Sequence[int], skips: Sequence[int]) -> list[Repeat]:
    """Repeats that do not overlap, in order. `skips` are those of a `MainPath`."""
    found: list[Repeat] = []
    gaps = [(0, len(ops))]
    for _ in range(_ROUNDS):
        left = []
        for start, end in gaps:
            if not (chosen := _Sequence(ops[start:end], skips, start).best_repeats()):
                continue
            chosen = [replace(r, bounds=[start + at for at in r.bounds]) for r in chosen]
            edges = [start, *(at for r in chosen for at in (r.bounds[0], r.bounds[-1])), end]
            left += [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if b - a > 3]
            found += chosen
        gaps = left
    return sorted(found, key=lambda repeat: repeat.bounds[0])


class _Sequence:
    def __init__(self, ops: Sequence[int], skips: Sequence[int], offset: int) -> None:
        self.ops = list(ops)
        self.reach = [skips[at - 1] if at else 0 for at in range(offset, offset + len(ops) + 1)]
        """For the boundary before each op, the skip that starts there."""
        steps = [0] * (len(ops) + 2)
        for at, reach in enumerate(self.reach):
            if reach > 1:
                steps[at + 1] += 1
                steps[min(at + reach, len(ops) + 1)] -= 1
        self.crossings = list(accumulate(steps))
        """For each boundary, how many skips pass over it. Blocks end where few do."""

    def best_repeats(self) -> list[Repeat]:
        candidates = [repeat for period in self._periods() for repeat in self._repeats(period)]
        taken, chosen = bytearray(len(self.ops)), []
        for repeat in sorted(candidates, key=lambda repeat: -repeat.saving):
            start, end = repeat.bounds[0], repeat.bounds[-1]
            if not any(taken[start:end]):
                taken[start:end] = b"\1" * (end - start)
                chosen.append(repeat)
        return sorted(chosen, key=lambda repeat: repeat.bounds[0])

    def _periods(self) -> list[int]:
        """The commonest distances between equal substrings of 1, 2, 4... ops."""
        votes: Counter[int] = Counter()
        words = self.ops
        for doubling in range(_CONTEXT_DOUBLINGS):
            seen: dict[int, int] = {}
            for at, word in enumerate(words):
                if word in seen:
                    votes[at - seen[word]] += 1
                seen[word] = at
            words = list(map(hash, zip(words, words[1 << doubling :], strict=False)))
        likely = [period for period, count in votes.most_common() if 2 * count >= period]
        return sorted(likely[:_PERIODS])

    def _repeats(self, period: int) -> Iterator[Repeat]:
        at = done = 0
        for holds, run in groupby(map(eq, self.ops, self.ops[period:])):
            start, at = at, at + len(list(run))
            if not holds or start < done or 2 * (at - start) < period:
                continue
            # The unit may start anywhere in its period: best where a long residual does.
            # The first of many copies is passed over, since it is often wired in its own way.
            start += period * (at - start >= 2 * period)
            starts = range(start, min(start + period, at + 1))
            phases = sorted(starts, key=lambda s: (self.crossings[s], -self.reach[s]))[:_PHASES]
            fewest = self.crossings[phases[0]]
            phases.append(min(starts, key=self.crossings.__getitem__))
            clear = (s for s in dict.fromkeys(phases) if self.crossings[s] == fewest)
            grown = [self._grow(s, period, done) for s in clear]
            most = max(repeat.saving for repeat in grown)
            good = [repeat for repeat in grown if repeat.saving >= most - period / 5]
            as_many = (repeat for repeat in good if len(repeat.bounds) >= len(good[0].bounds))
            best = next((repeat for repeat in as_many if repeat.is_exact), good[0])
            if best.saving > 0:
                done = best.bounds[-1]
                yield best

    def _grow(self, start: int, period: int, floor: int) -> Repeat:
        unit = self.ops[start : start + period]
        crossings = max(self.crossings[start], self.crossings[start + period])
        before = list(self._copies(unit[::-1], start, -1, floor, crossings))
        after = list(self._copies(unit, start + period, 1, len(self.ops), crossings))
        bounds = [*(at for at, _ in before[::-1]), start, start + period, *(at for at, _ in after)]
        likenesses = [*(like for _, like in before[::-1]), 1, *(like for _, like in after)]
        if len(likenesses) == 2 and min(likenesses) < _LEAST_LIKENESS_OF_TWO:
            return Repeat(bounds, 0)
        copies = zip(pairwise(bounds), likenesses, strict=True)
        saving = sum((b - a) * (3 * like - 2) for (a, b), like in copies) - period
        return Repeat(bounds, saving, min(likenesses) == 1)

    def _copies(
        self, unit: list[int], at: int, step: int, limit: int, crossings: int
    ) -> Iterator[tuple[int, float]]:
        """The far end of each further copy in one direction, and its likeness to the unit."""

        def ahead(count: int) -> list[int]:
            if step > 0:
                return self.ops[at : at + count]
            return self.ops[max(at - count, limit) : at][::-1]

        while True:
            if ahead(len(unit)) == unit and self.crossings[at + step * len(unit)] <= crossings:
                likeness, length = 1.0, len(unit)
            elif len(unit) < _SHORTEST_INEXACT:
                return
            else:
                prefixes = enumerate(_likenesses(unit, ahead(2 * len(unit))), 1)
                ends = [(v, n) for n, v in prefixes if self.crossings[at + step * n] <= crossings]
                likeness, length = max(ends, default=(0, 0))
                if likeness < _LEAST_LIKENESS:
                    return
            at += step * length
            yield at, likeness


def _likenesses(unit: list[int], text: list[int]) -> Iterator[float]:
    """For each prefix of `text`, the share of it and `unit` in their longest common subsequence.

    One row of the usual table is kept as the bits of an integer, with a 0 where it steps up.
    """
    matches: dict[int, int] = {}
    for at, op in enumerate(unit):
        matches[op] = matches.get(op, 0) | 1 << at
    row = ones = (1 << len(unit)) - 1
    for length, op in enumerate(text, 1):
        matched = row & matches.get(op, 0)
        row = ((row + matched) | (row - matched)) & ones
        yield 2 * (len(unit) - row.bit_count()) / (len(unit) + length)
