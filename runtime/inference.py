"""The public session, shaped like onnxruntime's so that one can stand in for the other."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.runtime.execution.options import Options
from passlens.runtime.execution.session import Runner
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.graph.model import Value
from passlens.runtime.graph.value_types import (
    ONNX_NAMES,
    Dim,
    MapType,
    OptionalType,
    SequenceType,
    SparseType,
    TensorType,
    ValueType,
)


@dataclass(frozen=True)
class NodeArg:
    """An input or output, described as onnxruntime describes it."""

    name: str
    type: str
    """Such as `tensor(float)` or `seq(tensor(int64))`."""
    shape: list[Dim]


class InferenceSession(Runner):
    """A model that is ready to run. Several threads may use one session at once.

    `level` optimizes the model first; the default runs the graph as given. `provider` is "builtin"
    or one of onnxruntime's, such as "cpu" or "CUDAExecutionProvider". `options` is a mapping or a
    string such as "threads=1".
    """

    def __init__(
        self,
        model: Source,
        level: str = "none",
        *,
        provider: str = "builtin",
        options: Options = None,
    ) -> None:
        loaded = load(model)
        if level != "none":
            from passlens.runtime.passes.manager import optimize  # Slow to import.

            loaded = optimize(loaded, level=level).model
        super().__init__(loaded, provider, options)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that must be given."""
        return list(map(_describe, self._model.graph.required_inputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        graph = self._model.graph
        required = {value.name for value in graph.required_inputs}
        return [_describe(value) for value in graph.inputs if value.name not in required]

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_describe, self._model.graph.outputs))

    def get_providers(self) -> list[str]:
        return [self._provider]


def _describe(value: Value) -> NodeArg:
    shape = value.type.shape if isinstance(value.type, TensorType | SparseType) else None
    return NodeArg(value.name, _type_name(value.type), list(shape or ()))


def _type_name(value_type: ValueType | None) -> str:
    match value_type:
        case TensorType(elem_type):
            return f"tensor({ONNX_NAMES.get(elem_type)})"
        case SparseType(elem_type):
            return f"sparse_tensor({ONNX_NAMES.get(elem_type)})"
        case SequenceType(element):
            return f"seq({_type_name(element)})"
        case OptionalType(element):
            return f"optional({_type_name(element)})"
        case MapType(key_type, element):
            return f"map({ONNX_NAMES.get(key_type)},{_type_name(element)})"
    return str(value_type or "")
