"""Checking the caller's inputs against what the model declares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import ndarray

from passlens.runtime.errors import PasslensError, one_line, unknown_name
from passlens.runtime.execution.tensor_summary import describe
from passlens.runtime.graph.model import Graph, Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import (
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
)


class FeedChecker:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._types = {value.name: value.type for value in graph.inputs}
        self._accepted: list[tuple[str, Any, tuple[int, ...]]] | None = None

    def ordered(self, feeds: Mapping[str, Any]) -> list[Any]:
        """A checked value for each of the graph's inputs, with the defaults filled in."""
        # Most runs repeat the types and shapes of the one before, which is quick to confirm.
        accepted = self._accepted
        if accepted is not None and type(feeds) is dict and len(feeds) == len(accepted):
            values: list[Any] = []
            for name, dtype, shape in accepted:
                value = feeds.get(name)
                if type(value) is not ndarray or value.dtype is not dtype or value.shape != shape:
                    break
                values.append(value)
            else:
                return values
        checked = self._checked(feeds)
        values = [checked[name] if name in checked else self._default(name) for name in self._types]
        if all(type(value) is ndarray and value.dtype != object for value in values):
            self._accepted = [
                (n, v.dtype, v.shape) for n, v in zip(self._types, values, strict=True)
            ]
        return values

    def given(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The checked values by name, without the defaults and the empty optionals."""
        pairs = zip(self._types, self.ordered(feeds), strict=True)
        return {name: value for name, value in pairs if value is not None and name in feeds}

    def converted(self, some: Mapping[str, Any]) -> dict[str, Any]:
        """Checked values for only some of the inputs. None still leaves one out."""
        return {n: v if v is None else _check(n, v, self._types[n]) for n, v in some.items()}

    def broken_names(self, given: Mapping[str, Any]) -> list[str]:
        """Those that are declared for two axes of different sizes."""
        named = {
            (dim, size)
            for name, value in given.items()
            if isinstance(declared := self._types.get(name), TensorType)
            for dim, size in zip(declared.shape or (), value.shape, strict=False)
            if isinstance(dim, str)
        }
        return sorted(dim for dim, count in Counter(dim for dim, _ in named).items() if count > 1)

    def _checked(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """`feeds` with lists and scalars made arrays. Raises PasslensError if any does not fit."""
        if not isinstance(feeds, Mapping):
            raise PasslensError("Give the inputs as a mapping from each name to its value.")
        for name in feeds:
            if name not in self._types:
                raise unknown_name("input", str(name), self._types)
        missing = [
            f'"{value.name}"' + (f" ({value.type})" if value.type else "")
            for value in self._graph.required_inputs
            if value.name not in feeds and not isinstance(value.type, OptionalType)
        ]
        if missing:
            raise PasslensError(f"No value was given for the input {', '.join(missing)}.")
        return {n: _check(n, feeds[n], t) for n, t in self._types.items() if n in feeds}

    def _default(self, name: str) -> Array | None:
        if name in self._graph.sparse_initializers:
            return self._graph.sparse_initializers[name].dense.array
        return self._graph.initializers[name].array if name in self._graph.initializers else None


def accepts(declared: Value, given: Any) -> bool:
    """Whether an input takes `given` as it is."""
    try:
        _check(declared.name, given, declared.type)
    except PasslensError:
        return False
    return True


def _check(name: str, value: Any, declared: ValueType | None) -> Any:
    match declared:
        case TensorType():
            return _check_tensor(name, value, declared)
        case OptionalType(element):
            return None if value is None else _check(name, value, element)
        case SequenceType(element) if isinstance(value, list | tuple):
            return [_check(f"{name}[{at}]", item, element) for at, item in enumerate(value)]
        case MapType() if isinstance(value, Mapping):
            return dict(value)
        case SequenceType() | MapType():
            raise PasslensError(f'The input "{name}" takes {declared}, not {describe(value)}.')
    return value


def _check_tensor(name: str, value: Any, declared: TensorType) -> Array:
    """Axes that share a name may differ: exports reuse names, and only the nodes can tell."""
    array = _as_array(name, value, declared)
    wrong = f'The input "{name}" takes {declared}, not {describe(array)}'
    if declared.elem_type and array.dtype != declared.dtype:
        raise PasslensError(f"{wrong}. Convert it with .astype.")
    if array.dtype == object and not all(isinstance(item, str) for item in array.flat):
        raise PasslensError(f'The input "{name}" holds objects that are not strings.')
    if declared.shape is None:
        return array
    if len(declared.shape) != array.ndim:
        raise PasslensError(f"{wrong}: its rank must be {len(declared.shape)}.")
    for axis, (dim, size) in enumerate(zip(declared.shape, array.shape, strict=True)):
        if isinstance(dim, int) and dim != size:
            raise PasslensError(f"{wrong}: axis {axis} is fixed at {dim}.")
    return array


def _as_array(name: str, value: Any, declared: TensorType) -> Array:
    """Python's numbers and lists take the declared type, if they are of its kind."""
    if value is None:
        raise PasslensError(f'The input "{name}" takes {declared}, not None.')
    try:
        array = np.asarray(value)
        if array.dtype.kind == "S" or (array.dtype == object and _holds_bytes(array)):
            array = np.asarray(np.char.decode(array.astype(bytes), "utf-8"))
        if array.dtype.kind in "UT":
            return array.astype(object)
        if isinstance(value, ndarray | np.generic) or not declared.elem_type:
            return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
        loses = array.dtype.kind == "f" and declared.dtype.kind in "biu" and array.size
        return array if loses or array.dtype == object else np.asarray(value, declared.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise PasslensError(f'The input "{name}" takes {declared}: {one_line(error)}') from error


def _holds_bytes(array: Array) -> bool:
    return array.size > 0 and all(isinstance(item, bytes) for item in array.flat)
