"""Constant tensors: weights and tensor-valued attributes."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.value_types import (
    ELEM_NAMES,
    TensorType,
    elem_name,
    to_dtype,
    to_elem_type,
)
from passlens.runtime.limits import MB, TENSOR_MB

Array: TypeAlias = NDArray[Any]


def bits_per_element(elem_type: int) -> int:
    """As stored in a file, where the types narrower than a byte are packed."""
    if elem_type not in ELEM_NAMES or elem_type == TensorProto.UNDEFINED:
        return 0
    name = elem_name(elem_type).removeprefix("u")
    narrow = {"int2": 2, "int4": 4, "float4e2m1": 4, "float6e2m3": 6, "float6e3m2": 6}
    return narrow.get(name) or 8 * to_dtype(elem_type).itemsize


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """An unnamed constant. Its values are decoded or mapped when first asked for."""

    elem_type: int
    shape: tuple[int, ...]
    decode: Callable[[], Array]
    unavailable: str = ""
    """Why the values cannot be had, as for a missing data file; empty if they can."""
    rest: bytes = b""
    """The TensorProto that this came from, less its raw bytes."""

    @classmethod
    def of(cls, values: ArrayLike, dtype: Any = None) -> Tensor:
        """Wrap an array without copying it."""
        array = np.asarray(values, dtype)
        if array.dtype.kind == "S":
            array = np.asarray(np.char.decode(array, "utf-8"))
        if array.dtype.kind in "UT":
            array = array.astype(object)
        elif not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder())
        return cls(to_elem_type(array.dtype), array.shape, partial(np.asarray, array))

    @cached_property
    def array(self) -> Array:
        """The values, read-only. Strings are `str` objects."""
        if self.unavailable:
            raise ModelError(self.unavailable)
        view = self.decode().view()
        view.flags.writeable = False
        return view

    @property
    def type(self) -> TensorType:
        return TensorType(self.elem_type, self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return (self.size * bits_per_element(self.elem_type) + 7) // 8

    @cached_property
    def digest(self) -> str:
        """Equal for tensors of the same type, shape and bits, so 0.0 differs from -0.0."""
        digest = hashlib.sha256(str(self.type).encode())
        if self.elem_type == TensorProto.STRING:
            digest.update(repr(self.array.tolist()).encode())
        else:
            digest.update(np.ascontiguousarray(self.array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        """The values go along, even mapped ones: another process may not find their file."""
        try:
            decode = partial(np.asarray, self.decode())
        except ModelError as error:
            decode = partial(_fail, str(error))
        return Tensor, (self.elem_type, self.shape, decode, self.unavailable, self.rest)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self

    def __repr__(self) -> str:
        return f"Tensor({self.type})"


def _fail(message: str) -> Array:
    raise ModelError(message)


@dataclass(frozen=True, eq=False)
class SparseTensor:
    values: Tensor
    indices: Tensor
    shape: tuple[int, ...]

    @cached_property
    def dense(self) -> Tensor:
        missing = self.values.unavailable or self.indices.unavailable
        return Tensor(self.values.elem_type, self.shape, self._scatter, missing)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without `dense`, which may be far larger."""
        return SparseTensor, (self.values, self.indices, self.shape)

    def _scatter(self) -> Array:
        TENSOR_MB.check(self.dense.nbytes / MB, f"The sparse tensor {self.dense.type}")
        values, indices = self.values.array, self.indices.array
        try:
            dense = np.full(self.shape, "" if values.dtype == object else 0, values.dtype)
            if indices.ndim == 1:
                dense.reshape(-1)[indices] = values
            else:
                dense[tuple(indices.T)] = values
        except (IndexError, ValueError) as error:
            raise ModelError(f"The sparse tensor {self.dense.type} is damaged: {error}") from error
        return dense
