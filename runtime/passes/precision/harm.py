"""What each layer alone costs at the outputs.

Opening a model takes far longer than running it. So one model holds every layer both ways, and an
extra input says which of them is quantized in this run.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from passlens.runtime.checking.accuracy import AccuracyMeter
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.inputs.samples import Sample
from passlens.runtime.passes.precision.calibration import Calibration
from passlens.runtime.passes.precision.records import Layer
from passlens.runtime.passes.precision.scheme import LayerPlan, may_be_cast
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace


def measure_harm(
    model: Model,
    plan: LayerPlan,
    layers: Sequence[Layer],
    calibration: Calibration,
    samples: Sequence[Sample],
) -> list[float]:
    """For each layer, the SQNR at the outputs with it alone quantized."""
    text = "Measuring each layer's harm"
    calibration.on_progress(0.0, text)
    switched = _Switched(model, plan, layers)
    session = calibration.open(switched.model)
    meters = [AccuracyMeter(model) for _ in layers]
    runs = [(sample, at) for sample in samples for at in range(-1, len(layers))]
    expected: list[object] = []
    for sample, at in calibration.each(runs, text):
        outputs = calibration.run(session, sample, **{switched.switch: np.array(at, np.int32)})
        if at < 0:
            expected = outputs
        else:
            meters[at].add(expected, outputs)
    return [meter.result().sqnr for meter in meters]


class _Switched:
    """`model` with an If in the place of each node of `layers`."""

    def __init__(self, model: Model, plan: LayerPlan, layers: Sequence[Layer]) -> None:
        root = Workspace(model)
        self.plan, self.layers, self.opsets = plan, layers, dict(model.opsets)
        self.switch = root.fresh("quantized_layer")
        graph = self._rewritten(root)
        inputs = (*graph.inputs, Value(self.switch, TensorType(TensorProto.INT32, ())))
        graph = replace(graph, inputs=inputs, listed_inputs=())
        version = max(model.ir_version, 4)
        self.model = replace(model, graph=graph, opsets=self.opsets, ir_version=version)

    def _rewritten(self, graph: Workspace) -> Graph:
        initializers = dict(graph.initializers)
        replacements: dict[int, list[Node]] = {}
        for at, layer in enumerate(self.layers):
            if not (here := [node for node in layer.nodes if node.id in graph.nodes]):
                continue
            patch = self.plan.alone(graph, layer)
            self.opsets = {**patch.opsets, **self.opsets}
            for name, values in patch.initializers.items():
                initializers[name] = values if isinstance(values, Tensor) else Tensor.of(values)
            initializers[number := graph.fresh("layer")] = Tensor.of(at, np.int32)
            for node in here:
                test = Node("Equal", (self.switch, number), (graph.fresh("is_quantized"),))
                copies = {n: graph.fresh(n) for n in node.inputs if may_be_cast(graph, n)}
                branches = {
                    "then_branch": _branch(graph, _makers(patch, node, layer), node, copies),
                    "else_branch": _branch(graph, [node], node, copies),
                }
                replacements[node.id] = [
                    *(Node("Identity", (name,), (copy,)) for name, copy in copies.items()),
                    test,
                    Node("If", test.outputs, tuple(filter(None, node.outputs)), branches),
                ]
        for owner in graph.owners():
            inner = {key: self._rewritten(graph.enter(owner, key)) for key in owner.subgraphs}
            replacements.setdefault(owner.id, [owner.with_subgraphs(inner)])
        nodes = (new for node in graph.in_order() for new in replacements.get(node.id, [node]))
        return replace(graph.graph, nodes=tuple(nodes), initializers=initializers)


def _makers(patch: Patch, node: Node, layer: Layer) -> list[Node]:
    """The nodes of `patch` that stand for `node`, and not for another node of its layer."""
    foreign = {name for other in layer.nodes if other is not node for name in other.outputs}
    needed, found = set(filter(None, node.outputs)), []
    for new in reversed(patch.add):
        if needed.intersection(new.outputs):
            found.append(new)
            needed |= {*new.uses} - foreign
    return found[::-1]


def _branch(graph: Workspace, nodes: Sequence[Node], node: Node, reads: dict[str, str]) -> Graph:
    """`nodes` under names of their own, as a graph that gives the outputs of `node`.

    `reads` has the values to capture in the place of some inputs.
    """
    names = reads | {name: graph.fresh(name) for new in nodes for name in new.outputs if name}

    def renamed(values: Sequence[str]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in values)

    def declared(name: str) -> Value:
        elem_type = graph.elem_type(name)
        return Value(names[name], TensorType(elem_type, None) if elem_type else None)

    copies = (
        replace(new, inputs=renamed(new.inputs), outputs=renamed(new.outputs), name="")
        for new in nodes
    )
    outputs = tuple(map(declared, filter(None, node.outputs)))
    return Graph("branch", tuple(new.with_new_id() for new in copies), outputs=outputs)
