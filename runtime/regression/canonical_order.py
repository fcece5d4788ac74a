"""The order of a canonical form's lines, which follows from their structure alone."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping

from passlens.runtime.regression.line_text import format_line
from passlens.runtime.regression.lines import (
    FUNCTION,
    HOME,
    INPUT,
    MODEL,
    NAME,
    OUTPUT,
    POSITION,
    Line,
    Symbol,
)

_ROOTS = (MODEL, INPUT, OUTPUT, FUNCTION)


def number_lines(lines: Mapping[str, Line]) -> dict[str, int]:
    """A number for each label: back from the outputs, producers first, and then the dead nodes."""
    roots = [label for label, line in lines.items() if line.op in _ROOTS]
    roots.sort(key=lambda label: _root_rank(lines[label]))
    order: dict[str, int] = {}
    _number(lines, roots, order)
    if len(order) < len(lines):
        _number_dead(lines, order)
    return order


def _root_rank(line: Line) -> tuple[int, int, str]:
    return _ROOTS.index(line.op), line.get(POSITION, 0), line.get(NAME, Symbol("")).name


def _producers(lines: Mapping[str, Line], label: str) -> list[str]:
    """The lines that must come first. A body comes after its nodes, though they read its inputs."""
    home = lines[label].get(HOME)
    return [
        wire.label
        for wire in lines[label].wires
        if wire != home and (wire.index is None or not lines[wire.label].op.sigil)
    ]


def _number(lines: Mapping[str, Line], starts: list[str], order: dict[str, int]) -> list[str]:
    """Add `starts`, and all that they read, to `order`. Returns the labels that are new in it."""
    entered, added = set(), []
    stack = [(label, False) for label in reversed(starts)]
    while stack:
        label, finished = stack.pop()
        if finished:
            order[label] = len(order)
            added.append(label)
        elif label not in entered and label not in order:
            entered.add(label)
            stack.append((label, True))
            stack += ((other, False) for other in reversed(_producers(lines, label)))
    return added


def _number_dead(lines: Mapping[str, Line], order: dict[str, int]) -> None:
    """No output leads to these nodes, so they go by what they compute and what reads them."""
    dead = _number(lines, [label for label in lines if label not in order], dict(order))
    readers: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
    members: defaultdict[str, list[str]] = defaultdict(list)
    for label in dead:
        for at, other in enumerate(_producers(lines, label)):
            readers[other].append((label, at))
        if home := lines[label].get(HOME):
            members[home.label].append(label)
    digests, sizes = _digests(lines, dead, order, readers), _sizes(lines, dead)

    def ranked(labels: Iterable[str]) -> list[str]:
        return sorted(labels, key=lambda label: (digests[label], sizes[label]), reverse=True)

    # One connected group after another, since the parts of two equal groups tie.
    # What lies in a dead body waits for that body.
    inside = {member for label in dead for member in members[label]}
    stack = [*ranked(inside), *ranked(label for label in dead if label not in inside)]
    while stack:
        for label in _number(lines, [stack.pop()], order):
            stack += ranked([*(reader for reader, _ in readers[label]), *members[label]])


def _digests(
    lines: Mapping[str, Line],
    dead: list[str],
    order: Mapping[str, int],
    readers: Mapping[str, list[tuple[str, int]]],
) -> dict[str, str]:
    """Equal for nodes that have the same surroundings, whatever their float values."""
    digests = {label: str(number) for label, number in order.items()}
    for label in dead:  # With the live lines that it names, since its body may be one.
        live = [order.get(wire.label) for wire in lines[label].wires]
        digests[label] = _digest(format_line(lines[label].skeleton), live)
    for _ in range(2):  # The second round tells the readers of twins apart.
        for label in dead:
            sources = [digests[other] for other in _producers(lines, label)]
            digests[label] = _digest(digests[label], sources)
        for label in reversed(dead):
            uses = sorted((digests[reader], at) for reader, at in readers[label])
            digests[label] = _digest(digests[label], uses)
    return digests


def _sizes(lines: Mapping[str, Line], dead: list[str]) -> dict[str, float]:
    """Numbers that follow the float values upstream smoothly, so that rounding changes no order."""
    sizes: dict[str, float] = {}
    for label in dead:
        parts = [constant.magnitude for constant in lines[label].constants]
        parts += (sizes.get(other, 0.0) for other in _producers(lines, label))
        sizes[label] = sum(part / at for at, part in enumerate(parts, 2))
    return sizes


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
