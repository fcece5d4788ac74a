"""What is chosen about a quantization."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real

from passlens.runtime.errors import PasslensError, unknown_name

PRECISIONS = ("float16", "int8", "int4")
ACTIVATIONS = ("auto", "static", "dynamic")


@dataclass(frozen=True)
class QuantizeSettings:
    """Plain data, which a file can hold. The samples are not part of it."""

    to: str = "int8"
    min_sqnr: float | None = None
    """The budget, in decibels at the outputs."""
    keep: tuple[str, ...] = ()
    """Nodes, groups, patterns and operators that stay in float."""
    activations: str = "auto"
    """For int8: whether their ranges are fixed from samples, or found at each run."""

    def __post_init__(self) -> None:
        if self.to not in PRECISIONS:
            raise unknown_name("precision", self.to, PRECISIONS)
        if self.activations not in ACTIVATIONS:
            raise unknown_name("kind of activations", self.activations, ACTIVATIONS)
        if self.activations != "auto" and self.to != "int8":
            raise PasslensError(f"Only int8 has {self.activations} activations, not {self.to}.")
        budget: object = self.min_sqnr
        if budget is not None and (not isinstance(budget, Real) or not math.isfinite(budget)):
            raise PasslensError(f"The least SQNR must be a number of decibels, not {budget!r}.")
        if not isinstance(self.keep, tuple) or not all(isinstance(n, str) for n in self.keep):
            raise PasslensError('keep takes a list of names, as in keep=["/classifier/Gemm"].')
