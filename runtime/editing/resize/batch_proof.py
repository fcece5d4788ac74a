"""Showing that a batch gives each sample its own result, on inputs that reach every branch.

A "sample" here is what the original takes in one run, which may be a small batch itself.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlens.runtime.checking.coverage import coverage_of
from passlens.runtime.checking.judge import judge
from passlens.runtime.checking.reach import Reach, feeding, idle_parts, moved_by_values
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.trial_search import BUDGET, make_trials
from passlens.runtime.checking.trials import Trial
from passlens.runtime.checking.verdict import Cause, Feeds, Verdict
from passlens.runtime.editing.resize.input_shapes import InputAxes, with_size
from passlens.runtime.editing.resize.trace_two_sizes import SizePair
from passlens.runtime.editing.resize.validate import OldRun, ResizeValidator
from passlens.runtime.errors import ModelError, PasslensError
from passlens.runtime.graph.model import Node, Scope
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.inputs.work import work_of

_NOT_A_BATCH = 'If that axis is no batch, give it a name such as "sequence" or "length".'


class MixingError(ModelError):
    """A batch does not give each sample its own result."""


class _NoPlaceError(Exception):
    """An output has no part that belongs to each sample."""


@dataclass
class BatchProof:
    old_run: OldRun
    validator: ResizeValidator
    axes: InputAxes
    size: SizePair

    def __post_init__(self) -> None:
        self.model = self.old_run.model
        self.count = max(2, math.ceil(self.size.new / self.size.old))
        self.batched = {name: axis for name, axis in self.axes if name in self.old_run.feeds}

    def evidence(self) -> str:
        """A sentence that says what was shown. Raises ModelError if that is not enough."""
        has_branches = any(idle_parts(self.model, Reach()))
        trials = self._trials(has_branches)
        batches = [self._drawn_together(), *self._batches(trials, has_branches)]
        verdicts = [self._check(batch) for batch in batches]
        coverage = coverage_of(self.model, None, trials or batches[0])
        if idle := [*coverage.idle_branches, *coverage.idle_selectors]:
            raise ModelError(
                f"No generated input gives {idle[0]} any work, so it cannot be shown that each "
                "sample of a batch keeps its own result there."
            )
        runs = f"It runs at size {self.size.new}"
        if not any(verdicts):
            return f"{runs}, but comparing its samples proves nothing more."
        where = ", on inputs that reach every branch" if has_branches else ""
        return f"{runs}, and gives each sample the results that the original does{where}."

    def _single(self, feeds: Feeds) -> Trial:
        return Trial(feeds, self.old_run.session.run(None, feeds))

    def _trials(self, has_branches: bool) -> list[Trial]:
        """A costly model with no branches shows all that it does on ordinary inputs."""
        dims = self.old_run.dims
        if not has_branches and work_of(self.model).seconds(dims) > BUDGET / 50:
            return []
        settings = CheckSettings(dims=dims, only_given_inputs=bool(dims))
        return make_trials(self.model, settings, self._single)

    def _drawn_together(self) -> list[Trial]:
        """Samples that were generated as one batch differ in their masks and lengths too."""
        wide = with_size(self.model, self.axes, self.count * self.size.old)
        drawn = generate_inputs(wide, self.old_run.dims, 1)
        cut = {n: np.split(drawn[n], self.count, axis) for n, axis in self.batched.items()}
        return [
            self._single(self.old_run.feeds | {name: parts[at] for name, parts in cut.items()})
            for at in range(self.count)
        ]

    def _batches(self, trials: Sequence[Trial], each_first: bool) -> Iterator[list[Trial]]:
        """Batches of trials that fit together. The first of each gives the inputs that all share.

        A fault may spare the first sample, so behind a branch each trial gets every place.
        """
        groups: defaultdict[object, list[Trial]] = defaultdict(list)
        for trial in trials:
            shapes = tuple(getattr(trial.feeds.get(name), "shape", None) for name in self.batched)
            groups[shapes].append(trial)
        for group in groups.values():
            for start in range(0, len(group), 1 if each_first else self.count):
                first, *others = (group[(start + at) % len(group)] for at in range(self.count))
                with suppress(PasslensError):  # Those do not suit the shared inputs.
                    if first.feeds.keys() != self.batched.keys():
                        own = ({n: t.feeds.get(n) for n in self.batched} for t in others)
                        others = [self._single({**first.feeds, **feeds}) for feeds in own]
                    yield [first, *others]

    def _joined(self, batch: Sequence[Trial]) -> Feeds:
        return {
            name: np.concatenate([sample.feeds[name] for sample in batch], self.batched[name])
            if name in self.batched and value is not None
            else value
            for name, value in batch[0].feeds.items()
        }

    def _check(self, batch: Sequence[Trial]) -> Verdict:
        columns = []
        outputs = self.validator.run(self._joined(batch))
        for at, (value, whole) in enumerate(zip(self.model.graph.outputs, outputs, strict=True)):
            own = [sample.outputs[at] for sample in batch]
            try:  # An output that only tells sizes is meant to change.
                is_data = value.name in moved_by_values(self.model)
                columns.append(_parts(whole, own, self.size.old) if is_data else own)
            except _NoPlaceError as error:
                reason = f'The output "{value.name}" {error}.'
                raise self._mixing(batch, value.name, reason) from None
        rows = iter(zip(*columns, strict=True))
        verdict = judge(self.model, batch, lambda _: list(next(rows)))
        if verdict.cause is Cause.OUTPUTS_DIFFER:
            name = next(name for name, found in verdict.outputs.items() if not found.equal)
            raise self._mixing(batch, name, verdict.reason)
        return verdict

    def _mixing(self, batch: Sequence[Trial], output: str, reason: str) -> MixingError:
        sources = feeding(self.validator.model, [output])
        nodes = [node for node in self.validator.model.graph.nodes if node.id in sources]
        with suppress(PasslensError):  # Only the built-in runtime shows every node.
            whole, *own = map(self._totals, [self._joined(batch), *(t.feeds for t in batch)])
            mixed = (n for n in nodes if not _adds_up(whole.get(n.id), [o.get(n.id) for o in own]))
            nodes = list(mixed)[:1] or nodes
        culprit = nodes[-1] if nodes else f'"{output}"'
        return MixingError(
            f"In a batch, the samples affect one another or lose their places at {culprit}. "
            f"{reason} Make {culprit} follow the batch yourself, then try again. {_NOT_A_BATCH}"
        )

    def _totals(self, feeds: Feeds) -> dict[int, Any]:
        """For each node, the count and the magnitude of its values, which no layout changes."""
        totals, moved = {}, moved_by_values(self.validator.model)

        def observer(scope: Scope, node: Node, outputs: list[Any], seconds: float) -> None:
            arrays = [
                array
                for name, array in zip(node.outputs, outputs, strict=False)
                if name in moved and isinstance(array, np.ndarray) and array.dtype != object
            ]
            magnitude = sum(np.abs(a.astype(np.float64)).sum() for a in arrays)
            totals[node.id] = np.array([sum(a.size for a in arrays), magnitude])

        self.validator.session.observe(feeds, observer)
        return totals


def _adds_up(whole: Any, own: Sequence[Any]) -> bool:
    """Whether a node's totals in a batch are those of its samples together, or of any one."""
    if whole is None or any(totals is None for totals in own):
        return True

    def close(totals: Any) -> bool:
        return np.allclose(whole, totals, rtol=1e-5, equal_nan=True)

    return close(sum(own)) or all(map(close, own))


def _parts(whole: Any, own: Sequence[Any], old: int) -> list[Any]:
    """The part of a batch's output that is each sample's, going by the shapes of their `own`."""
    if isinstance(whole, list) and all(isinstance(part, list) for part in own):
        if len(whole) == sum(map(len, own)):
            members = iter(whole)
            return [[next(members) for _ in part] for part in own]
        if all(len(part) == len(whole) for part in own):
            columns = (
                _parts(member, parts, old) for member, *parts in zip(whole, *own, strict=True)
            )
            return [list(row) for row in zip(*columns, strict=True)]
    if not all(isinstance(value, np.ndarray) for value in (whole, *own)):
        return [whole] * len(own)
    shapes = f"is {list(own[0].shape)} for one sample, and {list(whole.shape)} for {len(own)}"
    if any(part.ndim != whole.ndim for part in own):
        raise _NoPlaceError(shapes)
    parts = [whole] * len(own)
    for axis, length in enumerate(whole.shape):  # Where two grow, it holds pairs of samples.
        lengths = [part.shape[axis] for part in own]
        if set(lengths) == {length}:
            continue
        # Only the first axis may hold more than the batch, as the rows of all samples.
        if sum(lengths) != length or (axis and parts[0] is whole and set(lengths) != {old}):
            raise _NoPlaceError(shapes)
        cuts = np.cumsum(lengths)[:-1]
        parts = [np.split(part, cuts, axis)[at] for at, part in enumerate(parts)]
    return parts
