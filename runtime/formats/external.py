"""Weights that live in data files beside the model. They are mapped, not read."""

from __future__ import annotations

import errno
import mmap
import os
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from onnx import TensorProto

from passlens.runtime.errors import ModelError
from passlens.runtime.formats.sniffing import LFS_POINTER
from passlens.runtime.graph.decoding import missing_data_file

_readers: dict[Path, dict[Path, tuple[int, ...]]] = {}
"""For each data file, the model files that named it when they were opened, as they then were."""


def models_reading(data_file: Path) -> list[Path]:
    """Of the model files that this process has opened, those that still need `data_file`."""
    identity, real = _identity(data_file), data_file.resolve()
    return [
        model
        for path, models in list(_readers.items())
        # Two spellings may be one file, where names ignore case.
        if path == real or (path.parent == real.parent and () != identity == _identity(path))
        for model, as_opened in list(models.items())
        if _identity(model) == as_opened
    ]


def _identity(path: Path) -> tuple[int, ...]:
    """Changes when the file is replaced or written to. Empty if there is none."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_mtime_ns


def leads_out(location: str) -> ModelError:
    return ModelError(
        f'"{location}" leads out of the model\'s folder. '
        "Data files must be in that folder, and not links to elsewhere."
    )


def inside(folder: Path, location: str) -> Path:
    """The path of `location` in `folder`; refused if `..`, a root or a symlink leads out."""
    named = folder / location.replace("\\", "/")
    try:
        path = named.resolve()
        stays = path.is_relative_to(folder.resolve()) or _is_cached_blob(folder, named)
    except (OSError, RuntimeError, ValueError) as error:
        raise ModelError(f'"{location}" is not a usable file name: {error}') from error
    if PureWindowsPath(location).anchor or not stays:
        raise leads_out(location)
    return path


def _is_cached_blob(folder: Path, link: Path) -> bool:
    """Hugging Face's cache links CACHE/REPO/snapshots/COMMIT/FILE to CACHE/REPO/blobs/HASH.

    That may in turn link to CACHE/blobs/HA/HASH, which repositories share.
    """
    home = link.parent.resolve()
    if not link.is_symlink() or not home.is_relative_to(folder.resolve()):
        return False
    repo = next((above.parent for above in home.parents if above.name == "snapshots"), None)
    if repo is None or not re.match(r"(model|dataset|space)s--", repo.name):
        return False
    blob, content = Path(os.path.normpath(home / link.readlink())), link.resolve()
    shared = repo.parent / "blobs" / content.name[:2] / content.name
    is_hash = re.fullmatch(r"[0-9a-f]{40,}", content.name)
    return bool(is_hash) and blob.parent == repo / "blobs" and content in (blob, shared)


@dataclass
class DataFiles:
    """The data files of one model, each mapped once.

    Mapping reads nothing, and keeps the model whole if the file is later replaced or deleted.
    """

    model: Path
    locate: Callable[[str], Path | None]
    _opened: dict[str, memoryview | str] = field(default_factory=dict)

    def find(self, proto: TensorProto, nbytes: int) -> memoryview | str:
        """The tensor's bytes, or the reason why they cannot be had."""
        entries = {str(entry.key): str(entry.value) for entry in proto.external_data}
        subject, location = f'The tensor "{proto.name}"', entries.get("location", "")
        offset, length = entries.get("offset") or "0", entries.get("length") or "0"
        for key, number in ("offset", offset), ("length", length):
            if not number.isdecimal() or len(number) > 19:
                raise ModelError(f'{subject} has the {key} "{number}", not a number.')
        if int(length) not in (0, nbytes):  # As in onnxruntime, 0 stands for the whole tensor.
            raise ModelError(
                f'{subject} declares a length of {int(length):,} bytes in "{location}", but its '
                f"type and shape take {nbytes:,}. Export the model again."
            )
        if location not in self._opened:
            self._opened[location] = self._open(location)
        content, end = self._opened[location], int(offset) + nbytes
        if isinstance(content, str):
            return content
        if len(content) < end:
            return (
                f'The weights file "{location}" is cut short, at {len(content):,} bytes. '
                "Download or copy it again."
            )
        return content[int(offset) : end]

    def _open(self, location: str) -> memoryview | str:
        if path := self.locate(location):
            _readers.setdefault(path.resolve(), {})[self.model.resolve()] = _identity(self.model)
        try:
            if path is None or not path.is_file():
                return missing_data_file(location)
            content = _map(path)
        except OSError as error:
            if error.errno == errno.EMFILE and _allow_more_open_files():
                return self._open(location)
            return f'The weights file "{location}" cannot be read: {error.strerror}.'
        if content[: len(LFS_POINTER)] == LFS_POINTER:
            return f'The weights file "{location}" is a Git LFS pointer. Run `git lfs pull`.'
        return content


def _map(path: Path) -> memoryview:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size <= mmap.PAGESIZE or _would_be_left_behind(path):
            return memoryview(file.read())
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _would_be_left_behind(path: Path) -> bool:
    """Windows cannot remove a mapped file, and so not the scratch folder of an upload or a zip."""
    if sys.platform != "win32":
        return False
    temporary = Path(tempfile.gettempdir()).resolve()
    folders = path.resolve().parents
    return any(f.parent == temporary and f.name.startswith("passlens-") for f in folders)


def _allow_more_open_files() -> bool:
    """Each mapping keeps its file open, and some exporters write a file for each tensor."""
    if sys.platform == "win32":
        return False
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (2 * soft, hard))
    except (OSError, ValueError):
        return False
    return True
