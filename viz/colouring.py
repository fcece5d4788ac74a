"""What a graph can be coloured by: time, parameters, multiply-adds and error."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.execution.options import Options
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import parameters_by_node
from passlens.runtime.inputs.dimensions import dims_of
from passlens.viz.drawing.heat import Heat, brief_time
from passlens.viz.labels import show_count
from passlens.viz.multiply_adds import multiply_adds

COLOURS = ("time", "parameters", "multiply-adds", "error")

_PROFILE_SECONDS = 0.5


def check_colour(name: str) -> str:
    if name not in COLOURS:
        raise unknown_name("colouring", name, COLOURS)
    return name


@dataclass(eq=False)
class Colouring:
    """Measures models that were made from `original`, and keeps the results."""

    original: Model
    inputs: Mapping[str, Any] = field(default_factory=dict)
    """For time and error. Those that it lacks are generated."""
    dims: Mapping[str, int] = field(default_factory=dict)
    provider: str | None = None
    """Without one, the first that can run the model."""
    options: Options = None
    timeout: float | None = None
    _heats: dict[tuple[str, tuple[Model, ...]], list[Heat]] = field(
        default_factory=dict, init=False
    )

    def heat(
        self, colour: str, models: Sequence[Model], cancel: threading.Event | None = None
    ) -> Heat:
        """For one model, or for the two that a view compares."""
        ends = tuple(dict.fromkeys((models[0], models[-1])))
        # Times are comparable only if they were taken in turns.
        batches = [ends] if check_colour(colour) == "time" else [(model,) for model in ends]
        for batch in batches:
            if (colour, batch) not in self._heats:
                self._heats[colour, batch] = self._measure(colour, batch, cancel)
        *before, after = (heat for batch in batches for heat in self._heats[colour, batch])
        return replace(after, before=before[0]) if before else after

    def _measure(
        self, colour: str, models: Sequence[Model], cancel: threading.Event | None
    ) -> list[Heat]:
        if colour == "parameters":
            return [Heat("Parameters", parameters_by_node(model), show_count) for model in models]
        if colour == "multiply-adds":
            return list(map(self._multiply_adds, models))
        try:
            if colour == "time":
                return self._times(models, cancel)
            return [self._error(model, cancel) for model in models]
        except PasslensError as error:
            raise PasslensError(f"Colouring by {colour} needs a run. {error}") from error

    def _multiply_adds(self, model: Model) -> Heat:
        dims = {**self.dims, **dims_of(self.original, self.inputs)}
        sized = multiply_adds(self.original, model, dims)
        title = f"Multiply-adds {sized.condition}".strip()
        title += ", where known" * bool(sized.cost.uncounted)
        return Heat(title, sized.cost.by_node, show_count)

    # The engine is imported where it is used, so that no first picture waits for it.

    def _run(self, model: Model, cancel: threading.Event | None) -> Run:
        from passlens.runtime.execution.providers import first_provider
        from passlens.runtime.inputs.generation import generate_inputs

        feeds = generate_inputs(self.original, self.dims, given=self.inputs)
        provider = self.provider or first_provider([self.original, model])
        return Run(model, feeds, provider, self.options, cancel, self.timeout)

    def _times(self, models: Sequence[Model], cancel: threading.Event | None) -> list[Heat]:
        from passlens.runtime.execution.providers import short_provider
        from passlens.runtime.timing.profile import profile_runs

        last = self._run(models[-1], cancel)
        profiles = profile_runs([replace(last, model=model) for model in models], _PROFILE_SECONDS)
        return [Heat(f"Time on {short_provider(p.provider)}", p.heat, brief_time) for p in profiles]

    def _error(self, model: Model, cancel: threading.Event | None) -> Heat:
        """Independent errors add up as their squares do."""
        from passlens.runtime.checking.divergence import errors_added
        from passlens.runtime.checking.seeding import seeded, seeded_like
        from passlens.runtime.diff.structure import diff_models
        from passlens.runtime.execution.onnxruntime_options import for_verifying

        squares: Mapping[int, float] = {}
        if model is not self.original:
            run = self._run(seeded_like(self.original, model), cancel)
            run = replace(run, options=for_verifying(run.provider, run.options))
            first = replace(run, model=seeded(self.original))
            squares = errors_added(diff_models(self.original, model), first, run)
        return Heat("Relative error added", squares, _root)


def _root(square: float) -> str:
    return f"{square**0.5:.1e}".replace("e-0", "e-").replace("e+00", "") if square else "0"
