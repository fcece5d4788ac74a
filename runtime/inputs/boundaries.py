"""The sizes and table rows at which a model is most likely to differ from a changed copy."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.constants import weights_of
from passlens.runtime.graph.model import Model
from passlens.runtime.inputs.dimensions import Dims, dims_of, symbolic_axes, with_dim_split
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.inputs.relations import Relation
from passlens.runtime.inputs.roles import Role, input_roles
from passlens.runtime.inputs.sizes import size_relations
from passlens.runtime.inputs.values import Style
from passlens.runtime.inputs.work import work_of

MOST_BOUNDARIES = 12
FAR_FACTORS = (4, 2, 1.25)
"""How far past a limit to go: the first of these that the model and the budget allow."""
MOST_APART = 8
"""Of more axes than this, as in a cache, those at the same place stay equal."""


@dataclass(frozen=True)
class Boundary:
    """A place where a size meets a constant that it is compared with, or the end of a table."""

    threshold: Relation
    dimension: str
    """The one that is moved across it."""
    sizes: list[dict[str, int]]
    """On it and on each side of it, as far as the model allows, in rising order."""


@derived
def boundaries(model: Model) -> list[Boundary]:
    """The cheapest first. Where several dimensions could reach one, the cheapest does."""
    relations = size_relations(model)
    found: list[Boundary] = []
    start = relations.solve(relations.wishes(1, 5, 32, apart=True))

    def cost(boundary: Boundary) -> float:
        return work_of(model).seconds(boundary.sizes[-1])

    for threshold in relations.thresholds[: 8 * MOST_BOUNDARIES]:
        ways = [Boundary(threshold, *way) for way in relations.around(threshold, start) if way[1]]
        if ways and (best := min(ways, key=cost)).sizes not in (known.sizes for known in found):
            found.append(best)
    return sorted(found, key=cost)[:MOST_BOUNDARIES]


def past_limits(
    model: Model, limits: Sequence[Boundary], most_seconds: float
) -> Iterator[tuple[Dims, Style]]:
    """Sizes past each of the `limits` that the model can pass, with values that show a wrong cut.

    A maximum or a mean hides a few lost values among random ones. In sorted values the ends hold
    the extremes, and far past a limit most values are beyond it.
    """
    relations, work = size_relations(model), work_of(model)
    passed = [b for b in limits if _is_passed(model, b)]
    wanted: list[tuple[Dims, Style]] = [
        (b.sizes[-1], Style("unsigned", sorted_along=b.dimension)) for b in passed
    ]
    reached: dict[str, int] = {}
    for boundary in reversed(passed):  # What is far past the largest is far past the others.
        name, near = boundary.dimension, boundary.sizes[-1]
        for size in (int(near[name] * factor) for factor in FAR_FACTORS):
            if size <= max(reached.get(name, 0), near[name]):
                break
            far = relations.moved(near, name, size, away_from=near[name])
            if far and work.seconds(far) < most_seconds / 4:
                wanted.append((far, Style(sorted_along=name)))
                reached[name] = size
    for sizes, style in wanted:
        if (cost := 2 * work.seconds(sizes)) <= most_seconds:
            most_seconds -= cost
            yield from ((sizes, style), (sizes, replace(style, falling=True)))


def _is_passed(model: Model, boundary: Boundary) -> bool:
    """Not so for the end of a table, where all the sizes lie before it or on it."""
    sides = [size_relations(model).side(boundary.threshold, sizes) for sizes in boundary.sizes]
    return sides[-1] not in (0, *sides[:-1])


def missed_boundaries(model: Model, tried: list[Dims]) -> list[Boundary]:
    """Those that lie beyond all the sizes `tried`."""
    relations = size_relations(model)

    def is_missed(boundary: Boundary) -> bool:
        far = relations.side(boundary.threshold, boundary.sizes[-1])
        sides = (relations.side(boundary.threshold, {**relations.defaults, **t}) for t in tried)
        return far not in sides

    return list(filter(is_missed, boundaries(model)))


def unequal_axes(
    model: Model, name: str, sizes: Dims, keep: Collection[str]
) -> Iterator[tuple[Model, Dims]]:
    """`model` with the axes called `name` named apart, and sizes near `sizes` in which they differ.

    Exporters give one name to height and width, or to past and new tokens.
    """
    is_few = len(symbolic_axes(model)[name]) <= MOST_APART
    split = with_dim_split(model, name, lambda axis: axis if is_few else (axis.position, axis.rank))
    parts = [part for part in symbolic_axes(split) if part not in sizes]
    start = max(sizes[name], 2)  # A size of 1 would broadcast.
    step = 32 if start % 32 == 0 else 1
    for order in (parts, parts[::-1]) if len(parts) > 1 else ():
        wishes = {other: size for other, size in sizes.items() if other != name}
        wishes |= {part: start + step * at for at, part in enumerate(order)}
        solved = size_relations(split).solve(wishes, keep)
        if len({solved[part] for part in parts}) > 1:
            yield split, solved


def aimed_inputs(
    original: Model, result: Model, tried: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """Inputs that read the rows in which the two models' tables differ, whatever that costs.

    Random indices miss most rows of a vocabulary, and the budget may not reach a table's end.
    """
    changed = list(_changed_rows(original, result))
    aimed = [_reading_rows(original, tried[0], table, rows) for table, rows in changed]
    if None in aimed:  # The table is read by position.
        sizes: list[Dims] = [dims_of(original, feeds) for feeds in tried]
        aimed += (
            generate_inputs(original, b.sizes[-1]) for b in missed_boundaries(original, sizes)
        )
    return [feeds for feeds in aimed if feeds]


def at_new_limits(
    original: Model, result: Model, tried: Sequence[Mapping[str, Any]], most_seconds: float
) -> Iterator[dict[str, Any]]:
    """Inputs on the constants that only `result` compares values or sizes with."""
    ours, theirs = input_roles(original), input_roles(result)
    sizes: list[Dims] = [dims_of(result, feeds) for feeds in tried]
    data = [name for name in ours if name in theirs and ours[name].kind == "data"]
    if marked := [name for name in data if _marks(theirs[name]) - _marks(ours[name])]:
        for feeds in tried[:3]:  # A small input cannot hold all the marks at once.
            kept = {name: value for name, value in feeds.items() if name not in marked}
            yield generate_inputs(
                result, dims_of(result, feeds), given=kept, style=Style("landmarks")
            )
    known = size_relations(original).thresholds
    new = [boundary for boundary in boundaries(result) if boundary.threshold not in known]
    for past, style in past_limits(result, new, most_seconds):
        yield generate_inputs(result, past, style=style)
    for boundary in missed_boundaries(result, sizes):
        if (most_seconds := most_seconds - work_of(result).seconds(boundary.sizes[-1])) > 0:
            yield generate_inputs(result, boundary.sizes[-1])


def _marks(role: Role) -> set[str]:
    return {*map(str, role.landmarks)}  # As text, since NaN equals nothing.


def _changed_rows(original: Model, result: Model) -> Iterator[tuple[str, list[int]]]:
    """Each table that both models look rows up in, and the rows in which they differ."""
    ours, theirs = weights_of(original.graph), weights_of(result.graph)
    lookups = (node for node in original.graph.walk() if node.op in ("Gather", "Slice"))
    for name, axis in dict.fromkeys((n.input(0), n.attributes.get("axis", 0)) for n in lookups):
        old, new = ours.get(name), theirs.get(name)
        if not old or not new or old is new or old.type != new.type or not old.shape:
            continue
        if not (old.unavailable or new.unavailable) and -len(old.shape) <= axis < len(old.shape):
            unequal = np.moveaxis(old.array != new.array, axis, 0)
            if rows := np.flatnonzero(unequal.any(tuple(range(1, unequal.ndim)))).tolist():
                yield name, rows


def _reading_rows(
    model: Model, feeds: Mapping[str, Any], table: str, rows: list[int]
) -> dict[str, Any] | None:
    """`feeds` with the inputs that index `table` set to some of its `rows`, if there are any."""
    aimed = {}
    for name, role in input_roles(model).items():
        if table in role.tables and isinstance(old := feeds.get(name), np.ndarray):
            wanted = np.array(rows) - role.tables[table]
            spaced = wanted[np.linspace(len(rows) - 1, 0, old.size).astype(int)]
            aimed[name] = spaced.astype(old.dtype).reshape(old.shape)
    return {**feeds, **aimed} if aimed else None
