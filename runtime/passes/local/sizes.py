"""Concrete shapes for inputs whose sizes are symbolic, with the relations between them kept."""

from __future__ import annotations

import math
import random
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import TypeAlias

from passlens.runtime.inputs.sizes import LONGEST
from passlens.runtime.operators.shapes.facts import Entry, Facts
from passlens.runtime.operators.shapes.sizes import Atom, Size, as_declared

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

SPARE_PLANS = 24
LARGEST_BOUND = 4096
"""Passing a larger constant may cost too much, so that is left to `ShapePlans.far`."""
MOST_FAR_BOUNDS = 3


def symbols_of(values: Iterable[Facts]) -> dict[Atom, int]:
    """The symbols in the values' sizes, each with the most that it is divided by."""
    found: dict[Atom, int] = {}
    for facts in values:
        for size in (*(facts.shape or ()), *(facts.elements or ())):
            for atom, divisor in _atoms(size):
                if not atom.operands:
                    found[atom] = max(found.get(atom, 1), divisor)
    return found


def _atoms(size: Entry, divisor: int = 1) -> Iterator[tuple[Atom, int]]:
    for term in size.terms if isinstance(size, Size) else ():
        for atom in term:
            yield atom, divisor
            by = atom.operands[1] if atom.operation == "div" else 1
            for operand in atom.operands:
                yield from _atoms(operand, divisor * by if isinstance(by, int) else divisor)


def size_form(size: Entry, numbers: dict[Atom, int]) -> Hashable:
    """`size` with its symbols numbered as they appear."""
    if not isinstance(size, Size):
        return size

    def form(atom: Atom) -> Hashable:
        if atom.operands:
            return atom.operation, *(size_form(operand, numbers) for operand in atom.operands)
        return numbers.setdefault(atom, len(numbers)), atom.at_least

    return tuple((factor, *map(form, term)) for term, factor in size.terms.items())


class ShapePlans:
    """Shapes to try. The graph may refuse any of them, since it has needs that no shape shows."""

    def __init__(self, inputs: Mapping[str, Facts], bounds: Iterable[int]) -> None:
        """`bounds` are the constants that a size may be compared with."""
        self._inputs, self._divisors = inputs, symbols_of(inputs.values())
        sizes = [size for facts in inputs.values() for size in facts.shape or ()]
        caps = [o for s in sizes for a, _ in _atoms(s) if a.operation == "min" for o in a.operands]
        limits = {abs(n) for n in (*bounds, *caps) if isinstance(n, int)}
        self._far_bounds = sorted(n for n in limits if 7 < n < LONGEST)[-MOST_FAR_BOUNDS:]
        self._large = max([7, *(n for n in limits if n <= LARGEST_BOUND)]) + 2
        # The axes that may be 1 where others of their name are not.
        self._stretchy = [a for s in sizes for a, _ in _atoms(s) if a.operation == "one_or"]
        self._stretchy += (atom for atom in self._divisors if atom.origin and atom.origin[1] > 1)
        self._fixed = sorted({size for size in sizes if isinstance(size, int) and size > 0})
        # Symbols of one name are usually meant to be equal, and "past + sequence" to be a sum.
        self._terms = {
            atom: [term.strip() for term in str(as_declared(Size({(atom,): 1}))).split("+")]
            for atom in self._divisors
        }
        self._names = list(dict.fromkeys(t for terms in self._terms.values() for t in terms))

    def varied(self) -> Iterator[Shapes | None]:
        """Without end: sizes that differ, that are 1, that are equal, and each one large."""
        count, rng = len(self._names), random.Random(0)
        yield self._by_name([3 + at % 5 for at in range(count)], 2)
        yield self._by_name([2 + (count - at) % 4 for at in range(count)], 3)
        yield self._by_name([1] * count, 1)
        yield self._shapes({atom: 2 + at % 5 for at, atom in enumerate(self._divisors)}, 4)
        if self._stretchy:
            yield self._by_name([3] * count, 2, ones=self._stretchy)
        for large in reversed(range(count)):
            yield self._by_name([self._large if at == large else 2 for at in range(count)], 2)
        while True:
            ones = [atom for atom in self._stretchy if rng.random() < 0.5]
            yield self._by_name(rng.choices([1, 2, 4], k=count), rng.randint(1, 4), ones)

    def far(self) -> Iterator[Shapes]:
        """Each size in turn well past each of the largest bounds, whatever that costs."""
        for bound, long in product(self._far_bounds, self._names):
            sizes = [2 * bound + 2 if name == long else 2 for name in self._names]
            if shapes := self._by_name(sizes, 2):
                yield shapes

    def spare(self) -> Iterator[Shapes | None]:
        """For a graph that wants multiples, equal sizes, or sizes that match its weights."""
        count, rng = len(self._names), random.Random(1)
        if not count and all(facts.shape is not None for facts in self._inputs.values()):
            return
        for size in (2, 12, 64, 5):
            yield self._by_name([size] * count, 4)
        for _ in range(SPARE_PLANS):
            sizes = rng.choices([1, 2, 3, 4, 6, *self._fixed], k=count)
            yield self._by_name(sizes, rng.randint(0, 4))

    def _by_name(self, sizes: Sequence[int], rank: int, ones: Sequence[Atom] = ()) -> Shapes | None:
        """Grown until strides and windows leave something of each axis."""
        for growth in (0, 4, 16, 64):
            named = {name: size + growth for name, size in zip(self._names, sizes, strict=True)}
            for name in named:
                by = max(d for atom, d in self._divisors.items() if name in self._terms[atom])
                named[name] = named[name] * by - (by > 1 and named[name] % 2)
            values = {
                atom: sum(int(term) if term.isdecimal() else named[term] for term in terms)
                for atom, terms in self._terms.items()
            }
            if (shapes := self._shapes(values | dict.fromkeys(ones, 1), rank)) is not None:
                return shapes
        return None

    def _shapes(self, values: Mapping[Atom, int], rank: int) -> Shapes | None:
        """`rank` is for inputs of unknown rank. None if no run can have these sizes."""
        shapes = {}
        for name, facts in self._inputs.items():
            sizes = (3,) * rank if facts.shape is None else facts.shape
            try:
                shapes[name] = shape = tuple(_evaluate(size, values) for size in sizes)
            except ValueError:
                return None
            if any(found < 1 and found != size for found, size in zip(shape, sizes, strict=True)):
                return None
        return shapes


def _evaluate(size: Entry, values: Mapping[Atom, int]) -> int:
    if not isinstance(size, Size):
        return 3 if size is None else size

    def value(atom: Atom) -> int:
        if atom in values:
            return max(values[atom], atom.at_least)
        operands = [_evaluate(operand, values) for operand in atom.operands]
        if atom.operation == "div":
            return operands[0] // operands[1]
        if atom.operation == "one_or":
            return operands[0]
        if atom.operation == "broadcast" and len({*operands} - {1}) > 1:
            raise ValueError("the sizes do not broadcast")
        return (min if atom.operation == "min" else max)(operands)

    return sum(factor * math.prod(map(value, term)) for term, factor in size.terms.items())
