"""Arithmetic on sizes that are known only by name, such as `12*batch` or `past+sequence`.

A size is a polynomial over atoms, and no atom is ever negative. Equal polynomials have equal text,
so two sizes are certainly equal if their texts are. Different texts prove nothing.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, TypeAlias

LARGEST = 2**31 - 1
"""No dimension is larger. Exporters rely on that when they slice "to the end"."""
MOST_HELD = 2**40
"""No tensor has more elements, which bounds one of its sizes by the others."""
MOST_TERMS = 256


class Atom(str):
    """A symbol, or an operation that polynomials cannot express, such as `min(sequence,512)`."""

    operation: str = ""
    operands: tuple[Amount, ...] = ()
    origin: tuple[Atom, int] | None = None
    """For an axis of an input: its declared name, and which use of that name it is, from 1."""
    at_least = 0

    @property
    def is_unnamed(self) -> bool:
        return self.startswith("?")


class SizeName(str):
    """A size as a dimension of a type. No other size has the same name."""

    size: Size


Term: TypeAlias = tuple[Atom, ...]


class Size:
    """A polynomial that is not a constant. Operations that give a constant return an int."""

    __slots__ = ("terms", "text")

    def __init__(self, terms: Mapping[Term, int]) -> None:
        self.terms = terms
        parts = (
            "*".join(term if factor == 1 and term else (str(factor), *term))
            for term, factor in sorted(terms.items(), key=lambda item: (not item[0], item[0]))
        )
        self.text = "+".join(parts).replace("+-", "-")

    @property
    def atom(self) -> Atom | None:
        """The atom, if this size is nothing more."""
        (term, factor), *others = self.terms.items()
        return term[0] if len(term) == 1 and factor == 1 and not others else None

    @property
    def atoms(self) -> set[Atom]:
        return {atom for term in self.terms for atom in term}

    @property
    def name(self) -> SizeName:
        name = SizeName(self)
        name.size = self
        return name

    def __add__(self, other: Amount) -> Amount:
        terms = Counter(self.terms)
        terms.update(_terms(other))
        return _amount(terms)

    def __mul__(self, other: Amount) -> Amount:
        if len(self.terms) * len(_terms(other)) > MOST_TERMS:
            raise OverflowError("too many terms")
        terms: Counter[Term] = Counter()
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                terms[tuple(sorted(left + right))] += a * b
        return _amount(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Amount:
        return self * -1

    def __sub__(self, other: Amount) -> Amount:
        return self + -other

    def __rsub__(self, other: Amount) -> Amount:
        return -self + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        atom = self.atom
        return atom[1:-1] if atom and atom.operation == "quoted" else self.text


Amount: TypeAlias = int | Size


def symbol(name: str) -> Size:
    """A declared name is one atom, even if it reads like a sum."""
    return _atom(name) if name.isidentifier() else _atom(f"{{{name}}}", "quoted")


def unnamed(key: str) -> Size:
    """A size that nothing is known about, except that it equals itself."""
    return _atom(f"?{key}")


def input_axis(name: Atom, use: int, at_least: int = 0) -> Size:
    """One of the axes that are declared with `name`. After the first, they read `batch'2`."""
    atom = Atom(name if use == 1 else f"{name}'{use}")
    atom.operation = name.operation if use == 1 else ""
    atom.origin, atom.at_least = (name, use), at_least
    return Size({(atom,): 1})


def one_or(size: Amount, axis: Atom) -> Amount:
    """An input's `axis` that is either 1 or `size`."""
    return _operation("one_or", size, axis.origin[1] if axis.origin else 0)


def substitute(amount: Amount, value_of: Callable[[Atom], Amount | None]) -> Amount:
    """`amount` with other values for its atoms. Those for which `value_of` gives None stay."""

    def value(atom: Atom) -> Amount:
        found = value_of(atom)
        if found is None and atom.operands:
            operands = tuple(substitute(operand, value_of) for operand in atom.operands)
            found = reduce(_OPERATIONS[atom.operation], operands)
        return Size({(atom,): 1}) if found is None else found

    return sum(factor * product(map(value, term)) for term, factor in _terms(amount).items())


def as_declared(amount: Amount) -> Amount:
    """What `amount` comes to if axes of one name are equal. This is what people are shown."""

    def declared(atom: Atom) -> Amount | None:
        if atom.operation == "one_or":
            return as_declared(atom.operands[0])
        return atom.origin and Size({(atom.origin[0],): 1})

    return substitute(amount, declared)


def least(amount: Amount) -> int:
    """A lower bound, which means nothing unless it is positive."""

    def bound(atom: Atom) -> int:
        bounds = [*map(least, atom.operands)] or [atom.at_least]
        if atom.operation == "div":
            return bounds[0] // bounds[1]
        if atom.operation == "one_or":
            return min(bounds[0], 1)
        return max(bounds) if atom.operation == "max" else min(bounds)

    if not is_size(amount):
        return 0
    return sum(factor * math.prod(map(bound, term)) for term, factor in _terms(amount).items())


def magnitude(size: Size) -> int:
    """An upper bound on the absolute value."""

    def bound(term: Term) -> int:
        most = math.prod(map(_most, term))
        are_dimensions = len(set(term)) == len(term) and not any(atom.operands for atom in term)
        return min(most, MOST_HELD) if are_dimensions else most

    bounds = [factor * bound(term) for term, factor in size.terms.items()]
    return max(sum(b for b in bounds if b > 0), -sum(b for b in bounds if b < 0))


def _most(atom: Atom) -> int:
    bounds = [abs(o) if isinstance(o, int) else magnitude(o) for o in atom.operands]
    if atom.operation == "div":
        return bounds[0] // bounds[1]
    if atom.operation == "min":
        return min(bounds)
    return max(bounds) if atom.operation == "max" else LARGEST


def without_common_factor(difference: Amount) -> tuple[Amount, Amount]:
    """The two sides of `difference == 0`, divided by whatever positive factor they share."""
    terms = _terms(difference)
    if not terms:
        return 0, 0
    shared = reduce(Counter.__and__, map(Counter, terms)).elements()
    factors = (Size({(atom,): 1}) for atom in shared)
    divisor = math.gcd(*terms.values()) * product(size for size in factors if least(size) > 0)
    terms = _terms(exact_quotient(difference, divisor) or 0)
    left = _amount({term: factor for term, factor in terms.items() if factor > 0})
    return left, left - _amount(terms)


def is_size(amount: Amount) -> bool:
    """Whether `amount` can never be negative."""
    return amount >= 0 if isinstance(amount, int) else min(amount.terms.values()) > 0


def at_most(a: Amount, b: Amount) -> bool:
    """Whether `a <= b`, whatever the symbols stand for."""
    if a == b or is_size(b - a):
        return True
    return any(is_size(b - part) for part in _operands(a, "min")) or any(
        is_size(part - a) for part in _operands(b, "max")
    )


def product(amounts: Iterable[Amount]) -> Amount:
    result: Amount = 1
    for amount in amounts:
        result = result * amount
    return result


def exact_quotient(a: Amount, b: Amount) -> Amount | None:
    """`a / b`, if `b` is a single term that divides every term of `a`."""
    if len(_terms(b)) != 1 or b == 0:
        return 1 if a == b != 0 else None
    ((divisor, scale),) = _terms(b).items()
    terms = {}
    for term, factor in _terms(a).items():
        left = Counter(term)
        left.subtract(divisor)
        if factor % scale or min(left.values(), default=0) < 0:
            return None
        terms[tuple(sorted(left.elements()))] = factor // scale
    return _amount(terms)


def floor_divide(a: Amount, b: int) -> Amount:
    """`a // b` for a positive `b`."""
    whole = _amount({term: factor // b for term, factor in _terms(a).items()})
    rest = _amount({term: factor % b for term, factor in _terms(a).items()})
    return whole if isinstance(rest, int) else whole + _operation("div", rest, b)


def minimum(a: Amount, b: Amount) -> Amount | None:
    if at_most(a, b) or at_most(b, a):
        return a if at_most(a, b) else b
    return _operation("min", *sorted((a, b), key=str)) if is_size(a) and is_size(b) else None


def maximum(a: Amount, b: Amount) -> Amount | None:
    if at_most(a, b) or at_most(b, a):
        return b if at_most(a, b) else a
    return _operation("max", *sorted((a, b), key=str)) if is_size(a) or is_size(b) else None


def broadcast(a: Amount, b: Amount) -> Amount:
    """The size that `a` and `b` broadcast to. Either of two symbols may be the one that is 1."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        if isinstance(a, int) and isinstance(b, int):
            raise ValueError(f"{a} and {b} do not broadcast")
        return a if isinstance(a, int) else b
    parts = broadcast_parts(a) | broadcast_parts(b)
    parts -= {part for part in parts if _gives_way(part, parts)}
    return parts.pop() if len(parts) == 1 else _operation("broadcast", *sorted(parts, key=str))


def broadcast_parts(size: Amount) -> set[Amount]:
    return set(_operands(size, "broadcast") or [size])


def _gives_way(size: Amount, others: set[Amount]) -> bool:
    """n broadcasts only to n with `one_or(n)`, and with `min(n,512)`."""
    if operands := _operands(size, "one_or"):
        return broadcast_parts(operands[0]) <= others
    operands = _operands(size, "min")
    return any(isinstance(cap, int) for cap in operands) and not others.isdisjoint(operands)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "div": floor_divide,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "one_or": lambda size, use: _operation("one_or", size, use),
}


def _operands(amount: Amount, operation: str) -> tuple[Amount, ...]:
    atom = amount.atom if isinstance(amount, Size) else None
    return atom.operands if atom and atom.operation == operation else ()


def _operation(operation: str, *operands: Amount) -> Size:
    texts = (o.text if isinstance(o, Size) else str(o) for o in operands)
    return _atom(f"{operation}({','.join(texts)})", operation, operands)


def _atom(text: str, operation: str = "", operands: tuple[Amount, ...] = ()) -> Size:
    atom = Atom(text)
    atom.operation, atom.operands = operation, operands
    return Size({(atom,): 1})


def _terms(amount: Amount) -> Mapping[Term, int]:
    if isinstance(amount, Size):
        return amount.terms
    return {(): amount} if amount else {}


def _amount(terms: Mapping[Term, int]) -> Amount:
    terms = {term: factor for term, factor in terms.items() if factor}
    return Size(terms) if any(terms) else terms.get((), 0)
