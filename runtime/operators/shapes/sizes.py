"""Arithmetic on sizes that are known only by name, such as `12*batch` or `past+sequence`.

A size is a polynomial over atoms, and no atom is ever negative. Equal polynomials have equal text,
so two sizes are certainly equal if their texts are. Different texts prove nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeAlias

LARGEST = 2**31 - 1
"""No dimension is larger. Exporters rely on that when they slice "to the end"."""
MOST_HELD = 2**40
"""No tensor has more elements, which bounds one of its sizes by the others."""
MOST_TERMS = 256


class Atom(str):
    """A symbol, or an operation that polynomials cannot express, such as `min(sequence,512)`."""

    operation: str = ""
    operands: tuple[Amount, ...] = ()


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
    parts = {part for size in (a, b) for part in _operands(size, "broadcast") or [size]}
    # n and min(n, 512) broadcast only to n.
    parts -= {part for part in parts if _is_capped(part, parts)}
    return parts.pop() if len(parts) == 1 else _operation("broadcast", *sorted(parts, key=str))


def _is_capped(size: Amount, others: set[Amount]) -> bool:
    operands = _operands(size, "min")
    return any(isinstance(cap, int) for cap in operands) and not others.isdisjoint(operands)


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
