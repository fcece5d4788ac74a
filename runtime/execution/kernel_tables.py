"""Reads from onnxruntime's tables of kernels why a provider does not take a node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from onnx.defs import OpSchema

from passlens.runtime.execution.providers import import_onnxruntime, short_provider
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.value_types import ONNX_NAMES, TensorType, ValueType, elem_name
from passlens.runtime.operators.schema import schema_named
from passlens.runtime.wording import listed


class KernelTables:
    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets
        self._kernels: dict[tuple[str, str, str], list[Any]] = defaultdict(list)
        for kernel in import_onnxruntime().capi.onnxruntime_pybind11_state.get_all_opkernel_def():
            self._kernels[kernel.provider, kernel.domain, kernel.op_name].append(kernel)
        # A provider that compiles its partitions lists no kernels, or only those that copy.
        self._listing = {key[0] for key in self._kernels if not key[2].startswith("Memcpy")}

    def why_not(self, provider: str, node: Node, types: Mapping[str, ValueType]) -> tuple[str, str]:
        """The cause, and a sentence."""
        name, opset = short_provider(provider), self._opsets.get(node.domain, 0)
        if provider not in self._listing:
            return "declined", f"{name} declined it, and has no table of kernels to tell why."
        kernels = self._kernels.get((provider, node.domain, node.op_type))
        if not kernels:
            return "no kernel", f"{name} has no kernel for {node.op}."
        schema = schema_named(node.op, self._opsets)
        version = schema.since_version if schema else opset
        current = [kernel for kernel in kernels if _covers(kernel, version)]
        if not current:
            since = ", ".join(map(str, sorted({kernel.version_range[0] for kernel in kernels})))
            return "opset", (
                f"{name} has no kernel for {node.op} in opset {opset}, only for its versions of "
                f"opset {since}."
            )
        bound = list(_bound_types(node, schema, types)) if schema else []
        refused = [
            {
                elem_name(elem_type)
                for parameter, elem_type in bound
                if (allowed := kernel.type_constraints.get(parameter))
                and f"tensor({ONNX_NAMES[elem_type]})" not in allowed
            }
            for kernel in current
        ]
        if all(refused):
            fewest = min(refused, key=len)
            return "type", f"{name} has no kernel for {node.op} on {listed(sorted(fewest))}."
        return "declined", (
            f"{name} has a kernel for it. onnxruntime keeps arithmetic on shapes on the CPU, "
            "and a kernel may refuse some attributes."
        )


def _covers(kernel: Any, version: int) -> bool:
    """A range with no end stands for its first version only: it cannot know of later ones."""
    first, last = map(int, kernel.version_range)
    return first == version or first < version <= last < 2**31 - 1


def _bound_types(
    node: Node, schema: OpSchema, types: Mapping[str, ValueType]
) -> Iterator[tuple[str, int]]:
    """The schema's type parameters, such as T, with the element types that the node gives them."""
    for names, formals in (node.inputs, schema.inputs), (node.outputs, schema.outputs):
        for name, formal in zip(names, formals, strict=False):
            if isinstance(known := types.get(name), TensorType) and known.elem_type:
                yield formal.type_str, known.elem_type
