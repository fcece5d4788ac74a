"""Lossless casting and reshaping of values to an input's declared type and shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from onnx import TensorProto

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import (
    OptionalType,
    Shape,
    TensorType,
    elem_name,
    format_shape,
)
from passlens.runtime.limits import MB, TENSOR_MB

Locate: TypeAlias = Callable[[int], str]
"""Says where in its file the element at a flat index was."""
Reader: TypeAlias = Callable[[Value], Array]
"""One tensor of a file, still to be read as the value that it is for."""


class TensorError(PasslensError):
    """Values that cannot be read, or that do not suit their input."""


def tensor_type(declared: Value) -> TensorType:
    found = declared.type.element if isinstance(declared.type, OptionalType) else declared.type
    if not isinstance(found, TensorType) or not found.elem_type:
        raise TensorError(
            f'"{declared.name}" is declared as {found or "no type"}, and only tensors can be given '
            "this way. Pass its value to InferenceSession.run in Python."
        )
    return found


def integer_limits(elem_type: int) -> tuple[int, int] | None:
    """The least and greatest value of an integer or boolean type; None for other types."""
    if elem_type == TensorProto.BOOL:
        return 0, 1
    if "int" not in elem_name(elem_type):
        return None
    info = ml_dtypes.iinfo(TensorType(elem_type).dtype)
    return int(info.min), int(info.max)


def fit(
    values: Array, declared: Value, *, flattened: bool = False, locate: Locate | None = None
) -> Array:
    """`values` as `declared`. Axes of size 1 come and go as needed, and floats may be rounded.

    `flattened` values come from a form that cannot hold their whole shape, such as a table.
    """
    wanted = tensor_type(declared)
    # A decoder's cache starts so: with all its axes, and nothing along one in the middle.
    is_empty_cache = values.ndim == len(wanted.shape or ()) and 0 in values.shape[1:-1]
    if not values.size and 0 not in (wanted.shape or ()) and not is_empty_cache:
        raise TensorError(f"It is empty: its shape is {format_shape(values.shape)}.")
    TENSOR_MB.check(values.size * wanted.dtype.itemsize / MB, f'The value of "{declared.name}"')
    shape = fitted_shape(values.shape, wanted.shape, flattened)
    if shape is None:
        raise TensorError(
            f'Its shape is {format_shape(values.shape)}, but "{declared.name}" takes '
            f"{format_shape(wanted.shape)}. {_shape_advice(values.shape, wanted.shape)}"
        )
    locate = locate or partial(element_label, values.shape)
    return _cast(values.reshape(-1), wanted, locate).reshape(shape)


def element_label(shape: Sequence[int], index: int) -> str:
    return f"Element {[int(at) for at in np.unravel_index(index, shape)]}" if shape else "The value"


def fitted_shape(
    found: tuple[int, ...], wanted: Shape | None, flattened: bool = False
) -> tuple[int, ...] | None:
    """The shape that suits `wanted` and keeps the order and meaning of the elements, if any."""
    if wanted is None or _matches(found, wanted):
        return found
    # With a choice, the ones go in front: five token ids are one sentence, not five.
    sizes = [size for size in found if size != 1]
    if flattened or len(found) != len(wanted):
        free = [axis for axis, dim in enumerate(wanted) if dim != 1]
        choices = itertools.combinations(reversed(free), len(sizes))
        for axes in itertools.islice(choices, 1000):
            placed = dict(zip(axes, reversed(sizes), strict=True))
            if _matches(shape := tuple(placed.get(i, 1) for i in range(len(wanted))), wanted):
                return shape
    return _unflattened(found, wanted) if flattened else None


def _unflattened(found: tuple[int, ...], wanted: Shape) -> tuple[int, ...] | None:
    """All values in one line, or the last axes along each row and the others down the rows."""
    least = tuple(dim if isinstance(dim, int) else 1 for dim in wanted)
    if sum(size != 1 for size in found) <= 1 and math.prod(found) == math.prod(least):
        return least
    free = [axis for axis, dim in enumerate(wanted) if not isinstance(dim, int)]
    if len(found) != 2 or len(free) > 1:
        return None
    for split in range(free[0] + 1 if free else 1, len(wanted)):
        rows = math.prod(least[:split])
        if rows and math.prod(least[split:]) == found[1]:
            shape = tuple(found[0] // rows if i in free else n for i, n in enumerate(least))
            if math.prod(shape) == math.prod(found):
                return shape
    return None


def _matches(shape: tuple[int, ...], wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(
        size == dim for size, dim in zip(shape, wanted, strict=True) if isinstance(dim, int)
    )


def _shape_advice(found: tuple[int, ...], wanted: Shape | None) -> str:
    if len(found) <= 5 and any(fitted_shape(s, wanted) for s in itertools.permutations(found)):
        return "Give values of that shape, or transpose these if their axes are in another order."
    return "Give values of that shape."


def _cast(values: Array, wanted: TensorType, locate: Locate) -> Array:
    """`values` is flat. An object array holds either strings or Python's own exact numbers."""
    name = elem_name(wanted.elem_type)
    is_text = values.dtype.kind in "SUT" or (
        values.dtype == object and any(isinstance(item, str | bytes) for item in values)
    )
    if is_text != (wanted.elem_type == TensorProto.STRING):
        raise TensorError(f"It holds {'text' if is_text else 'numbers'}, where {name} is needed.")
    if is_text:
        return _strings(values, locate)
    if values.dtype == wanted.dtype:
        return values

    def refuse(wrong: Any, cause: str) -> None:
        if np.any(wrong):
            index = int(np.argmax(wrong))
            raise TensorError(f"{locate(index)} is {values[index]}, {cause}")

    with np.errstate(all="ignore"):
        numbers = _widened(values, wanted)
        if numbers.dtype.kind == "c" and wanted.dtype.kind != "c":
            refuse(numbers.imag != 0, f"but {name} has no imaginary part.")
            numbers = numbers.real
        if limits := integer_limits(wanted.elem_type):
            low, high = limits
            if numbers.dtype.kind in "fO":
                refuse(numbers % 1 != 0, f"but {name} holds whole numbers only. Round it first.")
            refuse((numbers < low) | (numbers >= high + 1), f"but {name} holds {low} to {high}.")
            return numbers.astype(np.uint64 if low == 0 else np.int64).astype(wanted.dtype)
        exact = numbers.astype(np.float64) if numbers.dtype.kind != "c" else numbers
        result = exact.astype(wanted.dtype)
        kept = result.astype(exact.dtype)
        # The narrowest float types saturate, or have no infinity or NaN, so compare both ways.
        lost = (np.isnan(exact) != np.isnan(kept)) | (np.isinf(exact) != np.isinf(kept))
        if wanted.dtype.itemsize == 1:
            info = ml_dtypes.finfo(wanted.dtype)
            lost |= np.isfinite(exact) & (abs(exact) > float(info.max) * (1 + float(info.eps) / 2))
        refuse(lost, f"which is outside the range of {name}.")
        return result


def _widened(values: Array, wanted: TensorType) -> Array:
    """The same numbers, in a type that NumPy can compare and compute with."""
    kind = values.dtype.kind
    if kind in "iucO":
        return values
    if kind == "b":
        return values.astype(np.uint8)
    if values.dtype.type is np.void and not values.dtype.names:
        # This is how np.save writes bfloat16 and the other types that NumPy does not define.
        if wanted.dtype.isbuiltin == 2 and values.dtype.itemsize == wanted.dtype.itemsize:
            return values.view(wanted.dtype).astype(np.float64)
    elif kind == "f" or values.dtype.isbuiltin == 2:
        return values.astype(np.float64)
    raise TensorError(f"Its elements are {values.dtype}, not numbers. Save a plain numeric array.")


def _strings(values: Array, locate: Locate) -> Array:
    strings = np.empty(values.size, object)
    for index, item in enumerate(values):
        try:
            strings[index] = (item if isinstance(item, bytes) else item.encode()).decode()
        except (UnicodeError, AttributeError, SystemError):
            raise TensorError(f"{locate(index)} is not UTF-8 text.") from None
    return strings
