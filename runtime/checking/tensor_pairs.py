"""Running two models and comparing the tensors that stand for each other."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from passlens.runtime.checking.comparer import Difference, Policy, compare, is_float
from passlens.runtime.diff.dataflow import Source
from passlens.runtime.diff.matching import Matching
from passlens.runtime.execution.runs import Run, StopRun
from passlens.runtime.execution.tensor_summary import arrays_in
from passlens.runtime.graph.model import Node
from passlens.runtime.limits import MB

HELD_BYTES = 256 * MB
"""The first model's tensors wait for the second's. Past this, both run again for the rest."""

_TURNS = 256
"""Of a loop's body. What diverges later shows in the loop's outputs."""


@dataclass(frozen=True)
class TensorPair:
    """How a value of the first model compares with `partner` in the second."""

    partner: Source
    difference: Difference
    turn: int
    moment: int
    """When the first model computed it."""
    epsilon: float
    """The precision of the coarser of their element types; 0 for the exact ones."""
    converted: bool
    """They are floats of different precision."""


def compare_tensors(matching: Matching, first: Run, second: Run) -> dict[Source, TensorPair]:
    """For each value that has counterparts: its worst turn, against the one that fits best."""
    counterparts = counterparts_in(matching)
    wanted = {source for sources in counterparts.values() for source in sources}
    worst: dict[tuple[Source, Source], TensorPair] = {}
    held: dict[tuple[Source, int], tuple[int, Any]] = {}

    def watcher(node: Node, turn: int, outputs: list[Any]) -> None:
        for at, theirs in matching.b.results(node.id).items():
            for ours in counterparts.get(theirs, ()):
                if (ours, turn) not in held:
                    continue
                moment, value = held[ours, turn]
                # Around a rewrite, one name or place may hold the same numbers in another layout.
                alike = _layout(value) == _layout(outputs[at])
                if not alike and not matching.corresponds(ours, theirs):
                    continue
                found = _pair(value, outputs[at], theirs, turn, moment)
                known = worst.get((ours, theirs))
                if not known or (
                    known.difference.equal and found.difference.severity > known.difference.severity
                ):
                    worst[ours, theirs] = found

    start: int | None = 0
    while start is not None:
        held.clear()
        start = _hold(matching, first, wanted, start, held)
        second.watch(watcher)
    best: dict[Source, TensorPair] = {}
    for (ours, _), found in worst.items():
        if ours not in best or found.difference.severity < best[ours].difference.severity:
            best[ours] = found
    return best


def _hold(
    matching: Matching,
    run: Run,
    wanted: set[Source],
    start: int,
    held: dict[tuple[Source, int], tuple[int, Any]],
) -> int | None:
    """Keep the values from the `start`th on, while there is room. Returns where to go on."""
    moment, size, resume = -1, 0, None

    def watcher(node: Node, turn: int, outputs: list[Any]) -> None:
        nonlocal moment, size, resume
        for at, source in matching.a.results(node.id).items():
            if source not in wanted or turn >= _TURNS or (moment := moment + 1) < start:
                continue
            if size > HELD_BYTES:
                resume = moment
                raise StopRun
            held[source, turn] = moment, outputs[at]
            size += sum(array.nbytes for array in arrays_in(outputs[at]))

    run.watch(watcher)
    return resume


def counterparts_in(matching: Matching) -> dict[Source, set[Source]]:
    """For each value of b, the values of a with the same producer, reader or name."""
    a, b = matching.a, matching.b
    pairs = matching.output_sources()
    for ours, theirs in matching.pairs.items():
        made, read = b.results(theirs), b.sources[theirs]
        pairs += [(source, made[at]) for at, source in a.results(ours).items() if at in made]
        pairs += [(source, read[port]) for port, source in a.sources[ours].items() if port in read]
    # Two nodes that each have a partner elsewhere share a name only by accident.
    pairs += [
        (source, other)
        for name, source in a.defined[()].items()
        if (other := b.defined[()].get(name))
        and not (source.node in matching.pairs and other.node in matching.reverse)
    ]
    found = defaultdict(set)
    for source, other in pairs:
        if a.producer(source) and b.producer(other) and not source.constant:
            found[other].add(source)
    return found


def _layout(value: Any) -> list[object]:
    return [(is_float(array.dtype) or array.dtype, array.shape) for array in arrays_in(value)]


def _pair(ours: Any, theirs: Any, partner: Source, turn: int, at: int) -> TensorPair:
    dtype, other = (next(arrays_in(v), np.zeros(0, np.float32)).dtype for v in (ours, theirs))
    floats = is_float(dtype) and is_float(other)
    converted = floats and dtype != other and isinstance(theirs, np.ndarray)
    theirs = theirs.astype(dtype) if converted else theirs
    difference = compare(ours, theirs, Policy())
    epsilon = max(_epsilon(dtype), _epsilon(other)) if floats else 0.0
    return TensorPair(partner, difference, turn, at, epsilon, converted)


def _epsilon(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).eps)
