"""Reading users' files, and turning their bytes into text."""

from __future__ import annotations

import json
import logging
import os
import stat
from pathlib import Path

from passlens.runtime.errors import PasslensError
from passlens.runtime.limits import FILE_MB, MB

# Else it warns on stderr, wrongly, that it replaced characters of an empty file.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def check_file(path: str | os.PathLike[str]) -> int:
    """The size of `path`, which must be an ordinary file: a pipe or a device might never end."""
    try:
        status = Path(path).stat()
    except FileNotFoundError:
        raise PasslensError(f'There is no file "{path}".') from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise PasslensError(f'Cannot read "{path}": {reason}.') from error
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
        raise PasslensError(f'"{path}" is {kind}, not a file.')
    return status.st_size


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    FILE_MB.check(check_file(path) / MB, f'"{path}"')
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise PasslensError(f'Cannot read "{path}": {error.strerror}.') from error


def decode_text(data: bytes) -> str:
    """UTF-8, -16 or -32, with or without a byte order mark, or else Windows-1252. Any line ends."""
    from bs4 import UnicodeDammit  # Slow to import, and binary models do without.

    # The first that fits is taken: detectors that score their guesses misread short files.
    encodings = [json.detect_encoding(data), "windows-1252", "latin-1"]
    text = UnicodeDammit(data, user_encodings=encodings).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n")
