"""Checking, before a run, that the built-in runtime supports a model."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from onnx.defs import OpSchema

from passlens.runtime.errors import ModelError
from passlens.runtime.execution.builtin.function_calls import has_standard_body
from passlens.runtime.execution.failures import UnsupportedError
from passlens.runtime.graph.model import Function, Graph, Model, Node
from passlens.runtime.kernels.registry import find_kernel
from passlens.runtime.limits import NESTING
from passlens.runtime.operators.schema import NEWEST_OPSET, find_schema

_MOST_NODES = 5_000_000
"""A few functions that each call the next many times expand to more nodes than fit in memory."""


def check_support(model: Model) -> None:
    """Raise UnsupportedError, naming every operator that has neither a kernel nor a body."""
    missing: dict[str, Node] = {}
    sizes: dict[Function, int] = {}

    def visit(graph: Graph, opsets: Mapping[str, int], callers: tuple[Function, ...]) -> int:
        if opsets.get("", 0) > NEWEST_OPSET:
            raise UnsupportedError(
                f"The model has opset {opsets['']}, and the installed onnx package defines "
                f"operators only up to opset {NEWEST_OPSET}."
            )
        size = 0
        for node in graph.walk():
            function = model.function(node)
            if function is None and not _supported(node, opsets):
                version = opsets.get(node.domain)
                where = "its domain is not imported" if version is None else f"opset {version}"
                missing.setdefault(f"{node.op} ({where})", node)
            elif function is not None and function not in sizes:
                if function in callers:
                    raise ModelError(f"{node} calls itself, which ONNX does not allow.")
                if len(callers) >= NESTING.value:
                    raise NESTING.exceeded(f"Function calls nest deeply at {node}")
                inner = {**opsets, **function.opsets}
                sizes[function] = visit(function.body, inner, (*callers, function))
            size += 1 + (sizes[function] if function else 0)
        return size

    size = visit(model.graph, model.opsets, ())
    if missing:
        listed = ", ".join(f'{op} at "{node.label}"' for op, node in missing.items())
        raise UnsupportedError(
            f"The built-in runtime has no kernel for {listed}. "
            'onnxruntime may have: try the provider "cpu".'
        )
    if size > _MOST_NODES:
        raise UnsupportedError(f"The model's functions expand to {size:,} nodes, too many to plan.")


def _supported(node: Node, opsets: Mapping[str, int]) -> bool:
    kernel = find_kernel(node.domain, node.op_type, opsets.get(node.domain, 0))
    return kernel is not None or has_standard_body(node, opsets)


def check_inputs(node: Node, opset: int) -> None:
    """Raise ModelError if `node` has more inputs than its operator takes, or lacks one."""
    most, required = _signature(node.op_type, opset, node.domain)
    if most is not None and len(node.inputs) > most:
        raise ModelError(f"{node} has {len(node.inputs)} inputs, but takes at most {most}.")
    for position, name in required:
        if not node.input(position):
            raise ModelError(f'{node} lacks its input "{name}".')


@lru_cache(maxsize=4096)
def _signature(op_type: str, opset: int, domain: str) -> tuple[int | None, list[tuple[int, str]]]:
    schema = find_schema(op_type, opset, domain)
    if schema is None:
        return None, []
    single = OpSchema.FormalParameterOption.Single
    required = [(at, p.name) for at, p in enumerate(schema.inputs) if p.option == single]
    return schema.max_input, required
