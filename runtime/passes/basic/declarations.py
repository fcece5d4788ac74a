"""Drops declared types and shapes that the nodes contradict."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx

from passlens.runtime.graph.model import Value
from passlens.runtime.graph.value_types import Shape, TensorType, ValueType, elem_name
from passlens.runtime.operators.shapes.facts import Facts
from passlens.runtime.passes.rule import graph_rule
from passlens.runtime.passes.wording import show_names, show_sizes
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace


@graph_rule
def drop_stale_declarations(graph: Workspace) -> Iterator[Patch]:
    """A declared shape that contradicts what the nodes compute goes.

    It does no harm until folding lets a checker or a runtime see through it. An output keeps its
    declaration, less the sizes that are wrong for every input.
    """
    stale: dict[str, ValueType | None] = {
        name: None
        for name, value in graph.declared.items()
        if name not in graph.inputs and _is_stale(value, graph.facts(name))
    }
    if stale:
        yield Patch(_explain(graph, graph.declared[next(iter(stale))], stale), declare=stale)
    for name, value in list(graph.declared_outputs.items()):
        if name not in graph.inputs and (corrected := _corrected(value, graph.facts(name))):
            yield Patch(_explain(graph, value, [name]), declare={name: corrected})


def _explain(graph: Workspace, example: Value, names: Iterable[str]) -> str:
    actual = graph.facts(example.name)
    declared = show_sizes(_sizes_as_written(example) or ())
    return (
        f'What is declared about {show_names(names)} does not hold: "{example.name}" is said to '
        f"have the shape {declared}, but is {elem_name(actual.elem_type)}"
        f"{show_sizes(actual.shape or ())}."
    )


def _sizes_as_written(value: Value) -> Shape | None:
    """With the -1 that some exporters write for "any size", and that onnx takes literally."""
    shape = value.type.shape if isinstance(value.type, TensorType) else None
    if shape is None or None not in shape:
        return shape
    written = onnx.ValueInfoProto.FromString(value.rest).type.tensor_type.shape.dim
    negative = {at for at, dim in enumerate(written) if dim.dim_value < 0}
    return tuple(-1 if at in negative and size is None else size for at, size in enumerate(shape))


def _is_stale(value: Value, facts: Facts) -> bool:
    if not isinstance(value.type, TensorType) or not facts.elem_type:
        return False
    if value.type.elem_type not in (0, facts.elem_type):
        return True
    declared = _sizes_as_written(value)
    if declared is None or facts.shape is None:
        return False
    return len(declared) != len(facts.shape) or any(
        isinstance(size, int) and size != actual and "?" not in str(actual)
        for size, actual in zip(declared, facts.shape, strict=True)
    )


def _corrected(value: Value, facts: Facts) -> TensorType | None:
    declared = _sizes_as_written(value)
    if not isinstance(value.type, TensorType) or declared is None or facts.shape is None:
        return None
    if len(declared) != len(facts.shape):
        return TensorType(value.type.elem_type, (None,) * len(facts.shape))
    wrong = [
        isinstance(size, int) and isinstance(actual, int) and size != actual
        for size, actual in zip(declared, facts.shape, strict=True)
    ]
    sizes = (None if bad or size == -1 else size for size, bad in zip(declared, wrong, strict=True))
    return TensorType(value.type.elem_type, tuple(sizes)) if any(wrong) else None
