"""Where two models that give different results part ways."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from passlens.runtime.checking.quantized.layer_errors import QuantizationErrors
from passlens.runtime.checking.tensor_pairs import TensorPair, compare_tensors
from passlens.runtime.diff.changes import Change
from passlens.runtime.diff.dataflow import Source
from passlens.runtime.diff.structure import ModelDiff
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.model import Node

_JUMP = 16
"""Rounding does not make an error this many times what came in, or the type's precision."""
_MENDED = 1000
"""An error that a later node makes this many times smaller was a rewrite's halfway state."""


@dataclass(frozen=True)
class Divergence:
    """The first tensor that differs and has a part in the differing outputs."""

    node: Node
    value: str
    pair: TensorPair
    incoming: float
    """The largest relative error among the tensors that lead to it."""
    changes: tuple[Change, ...]
    """How the node differs between the models."""
    noise: bool
    """The node only passes on and magnifies what rounding did before it."""
    where: str = "In the second model"
    finding: str = ""
    """For a quantized model, the explanation that the error by layer gives."""

    @property
    def jumps(self) -> bool:
        floor = max(self.incoming, self.pair.epsilon)
        return self.pair.difference.relative_error > _JUMP * floor

    @property
    def explanation(self) -> str:
        if self.finding:
            return self.finding
        before = f"agree to a relative {self.incoming:.1e}" if self.incoming else "are identical"
        if self.noise and self.pair.converted:
            return "Rounding noise: the models compute this tensor in different precisions."
        if self.noise:
            return (
                "Rounding noise, magnified: the error grows with no change that explains it, and "
                f"the tensors that lead to it {before}."
            )
        if self.pair.difference.equal:
            return (
                "A fault, not rounding: it is within the tolerance here and grows past it later, "
                f"while the tensors that lead to it {before}."
            )
        return f"A fault, not rounding: the tensors that lead to it {before}."

    @property
    def details(self) -> list[str]:
        difference, turn = self.pair.difference, self.pair.turn
        how = difference.description or f"is off by a relative {difference.relative_error:.1e}"
        when = f", in iteration {turn}" if turn else ""
        lines = [f'{self.where}, "{self.value}" {how}{when}.', self.explanation]
        changed = "; ".join(change.description for change in self.changes[:3])
        return [*lines, f"What changed at this node: {changed}"] if changed else lines


def first_divergence(diff: ModelDiff, first: Run, second: Run) -> Divergence | None:
    """Search upstream from the outputs, and not past a tensor on which the models agree.

    That passes over differences that mend themselves, as a Conv's does when the
    BatchNormalization after it was folded in. Returns None if no computed tensor differs.
    """
    tensors = compare_tensors(diff.matching, first, second)
    search = _Search(diff, tensors)
    outputs = diff.matching.a.outputs
    suspects = search.upstream(outputs, lambda found: not found.difference.equal)
    differing = [source for source in suspects if not tensors[source].difference.equal]
    if not differing:
        return None
    divergence = search.describe(min(differing, key=lambda source: tensors[source].moment))
    if divergence.noise or not divergence.jumps:
        # A fault may hide behind the noise, or be within the tolerance where it enters.
        for source in sorted(search.unmended(outputs), key=lambda source: tensors[source].moment):
            if source.node in search.changes and (suspect := search.describe(source)).jumps:
                return suspect
    return divergence


def errors_added(diff: ModelDiff, first: Run, second: Run) -> dict[int, float]:
    """By node id in the second model: by how much the square of the relative error grows there.

    A rewrite's halfway states are left out. A wrong shape or a NaN counts as an error of 1.
    """
    tensors = compare_tensors(diff.matching, first, second)
    genuine = _Search(diff, tensors).without_halfway_states()
    squares: dict[Source, float] = {}
    for source, pair in sorted(
        tensors.items(), key=lambda item: -item[1].difference.relative_error
    ):
        error = pair.difference.relative_error
        if source in genuine or not error:  # Of a value's counterparts, the closest comes last.
            squares[pair.partner] = error**2 if math.isfinite(error) else 1.0
    added: dict[int, float] = {}
    for value, square in squares.items():
        if value.node is not None:
            growth = square - _incoming(diff.matching.b.sources, value.node, squares)
            if growth > added.get(value.node, 0.0):
                added[value.node] = growth
    return added


def _incoming(
    sources: Mapping[int, Mapping[Any, Source]], node: int, squares: Mapping[Source, float]
) -> float:
    """The largest of `squares` among the nearest values upstream that have one."""
    waiting, seen, largest = [node], {node}, 0.0
    for at in waiting:
        for source in sources[at].values():
            if source in squares:
                largest = max(largest, squares[source])
            elif source.node is not None and source.node not in seen:
                seen.add(source.node)
                waiting.append(source.node)
    return largest


def first_layer_error(errors: QuantizationErrors) -> Divergence:
    """The first fault of a quantized model, or else the first layer that rounds."""
    layer = (errors.faults or errors.layers)[0]
    ours, theirs = (layer.tensor, layer.partner)[:: -1 if errors.swapped else 1]
    pair = TensorPair(Source(theirs), layer.difference, 0, 0, 0.0, converted=True)
    return Divergence(layer.node, ours, pair, 0.0, (), not errors.faults, finding=layer.explanation)


class _Search:
    def __init__(self, diff: ModelDiff, tensors: dict[Source, TensorPair]) -> None:
        self.matching, self.tensors = diff.matching, tensors
        self.changes: dict[int, list[Change]] = {}
        for change in diff.changes:
            if change.before:
                self.changes.setdefault(change.before.id, []).append(change)

    def upstream(
        self, start: Iterable[Source], passes: Callable[[TensorPair], bool]
    ) -> list[Source]:
        """The compared values that can be reached through those that `passes` lets through."""
        waiting, seen, reached = list(start), set(), []
        while waiting:
            source = waiting.pop()
            if source in seen or source.node is None:
                continue
            seen.add(source)
            if source in self.tensors:
                reached.append(source)
            if source not in self.tensors or passes(self.tensors[source]):
                waiting += self.matching.a.sources[source.node].values()
        return reached

    def unmended(self, outputs: Iterable[Source]) -> set[Source]:
        """The values whose error, however small, reaches the outputs without all but vanishing."""
        waiting = [(source, math.inf) for source in self.upstream(outputs, lambda _: False)]
        reached = set()
        while waiting:
            source, later = waiting.pop()
            error = self.tensors[source].difference.relative_error
            if source not in reached and 0 < error <= _MENDED * later:
                reached.add(source)
                waiting += [(earlier, error) for earlier in self._leading_to(source)]
        return reached

    def without_halfway_states(self) -> set[Source]:
        """All compared values but those whose error a rewritten node makes all but vanish.

        An error that an untouched node hides, as a saturated Softmax does, is still an error.
        """
        outputs = self.upstream(self.matching.a.outputs, lambda _: False)
        waiting = [(source, math.inf) for source in outputs]
        kept, seen = set(), set()
        while waiting:
            source, allowed = state = waiting.pop()
            if state in seen or source in kept:
                continue
            seen.add(state)
            if (error := self.tensors[source].difference.relative_error) <= allowed:
                kept.add(source)
                untouched = source.node in self.matching.pairs and source.node not in self.changes
                allowed = math.inf if untouched else _MENDED * error
            waiting += [(earlier, allowed) for earlier in self._leading_to(source)]
        return kept

    def _leading_to(self, source: Source) -> list[Source]:
        """The nearest compared values upstream."""
        inputs = self.matching.a.sources[source.node].values() if source.node is not None else ()
        return self.upstream(inputs, lambda _: False)

    def describe(self, source: Source) -> Divergence:
        matching, found = self.matching, self.tensors[source]
        node = matching.a.producer(source)
        assert node, "Only computed values are compared."
        nearest = [self.tensors[earlier] for earlier in self._leading_to(source)]
        # In a loop, what leads to a node goes wrong too, but only afterwards.
        earlier = [e for e in nearest if e.difference.equal or e.moment < found.moment]
        incoming = max((e.difference.relative_error for e in earlier), default=0.0)
        changes = tuple(self.changes.get(node.id, ()))
        untouched = not changes and matching.corresponds(source, found.partner)
        divergence = Divergence(node, source.name, found, incoming, changes, noise=False)
        # A node that was fused away rounds differently, but adds no more than that.
        fused = node.id not in matching.pairs and not divergence.jumps
        innocent = fused or (untouched and self._reads_the_same(node))
        coarser = found.converted and not divergence.jumps
        return replace(divergence, noise=coarser or (innocent and incoming > 0))

    def _reads_the_same(self, node: Node) -> bool:
        """False if, say, the second model has a new node in front of this one."""
        theirs = self.matching.b.sources[self.matching.pairs[node.id]]
        for port, source in self.matching.a.sources[node.id].items():
            found = self.tensors.get(source)
            same = found and found.partner == theirs[port] and found.difference.equal
            constant = source.constant and theirs[port].constant
            if not (same or constant or self.matching.corresponds(source, theirs[port])):
                return False
        return True
