"""The inputs on which two models are compared, and the original's outputs on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from passlens.runtime.checking.verdict import Feeds
from passlens.runtime.errors import LimitError, PasslensError
from passlens.runtime.execution.failures import UnsupportedError
from passlens.runtime.graph.model import Model
from passlens.runtime.inputs.generation import (
    generate_inputs,
    is_batch,
    required_sizes,
    symbolic_axes,
)
from passlens.runtime.kernels.interruption import Cancelled

Evaluate: TypeAlias = Callable[[Feeds], list[Any]]
INCONCLUSIVE = (LimitError, UnsupportedError, Cancelled)
"""Errors that say nothing about a model or its inputs."""
WANTED = 3
"""How many generated inputs a verification runs, if the model accepts that many."""

# Batch size, length of a sequence, side of an image. The later rows are for models that refuse
# the earlier ones, as those do that halve an image five times or cut speech into frames.
_SIZES = (
    *((1, 5, 32), (3, 9, 64), (2, 12, 96)),
    *((1, 64, 128), (1, 512, 224), (2, 1024, 48), (1, 3000, 256)),
)
_SPEECH = 16000


@dataclass(frozen=True)
class Trial:
    feeds: Feeds
    outputs: list[Any]


def generated_trials(model: Model, seed: int, run: Callable[[Feeds], Trial]) -> list[Trial]:
    """Trials on the first inputs that `model` accepts. With none, raises the first failure."""
    trials: list[Trial] = []
    failures: list[PasslensError] = []
    try:
        for feeds in candidate_inputs(model, seed):
            try:
                trials.append(run(feeds))
            except PasslensError as error:
                failures.append(error)
                if isinstance(error, INCONCLUSIVE):
                    break
            if len(trials) == WANTED:
                break
        if trials and (overriding := _overriding_defaults(model, trials[0].feeds, seed)):
            trials.append(run(overriding))
    except PasslensError as error:
        failures.append(error)
    if not trials:
        raise failures[0]
    return trials


def candidate_inputs(model: Model, seed: int) -> Iterator[dict[str, Any]]:
    """Inputs of several sizes and kinds, the cheapest first.

    Dimensions of different names get different sizes where they can, since equal sizes would
    hide a rewrite that mixes them up. Positive floats keep Log and Sqrt from giving only NaN.
    """
    for at, dims in enumerate(_candidate_sizes(model)):
        yield generate_inputs(model, dims, seed + at, positive=at % 3 == 2, empty_row=at % 3 == 1)


def _candidate_sizes(model: Model) -> Iterator[dict[str, int]]:
    """Those that the weights ask for come first, but they are only a guess."""
    if required := required_sizes(model):
        # A size that meets a weight by broadcasting may also be 1.
        yield from islice(_sizes(model, dict.fromkeys(required, 1)), 1)
        yield from _sizes(model, required)
    yield from _sizes(model, {})


def _sizes(model: Model, fixed: Mapping[str, int]) -> Iterator[dict[str, int]]:
    axes = {name: place for name, place in symbolic_axes(model).items() if name not in fixed}
    free = [name for name, (axis, _) in axes.items() if not is_batch(name, axis)]
    plans = [(*sizes, True) for sizes in _SIZES[:WANTED]]
    plans += [(*sizes, False) for sizes in _SIZES if axes]
    plans += [(1, _SPEECH, 320, False)] if len(free) == 1 else []
    for batch, length, side, distinct in plans:
        dims = dict.fromkeys(axes, batch)
        for offset, name in enumerate(free):
            image = axes[name][1] >= 4 and "seq" not in name.lower()
            step = offset if distinct else 0
            dims[name] = side + 32 * (step % 2) if image else length + step
        yield {**dims, **fixed}


def _overriding_defaults(model: Model, feeds: Feeds, seed: int) -> Feeds | None:
    """`feeds` with other values for the inputs that have defaults, if there are any."""
    rng = np.random.default_rng(seed)
    overrides = {}
    for value in model.graph.inputs:
        if tensor := model.graph.initializers.get(value.name):
            default = tensor.array
            if default.dtype.kind == "b":
                overrides[value.name] = np.asarray(~default)
            elif default.dtype.kind == "f":
                moved = default * rng.uniform(0.5, 0.9, default.shape) + 0.01
                overrides[value.name] = np.asarray(moved, default.dtype)
    return {**feeds, **overrides} if overrides else None
