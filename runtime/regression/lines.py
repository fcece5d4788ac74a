"""The lines of a canonical form, and the terms that they are made of."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from passlens.runtime.graph.value_types import ValueType
from passlens.runtime.regression.fingerprint import TOLERANCES, Fingerprint


@dataclass(frozen=True, slots=True)
class Symbol:
    name: str
    sigil: str = ""
    """`$` a graph input, `@` a keyword or a function's attribute, `#` the digest of a long text."""


MODEL, INPUT, OUTPUT, FUNCTION, GRAPH, HOME, NAME, ARITY, OUTPUTS = (
    Symbol(name, "@")
    for name in ("model", "input", "output", "function", "graph", "in", "name", "inputs", "outputs")
)
POSITION, VALUE_NAME, VALUE_TYPE = Symbol("at"), Symbol("name"), Symbol("type")
OMITTED, UNDEFINED = Symbol("", "-"), Symbol("", "?")
SPARSE = Symbol("sparse")
"""Heads the tuple of a sparse tensor's shape, indices and values."""


@dataclass(frozen=True, slots=True)
class Wire:
    """To another line, or to one of the later outputs of a node or the inputs of a body."""

    label: str
    index: int | None = None


LineTerm: TypeAlias = float | str | Symbol | Wire | Fingerprint | ValueType | tuple["LineTerm", ...]


@dataclass(frozen=True)
class Line:
    op: Symbol
    inputs: tuple[LineTerm, ...] = ()
    attributes: tuple[tuple[Symbol, LineTerm], ...] = ()

    def get(self, key: Symbol, default: Any = None) -> Any:
        return dict(self.attributes).get(key, default)

    def with_terms(self, change: Callable[[LineTerm], LineTerm]) -> Line:
        """`change` is given each term that holds no others."""

        def changed(term: LineTerm) -> LineTerm:
            return tuple(map(changed, term)) if isinstance(term, tuple) else change(term)

        attributes = tuple((key, changed(term)) for key, term in self.attributes)
        return Line(self.op, tuple(map(changed, self.inputs)), attributes)

    @cached_property
    def wires(self) -> list[Wire]:
        return [term for term in _flat((self.inputs, self.attributes)) if isinstance(term, Wire)]

    @property
    def constants(self) -> list[Fingerprint]:
        return [t for t in _flat((self.inputs, self.attributes)) if isinstance(t, Fingerprint)]

    @property
    def skeleton(self) -> Line:
        """Without its labels and the values of its float constants."""

        def bare(term: LineTerm) -> LineTerm:
            if isinstance(term, Fingerprint) and term.type.elem_type in TOLERANCES:
                return term.type
            return Wire("", term.index) if isinstance(term, Wire) else term

        return self.with_terms(bare)


def _flat(terms: tuple[LineTerm, ...]) -> Iterator[LineTerm]:
    for term in terms:
        yield from _flat(term) if isinstance(term, tuple) else [term]
