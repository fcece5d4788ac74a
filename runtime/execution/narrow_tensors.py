"""Passes onnxruntime the element types that NumPy lacks: bfloat16, float8, int4 and the like."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import ONNX_NAMES, to_dtype

_NARROW = {
    f"tensor({name})"
    for elem_type, name in ONNX_NAMES.items()
    if elem_type and to_dtype(elem_type).type.__module__ == "ml_dtypes"
}


class NarrowTensors:
    """Runs a session. Narrow tensors cross as OrtValues, whose bytes are those of an ONNX file."""

    def __init__(self, onnxruntime: Any, session: Any) -> None:
        self._values, self._session = onnxruntime.OrtValue, session
        self._types = {value.name: value.type for value in session.get_outputs()}
        self._inputs = _narrow([*session.get_inputs(), *session.get_overridable_initializers()])
        self._outputs = _narrow(session.get_outputs())

    def __bool__(self) -> bool:
        return bool(self._inputs or self._outputs)

    def run(self, outputs: list[str] | None, feeds: Mapping[str, Any], options: Any) -> list[Any]:
        wanted = outputs or list(self._types)
        given = {n: self._packed(v) if n in self._inputs else v for n, v in feeds.items()}
        if self._outputs.isdisjoint(wanted):
            return list(self._session.run(wanted, given, options))
        # Only this call returns narrow tensors, and it takes and gives nothing but tensors.
        tensors = [name for name in wanted if self._types[name].startswith("tensor")]
        wrapped = {n: v if n in self._inputs else self._wrapped(n, v) for n, v in given.items()}
        results = self._session.run_with_ort_values(tensors, wrapped, options)
        found = {
            name: _unpacked(value) if name in self._outputs else value.numpy().copy()
            for name, value in zip(tensors, results, strict=True)
        }
        if others := [name for name in wanted if name not in found]:
            found |= zip(others, self._session.run(others, given, options), strict=True)
        return [found[name] for name in wanted]

    def _packed(self, array: Array) -> Any:
        tensor = numpy_helper.from_array(array)
        value = self._values.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
        if size := value.tensor_size_in_bytes():
            ctypes.memmove(value.data_ptr(), tensor.raw_data, size)
        return value

    def _wrapped(self, name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype == object:
            raise PasslensError(
                f'it returns "{min(self._outputs)}" only where all inputs are tensors of numbers, '
                f'and "{name}" is not. Cast that output to float32.'
            )
        return self._values.ortvalue_from_numpy(np.asarray(value, order="C"))


def _narrow(values: Iterable[Any]) -> set[str]:
    return {value.name for value in values if value.type in _NARROW}


def _unpacked(value: Any) -> Array:
    size = value.tensor_size_in_bytes()
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    tensor = TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
    return numpy_helper.to_array(tensor).copy()
