"""The record of a quantization: each layer's fate, and the figures of the whole."""

from __future__ import annotations

from dataclasses import dataclass, field

from passlens.runtime.checking.accuracy import Accuracy
from passlens.runtime.graph.model import Model, Node, Scope
from passlens.runtime.passes.precision.histogram import Histogram
from passlens.runtime.passes.precision.settings import QuantizeSettings


@dataclass(frozen=True, eq=False)
class Layer:
    """What is quantized or left in float as one: a node, or all that share a weight."""

    nodes: tuple[Node, ...]
    """In the float model."""
    float_bytes: int = 0
    quantized_bytes: int = 0
    """Of its weights, with their scales."""
    method: str = ""
    """In a few words, such as "int8, dynamic". Empty if the layer cannot be quantized."""
    reason: str = ""
    """Sentences: the range seen, the scale chosen and the error added, or why it stays in float."""
    weight: Histogram | None = field(default=None, repr=False)
    activation: Histogram | None = field(default=None, repr=False)
    """Of its input, on the calibration samples."""
    scope: Scope = ()
    # A precision gives the fields above, and the quantizer the rest.
    sqnr: float | None = None
    """At the model's outputs with this layer alone quantized: the lower, the more harm."""
    quantized: bool = False

    @property
    def name(self) -> str:
        """`keep` accepts it."""
        return self.nodes[0].label

    @property
    def noise(self) -> float:
        """The harm as a share of the outputs' power. Those of several layers roughly add up."""
        return 0.0 if self.sqnr is None else float(10 ** (-max(self.sqnr, -100) / 10))

    @property
    def saved_bytes(self) -> int:
        return self.float_bytes - self.quantized_bytes


@dataclass(frozen=True)
class Tradeoff:
    """One point of accuracy against size."""

    kept: tuple[str, ...]
    """The layers in float, of those that could be quantized."""
    weight_bytes: int
    sqnr: float
    """Estimated from the layers' harms."""


@dataclass(frozen=True)
class Latency:
    """Median seconds for one sample on one thread."""

    before: float
    after: float
    runtime: str


@dataclass(frozen=True, eq=False)
class Quantization:
    """`Trace.quantization`."""

    settings: QuantizeSettings
    float_model: Model = field(repr=False)
    """The optimized model, whose nodes the layers hold."""
    layers: tuple[Layer, ...] = field(repr=False)
    """The most harmful first, and last those that cannot be quantized."""
    accuracy: Accuracy
    """Against the original, on samples that chose no parameter."""
    bytes_before: int
    bytes_after: int
    """Of the weights."""
    calibration_samples: int
    generated: bool
    """Whether the figures rest on generated inputs."""
    runtime: str
    """Who ran the models."""
    curve: tuple[Tradeoff, ...] = field(default=(), repr=False)
    """As more and more layers are kept, those with the most harm per byte first."""
    latency: Latency | None = None
    notes: tuple[str, ...] = ()

    @property
    def meets_budget(self) -> bool:
        budget = self.settings.min_sqnr
        return budget is None or self.accuracy.sqnr >= budget
