"""Sizes for a model's symbolic dimensions that meet what its nodes need.

Whisper's exports call the mel bins "feature_size" and run only with 80. A decoder's mask is as long
as its past and new tokens together. A U-Net takes only multiples of its stride.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.tensor import Array
from passlens.runtime.inputs.dimensions import Dims, dim_kinds
from passlens.runtime.inputs.relations import Relation, cache_length, needs, thresholds
from passlens.runtime.inputs.sized_graph import SizedGraph, dimension_symbol, evaluate, symbols_in
from passlens.runtime.operators.shapes.sizes import Atom, Size

BATCH, SEQUENCE_LENGTH, IMAGE_SIDE = 1, 16, 64
LONGEST = 2**26
"""A larger constant stands for "no limit", as at the end of a Slice."""
NEARBY = 512
"""How far from a size the next that suits is looked for, which bounds the strides found."""


class SizeRelations:
    """How a model's symbolic dimensions depend on each other and on its weights.

    These are what shape inference can see. Only a run proves that sizes suit the model.
    """

    def __init__(self, model: Model) -> None:
        self.kinds = dim_kinds(model)
        self.relations: list[Relation] = []
        self.thresholds: list[Relation] = []
        """Pairs of sizes at whose meeting the model does something else, or a table ends."""
        self.caches: list[str] = []
        """The dimensions of inputs that the model appends to. They may be 0."""
        self._symbols = {name: dimension_symbol(name) for name in self.kinds}
        self._names: dict[Relation, list[str]] = {}
        if self._symbols:
            self._collect(model)
        beside = (names for names in self._names.values() if set(names) & set(self.caches))
        tokens = [name for names in (self.caches, *beside) for name in names]
        self.kinds |= {name: "length" for name in tokens if self.kinds[name] == "side"}
        self.defaults = self.solve(self.wishes(BATCH, SEQUENCE_LENGTH, IMAGE_SIDE))
        """Small sizes that meet the relations."""
        # What no sizes meet was misread, or belongs to a branch that excludes another.
        self.relations = [r for r in self.relations if self._holds(r, self.defaults)]

    def wishes(self, batch: int, length: int, side: int, *, apart: bool = False) -> dict[str, int]:
        """A size for each dimension by its kind, without regard to the relations.

        With `apart`, they differ, since equal sizes would hide a rewrite that mixes them up.
        """
        sizes, seen = {}, Counter[str]()
        for name, kind in self.kinds.items():
            nth = seen[kind] * apart
            by_kind = {
                "batch": batch + nth % 3,
                "length": length + nth,
                "side": side + nth % 2 * 32,
            }
            sizes[name] = by_kind[kind]
            seen[kind] += 1
        return sizes

    def complete(self, chosen: Dims) -> dict[str, int]:
        """The `chosen` sizes, and for the others the defaults, or what the chosen ones imply."""
        return self.solve({**self.defaults, **chosen}, keep=chosen)

    def solve(self, wishes: Dims, keep: Collection[str] = ()) -> dict[str, int]:
        """Sizes near `wishes` that meet the relations, as far as they can with `keep` unchanged."""
        sizes, moves, pending = dict(wishes), Counter[str](), list(self.relations)
        for _ in range(4 * len(sizes) + len(pending)):
            broken = next((r for r in pending if not self._holds(r, sizes)), None)
            if broken is None:
                break
            changes = list(self._mendings(broken, sizes, keep))
            if not changes:
                pending.remove(broken)
                continue
            _, change = min(changes, key=lambda c: (c[0], max(moves[name] for name in c[1])))
            sizes |= change
            moves.update(change.keys())
        return sizes

    def allow(self, sizes: Dims) -> bool:
        return not any(self.broken(sizes))

    def broken(self, sizes: Dims) -> Iterator[Relation]:
        return (relation for relation in self.relations if not self._holds(relation, sizes))

    def side(self, threshold: Relation, sizes: Dims) -> int:
        """-1 below `threshold`, 0 on it and 1 above it."""
        return int(np.sign(self._excess(threshold, sizes)))

    def around(
        self, threshold: Relation, start: Dims
    ) -> Iterator[tuple[str, list[dict[str, int]]]]:
        """Each dimension that can cross `threshold`, with allowed sizes on it and on both sides."""
        for name in self._names[threshold]:
            tried = self._candidates(threshold, start, [name])
            signs = np.sign(self._excess(threshold, {**start, name: tried}))
            if not (changes := np.flatnonzero(np.diff(signs))).size:
                continue
            first = int(tried[changes[0]])
            near = (first, first + 1, first + 2)[: 2 + (signs[changes[0] + 1] == 0)]
            found = (self.moved(start, name, size, away_from=first) for size in near)
            yield name, list(filter(None, found))

    def moved(self, start: Dims, name: str, size: int, *, away_from: int) -> dict[str, int] | None:
        """Allowed sizes in which `name` is `size`.

        Where only some suit, as multiples of a stride, it is the nearest that does.
        """
        sizes = self.solve({**start, name: size}, keep=[name])
        sizes = sizes if self.allow(sizes) else self._past(sizes, name, away_from)
        return sizes if self.allow(sizes) else None

    def _past(self, sizes: Dims, name: str, edge: int) -> dict[str, int]:
        """The nearest allowed sizes on the same side of `edge`."""
        step = 1 if sizes[name] > edge else -1
        tried = np.arange(sizes[name], max(sizes[name] + step * NEARBY, 0), step)
        own = [r for r in self.relations if self._names[r] == [name]]
        fits = tried[np.all([tried > 0, *(self._holds(r, {name: tried}) for r in own)], axis=0)]
        return self.solve({**sizes, name: int(fits[0])}, [name]) if fits.size else dict(sizes)

    def _collect(self, model: Model) -> None:
        by_symbol = {atom: name for name, atom in self._symbols.items()}

        def known(found: Sequence[Relation]) -> Iterator[Relation]:
            for relation in dict.fromkeys(found):
                few, many = sorted(map(symbols_in, (relation.left, relation.right)), key=len)
                if few | many <= by_symbol.keys():
                    # A total should follow its parts, and a later input an earlier one.
                    parts = many if len(few) < len(many) else set()
                    groups = (few | many) - parts - (few & many), parts - few, few & many
                    order = (a for group in groups for a in reversed(by_symbol) if a in group)
                    self._names[relation] = [by_symbol[atom] for atom in order]
                    yield relation

        compared: list[Relation] = []
        always, sometimes, caches = [], [], []
        for graph in SizedGraph(model).graphs():
            for node in graph.in_order():
                compared += thresholds(graph, node)
                caches.append(cache_length(graph, node))
                for relation in needs(graph, node):
                    if not graph.scope:
                        always.append(relation)
                    elif isinstance(relation.left, Size) and isinstance(relation.right, Size):
                        sometimes.append(relation)  # A fixed size may be what picks the branch.
        branches = sorted(known(sometimes), key=lambda relation: -len(self._names[relation]))
        self.relations = list(dict.fromkeys([*known(always), *branches]))
        tables = [r for r in self.relations if r.limit and isinstance(r.right, int)]
        self.thresholds = list(known(tables + compared))
        atoms = {size.atom for size in caches if isinstance(size, Size)}
        self.caches = [name for name, atom in self._symbols.items() if atom in atoms]

    def _excess(self, relation: Relation, sizes: Mapping[str, Any]) -> Any:
        values: dict[Atom, Any] = {self._symbols[n]: sizes[n] for n in self._names[relation]}
        return evaluate(relation.left, values) - evaluate(relation.right, values)

    def _holds(self, relation: Relation, sizes: Mapping[str, Any]) -> Any:
        excess = self._excess(relation, sizes)
        return excess <= 0 if relation.limit else excess == 0

    def _candidates(self, relation: Relation, sizes: Dims, names: Sequence[str]) -> Array:
        """Small sizes, those near the present one, and those near where the two sides meet."""

        def sign(size: int) -> int:
            return self.side(relation, {**sizes, **dict.fromkeys(names, size)})

        far = sign(LONGEST)
        meeting = bisect_left(range(LONGEST), True, 1, key=lambda size: sign(size) == far)
        least = 0 if names[0] in self.caches and len(names) == 1 else 1
        windows = (
            np.arange(max(at - NEARBY, least), at + NEARBY) for at in (0, sizes[names[0]], meeting)
        )
        return np.unique(np.concatenate(list(windows)))

    def _mendings(
        self, broken: Relation, sizes: Dims, keep: Collection[str]
    ) -> Iterator[tuple[float, dict[str, int]]]:
        """Changes that make `broken` hold, the likeliest first, each with the harm that it does."""
        free = [name for name in self._names[broken] if name not in keep]
        is_fixed = not broken.limit and int in (type(broken.left), type(broken.right))
        # Several that meet a weight together, as height and width do, are taken to be equal.
        together = [free] if is_fixed and len(free) > 1 else []
        for names in together + [[name] for name in free]:
            tried = self._candidates(broken, sizes, names)
            fits = self._holds(broken, {**sizes, **dict.fromkeys(names, tried)})
            if not (tried := tried[fits]).size:
                continue
            changed = {**sizes, **dict.fromkeys(names, tried)}
            harm, weight = (tried == 0) * 0.5, 1.0
            for other in self.relations:
                if other is broken:
                    weight = 0.001  # Later relations have their turn yet.
                elif not set(names).isdisjoint(self._names[other]):
                    harm = harm + weight * np.logical_not(self._holds(other, changed))
            best = tried[harm == harm.min()]
            # Strides let a range of values give one size. The roundest is the one that was meant.
            is_range = is_fixed and best[-1] - best[0] < NEARBY // 2
            at = np.argmax(best & -best) if is_range else np.argmin(abs(best - sizes[names[0]]))
            yield round(float(harm.min()), 1), dict.fromkeys(names, int(best[at]))


size_relations = derived(SizeRelations)
