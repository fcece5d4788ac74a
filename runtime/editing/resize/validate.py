"""Validating a resized model by running it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from passlens.runtime.checking.comparer import Policy, compare, is_float
from passlens.runtime.checking.judge import judge
from passlens.runtime.checking.trials import Trial
from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.editing.resize.trace_two_sizes import SizePair
from passlens.runtime.editing.running import open_session
from passlens.runtime.editing.surgery import with_main
from passlens.runtime.errors import ModelError, PasslensError
from passlens.runtime.graph.model import Model, Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import Dim, TensorType
from passlens.runtime.inputs.generation import generate_inputs, symbolic_dims
from passlens.runtime.operators.declarations import undeclared

Axes: TypeAlias = Sequence[tuple[str, int]]
"""Input names, each with one of its axes."""


def with_size(model: Model, axes: Axes, size: Dim) -> Model:
    """`model` with `size` declared at `axes`, and nothing else changed."""

    def resized(value: Value) -> Value:
        if not isinstance(value.type, TensorType) or value.type.shape is None:
            return value
        shape = (size if (value.name, at) in axes else d for at, d in enumerate(value.type.shape))
        return replace(value, type=TensorType(value.type.elem_type, tuple(shape)))

    return with_main(model, inputs=tuple(map(resized, model.graph.inputs)))


class OldRun:
    """A run of the model at its old size, or the `obstacle` to one."""

    def __init__(self, model: Model) -> None:
        self.stand_ins = {
            name: Tensor.of(np.zeros(tensor.shape, tensor.type.dtype))
            for name, tensor in model.graph.initializers.items()
            # Float weights decide no shape, unless they are a Resize's few scales.
            if tensor.unavailable and is_float(tensor.type.dtype) and tensor.size > 8
        }
        self.model = with_main(model, initializers={**model.graph.initializers, **self.stand_ins})
        self.feeds: dict[str, Any] = {}
        self.obstacle = ""
        usual = symbolic_dims(model)
        # At a size of 1, batch × length would pass for the length.
        telling = {name: 2 if size == 1 else size for name, size in usual.items()}
        for dims in [telling, usual] if telling != usual else [usual]:
            self.dims = dims
            try:
                self.feeds = generate_inputs(model, self.dims)
                self.session = open_session(undeclared(self.model))
                self.results = self.session.run(None, self.feeds)
            except PasslensError as error:
                self.obstacle = str(error)
            else:
                self.obstacle = ""
                break


class ResizeValidator:
    """Compares the `mended` model, in which `axes` are free, with the run at the old size."""

    def __init__(self, old_run: OldRun, mended: Model, axes: Axes, size: SizePair) -> None:
        self.old_run, self.axes, self.size = old_run, axes, size
        self.session = open_session(undeclared(mended))

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        try:
            return self.session.run(None, feeds)
        except PasslensError as error:
            raise ModelError(f"The model fails at its new size: {error}") from error

    def evidence(self, doubtful: Sequence[Node]) -> str:
        """A sentence that says what was shown. Raises ModelError if the model is wrong.

        Samples may affect one another by design, but not where a `doubtful` node could be why.
        """
        old_run, runs = self.old_run, f"It runs at size {self.size.new}"
        if old_run.stand_ins:
            return f"{runs}, with zeros for the missing weights."
        again = old_run.session.run(None, old_run.feeds)
        if not compare(old_run.results, again, Policy()).equal:
            return f"{runs}; its results are random, so they were not compared."
        mended = self.run(old_run.feeds)
        verdict = judge(old_run.model, [Trial(old_run.feeds, old_run.results)], lambda _: mended)
        if verdict.cause is Cause.OUTPUTS_DIFFER:
            raise ModelError(f"Mending would change the results at the old size. {verdict.reason}")
        gives = f"at size {self.size.old} gives"
        if all(axis == 0 for _, axis in self.axes):
            gives, verdict = "gives each sample", self._stacked(distinct=True)
            # Dynamic quantization scales by the whole batch, so only copies can be compared.
            if not verdict and any("DynamicQuantize" in op for op in old_run.model.op_counts()):
                gives, verdict = "gives copies of a sample", self._stacked(distinct=False)
        if verdict:
            return f"{runs}, and {gives} the results that the original does."
        if verdict.cause is Cause.UNINFORMATIVE:
            return f"{runs}, but results that are empty or all NaN prove nothing more."
        if verdict.cause is Cause.AMPLIFIES_ROUNDING and not doubtful:
            return f"{runs}, but rounding swamps its results, so they prove nothing more."
        if doubtful:
            raise ModelError(
                f"The model runs at size {self.size.new}, but its samples affect one another. "
                f"{verdict.reason} Make {doubtful[0]} follow the size yourself, then try again."
            )
        return f"{runs}, but the samples of a batch affect one another. {verdict.reason}"

    def _stacked(self, *, distinct: bool) -> Verdict:
        """Compare one run of the new batch with enough runs of the old batch to fill it."""
        old_run, old, new = self.old_run, self.size.old, self.size.new
        names = [name for name, _ in self.axes if name in old_run.feeds]
        total = math.ceil(new / old) * old
        # Generated as one batch, so that its rows differ in their masks and lengths too.
        samples = generate_inputs(with_size(old_run.model, self.axes, total), old_run.dims, 1)
        rows = np.arange(total) if distinct else np.zeros(total, int)

        def batch(start: int, size: int) -> dict[str, Any]:
            return old_run.feeds | {n: samples[n][rows[start : start + size]] for n in names}

        results = [old_run.session.run(None, batch(at, old)) for at in range(0, total, old)]
        actual = self.run(feeds := batch(0, new))
        expected = map(self._joined, zip(*results, strict=True), actual)
        # The new model is the reference, since only its rounding noise has the batch's shape.
        return judge(self.session.model, [Trial(feeds, actual)], lambda _: list(expected))

    def _joined(self, parts: Sequence[Any], actual: Any) -> Any:
        """What one output should be, or `actual` itself where the parts cannot tell."""
        arrays = all(isinstance(part, np.ndarray) for part in (actual, *parts))
        if not arrays or len({part.shape for part in parts}) > 1 or actual.ndim != parts[0].ndim:
            return actual
        grown = np.flatnonzero(np.not_equal(actual.shape, parts[0].shape)).tolist()
        if not grown:  # Right only if it does not depend on the samples.
            return next((part for part in parts if not np.array_equal(part, parts[0])), parts[0])
        if len(grown) > 1:  # It holds pairs of samples.
            return actual
        length = parts[0].shape[grown[0]] * self.size.new // self.size.old
        return np.concatenate(parts, grown[0]).take(range(length), grown[0])
