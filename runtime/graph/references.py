"""Values that are named outside the graph's wiring: in quantization annotations and training_info.

passlens does not model these two fields, and keeps them serialized in `rest`.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

import onnx

from passlens.runtime.graph.model import Graph, Model


def annotated_values(graph: Graph) -> set[str]:
    """The quantized tensors, with their scales and zero points."""
    annotations = onnx.GraphProto.FromString(graph.rest).quantization_annotation
    return {name for annotation in annotations for name in _annotated(annotation)}


def training_values(model: Model) -> set[str]:
    """The values of the main graph that training reads or assigns."""
    trainings = onnx.ModelProto.FromString(model.rest).training_info
    return {name for training in trainings for name in _trained_with(training)}


def trained_weights(model: Model) -> set[str]:
    """The initializers that training assigns, which are therefore not constants."""
    trainings = onnx.ModelProto.FromString(model.rest).training_info
    return {binding.key for training in trainings for binding in _bindings(training)}


def rename_annotated(graph: Graph, names: Mapping[str, str]) -> Graph:
    if not graph.rest or annotated_values(graph).isdisjoint(names):
        return graph
    proto = onnx.GraphProto.FromString(graph.rest)
    for annotation in proto.quantization_annotation:
        annotation.tensor_name = names.get(annotation.tensor_name, annotation.tensor_name)
        for parameter in annotation.quant_parameter_tensor_names:
            parameter.value = names.get(parameter.value, parameter.value)
    return replace(graph, rest=proto.SerializeToString())


def rename_in_training(model: Model, old: str, new: str) -> Model:
    if old not in training_values(model):
        return model
    proto = onnx.ModelProto.FromString(model.rest)
    for training in proto.training_info:
        for binding in _bindings(training):
            binding.key = new if binding.key == old else binding.key
            binding.value = new if binding.value == old else binding.value
        for graph in _graphs(training.algorithm):
            for node in graph.node:
                node.input[:] = [new if name == old else name for name in node.input]
            for value in (*graph.output, *graph.value_info):
                value.name = new if value.name == old else value.name
    return replace(model, rest=proto.SerializeToString())


def drop_dangling(before: Model, after: Model) -> tuple[Model, list[str]]:
    """`after` less the annotations and trainings that name a value which it has lost, and those."""
    old, new = ({n for _, g in m.graph.scopes() for n in g.defined} for m in (before, after))
    annotated = {name for _, graph in after.graph.scopes() for name in annotated_values(graph)}
    if not (gone := (old - new) & (annotated | training_values(after))):
        return after, []
    proto = onnx.ModelProto.FromString(after.rest)
    for training in list(proto.training_info):
        if not gone.isdisjoint(_trained_with(training)):
            proto.training_info.remove(training)
    graph = _without_annotations(after.graph, gone)
    return replace(after, graph=graph, rest=proto.SerializeToString()), sorted(gone)


def _without_annotations(graph: Graph, gone: Container[str]) -> Graph:
    proto = onnx.GraphProto.FromString(graph.rest)
    for annotation in list(proto.quantization_annotation):
        if any(name in gone for name in _annotated(annotation)):
            proto.quantization_annotation.remove(annotation)
    nodes = tuple(
        node.with_subgraphs({key: _without_annotations(g, gone) for key, g in inner.items()})
        if (inner := node.subgraphs)
        else node
        for node in graph.nodes
    )
    return replace(graph, nodes=nodes, rest=proto.SerializeToString())


def _annotated(annotation: onnx.TensorAnnotation) -> list[str]:
    return [annotation.tensor_name, *(p.value for p in annotation.quant_parameter_tensor_names)]


def _bindings(training: onnx.TrainingInfoProto) -> list[onnx.StringStringEntryProto]:
    return [*training.initialization_binding, *training.update_binding]


def _trained_with(training: onnx.TrainingInfoProto) -> set[str]:
    """The training algorithm continues the main graph, and so may read any of its values."""
    graphs = list(_graphs(training.algorithm))
    read = {name for graph in graphs for node in graph.node for name in node.input if name}
    read.update(value.name for graph in graphs for value in graph.output)
    read.update(binding.key for binding in _bindings(training))
    read.update(binding.value for binding in training.update_binding)
    own = {name for graph in graphs for node in graph.node for name in node.output}
    own.update(value.name for graph in graphs for value in graph.input)
    return read - own - {tensor.name for graph in graphs for tensor in graph.initializer}


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        for inner in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
            yield from _graphs(inner)
