"""Reads the list of the operators that a device supports, as people type or export it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import cache

import onnx

from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.formats.textfile import decode_text, read_bytes
from passlens.runtime.operators.registry import OPERATORS
from passlens.runtime.passes.opset.catalog import TARGET_PASSES

_COMMENT = re.compile(r"(#|//).*")
_CELL_BREAK = re.compile(r"[,;|\t]")
_WORD = re.compile(r"[A-Za-z_][\w.:]*\w|[A-Za-z]")
_STANDARD_DOMAIN = re.compile(r"^(ai\.)?onnx\.(?=\w+$)", re.IGNORECASE)
_REMARK = re.compile(r"\(.*?\)")
_DENIAL = re.compile(r"\b(no|n(?!/)|not|false|unsupported)\b|[✗✘❌]", re.IGNORECASE)


def read_operators(source: str | os.PathLike[str] | Iterable[str]) -> frozenset[str]:
    """The operators in a file or a list, qualified as `Node.op` is."""
    if isinstance(source, str | os.PathLike):
        return parse_operators(decode_text(read_bytes(source)), f'"{source}"')
    if not isinstance(source, Iterable):
        raise PasslensError(f"operators takes a file or a list of names, not {source!r}.")
    return _from_names(source, "The list of operators")


def parse_operators(text: str, subject: str = "The list of operators") -> frozenset[str]:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return _from_names(_names_in_lines(text, subject), subject)
    if isinstance(data, dict):  # As {"operators": [...]}, or {"Conv": true}.
        lists = [value for value in data.values() if isinstance(value, list)]
        keys = [key for key, value in data.items() if _resolve(key) and value is not False]
        data = keys or (lists[0] if len(lists) == 1 else None)
    if not isinstance(data, list):
        raise PasslensError(f'{subject} must hold one list of names, as in ["Conv", "Relu"].')
    return _from_names(data, subject)


def _from_names(names: Iterable[object], subject: str) -> frozenset[str]:
    found = set()
    for name in names:
        if not (op := _resolve(str(name))):
            raise PasslensError(f"{subject}: {_unknown(str(name))}")
        found.add(op)
    if not found:
        raise PasslensError(f"{subject} names no operator.")
    return frozenset(found)


def _names_in_lines(text: str, subject: str) -> Iterator[str]:
    """Lines before the first operator are a title or a header.

    Under a header of several columns, a row names one operator, and its other cells are notes.
    """
    started, columns = False, 1
    for number, line in enumerate(text.split("\n"), 1):
        bare = _REMARK.sub(" ", _COMMENT.sub("", line))
        cells = [_WORD.findall(cell) for cell in _CELL_BREAK.split(bare)]
        cells = [cell for cell in cells if cell]
        words = [word for cell in cells for word in cell]
        if words and _DENIAL.match(words[0]) and len(cells) == 1:
            raise PasslensError(f"{subject}, line {number}: list only what the device supports.")
        if not words or (not started and not _starts_list(cells, columns)):
            columns = len(cells) if words else columns
            continue
        started = True
        if columns > 1 and (named := [cell for cell in cells if all(map(_resolve, cell))]):
            notes = [cell for cell in _CELL_BREAK.split(bare) if named[0][0] not in cell]
            if not any(_DENIAL.match(note.strip(" \"'")) for note in notes):
                yield from _in_domain(named[0], words)
            continue
        if len(words) == 1 and bare.rstrip().endswith(":") and not _resolve(words[0]):
            continue  # The heading of a section.
        for word in _in_domain([w for w in words if w.lower() not in _domains()], words):
            if not _resolve(word):
                raise PasslensError(
                    f"{subject}, line {number}: {_unknown(word)} Put # before a comment."
                )
            yield word


def _starts_list(cells: list[list[str]], columns: int) -> bool:
    """A header may use an operator's name as a word, as in "Operator, Min opset"."""
    names = [all(map(_resolve, cell)) for cell in cells]
    if columns > 1:
        return any(names)
    # A first name that is only misspelled must not pass for a title.
    misspelled = len(cells[0]) == 1 and get_close_matches(cells[0][0].lower(), _known(), 1, 0.85)
    return names[0] or bool(misspelled) or sum(names) > len(names) / 2


def _in_domain(names: list[str], row: list[str]) -> list[str]:
    """A row may give the domain in a cell of its own."""
    domain = next((word for word in row if word.lower() in _domains()), "")
    return [f"{domain}.{name}" if domain else name for name in names]


def _resolve(name: str) -> str | None:
    """A name without a domain is the standard operator, or else the one of any other domain."""
    name = _STANDARD_DOMAIN.sub("", re.sub(":+", ".", name.strip()))
    if name.lower() in _domains():
        return None
    custom = name if re.fullmatch(r"\w+(\.\w+)+", name) else None
    return _known().get(name.lower(), custom)


@cache
def _known() -> dict[str, str]:
    pairs = {*OPERATORS, *((schema.domain, schema.name) for schema in onnx.defs.get_all_schemas())}
    pairs |= {
        op.rpartition(".")[::2] for p in TARGET_PASSES for r in p.rules for op in r.patterns[0].ops
    }
    known = {}
    for domain, name in sorted(pairs, reverse=True):  # The standard domain comes last, and wins.
        known[name.lower()] = op = f"{domain}.{name}" if domain else name
        known[op.lower()] = op
    return known


@cache
def _domains() -> frozenset[str]:
    return frozenset({"ai.onnx", *(op.rpartition(".")[0] for op in _known().values())})


def _unknown(name: str) -> PasslensError:
    return unknown_name("operator", name, set(_known().values()))
