"""What a comparison of a quantized model with its float original finds."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from passlens.runtime.checking.accuracy import Accuracy
from passlens.runtime.checking.comparer import Difference
from passlens.runtime.graph.model import Node
from passlens.runtime.wording import listed

LayerCause: TypeAlias = Literal["noise", "clipping", "coarse", "fault", "unknown"]
"""A range that is too narrow for these inputs is "clipping", and one too wide is "coarse"."""


@dataclass(frozen=True, eq=False)
class LayerError:
    """The nodes between tensors that both models have. Each SQNR is in decibels."""

    node: Node
    """The float model's node that does most of the work."""
    node_ids: tuple[int, ...] = field(repr=False)
    tensor: str
    """Its result, in the float model."""
    partner: str
    """The same in the quantized model."""
    difference: Difference = field(repr=False)
    """Of that tensor, with all the error that has come so far."""
    own_sqnr: float
    """Of the error that this layer adds: both forms of it are given the same input."""
    expected_sqnr: float | None
    """What its rounding steps predict for `own_sqnr`. None where that was not needed or failed."""
    cause: LayerCause
    explanation: str
    range: tuple[float, float] | None = None
    """The least and the greatest value that its result is quantized to."""
    output_sqnr: float | None = None
    """At the float model's outputs, with only this layer's error added. None if not measured."""

    @property
    def sqnr(self) -> float:
        return self.difference.sqnr

    @property
    def noise(self) -> float:
        """The harm as a share of the outputs' power. Those of several layers roughly add up."""
        return 0.0 if self.output_sqnr is None else float(10 ** (-max(self.output_sqnr, -100) / 10))


@dataclass(frozen=True, eq=False)
class QuantizationErrors:
    formats: tuple[str, ...]
    """Such as "int8" and "float16"."""
    accuracy: Accuracy
    layers: tuple[LayerError, ...] = field(repr=False)
    """Those that add any error, in the order in which they run."""
    generated_inputs: bool
    notes: tuple[str, ...] = ()
    swapped: bool = False
    """The quantized model was given first."""

    @property
    def faults(self) -> tuple[LayerError, ...]:
        return tuple(layer for layer in self.layers if layer.cause == "fault")

    @property
    def unjudged(self) -> tuple[LayerError, ...]:
        return tuple(layer for layer in self.layers if layer.cause == "unknown")

    @property
    def ranked(self) -> list[LayerError]:
        """Faults first, then by the cost at the output, then by the layer's own error."""

        def harm(layer: LayerError) -> tuple[bool, float, float]:
            cost = math.inf if layer.output_sqnr is None else layer.output_sqnr
            return layer.cause != "fault", cost, layer.own_sqnr

        return sorted(self.layers, key=harm)

    @property
    def verdict(self) -> str:
        if (count := len(self.faults)) > 1:
            return f"different, by faults in {count:,} layers"
        if count:
            return "different, by a fault in one layer"
        return "different" if self.unjudged else "lossy, with no fault found"

    @property
    def summary(self) -> str:
        inputs = "generated inputs" if self.generated_inputs else "your inputs"
        return f"In {listed(self.formats)}, on {inputs}: {self.accuracy}."


def show_sqnr(sqnr: float | None) -> str:
    if sqnr is None:
        return ""
    return f"{sqnr:.1f} dB" if math.isfinite(sqnr) else "exact" if sqnr > 0 else "no signal"
