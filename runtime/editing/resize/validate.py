"""Validating a resized model by running it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.runtime.checking.comparer import Policy, compare, is_float
from passlens.runtime.checking.judge import judge
from passlens.runtime.checking.trials import Trial
from passlens.runtime.checking.verdict import Cause
from passlens.runtime.editing.resize.trace_two_sizes import SizePair
from passlens.runtime.editing.running import open_session
from passlens.runtime.editing.surgery import with_main
from passlens.runtime.errors import ModelError, PasslensError
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.inputs.generation import generate_inputs, symbolic_dims
from passlens.runtime.operators.declarations import undeclared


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

    def __init__(self, old_run: OldRun, mended: Model, size: SizePair) -> None:
        self.old_run, self.model, self.size = old_run, mended, size
        self.session = open_session(undeclared(mended))

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        try:
            return self.session.run(None, feeds)
        except PasslensError as error:
            raise ModelError(f"The model fails at its new size: {error}") from error

    def evidence(self) -> tuple[str, bool]:
        """A sentence on what was shown, and whether results could be compared for it.

        Raises ModelError if they changed at the old size.
        """
        old_run, runs = self.old_run, f"It runs at size {self.size.new}"
        if old_run.stand_ins:
            return f"{runs}, with zeros for the missing weights.", False
        again = old_run.session.run(None, old_run.feeds)
        if not compare(old_run.results, again, Policy()).equal:
            return f"{runs}; its results are random, so they were not compared.", False
        verdict = judge(old_run.model, [Trial(old_run.feeds, old_run.results)], self.run)
        if verdict.cause in (Cause.OUTPUTS_DIFFER, Cause.RESULT_FAILS):
            raise ModelError(f"Mending would change the results at the old size. {verdict.reason}")
        if not verdict:
            return f"{runs}, but comparing its results proves nothing more.", True
        gives = f"at size {self.size.old} gives"
        return f"{runs}, and {gives} the results that the original does.", True
