"""How a precision plugs into the quantizer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from passlens.runtime.graph.model import Model
from passlens.runtime.passes.precision.calibration import Calibration
from passlens.runtime.passes.precision.records import Layer
from passlens.runtime.passes.precision.settings import QuantizeSettings
from passlens.runtime.passes.stage import Stage
from passlens.runtime.rewriting.known_graph import KnownGraph
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace


class LayerPlan(Protocol):
    """All parameters, chosen once. Which layers get them is decided later, and often."""

    @property
    def layers(self) -> Sequence[Layer]:
        """In the order of the graph, with those that cannot be quantized."""

    def alone(self, graph: KnownGraph, layer: Layer) -> Patch:
        """Nodes that compute the outputs of `layer.nodes`, under the same names and with the
        error that quantizing adds. They measure the layer's harm, and are never saved.

        `graph` is the layer's scope in the float model. Only `add`, `initializers` and `opsets`
        are read.
        """

    def stages(self, chosen: Sequence[Layer]) -> Sequence[Stage]:
        """They quantize `chosen`, which are among `layers`, starting from the float model."""


@dataclass(frozen=True)
class Scheme:
    plan: Callable[[Model, Calibration, QuantizeSettings], LayerPlan]
    opset: int = 0
    """The model is first raised to this, if it is older."""
    ir_version: int = 0
    """The first that has its types. A model may declare an older one than goes with its opset."""


def all_graphs(graph: Workspace) -> Iterator[Workspace]:
    """`graph` and those nested in it, to be read only."""
    yield graph
    for owner in graph.owners():
        for key in owner.subgraphs:
            yield from all_graphs(graph.enter(owner, key))


def may_be_cast(graph: KnownGraph, name: str) -> bool:
    """Whether a Cast of this graph may make `name`, once functions are inlined.

    onnxruntime drops two casts that cancel, even with its optimizations off, and a subgraph that
    captures their result then finds none. So no subgraph may come to capture such a value.
    """
    maker = graph.producer(name)
    return bool(maker and (maker.op in ("Cast", "CastLike") or graph.model.function(maker)))
