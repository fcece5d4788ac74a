"""Decides which nodes go to float16, and groups them into layers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from passlens.runtime.checking.accuracy import decibels
from passlens.runtime.execution.providers import BUILTIN, first_provider
from passlens.runtime.graph.model import Model, Node, Scope
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.passes.driver import Pass
from passlens.runtime.passes.precision.calibration import Calibration
from passlens.runtime.passes.precision.float16.hazards import LARGEST, Hazards, peak
from passlens.runtime.passes.precision.float16.patches import Float16Patches, Halves, rounded_alone
from passlens.runtime.passes.precision.float16.signature import Signature, is_float32, signature_of
from passlens.runtime.passes.precision.histogram import Distribution, Histogram
from passlens.runtime.passes.precision.records import Layer
from passlens.runtime.passes.precision.scheme import Scheme, all_graphs
from passlens.runtime.passes.precision.settings import QuantizeSettings
from passlens.runtime.passes.precision.weights import find_weights
from passlens.runtime.passes.rule import graph_rule
from passlens.runtime.passes.stage import Stage
from passlens.runtime.rewriting.known_graph import KnownGraph
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace
from passlens.runtime.wording import counted

_SUMMARY = "Stores weights and computes in float16, and casts where float32 must stay."
_HEADS = frozenset(
    ("MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "LSTM", "GRU", "RNN", "Attention")
) | {"Softmax", "LayerNormalization", "RMSNormalization", "GroupNormalization"}
"""Each starts a layer, as a node with weights does. Lesser nodes join the layer before them."""
_SHOWN_WEIGHTS = 2**20


class Float16Plan:
    def __init__(self, model: Model, calibration: Calibration, settings: QuantizeSettings) -> None:
        root = Workspace(model)
        self._graphs = {node.id: graph for graph in all_graphs(root) for node in graph.find()}
        self._nodes = {i: graph.nodes[i] for i, graph in self._graphs.items()}
        self._tied: dict[int, int] = {}
        """For each node that has a matrix or a table of weights, the first that reads it."""
        for weight in find_weights(root):
            if sum(size > 1 for size in weight.tensor.shape) > 1:
                self._tied |= dict.fromkeys(
                    (u.node.id for u in weight.uses), weight.uses[0].node.id
                )
        self._peaks: dict[str, float] = {}
        self._inputs = {
            n.input(0): Distribution() for n in self._nodes.values() if self._is_head(n)
        }
        self._observe(model, calibration)

        hazards = Hazards(root, self._tied, self._peaks).reasons
        self._signatures: dict[int, Signature] = {}
        self._reasons: dict[int, str] = {}
        for node_id, graph in self._graphs.items():
            if (signature := signature_of(graph, self._nodes[node_id])) is None:
                continue
            if isinstance(signature, str) or node_id in hazards:
                self._reasons[node_id] = (
                    signature if isinstance(signature, str) else hazards[node_id]
                )
            else:
                self._signatures[node_id] = signature
        self._drop_islands()
        self._transpose_before_casting()
        self._halves, self._counted = Halves(), set[Tensor]()
        layers = [self._layer(nodes) for nodes in calibration.each(self._groups(), "Rounding")]
        layers += self._layers_in_float()
        order = {node_id: at for at, node_id in enumerate(self._nodes)}
        self.layers = sorted(layers, key=lambda layer: order[layer.nodes[0].id])

    def alone(self, graph: KnownGraph, layer: Layer) -> Patch:
        return rounded_alone(graph, layer, self._signatures, self._halves)

    def stages(self, chosen: Sequence[Layer]) -> Sequence[Stage]:
        wanted = set(chosen)
        layers = [layer for layer in self.layers if layer in wanted]
        patches = Float16Patches(layers, self._signatures, self._halves)

        def quantize_float16(graph: Workspace) -> Iterator[Patch]:
            """Half the bytes, with three decimal digits. Inputs and outputs keep their types."""
            return patches(graph)

        return [Pass("quantize_float16", "none", _SUMMARY, (graph_rule(quantize_float16),))]

    def _is_head(self, node: Node) -> bool:
        return node.id in self._tied or node.op_type in _HEADS

    def _observe(self, model: Model, calibration: Calibration) -> None:
        """Only the built-in runtime shows the values inside subgraphs."""
        if first_provider([model]) != BUILTIN:
            made = [(self._graphs[n.id], name) for n in model.graph.nodes for name in n.outputs]
            names = [name for graph, name in made if is_float32(graph, name)]
            for values in calibration.observe(model, names):
                for name, value in values.items():
                    self._see(name, value)
            return

        def observer(scope: Scope, node: Node, outputs: list[Any], seconds: float) -> None:
            for name, value in zip(node.outputs, outputs, strict=False):
                self._see(name, value)

        session = replace(calibration, provider=BUILTIN).open(model)
        for sample in calibration.each(calibration.samples, "Calibrating"):
            for name, value in (feeds := sample.read()).items():
                self._see(name, value)
            with calibration.blaming(sample):
                session.observe(feeds, observer, cancel=calibration.cancel)

    def _see(self, name: str, value: Any) -> None:
        if isinstance(value, np.ndarray) and value.dtype == np.float32:
            self._peaks[name] = max(self._peaks.get(name, 0.0), peak(value))
            if name in self._inputs:
                self._inputs[name].add(value)

    def _makers(self, node: Node) -> list[Node]:
        """The nodes of its own graph whose floats `node` reads."""
        graph = self._graphs[node.id]
        makers = (graph.producer(name) for name in node.inputs if is_float32(graph, name))
        return [maker for maker in makers if maker and maker.op != "Constant"]

    def _drop_islands(self) -> None:
        """A few light nodes among others in float32 are not worth a cast on each side."""
        neighbours: defaultdict[int, list[int]] = defaultdict(list)
        for node_id in (*self._signatures, *self._reasons):
            for maker in self._makers(self._nodes[node_id]):
                neighbours[node_id].append(maker.id)
                neighbours[maker.id].append(node_id)
        seen: set[int] = set()
        for start in list(self._signatures):
            if start in seen:
                continue
            island = [start]
            seen.add(start)
            for node_id in island:
                new = {i: 0 for i in neighbours[node_id] if i in self._signatures and i not in seen}
                island += new
                seen.update(new)
            borders = any(other in self._reasons for i in island for other in neighbours[i])
            if borders and not any(self._is_heavy(self._nodes[i]) for i in island):
                for node_id in island:
                    del self._signatures[node_id]
                    self._reasons[node_id] = "Its neighbours stay in float32, and casts cost more."

    def _transpose_before_casting(self) -> None:
        """onnxruntime 1.32 may crash as it fuses a Cast, a Transpose and a MatMul in a row."""
        for node in (self._nodes[node_id] for node_id in list(self._signatures)):
            graph = self._graphs[node.id]
            if node.op != "Transpose" or graph.tensor(node.inputs[0]):
                continue
            follows_cast = not any(maker.id in self._signatures for maker in self._makers(node))
            if follows_cast and any(n.op == "MatMul" for n in graph.consumers(node.outputs[0])):
                del self._signatures[node.id]
                self._reasons[node.id] = "It only moves float32 values, which are cast after it."

    def _is_heavy(self, node: Node) -> bool:
        return self._is_head(node) or any(t.size > 1024 for t in self._constants(node))

    def _groups(self) -> list[list[Node]]:
        nodes = [node for node_id, node in self._nodes.items() if node_id in self._signatures]
        heads: dict[int, int] = {}
        position = {node.id: at for at, node in enumerate(nodes)}
        for node in nodes:
            if self._is_head(node):
                heads[node.id] = self._tied.get(node.id, node.id)
            elif makers := [maker for maker in self._makers(node) if maker.id in heads]:
                heads[node.id] = heads[max(makers, key=lambda maker: position[maker.id]).id]
        # What follows no layer joins the one that it leads to.
        for node in reversed(nodes):
            head = heads.setdefault(node.id, node.id)
            for maker in (maker for maker in self._makers(node) if maker.id in position):
                heads.setdefault(maker.id, head)
        groups: defaultdict[int, list[Node]] = defaultdict(list)
        for node in nodes:
            groups[heads[node.id]].append(node)
        return [sorted(group, key=lambda n: not self._is_head(n)) for group in groups.values()]

    def _constants(self, node: Node, positions: Container[int] | None = None) -> list[Tensor]:
        graph = self._graphs[node.id]
        names = (n for at, n in enumerate(node.inputs) if positions is None or at in positions)
        return [
            tensor for name in names if is_float32(graph, name) and (tensor := graph.tensor(name))
        ]

    def _new_bytes(self, tensors: Sequence[Tensor]) -> int:
        """A constant counts for the first layer that reads it."""
        new = set(tensors) - self._counted
        self._counted |= new
        return sum(tensor.nbytes for tensor in new)

    def _layer(self, nodes: Sequence[Node]) -> Layer:
        tensors = [t for n in nodes for t in self._constants(n, self._signatures[n.id].inputs)]
        size, seen = self._new_bytes(tensors), self._inputs.get(nodes[0].input(0))
        values = [name for node in nodes for name in (*node.inputs, *node.outputs)]
        largest = max((self._peaks.get(name, 0.0) for name in values), default=0.0)
        others = f", with {counted(len(nodes) - 1, 'node')} beside it" * (len(nodes) > 1)
        reason = f"It computes in float16{others}. "
        if largest:
            reason += f"Its values reached {largest:.3g}, of the {LARGEST:,.0f} that float16 holds."
        else:
            reason += "The samples showed nothing of its values."
        layer = Layer(
            tuple(nodes), size, size // 2, "float16", scope=self._graphs[nodes[0].id].scope
        )
        if seen and not seen.is_empty:
            layer = replace(layer, activation=seen.histogram())
        if tensors and (weight := max(tensors, key=lambda tensor: tensor.size)).size > 1:
            shown = weight.array.reshape(-1)[:: max(weight.size // _SHOWN_WEIGHTS, 1)]
            errors = (shown.astype(np.float16) - shown).astype(np.float64)
            sqnr = decibels(float(np.square(shown, dtype=np.float64).sum()), float(errors @ errors))
            kept = f"keep an SQNR of {sqnr:.1f} dB" if errors.any() else "stay exact"
            reason += f" Its weights reach {peak(weight.array):.3g}, and {kept}."
            layer = replace(layer, weight=Histogram.of(shown))
        return replace(layer, reason=reason)

    def _layers_in_float(self) -> Iterator[Layer]:
        """The nodes that stay for one reason are one layer, but each with weights is its own."""
        groups: defaultdict[tuple[str, Scope, int], list[Node]] = defaultdict(list)
        for node_id, node in self._nodes.items():
            if reason := self._reasons.get(node_id):
                groups[reason, self._graphs[node_id].scope, self._tied.get(node_id, 0)].append(node)
        for (reason, scope, _), nodes in groups.items():
            size = self._new_bytes([tensor for node in nodes for tensor in self._constants(node)])
            yield Layer(tuple(nodes), size, size, reason=reason, scope=scope)


FLOAT16 = Scheme(Float16Plan)
