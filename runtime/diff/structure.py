"""The structural difference between any two models."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from passlens.runtime.diff.changes import KINDS, Change, ChangeFinder
from passlens.runtime.diff.dataflow import Dataflow
from passlens.runtime.diff.matching import Matching, matchings
from passlens.runtime.diff.renaming import Alignment
from passlens.runtime.graph.model import Function, Model
from passlens.runtime.operators.same_attribute import fingerprint
from passlens.runtime.wording import counted


@dataclass(frozen=True, eq=False)
class ModelDiff:
    """How `b` differs from `a`. Names, the order of nodes and documentation do not count."""

    a: Model
    b: Model
    changes: tuple[Change, ...]
    """By kind, the rarer and more telling kinds first, and then in the order of the graph."""
    matching: Matching

    @property
    def same_structure(self) -> bool:
        return not self.changes

    @property
    def counts(self) -> Counter[str]:
        return Counter(change.kind for change in self.changes)

    @property
    def verdict(self) -> str:
        if self.same_structure:
            return "same"
        return f"different ({', '.join(f'{kind}: {n:,}' for kind, n in self.counts.items())})"

    @cached_property
    def aligned(self) -> Model:
        """`b` with the ids and names of `a` wherever the two match, to be drawn beside it."""
        changed = {change.before.id for change in self.changes if change.before}
        return Alignment(self.matching, changed).model()

    def drawn_id(self, change: Change) -> int | None:
        """The id that the node of a change has in `a` or in `aligned`."""
        if change.before or not change.after:
            return change.before.id if change.before else None
        twins = zip(self.b.graph.walk(), self.aligned.graph.walk(), strict=True)
        return next(drawn.id for node, drawn in twins if node is change.after)

    @property
    def notes(self) -> list[str]:
        """What a reader should know that is no change of structure."""
        matching = self.matching
        notes = [
            f'{what} "{old}" is called "{new}" in the second model.'
            for what, pairs in (("Input", matching.inputs), ("Output", matching.outputs))
            for old, new in pairs.items()
            if old != new
        ]
        unread = sum(
            bool(source.constant and source.constant.unavailable)
            for flow in (matching.a, matching.b)
            for own in flow.defined.values()
            for source in own.values()
        )
        if unread:
            notes.insert(0, f"Only types count for {counted(unread, 'weight')} with missing data.")
        return notes


def diff_models(a: Model, b: Model) -> ModelDiff:
    """Pair the nodes of two models, by name or by structure, and list what differs."""
    readings = []
    for matching in matchings(Dataflow(a), Dataflow(b)):
        readings.append((list(ChangeFinder(matching).changes()), matching))
        if not readings[-1][0]:
            break
    changes, matching = min(readings, key=lambda reading: len(reading[0]))
    changes += _function_changes(a, b)
    changes.sort(key=lambda change: KINDS.index(change.kind))
    return ModelDiff(a, b, tuple(changes), matching)


def _function_changes(a: Model, b: Model) -> Iterator[Change]:
    ours, theirs = ({(f.domain, f.name, f.overload): f for f in m.functions} for m in (a, b))
    for key, function in (ours | theirs).items():
        subject = f'Function "{function.name}"'
        if key not in ours or key not in theirs:
            yield Change("function", f"{subject} is {'gone' if key in ours else 'new'}")
            continue
        if _parameters(ours[key]) != _parameters(theirs[key]):
            yield Change("function", f"{subject} has other attributes or defaults")
        for change in diff_models(_body(ours[key], a), _body(theirs[key], b)).changes:
            yield Change("function", f"{subject}: {change}")


def _parameters(function: Function) -> object:
    return set(function.parameters), fingerprint(function.defaults)


def _body(function: Function, model: Model) -> Model:
    return Model(function.body, function.opsets, model.ir_version)
