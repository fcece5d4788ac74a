"""Choosing the trials: sizes, then boundaries, then values, for as long as a work budget lasts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np
from onnx import TensorProto

from passlens.runtime.checking.coverage import dull_outputs
from passlens.runtime.checking.reach import Probe
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.trials import INCONCLUSIVE, NoInputsError, Trial
from passlens.runtime.checking.verdict import Feeds
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.tensor_summary import arrays_in
from passlens.runtime.graph.functions import without_calls
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.value_types import SequenceType, TensorType
from passlens.runtime.inputs.boundaries import (
    boundaries,
    past_limits,
    unequal_axes,
)
from passlens.runtime.inputs.dimensions import (
    Dims,
    dims_of,
    symbolic_axes,
)
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.inputs.roles import input_roles
from passlens.runtime.inputs.sizes import size_relations
from passlens.runtime.inputs.switches import overriding_defaults, switch_settings
from passlens.runtime.inputs.values import Style
from passlens.runtime.inputs.work import work_of
from passlens.runtime.kernels.interruption import Cancelled

BUDGET = 1.5
"""For all the trials together, in the estimated seconds of `inputs/work.py`."""
PAST_LIMITS_BUDGET = 0.5
"""Besides, for a model that cuts or compares its sizes at constants that they can pass."""
_TRIFLE = 0.001
_MOST_CHOICES = 4
_WATCHING = 2
"""What the second, watched run of a trial costs, in plain runs."""
ENOUGH_VALUES, MOST_TRIALS = 400, 20

# Batch size, length of a sequence, side of an image.
_SMALL = ((1, 5, 32), (3, 9, 64), (2, 12, 96))
_LARGE = ((1, 512, 224), (1, 256, 160), (1, 128, 128), (1, 64, 128), (1, 32, 96))
_LARGE_BATCHES = (257, 65, 17, 8)
_LAST_RESORTS = ((1, 64, 128), (1, 512, 224), (2, 1024, 48), (1, 3000, 256), (1, 16000, 320))
"""For needs that inference cannot see, as when speech is cut into frames."""

_ORDINARY = (Style(), Style(empty_row=True), Style("positive"))
_EXTREME = (
    *(Style(scale=10), Style("flags"), Style(scale=0.01), Style("spread", 1000)),
    *(Style(shift=3), Style(shift=-3)),
    *(Style("level", scale) for scale in (1e-4, 1000, -1000)),
)
_PUSHES = tuple(
    style
    for scale in (3, 10, 100, 255)
    for style in (Style("blocks", scale), Style("blocks", scale / 2, scale), Style(shift=-scale))
)
_RAGGED = tuple(Style(ragged=axes) for axes in (slice(None), slice(1), slice(-1, None)))
_LARGEST_HALF = 30
"""In float16, the squares of larger values soon add up to infinity."""


def make_trials(
    model: Model, settings: CheckSettings, run: Callable[[Feeds], Trial]
) -> list[Trial]:
    """Trials on generated inputs and on the user's, the first of them a cheap one.

    The user's inputs and sizes must run. With none, and no generated ones that do, this raises
    NoInputsError.
    """
    model = without_calls(model)
    own = [feeds for feeds in settings.inputs if not _only_omits(feeds)]
    omitted = {name: None for feeds in settings.inputs for name in feeds if not own}
    search = _Search(model, settings, run)
    for feeds in own or ([omitted] if settings.dims or omitted else []):
        search.keep(run(generate_inputs(model, settings.dims, settings.seed, given=feeds)))
    if settings.only_given_inputs and own:
        return search.trials
    if settings.only_given_inputs:
        search.pinned, search.omitted = settings.dims, omitted
    asked = len(search.trials)
    search.explore([dims_of(model, trial.feeds) for trial in search.trials])
    if not search.trials:
        raise NoInputsError(str(search.failures[0]))
    return search.trials[asked:] + search.trials[:asked]


class _Search:
    def __init__(
        self, model: Model, settings: CheckSettings, run: Callable[[Feeds], Trial]
    ) -> None:
        self.model, self.run, self.seed = model, run, settings.seed
        self.relations, self.work = size_relations(model), work_of(model)
        self.pinned: Dims = {}
        self.omitted: Feeds = {}
        self.trials: list[Trial] = []
        self.failures: list[PasslensError] = []
        self.spent = 0.0
        self.sizes: list[Dims] = []
        """Small ones that the model is known to accept."""
        self.roomy: Dims | None = None
        """Large ones that cost next to nothing, and so have room for many values."""
        self.choices: list[Mapping[str, Any]] = []
        """The settings of its switches that it is known to accept."""
        self._probe = Probe(model, settings.cancel)
        self._non_finite = set[str]()
        self._long_overflows = False
        self._has_data = any(role.kind == "data" for role in input_roles(model).values())
        self._largest = _LARGEST_HALF if _uses_halves(model) else np.inf

    def explore(self, known_sizes: list[Dims]) -> None:
        """In the order of what matters most, since a costly model gets only the first few."""
        choices = list(switch_settings(self.model))
        self._find_sizes(choices, known_sizes)
        if not self.sizes or not self.model.graph.inputs:
            return
        for count, choice in enumerate(c for c in choices if c not in self.choices):
            if self.attempt(self.sizes[0], choices=choice, share=np.inf if not count else 0.5):
                self.choices.append(choice)
        self._vary(Style("spread", 100), share=np.inf)
        if overrides := overriding_defaults(self.model, self.seed):
            self.attempt(self.sizes[0], given=overrides, share=np.inf)
        self._try_boundaries()
        self._try_large()
        for style in self._styles():
            self._vary(style)
        self._try_unequal_axes()
        for style in _PUSHES if self._has_data else ():
            if self._probe.is_waiting or dull_outputs(self.model, self.trials):
                self._vary(style, share=1.5)
        drawn = sum(array.size for t in self.trials for array in arrays_in(list(t.feeds.values())))
        lacking = (ENOUGH_VALUES - drawn) * len(self.trials) // max(drawn, 1)
        more = max(min(lacking, MOST_TRIALS - len(self.trials)), 0)
        for style in islice(cycle((Style("spread", 100), Style(scale=3), Style())), more):
            self._vary(style)
        self._try_past_limits()

    def attempt(
        self,
        sizes: Dims,
        style: Style = _ORDINARY[0],
        *,
        choices: Mapping[str, Any] | None = None,
        given: Feeds | None = None,
        share: float = 1,
        like: Model | None = None,
    ) -> bool:
        """Add a trial, if that spends no more than `share` of the budget and the model runs."""
        if any(sizes.get(name, size) != size for name, size in self.pinned.items()):
            return False
        cost = work_of(like or self.model).seconds(sizes) * (1 + _WATCHING * self._probe.is_waiting)
        if self.spent + cost > share * BUDGET:
            return False
        self.spent += cost
        self.seed += 1
        style = replace(style, scale=float(np.clip(style.scale, -self._largest, self._largest)))
        choices = choices or (self.choices[self.seed % len(self.choices)] if self.choices else {})
        given = {**(given or {}), **self.omitted}
        try:
            feeds = generate_inputs(
                like or self.model, sizes, self.seed - 1, given=given, style=style, choices=choices
            )
            trial = self.run(feeds)
        except Cancelled:
            raise
        except PasslensError as error:
            self.failures.append(error)
            self.spent -= 0.75 * cost  # Most fail early.
            return False
        # Where extreme values overflow, a rewrite is free to give something else.
        kinds = trial.non_finite
        if style.is_extreme and kinds - self._non_finite:
            self._long_overflows |= sizes is self.roomy
            return False
        self._non_finite |= kinds
        self.keep(trial)
        return True

    def keep(self, trial: Trial) -> None:
        self.trials.append(replace(trial, reach=self._probe.watch(trial.feeds)))

    def _solved(self, wishes: Dims) -> dict[str, int]:
        return self.relations.solve({**wishes, **self.pinned}, keep=self.pinned)

    def _vary(self, style: Style, share: float = 1) -> None:
        """At sizes that are known to run: the smallest, once half of the budget is spent."""
        sizes = self.roomy or self.sizes[self.seed // 2 % len(self.sizes)]
        is_affordable = self.spent + self.work.seconds(sizes) < BUDGET / 2
        sizes = sizes if is_affordable else self.sizes[0]
        # A fault may need both one branch and one magnitude, which a tiny model can afford.
        is_trifle = self.work.seconds(sizes) < _TRIFLE
        for choice in self.choices[:_MOST_CHOICES] if is_trifle and self.choices else [{}]:
            self.attempt(sizes, style, choices=choice, share=share)
            # A long product overflows on large values, and ends at 0 on small ones.
            if self._long_overflows and sizes is self.roomy:
                self.attempt(self.sizes[-1], style, choices=choice, share=share)

    def _find_sizes(self, choices: list[dict[str, Any]], known: list[Dims]) -> None:
        for sizes in self._small_sizes(known):
            if sizes in self.sizes and self.relations.defaults:
                continue
            style, share = _ORDINARY[len(self.sizes)], np.inf if len(self.sizes) < 2 else 0.3
            for choice in self.choices or choices[:2]:
                if self.attempt(sizes, style, choices=choice, share=share):
                    self.sizes.append(sizes)
                    self.choices = [choice]
                    break
            else:
                if share < 1 or (self.failures and isinstance(self.failures[-1], INCONCLUSIVE)):
                    return
            is_spent = self.sizes and (self.spent > BUDGET or not self.model.graph.inputs)
            if len(self.sizes) == len(_ORDINARY) or is_spent:
                return

    def _small_sizes(self, known: list[Dims]) -> Iterator[Dims]:
        """Those that meet the relations come first, but the relations are only a guess."""
        least = self._solved(dict.fromkeys(self.relations.defaults, 1))
        for apart in (True, False):
            for row in _SMALL:
                wishes = self.relations.wishes(*row, apart=apart)
                yield self._solved(
                    {n: size + least[n] * (size < least[n]) for n, size in wishes.items()}
                )
        if self.relations.defaults:
            yield from ({**self.relations.defaults, **sizes} for sizes in known)
            yield self._solved(self.relations.defaults)
            if not self.sizes:
                for row in (*_SMALL, *_LAST_RESORTS):
                    yield (wishes := {**self.relations.wishes(*row), **self.pinned})
                    if (solved := self._solved(wishes)) != wishes:
                        yield solved

    def _try_boundaries(self) -> None:
        tried = list(self.sizes)
        ones = dict.fromkeys(self.relations.defaults, 1)
        # A size of 1 broadcasts where no other fits, and a decoder starts without a past
        # and goes on one token at a time.
        edges = [self._solved(ones), ones]
        if empty := dict.fromkeys(self.relations.caches, 0):
            edges.append(self.relations.solve({**self.sizes[0], **empty}, keep=empty))
            step = self.relations.wishes(2, 1, 1) | dict.fromkeys(empty, 7)
            edges.append(self.relations.solve(step, keep=empty))
        for boundary in boundaries(self.model):
            is_cheap = self.work.seconds(boundary.sizes[-1]) < BUDGET / 50
            edges += reversed(boundary.sizes if is_cheap else boundary.sizes[1:] or boundary.sizes)
        for sizes in edges:
            if sizes not in tried:
                tried.append(sizes)
                for choice in self.choices[:2]:
                    self.attempt(sizes, choices=choice, share=0.85)

    def _try_past_limits(self) -> None:
        choices = self.choices[:2]
        seconds = PAST_LIMITS_BUDGET / len(choices)
        for sizes, style in past_limits(self.model, boundaries(self.model), seconds):
            for choice in choices:
                self.attempt(sizes, style, choices=choice, share=np.inf)

    def _try_large(self) -> None:
        """As large as is in proportion to the model, so that a tiny one stays quick to check."""
        most = max(0.005, 25 * self.work.seconds(self.sizes[0]))
        lengths = (self.relations.wishes(*row, apart=True) for row in _LARGE)
        batches = (
            self.relations.wishes(size, *_SMALL[0][1:], apart=True) for size in _LARGE_BATCHES
        )
        for ladder in (lengths, batches):
            for sizes in map(self._solved, ladder):
                if any(dims_of(self.model, trial.feeds) == sizes for trial in self.trials):
                    break
                if (cost := self.work.seconds(sizes)) <= min(most, (BUDGET - self.spent) / 2):
                    runs = self.attempt(sizes, Style(scale=3)) or self.attempt(sizes)
                    if runs and cost < _TRIFLE:
                        self.roomy = sizes
                    break

    def _styles(self) -> Iterator[Style]:
        if any(isinstance(value.type, SequenceType) for value in self.model.graph.inputs):
            yield from _RAGGED
        if any(role.landmarks for role in input_roles(self.model).values()):
            yield from [Style("landmarks")] * 2
        yield from _EXTREME if self._has_data else _EXTREME[:2]

    def _try_unequal_axes(self) -> None:
        for name, axes in symbolic_axes(self.model).items():
            if len(axes) > 1 and name not in self.pinned and self.spent < BUDGET:
                self.spent += self.work.seconds({})  # For inferring the shapes again.
                for split, sizes in unequal_axes(self.model, name, self.sizes[0], self.pinned):
                    self.attempt(sizes, like=split, share=1.2)


def _only_omits(feeds: Feeds) -> bool:
    return bool(feeds) and all(value is None for value in feeds.values())


def _uses_halves(model: Model) -> bool:
    """Whether it computes in float16. A round trip through that type squares nothing."""
    types = [v.type.elem_type for v in model.graph.inputs if isinstance(v.type, TensorType)]
    operands = {name for node in model.graph.walk() if node.op != "Cast" for name in node.inputs}
    casts = (n for n in model.graph.walk() if n.op == "Cast" and not operands.isdisjoint(n.outputs))
    types += (node.attributes.get("to", 0) for node in casts)
    return TensorProto.FLOAT16 in types
