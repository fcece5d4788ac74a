"""The inputs that choose what a model does: flags, modes, optional inputs and defaults."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, product
from typing import Any

import numpy as np

from passlens.runtime.graph.model import Model
from passlens.runtime.graph.value_types import OptionalType
from passlens.runtime.inputs.roles import input_roles

MOST_SETTINGS = 16


def optional_inputs(model: Model) -> list[str]:
    """Those that may be left out: they have an optional type, or a default."""
    required = model.graph.required_inputs
    inputs = model.graph.inputs
    return [v.name for v in inputs if v not in required or isinstance(v.type, OptionalType)]


def _switches(model: Model) -> dict[str, tuple[Any, ...]]:
    """The inputs that choose what the model does, with the choices.

    None leaves an optional input out, and `...` gives it generated values.
    """
    found: dict[str, tuple[Any, ...]] = {}
    for value in model.graph.required_inputs:
        cases = input_roles(model)[value.name].cases
        if isinstance(value.type, OptionalType):
            found[value.name] = (*(cases or [...]), None)
        elif cases:
            found[value.name] = cases
    return found


def switch_settings(model: Model) -> Iterator[dict[str, Any]]:
    """Each switch in its first setting, then in its second, then each alone, then all the rest."""
    options = _switches(model)
    first = {name: cases[0] for name, cases in options.items()}
    found = [first, {name: cases[1] for name, cases in options.items()}]
    found += ({**first, name: case} for name, cases in options.items() for case in cases)
    everything = islice(product(*options.values()), MOST_SETTINGS)
    found += (dict(zip(options, cases, strict=True)) for cases in everything)
    return islice((c for at, c in enumerate(found) if c not in found[:at]), MOST_SETTINGS)


def overriding_defaults(model: Model, seed: int) -> dict[str, Any]:
    """Other values for the inputs that have defaults."""
    rng, overrides = np.random.default_rng(seed), {}
    for value in model.graph.inputs:
        if (tensor := model.graph.initializers.get(value.name)) is None:
            continue
        default, role = tensor.array, input_roles(model)[value.name]
        if default.dtype.kind == "b":
            overrides[value.name] = np.asarray(~default)
        elif default.dtype.kind == "f":
            moved = default * rng.uniform(0.5, 0.9, default.shape) + 0.01
            overrides[value.name] = np.asarray(moved, default.dtype)
        elif default.dtype.kind in "iu" and role.kind in ("data", "switch"):
            overrides[value.name] = np.asarray(default ^ default.dtype.type(1))
    return overrides
