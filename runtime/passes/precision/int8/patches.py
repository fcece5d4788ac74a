"""Writes int8 layers, in the forms that onnxruntime fuses into its integer kernels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.passes.precision.int8.parameters import Int8Weight, bias_of
from passlens.runtime.passes.precision.int8.ranges import Range
from passlens.runtime.passes.precision.int8.regions import (
    FENCED,
    MOVING,
    last_node,
    needs_fence,
    operands,
    quantized_results,
)
from passlens.runtime.passes.precision.weights import Use
from passlens.runtime.rewriting.known_graph import KnownGraph
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace


class Writer:
    """Collects the nodes of one patch after another, and remembers what they share."""

    def __init__(self, graph: KnownGraph) -> None:
        self.graph = graph
        self.results: dict[str, tuple[Range, str]] = {}
        """Those that are uint8, each with the value that its DequantizeLinear gives."""
        self._copies: dict[tuple[str, Range], str] = {}
        self._stored: dict[tuple[object, str], str] = {}
        self._nodes: list[Node] = []
        self._initializers: dict[str, Tensor | Array] = {}

    def patch(self, reason: str, **more: Any) -> Patch:
        patch = Patch(reason, add=self._nodes, initializers=self._initializers, **more)
        self._nodes, self._initializers = [], {}
        return patch

    def layer(self, chosen: Int8Weight, use: Use, node: Node, result: Range | None) -> None:
        """Adds what takes the place of `node`. One of the nodes keeps its id and name."""
        match chosen.forms[use]:
            case "table":
                self._table(chosen, use, node)
            case "dynamic":
                self._dynamic(chosen, use, node)
            case "static":
                self._static(chosen, use, node, result)
            case "weight only":
                inputs = list(node.inputs)
                inputs[use.position] = self.expanded(chosen, use.transposed)
                self._nodes.append(replace(node, inputs=tuple(inputs)))

    def _table(self, chosen: Int8Weight, use: Use, node: Node) -> None:
        """Only the rows that are looked up become floats."""
        stem, indices = node.outputs[0], node.inputs[1]
        rows = self.graph.fresh(f"{stem}_int8")
        table = self._values(chosen, use.transposed)
        self._nodes.append(replace(node, inputs=(table, indices), outputs=(rows,)))
        scales = self._add("Gather", [self._scales(chosen), indices], f"{stem}_scales")
        last_axis = self._constant(np.array([-1], np.int64), f"{stem}_axes")
        scales = self._add("Unsqueeze", [scales, last_axis], f"{stem}_scales")
        floats = self._add("Cast", [rows], f"{stem}_float", to=TensorProto.FLOAT)
        self._smoothed(chosen, self._add("Mul", [floats, scales], f"{stem}_rows"))
        self._finish(chosen, node.outputs[0])

    def _dynamic(self, chosen: Int8Weight, use: Use, node: Node) -> None:
        stem, x = node.outputs[0], node.inputs[0]
        if chosen.weight.tensor.elem_type != TensorProto.FLOAT:
            x = self._add("Cast", [x], f"{x}_float", to=TensorProto.FLOAT)
        x = self._smoothed(chosen, x)
        parts = tuple(self.graph.fresh(f"{x}_{part}") for part in ("uint8", "scale", "zero_point"))
        self._nodes.append(Node("DynamicQuantizeLinear", (x,), parts, name=parts[0]))
        weight = self._values(chosen, transposed=chosen.axis == 0)
        sums = self.graph.fresh(f"{stem}_int32")
        inputs = (parts[0], weight, parts[2])
        self._nodes.append(
            replace(node, op_type="MatMulInteger", inputs=inputs, outputs=(sums,), attributes={})
        )
        floats = self._add("Cast", [sums], f"{stem}_float", to=TensorProto.FLOAT)
        scales = self._add("Mul", [parts[1], self._scales(chosen)], f"{stem}_scales")
        y = self._add("Mul", [floats, scales], f"{stem}_product")
        if (bias := bias_of(use)) is not None:
            self._add("Add", [y, self._constant(bias.astype(np.float32), f"{stem}_bias")], stem)
        self._finish(chosen, node.outputs[0])

    def _static(self, chosen: Int8Weight, use: Use, node: Node, result: Range | None) -> None:
        own, x = self._uint8(node.inputs[0], chosen.input_ranges[use])
        scales = chosen.scales
        if result and result.factors is not None:  # The result is smoothed by its scales alone.
            scales = scales / result.factors.reshape(-1)
        zeros = self._shared(chosen, "zero_point", np.zeros(len(scales), np.int8))
        parts = [self._values(chosen, use.transposed), self._shared(chosen, "scale", scales), zeros]
        hint, axis = f"{chosen.weight.name}_dequantized", chosen.axis ^ use.transposed
        inputs = [x, self._add("DequantizeLinear", parts, hint, axis=axis)]
        bias, attributes = bias_of(use), dict(node.attributes)
        if bias is not None or np.any(chosen.drift):
            steps = ((0 if bias is None else bias) - chosen.drift) / own.scale / chosen.scales
            stem = f"{node.outputs[0]}_bias"
            stored = self._constant(np.rint(steps).astype(np.int32), f"{stem}_int32")
            scale = self._constant(np.float32(own.scale) * scales, f"{stem}_scale")
            inputs.append(self._add("DequantizeLinear", [stored, scale], stem, axis=0))
            attributes.pop("beta", None)
        self._nodes.append(replace(node, inputs=tuple(inputs), attributes=attributes))

    def _uint8(self, x: str, chosen: Range) -> tuple[Range, str]:
        """`x` out of a DequantizeLinear, smoothed as in `chosen`. One that exists will do."""
        if x in self.results and self.results[x][0].factors is chosen.factors:
            return self.results[x]
        if not self.graph.home(self._copies.get((x, chosen), "")):
            source = x
            if chosen.factors is not None:
                factors = self._constant(1 / chosen.factors, f"{x}_smoothing")
                source = self._add("Mul", [x, factors], f"{x}_smoothed")
            self._copies[x, chosen] = self._round_trip(source, chosen, source)
        return chosen, self._copies[x, chosen]

    def quantize_result(self, node: Node, chosen: Range) -> None:
        """What follows takes over the result's name, so no reader changes. A Mul that undoes the
        smoothing is swept away once its readers take the smoothed value."""
        (name,) = node.outputs
        if self._nodes and self._nodes[-1].id == node.id:
            node = self._nodes.pop()
        self._nodes.append(replace(node, outputs=(exact := self.graph.fresh(f"{name}_exact"),)))
        dequantized = self._round_trip(exact, chosen, name)
        if chosen.factors is not None:
            self._add("Mul", [dequantized, self._constant(chosen.factors, f"{name}_factors")], name)
        self._nodes[-1] = replace(self._nodes[-1], outputs=(name,))
        self.results[name] = chosen, name if chosen.factors is None else dequantized

    def _round_trip(self, x: str, chosen: Range, stem: str) -> str:
        scale = self._constant(np.array(chosen.scale, np.float32), f"{stem}_scale")
        zero = self._constant(np.array(chosen.zero_point, np.uint8), f"{stem}_zero_point")
        whole = self._add("QuantizeLinear", [x, scale, zero], f"{stem}_uint8")
        return self._add("DequantizeLinear", [whole, scale, zero], f"{stem}_dequantized")

    def expanded(self, chosen: Int8Weight, transposed: bool = False, name: str = "") -> str:
        """The weight as floats. onnxruntime computes a Cast and a Mul once, as it loads the model,
        but a DequantizeLinear at each run."""
        stem, rank = chosen.weight.name, len(chosen.values.shape)
        name = name or self.graph.fresh(f"{stem}_expanded")
        floats = self._add("Cast", [self._values(chosen, transposed)], stem, to=TensorProto.FLOAT)
        scales = self._scales(chosen)
        if later := rank - 1 - (chosen.axis ^ transposed):
            axes = self._constant(np.arange(1, later + 1, dtype=np.int64), f"{stem}_axes")
            scales = self._add("Unsqueeze", [scales, axes], f"{stem}_scales")
        self._add("Mul", [floats, scales], stem)
        return self._finish(chosen, name)

    def _finish(self, chosen: Int8Weight, name: str) -> str:
        """Gives the last node's float32 result the type of the weight, and this name."""
        if (elem_type := chosen.weight.tensor.elem_type) != TensorProto.FLOAT:
            self._add("Cast", self._nodes[-1].outputs, name, to=elem_type)
        self._nodes[-1] = replace(self._nodes[-1], outputs=(name,))
        return name

    def _smoothed(self, chosen: Int8Weight, x: str) -> str:
        if not chosen.smoothing:
            return x
        factors = self._shared(chosen, "smoothing", 1 / chosen.smoothing.factors)
        return self._add("Mul", [x, factors], f"{x}_smoothed")

    def _values(self, chosen: Int8Weight, transposed: bool) -> str:
        """A tied weight is stored once, and runtimes transpose it as they load."""
        is_shared = len(chosen.forms) > 1
        if transposed and not is_shared:
            return self._shared(chosen, "int8", np.ascontiguousarray(chosen.values.array.T))
        stored = self._shared(chosen, "int8", chosen.values)
        return (
            self._add("Transpose", [stored], f"{stored}_T", perm=(1, 0)) if transposed else stored
        )

    def _scales(self, chosen: Int8Weight) -> str:
        return self._shared(chosen, "scale", chosen.scales)

    def _shared(self, chosen: Int8Weight, part: str, values: Tensor | Array) -> str:
        name = self._stored.get((chosen, part), "")
        if name not in self._initializers and not self.graph.home(name):
            name = self._stored[chosen, part] = self._constant(
                values, f"{chosen.weight.name}_{part}"
            )
        return name

    def _constant(self, values: Tensor | Array, hint: str) -> str:
        self._initializers[name := self.graph.fresh(hint)] = values
        return name

    def _add(self, op_type: str, inputs: Sequence[str], hint: str, **attributes: Any) -> str:
        result = self.graph.fresh(hint)
        self._nodes.append(Node(op_type, tuple(inputs), (result,), attributes, result))
        return result


class Int8Patches:
    """The patches that quantize the `chosen` weights, graph by graph from the outermost."""

    def __init__(self, chosen: Sequence[Int8Weight], ranges: Mapping[str, Range]) -> None:
        self.chosen, self.ranges = chosen, ranges
        self.uses = {use.node.id: (weight, use) for weight in chosen for use in weight.forms}
        self.static = {i for i, (weight, use) in self.uses.items() if weight.forms[use] == "static"}

    def __call__(self, graph: Workspace) -> Iterator[Patch]:
        if graph.parent is None:
            self.writer = Writer(graph)
        self.writer.graph = graph
        yield from self._for_subgraphs(graph)
        results = {} if graph.parent else quantized_results(graph, self.static)
        for node_id in [node.id for node in graph.find()]:
            if node_id not in self.uses and node_id not in results:
                continue
            if patch := self._patch(graph, graph.nodes[node_id], results.get(node_id, "")):
                yield patch
        if results:
            yield from self._fences(graph)

    def _fences(self, graph: Workspace) -> Iterator[Patch]:
        for node in graph.find(FENCED):
            if node.id not in self.static and (danger := needs_fence(graph, node)):
                copy = Node("Sum", node.inputs[:1], (graph.fresh(f"{node.inputs[0]}_fenced"),))
                yield Patch(
                    f"{node} works in float behind an int8 layer, where onnxruntime would "
                    f"{danger}. A Sum of one value, a mere copy, keeps it from that.",
                    add=[copy, replace(node, inputs=(*copy.outputs, *node.inputs[1:]))],
                )

    def _patch(self, graph: Workspace, node: Node, result: str) -> Patch | None:
        writer, chosen = self.writer, self.ranges.get(result)
        if node.id in self.uses:
            weight, use = self.uses[node.id]
            writer.layer(weight, use, node, chosen)
            reason = weight.reason(use, chosen)
        elif not chosen or not all(name in writer.results for name in operands(node)):
            return None
        elif node.op in MOVING:
            chosen, x = writer.results[node.inputs[0]]
            node = replace(node, inputs=(x, *node.inputs[1:]))
            reason = f"{node} only moves uint8 values between int8 layers, and keeps their scale."
        else:
            reason = f"{node} lies between int8 layers. Its result {chosen}."
        if chosen:
            writer.quantize_result(last_node(graph, node), chosen)
        return writer.patch(reason)

    def _for_subgraphs(self, graph: Workspace) -> Iterator[Patch]:
        """A weight that several graphs share is stored in their common one. Its expansion to
        float only holds it there until its last reader has been rewritten."""
        for chosen in self.chosen:
            name, scopes = chosen.weight.name, {use.graph.scope for use in chosen.forms}
            if chosen.weight.home.scope == graph.scope and len(scopes) > 1:
                self.writer.expanded(chosen, name=name)
                producer = graph.producer(name)
                yield self.writer.patch(
                    f'The weight "{name}" is stored once in int8, for all the graphs that read it.',
                    remove=[producer] if producer else [],
                    remove_initializers=[] if producer else [name],
                )
