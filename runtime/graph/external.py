"""Weights that live in data files beside the model. They are mapped, not read."""

from __future__ import annotations

import mmap
import os
import weakref
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from onnx import TensorProto

from passlens.runtime.graph.errors import ModelError

_mappings: weakref.WeakValueDictionary[tuple[int, ...], mmap.mmap] = weakref.WeakValueDictionary()


def inside(folder: Path, location: str) -> Path:
    """The path of `location` in `folder`; refused if `..`, a root or a symlink leads out."""
    try:
        path = (folder / location.replace("\\", "/")).resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise ModelError(f'"{location}" is not a usable file name: {error}') from error
    if PureWindowsPath(location).anchor or not path.is_relative_to(folder.resolve()):
        raise ModelError(
            f'"{location}" leads out of the model\'s folder. '
            "Data files must be in that folder, and not links to elsewhere."
        )
    return path


def locate_external(
    proto: TensorProto, nbytes: int, folder: Path | None
) -> tuple[Callable[[], memoryview | bytes], str]:
    """A function giving the tensor's bytes, and the reason why there are none, if so.

    The file is mapped now, which reads nothing, so that the model stays whole if the file is
    later replaced or deleted.
    """
    entries = {str(entry.key): str(entry.value) for entry in proto.external_data}
    location, offset = entries.get("location", ""), entries.get("offset") or "0"
    missing = f'The weights file "{location}" is missing. Open the model with that file beside it.'
    if not (offset.isascii() and offset.isdigit() and len(offset) < 20):
        raise ModelError(f'The tensor "{proto.name}" has the offset "{offset}", not a number.')
    if folder is None or not os.path.isfile(path := inside(folder, location)):  # noqa: PTH113
        return bytes, missing
    if nbytes == 0:
        return bytes, ""
    start, end = int(offset), int(offset) + nbytes
    try:
        if (size := path.stat().st_size) < end:
            return bytes, f'The weights file "{location}" is cut short: {size:,} of {end:,} bytes.'
        mapping = _map(path)
    except OSError as error:
        return bytes, f'The weights file "{location}" cannot be read: {error.strerror}.'
    return lambda: memoryview(mapping)[start:end], ""


def _map(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
        if (mapping := _mappings.get(identity)) is None:
            mapping = _mappings[identity] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return mapping
