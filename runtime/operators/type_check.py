"""Type and shape errors, node by node.

onnx's checker stops at the first, and falls silent after an operator that it does not know. An
editor that lets a broken model be mended step by step needs them all.
"""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass

import onnx
from onnx import TensorProto, TypeProto

from passlens.runtime.errors import one_line
from passlens.runtime.graph.model import Graph, Model, Node
from passlens.runtime.graph.value_types import TensorType, conflict, type_from_proto, type_to_proto
from passlens.runtime.operators.schema import schema_of


def type_errors(model: Model, outline: onnx.ModelProto) -> Iterator[tuple[Node, str]]:
    """`outline` is the model encoded without its large weights."""
    return _Checker(model, outline).graph(model.graph, outline.graph, ChainMap(), ChainMap())


@dataclass
class _Checker:
    model: Model
    outline: onnx.ModelProto

    def graph(
        self,
        graph: Graph,
        proto: onnx.GraphProto,
        types: ChainMap[str, TypeProto | None],
        data: ChainMap[str, TensorProto | None],
    ) -> Iterator[tuple[Node, str]]:
        # None hides what an outer graph knows about a value of the same name.
        types = types.new_child(dict.fromkeys(graph.defined))
        data = data.new_child(dict.fromkeys(graph.defined))
        declared = {v.name: v.type for v in (*graph.value_info, *graph.outputs) if v.type}
        types.update({name: type_to_proto(t.type) for name, t in graph.initializers.items()})
        types.update({v.name: type_to_proto(v.type) for v in graph.inputs if v.type})
        data.update({t.name: t for t in proto.initializer if _has_values(t)})

        for node, message in zip(graph.nodes, proto.node, strict=True):
            inner = [
                error
                for attribute in message.attribute
                if isinstance(subgraph := node.attributes.get(attribute.name), Graph)
                for error in self.graph(subgraph, attribute.g, types, data)
            ]
            yield from inner
            try:
                inferred = {} if inner else self._infer(node, message, types, data)
            except Exception as error:  # onnx's C++ raises ValueError, RuntimeError and more.
                inferred = {}
                given = ", ".join(
                    str(type_from_proto(t)) for n in node.inputs if (t := types.get(n))
                )
                yield node, f"{node}, given {given or 'no inputs'}: {_cause(error)}"
            for name in filter(None, node.outputs):
                actual = type_from_proto(inferred[name]) if name in inferred else None
                if conflict(actual, stated := declared.get(name)):
                    yield node, f'{node} makes "{name}" a {actual}, but it is declared {stated}.'
                elif stated and not (isinstance(actual, TensorType) and actual.shape is not None):
                    actual = stated
                types[name] = type_to_proto(actual) if actual else None
            if node.op == "Constant" and message.attribute and _has_values(message.attribute[0].t):
                data.update(dict.fromkeys(node.outputs, message.attribute[0].t))

    def _infer(
        self,
        node: Node,
        message: onnx.NodeProto,
        types: MutableMapping[str, TypeProto | None],
        data: MutableMapping[str, TensorProto | None],
    ) -> dict[str, TypeProto]:
        schema = schema_of(node, self.model.opsets)
        known = {name: known_type for name in node.uses if (known_type := types.get(name))}
        if schema is None or len(known) < len(set(node.uses)):
            return {}
        return onnx.shape_inference.infer_node_outputs(
            schema,
            message,
            known,
            {name: values for name in node.inputs if (values := data.get(name))},
            opset_imports=list(self.outline.opset_import),
            ir_version=self.outline.ir_version,
        )


def _has_values(tensor: TensorProto) -> bool:
    return bool(tensor.data_type) and tensor.data_location != TensorProto.EXTERNAL


def _cause(error: Exception) -> str:
    return re.sub(r"\[\w+Error\] ", "", one_line(error)).rstrip(".") + "."
