"""Taking a model from one fixed size to any: mend it, then prove it by a run at another size."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from passlens.runtime.editing.mending import Mender, Size
from passlens.runtime.editing.retyping import undeclared
from passlens.runtime.editing.running import open_session
from passlens.runtime.editing.surgery import with_main
from passlens.runtime.execution.closeness import compare_values, is_float, tolerance_for
from passlens.runtime.execution.inputs import generate_inputs
from passlens.runtime.graph.errors import ModelError, PasslensError
from passlens.runtime.graph.model import Model, Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import Dim, TensorType

Axes = Sequence[tuple[str, int]]
"""Input names, each with one of its axes."""


@dataclass(frozen=True)
class Resized:
    model: Model
    mended: Sequence[Node]
    evidence: str


def with_size(model: Model, axes: Axes, size: Dim) -> Model:
    """`model` with `size` declared at `axes`, and nothing else changed."""

    def resized(value: Value) -> Value:
        if not isinstance(value.type, TensorType) or value.type.shape is None:
            return value
        shape = (size if (value.name, at) in axes else d for at, d in enumerate(value.type.shape))
        return replace(value, type=TensorType(value.type.elem_type, tuple(shape)))

    return with_main(model, inputs=tuple(map(resized, model.graph.inputs)))


def resize(model: Model, axes: Axes, old: int, new: Dim) -> Resized:
    """Change `axes` from the size `old` to `new`. Raises ModelError if the model then fails."""
    errors = []
    for trial in _trial_sizes(axes, old, new):
        try:
            return _resize(model, axes, Size(*axes[0], old, trial), new)
        except ModelError as error:
            errors.append(error)
    raise errors[0]


def _trial_sizes(axes: Axes, old: int, new: Dim) -> list[int]:
    batch = all(axis == 0 for _, axis in axes)
    if isinstance(new, int) and new > 0 and not (batch and new > 4):
        return [new]
    if old < 8:
        return [3 if old < 3 else old + 1]
    # Halving suits a sequence, which has a longest; doubling suits an image, which has a stride.
    return [old // 2, old * 2]


def _resize(model: Model, axes: Axes, size: Size, new: Dim) -> Resized:
    stand_ins = _stand_ins(model)
    runnable = with_main(model, initializers={**model.graph.initializers, **stand_ins})
    try:
        old_feeds = generate_inputs(runnable)
        feeds = generate_inputs(with_size(runnable, axes, size.new))
    except PasslensError as error:
        return Resized(with_size(model, axes, new), (), f"Not proved by a run: {error}")
    new_feeds = {**old_feeds, **{name: feeds[name] for name, _ in axes if name in feeds}}
    mender = Mender(runnable, size, old_feeds, new_feeds)
    mended = mender.run()
    weights = {
        name: model.graph.initializers[name] if name in stand_ins else tensor
        for name, tensor in mended.graph.initializers.items()
    }
    result = with_size(with_main(mended, initializers=weights), axes, new)

    try:
        proof = _Proof(runnable, with_size(mended, axes, None), axes, size)
    except PasslensError as error:
        return Resized(result, mender.mended, f"Not proved, as the model cannot be run: {error}")
    old_results, new_results = proof.before, proof.run(new_feeds)
    outputs = map(partial(_declared, size, new), result.graph.outputs, old_results, new_results)
    result = with_main(result, outputs=tuple(outputs))
    evidence = f"It runs at size {size.new}"
    if stand_ins:
        return Resized(result, mender.mended, f"{evidence}, with zeros for the missing weights.")
    return Resized(result, mender.mended, evidence + proof.compare(bool(mender.mended)))


class _Proof:
    """Raises PasslensError at once if the original cannot be run, and so proves nothing."""

    def __init__(self, original: Model, mended: Model, axes: Axes, size: Size) -> None:
        self.original, self.axes, self.size = original, axes, size
        self.old_session = open_session(original)
        self.feeds = generate_inputs(original)
        self.before = self.old_session.run(None, self.feeds)
        self.new_session = open_session(undeclared(mended))

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        try:
            return self.new_session.run(None, feeds)
        except PasslensError as error:
            raise ModelError(f"The model fails at its new size: {error}") from error

    def compare(self, mended: bool) -> str:
        """The end of a sentence that says how the results compare with the original's."""
        if self._difference(self.before, self.old_session.run(None, self.feeds)):
            return "; its results are random, so they were not compared."
        if difference := self._difference(self.before, self.run(self.feeds)):
            raise ModelError(f"Mending would change the results at the old size: {difference}.")
        if all(axis == 0 for _, axis in self.axes):
            if not (difference := self._stacked(distinct=True)):
                return ", and gives each sample the results that the original does."
            # Dynamic quantization scales by the whole batch, so only copies can be compared.
            if self.size.new % self.size.old == 0 and self._mixes_samples_by_design():
                difference = self._stacked(distinct=False)
            if not difference:
                return ", and gives copies of a sample the results that the original does."
            if mended:
                raise ModelError(
                    f"The mended model runs at size {self.size.new}, but its samples affect one "
                    f"another: {difference}. Edit the Reshape targets yourself, then try again."
                )
            return f", but the samples of a batch affect one another: {difference}."
        return f", and at size {self.size.old} gives the results that the original does."

    def _mixes_samples_by_design(self) -> bool:
        return any("DynamicQuantize" in op for op in self.original.op_counts())

    def _stacked(self, *, distinct: bool) -> str:
        """Compare one run of the new batch with enough runs of the old batch to fill it."""
        old, new, names = self.size.old, self.size.new, [name for name, _ in self.axes]
        batches, results = [self.feeds], [self.before]
        for seed in range(1, math.ceil(new / old)):
            fresh = generate_inputs(self.original, seed=seed if distinct else 0)
            batches.append({**self.feeds, **{n: fresh[n] for n in names if n in fresh}})
            results.append(self.old_session.run(None, batches[-1]))
        joined = {
            n: np.concatenate([b[n] for b in batches])[:new] for n in names if n in self.feeds
        }
        actual = self.run({**self.feeds, **joined})
        expected = []
        for parts, got in zip(zip(*results, strict=True), actual, strict=True):
            if not isinstance(got, np.ndarray) or got.ndim != parts[0].ndim:
                expected.append(got)
            elif grown := np.flatnonzero(np.not_equal(got.shape, parts[0].shape)).tolist():
                if len(grown) > 1 or any(part.shape != parts[0].shape for part in parts):
                    expected.append(got)  # Pairs of samples, or a count that depends on the data.
                    continue
                length = parts[0].shape[grown[0]] * new // old
                expected.append(np.concatenate(parts, grown[0]).take(range(length), grown[0]))
            else:
                expected.append(parts[0])
        return self._difference(expected, actual)

    def _difference(self, expected: Sequence[Any], actual: Sequence[Any]) -> str:
        for value, want, got in zip(self.original.graph.outputs, expected, actual, strict=True):
            tolerance = tolerance_for(self.original, getattr(want, "dtype", np.float32))
            if not (difference := compare_values(want, got, tolerance)).equal:
                return f'"{value.name}" {difference.description}'
        return ""


def _stand_ins(model: Model) -> dict[str, Tensor]:
    """Zeros for missing float weights, which decide no shape."""
    return {
        name: Tensor.of(np.zeros(tensor.shape, tensor.type.dtype))
        for name, tensor in model.graph.initializers.items()
        if tensor.unavailable and is_float(tensor.type.dtype) and tensor.size > 8
    }


def _declared(size: Size, dim: Dim, value: Value, old: Any, new: Any) -> Value:
    """The output `value`, declared anew where the two runs gave it different sizes."""
    declared = value.type
    if not isinstance(declared, TensorType) or declared.shape is None:
        return value
    if not len(declared.shape) == np.ndim(old) == np.ndim(new):
        return value
    shape = tuple(
        entry if was == now else dim if (was, now) == (size.old, size.new) else None
        for entry, was, now in zip(declared.shape, old.shape, new.shape, strict=True)
    )
    return replace(value, type=TensorType(declared.elem_type, shape))
