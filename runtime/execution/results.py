"""The results of a run as plain named arrays, to print or to save."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.runtime.formats.atomic import replacing
from passlens.runtime.graph.tensor import Array, Tensor

LISTED_VALUES = 1000


def named_arrays(values: Mapping[str, Any]) -> dict[str, Array]:
    """A sequence or a map gives `name[key]` for each member; an empty optional gives nothing."""
    arrays: dict[str, Array] = {}
    for name, value in values.items():
        if isinstance(value, list | dict):
            members = enumerate(value) if isinstance(value, list) else value.items()
            arrays |= named_arrays({f"{name}[{key}]": member for key, member in members})
        elif value is not None:
            arrays[name] = np.asarray(value)
    return arrays


def describe_arrays(arrays: Mapping[str, Array]) -> dict[str, dict[str, Any]]:
    """Each array's type and range, and its first values in row-major order."""
    described = {}
    for name, array in arrays.items():
        plain = _in_numpy_types(array)
        ordered = plain.size > 0 and plain.dtype.kind in "iuf"
        described[name] = {
            "type": str(Tensor.of(array).type),
            "shape": list(array.shape),
            "size": array.size,
            "min": plain.min().item() if ordered else None,
            "max": plain.max().item() if ordered else None,
            "values": plain.flat[:LISTED_VALUES].tolist(),
        }
    return described


def save_arrays(arrays: Mapping[str, Array], path: str | os.PathLike[str]) -> None:
    """Write an .npz file. `np.savez` would take the names "file" and "allow_pickle" for its own."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _in_numpy_types(array), allow_pickle=False)


def _in_numpy_types(array: Array) -> Array:
    """Without pickling, NumPy stores neither objects nor the narrow types, which float32 holds."""
    if array.dtype == object:
        return array.astype(str)
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array
