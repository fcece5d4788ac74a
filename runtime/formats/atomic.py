"""Writing files so that a failure or an interruption leaves the old one whole."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from passlens.runtime.errors import PasslensError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write to, which takes the place of `path` only if the block ends well."""
    target = Path(os.path.realpath(path))
    partial = target.parent / f".passlens-{secrets.token_hex(6)}.partial"
    try:
        if target.exists() and not target.is_file():
            raise PasslensError(f'Cannot write "{path}": it is a folder or a device, not a file.')
        with partial.open("xb") as file:
            yield file
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except FileNotFoundError as error:
        raise PasslensError(f'Cannot write "{path}": its folder does not exist.') from error
    except OSError as error:
        raise PasslensError(f'Cannot write "{path}": {error.strerror or error}.') from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_file(path: str | os.PathLike[str], content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
