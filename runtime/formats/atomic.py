"""Writing files so that a failure or an interruption leaves the old one whole."""

from __future__ import annotations

import os
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from passlens.runtime.errors import PasslensError
from passlens.runtime.formats.external import models_reading

_PARTIAL = ".passlens-{}.partial"
_ABANDONED_SECONDS = 3600


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write to, which takes the place of `path` only if the block ends well."""
    check_target(path)
    target = Path(os.path.realpath(path))
    try:
        _remove_abandoned(target.parent)
        with _partial_file(target.parent) as partial:
            with partial.open("wb") as file:
                yield file
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
    except OSError as error:
        raise PasslensError(f'Cannot write "{path}": {error.strerror or error}.') from error


def write_file(path: str | os.PathLike[str], content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def check_target(path: str | os.PathLike[str]) -> None:
    """Refuse a path that cannot be written, or whose loss would break a model."""
    target = Path(os.path.realpath(path))
    try:
        obstacle = _obstacle(target)
    except OSError as error:
        obstacle = error.strerror or str(error)
    if obstacle:
        raise PasslensError(f'Cannot write "{path}": {obstacle}.')


def _obstacle(target: Path) -> str:
    if readers := models_reading(target):
        return f'it holds the weights of "{readers[0]}". Choose another name'
    if not target.exists():
        return "" if target.parent.is_dir() else "its folder does not exist"
    if not target.is_file():
        return "it is a folder or a device, not a file"
    # Renaming over a file needs no permission on it, and root may write to anything.
    if not (target.stat().st_mode & stat.S_IWUSR and os.access(target, os.W_OK)):
        return "it is read-only"
    return ""


@contextmanager
def _partial_file(folder: Path) -> Iterator[Path]:
    """A new file, locked for as long as this process may need it."""
    with ExitStack() as stack:
        while True:
            partial = folder / _PARTIAL.format(secrets.token_hex(6))
            partial.touch(exist_ok=False)
            stack.callback(partial.unlink, missing_ok=True)
            with suppress(OSError):  # Some file systems have no locks, and are then never swept.
                stack.enter_context(_locked(partial, wait=True))
            if partial.exists():  # Else another save swept it away before it was locked.
                break
        yield partial


def _remove_abandoned(folder: Path) -> None:
    """Remove what killed saves left: the system released their locks."""
    for partial in folder.glob(_PARTIAL.format("*")):
        with suppress(OSError), _locked(partial, wait=False):
            partial.unlink()


@contextmanager
def _locked(path: Path, *, wait: bool) -> Iterator[None]:
    if sys.platform == "win32":  # A file must be closed to be renamed there, so age has to do.
        if not wait and time.time() - path.stat().st_mtime < _ABANDONED_SECONDS:
            raise BlockingIOError
        yield
        return
    import fcntl

    with path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
