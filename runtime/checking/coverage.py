"""What a model's trials exercised, and what they did not."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from passlens.runtime.checking.comparer import is_float
from passlens.runtime.checking.reach import (
    SELECTORS,
    feeding,
    has_values,
    idle_parts,
    is_constant,
    moved_by_values,
)
from passlens.runtime.checking.trials import Trial, reach_of
from passlens.runtime.diff.structure import diff_models
from passlens.runtime.execution.tensor_summary import arrays_in
from passlens.runtime.graph.functions import without_calls
from passlens.runtime.graph.model import Model, Node, Scope
from passlens.runtime.inputs.boundaries import missed_boundaries
from passlens.runtime.inputs.dimensions import Dims, dims_of, sizes_of
from passlens.runtime.wording import counted

LISTED = 4
FEWEST_TO_BE_CONSTANT = 3
"""On fewer trials than this, an output may well repeat by chance."""


@dataclass(frozen=True)
class Branch:
    """A branch of an If, or the body of a loop."""

    owner: Node
    name: str

    def __str__(self) -> str:
        return f"the {self.name} of {self.owner}"


@dataclass(frozen=True)
class Coverage:
    """What the trials left out, in terms of the original."""

    idle_branches: tuple[Branch, ...] = ()
    idle_selectors: tuple[Node, ...] = ()
    """Such as a NonMaxSuppression that never kept a box."""
    unchosen: tuple[Node, ...] = ()
    """Those that only a Where reads, which always chose its other side."""
    empty_outputs: tuple[str, ...] = ()
    constant_outputs: tuple[str, ...] = ()
    """Those that are computed from the inputs' values, and yet never changed."""
    nan_outputs: tuple[str, ...] = ()
    missed_sizes: tuple[str, ...] = ()
    """Such as "sequence = 1024": the ends of tables, and sizes that the model tests for."""
    unexercised: tuple[Node, ...] = ()
    """The changed nodes, of either model, that had no effect on any output that varied."""
    all_empty: bool = False

    @property
    def notes(self) -> tuple[str, ...]:
        """A sentence for each kind of thing that was left out."""
        kinds = (
            ("Never ran: {}.", self.idle_branches),
            ("Never selected anything: {}.", self.idle_selectors),
            ("Never chosen by its Where: {}.", self.unchosen),
            ("Always empty: {}.", [f'the output "{name}"' for name in self.empty_outputs]),
            ("Always the same: {}.", [f'the output "{name}"' for name in self.constant_outputs]),
            ("Sizes that matter to the model but were not reached: {}.", self.missed_sizes),
        )
        return tuple(sentence.format(_listed(items)) for sentence, items in kinds if items)

    @property
    def gap(self) -> str:
        """Why agreement on these trials would not show the models to be equal, if so."""
        if self.all_empty:
            return "Every output was empty, which proves nothing."
        if self.nan_outputs:
            problem = f'The output "{self.nan_outputs[0]}" was all NaN, which proves nothing.'
            return f"{problem} Give inputs of your own."
        if self.unexercised:
            nodes = counted(len(self.unexercised), "changed node")
            return (
                f"The outputs agree, but no input exercised {nodes}: {_listed(self.unexercised)}. "
                "Give inputs of your own that do."
            )
        return ""


def coverage_of(
    original: Model,
    result: Model | None,
    trials: Sequence[Trial],
    suspects: Collection[int] | None = None,
) -> Coverage:
    """`suspects` are the ids of the nodes whose change nothing else has checked; None means all."""
    if suspects and (original.functions or (result and result.functions)):
        suspects = None  # The nodes of a function get other ids at each call.
    original, reach = without_calls(original), reach_of(trials)
    scopes, idle = idle_parts(original, reach) if reach else ([], [])
    columns = _columns(original, trials)
    empty = [name for name, values in columns.items() if not has_values(values)]
    dull = dull_outputs(original, trials)
    unexercised: list[Node] = []
    if result and (scopes or idle or dull) and (suspects is None or suspects):
        ids = {node.id for node in original.graph.walk()}
        starved = ids - reach.nodes if reach and idle else set()
        unexercised = _unexercised(original, without_calls(result), scopes, starved, dull)
    tried: list[Dims] = [dims_of(original, trial.feeds) for trial in trials]
    missed = missed_boundaries(original, tried) if result and len(trials) > 1 else []
    return Coverage(
        idle_branches=tuple(_branch(original, scope) for scope in scopes),
        idle_selectors=tuple(node for node in idle if node.op in SELECTORS),
        unchosen=tuple(node for node in idle if node.op not in SELECTORS),
        empty_outputs=tuple(empty),
        constant_outputs=tuple(name for name in dull if name not in empty),
        nan_outputs=tuple(name for name, values in columns.items() if _is_all_nan(values)),
        missed_sizes=tuple(f"{b.threshold.left} = {b.threshold.right}" for b in missed),
        unexercised=tuple(node for node in unexercised if suspects is None or node.id in suspects),
        all_empty=len(empty) == len(columns),
    )


def dull_outputs(model: Model, trials: Sequence[Trial]) -> list[str]:
    """Those that stayed empty or constant, although other values of the inputs might move them."""
    enough = len(trials) >= FEWEST_TO_BE_CONSTANT
    return [
        name
        for name, values in _columns(model, trials).items()
        if not has_values(values) or (enough and is_constant(values))
        if name in moved_by_values(model)
    ]


def sizes_covered(model: Model, trials: Sequence[Trial]) -> str:
    """Such as " with N = 1, 2, 3; length = 5 to 512", to end a sentence."""
    sizes: dict[str, set[int]] = {}
    for trial in trials:
        for name, size in sizes_of(model, trial.feeds):
            sizes.setdefault(name, set()).add(size)
    listed = [
        f"{name} = {min(seen)} to {max(seen)}"
        if len(seen) > LISTED
        else f"{name} = {', '.join(map(str, sorted(seen)))}"
        for name, seen in sizes.items()
    ]
    return f" with {'; '.join(listed)}" if listed else ""


def _unexercised(
    original: Model, result: Model, scopes: list[Scope], starved: set[int], dull: list[str]
) -> list[Node]:
    """The changed nodes that reach the outputs only by way of what was idle or dull.

    `starved` are the nodes that never gave an element.
    """
    diff = diff_models(original, result)
    pairs, renamed = diff.matching.pairs, diff.matching.outputs

    def hidden(model: Model, idle: list[Scope], nodes: set[int], outputs: list[str]) -> set[int]:
        names = [value.name for value in model.graph.outputs]
        lively = [name for name in names if name not in outputs]
        return feeding(model, names) - feeding(model, lively, idle, nodes)

    ours = hidden(original, scopes, starved, dull)
    theirs = hidden(
        result,
        [tuple((pairs.get(owner, -1), key) for owner, key in scope) for scope in scopes],
        {pairs.get(node, -1) for node in starved},
        [renamed.get(name, name) for name in dull],
    )
    owners = {scope[-1][0] for scope in scopes}  # A branch's outputs are wires of its owner.
    found: dict[int, Node] = {}
    for change in diff.changes:
        before, after = change.before, change.after
        if before and (before.id in ours or (before.id in owners and change.kind == "wiring")):
            found[before.id] = before
        elif after and after.id in theirs:
            found[after.id] = after
    return list(found.values())


def _columns(model: Model, trials: Sequence[Trial]) -> dict[str, list[object]]:
    outputs = enumerate(model.graph.outputs)
    return {value.name: [trial.outputs[at] for trial in trials] for at, value in outputs}


def _is_all_nan(values: list[object]) -> bool:
    arrays = [array for array in arrays_in(values) if array.size]
    return bool(arrays) and all(is_float(a.dtype) and np.isnan(a).all() for a in arrays)


def _branch(model: Model, scope: Scope) -> Branch:
    owner, name = scope[-1]
    return Branch(next(n for n in model.graph.at(scope[:-1]).nodes if n.id == owner), name)


def _listed(items: Sequence[object]) -> str:
    more = f" and {len(items) - LISTED} more" if len(items) > LISTED else ""
    return ", ".join(map(str, items[:LISTED])) + more
