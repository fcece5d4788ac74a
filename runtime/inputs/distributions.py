"""Inputs drawn from a distribution that the user chooses. The defaults are in generation.py."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from passlens.runtime.errors import unknown_name
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.inputs.dimensions import input_shape
from passlens.runtime.inputs.fitting import TensorError, fit, integer_limits, tensor_type
from passlens.runtime.inputs.generation import integer_range
from passlens.runtime.limits import MB, TENSOR_MB

KINDS = ("normal", "uniform", "zeros", "ones", "range")


@dataclass(frozen=True)
class Generator:
    """`low` and `high` mean something for each kind:

    - normal: one standard deviation below and above the mean; for integers, the bounds;
    - uniform: the bounds;
    - range: where the counting starts, and where it starts over, if anywhere.

    `high` itself is never drawn or counted.
    """

    kind: str
    low: float = 0
    high: float | None = None
    seed: int = 0

    def __str__(self) -> str:
        if self.kind == "range":
            return f"counting from {self.low:g}"
        return self.kind if self.kind in ("zeros", "ones") else f"{self.kind}, seed {self.seed}"


def default_generator(model: Model, declared: Value, kind: str) -> Generator:
    """With bounds that the model accepts: token ids stay inside their table, for example."""
    if kind not in KINDS:
        raise unknown_name("generator", kind, KINDS)
    if integer_limits(tensor_type(declared).elem_type):
        return Generator(kind, *integer_range(model, declared.name))
    plain = Generator(kind, -1 if kind == "normal" else 0, 1)
    return replace(plain, high=None) if kind == "range" else plain


def generate(generator: Generator, declared: Value, dims: Mapping[str, int]) -> Array:
    shape = input_shape(declared, dims)
    TENSOR_MB.check(8 * math.prod(shape) / MB, f'The input "{declared.name}" {list(shape)}')
    if not math.prod(shape):
        return np.zeros(shape, tensor_type(declared).dtype)
    return fit(np.asarray(_draw(generator, declared, shape)), declared)


def _draw(generator: Generator, declared: Value, shape: tuple[int, ...]) -> Array:
    kind, low, high = generator.kind, generator.low, generator.high
    if kind in ("zeros", "ones"):
        return np.full(shape, int(kind == "ones"))
    if high is not None and not low < high:
        raise TensorError(f"The upper bound, {high:g}, must be above the lower one, {low:g}.")
    if kind == "range":
        count = np.arange(math.prod(shape)).reshape(shape)
        return np.asarray(low + (count if high is None else count % (high - low)))
    if high is None or not math.isfinite(high - low):
        raise TensorError(f"The {kind} generator needs two finite bounds.")

    # The name is part of the seed, or else two inputs of one shape would get the same values.
    rng = np.random.default_rng([generator.seed, zlib.crc32(ascii(declared.name).encode())])
    whole = integer_limits(tensor_type(declared).elem_type) is not None
    if kind == "uniform":
        values = rng.uniform(low, high, shape)
    else:
        values = rng.normal((low + high) / 2, (high - low) / (6 if whole else 2), shape)
    return np.clip(np.floor(values), low, high - 1) if whole else values
