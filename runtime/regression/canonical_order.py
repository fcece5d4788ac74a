"""The order of a canonical form's lines, which follows from their structure alone."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from passlens.runtime.regression.canonical_values import REFERENCE, constants, magnitude, skeleton

_ROOTS = ("@model(", "@input(", "@output(", "@function(")
_HOME = re.compile(r" @in=%\w+")
_PORT = re.compile(r"%(\w+)(#?)", re.ASCII)


def number_lines(lines: Mapping[str, str]) -> dict[str, int]:
    """A number for each label: back from the outputs, producers first, and then the dead nodes."""
    roots = [label for label, line in lines.items() if line.startswith(_ROOTS)]
    roots.sort(key=lambda label: _root_rank(lines[label]))
    order: dict[str, int] = {}
    _number(lines, roots, order)
    if len(order) < len(lines):
        _number_dead(lines, order)
    return order


def _root_rank(line: str) -> tuple[int, int, str]:
    position = re.search(r" at=(\d{1,9})\b", line)
    kind = next(at for at, start in enumerate(_ROOTS) if line.startswith(start))
    return kind, int(position[1]) if position else 0, line.partition(")")[2]


def _producers(lines: Mapping[str, str], label: str) -> list[str]:
    """The lines that must come first. A body comes after its nodes, though they read its inputs."""
    return [
        other
        for other, port in _PORT.findall(_HOME.sub("", lines[label]))
        if other in lines and not (port and lines[other].startswith("@"))
    ]


def _number(lines: Mapping[str, str], starts: list[str], order: dict[str, int]) -> list[str]:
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


def _number_dead(lines: Mapping[str, str], order: dict[str, int]) -> None:
    """No output leads to these nodes, so they go by what they compute and what reads them."""
    dead = _number(lines, sorted(lines.keys() - order.keys()), dict(order))
    readers: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
    members: defaultdict[str, list[str]] = defaultdict(list)
    for label in dead:
        for at, other in enumerate(_producers(lines, label)):
            readers[other].append((label, at))
        members[lines[label].partition(" @in=%")[2]].append(label)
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
    lines: Mapping[str, str],
    dead: list[str],
    order: Mapping[str, int],
    readers: Mapping[str, list[tuple[str, int]]],
) -> dict[str, str]:
    """Equal for nodes that have the same surroundings, whatever their float values."""
    digests = {label: str(number) for label, number in order.items()}
    for label in dead:  # With the live lines that it names, since its body may be one.
        live = [order.get(other) for other in REFERENCE.findall(lines[label])]
        digests[label] = _digest(skeleton(lines[label]), live)
    for _ in range(2):  # The second round tells the readers of twins apart.
        for label in dead:
            sources = [digests[other] for other in _producers(lines, label)]
            digests[label] = _digest(digests[label], sources)
        for label in reversed(dead):
            uses = sorted((digests[reader], at) for reader, at in readers[label])
            digests[label] = _digest(digests[label], uses)
    return digests


def _sizes(lines: Mapping[str, str], dead: list[str]) -> dict[str, float]:
    """Numbers that follow the float values upstream smoothly, so that rounding changes no order."""
    sizes: dict[str, float] = {}
    for label in dead:
        parts = [*map(magnitude, constants(lines[label]))]
        parts += (sizes.get(other, 0.0) for other in _producers(lines, label))
        sizes[label] = sum(part / at for at, part in enumerate(parts, 2))
    return sizes


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
