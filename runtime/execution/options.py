"""Options for a provider: a mapping, or a string such as `device_id=1;trt_fp16_enable=1`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from passlens.runtime.errors import PasslensError

Options: TypeAlias = Mapping[str, object] | str | None

_FORM = 'Write options as key=value;key=value, such as "device_id=1;trt_fp16_enable=1".'
_ABOUT_FILES = re.compile(
    r"path|file|dir|folder|cache|dump|lib|table|profiling|log|config|context|trace"
    # These take the address of a stream, a function or a buffer.
    r"|external|user_compute_stream|pointer|bytestream",
    re.IGNORECASE,
)
_SAFE_ENTRY = re.compile(
    r"optimization\.(enable|disable)_\w+|session\.(disable_\w+|force_spinning_stop)"
)
"""Others of onnxruntime's dotted keys write files, or change the whole process."""
_PLAIN_VALUE = re.compile(r"[A-Za-z0-9_]*")
_LARGEST = 4096
"""Of a count of threads, or the number of a device."""


class OptionWarning(UserWarning):
    """An option may have no effect."""


class ProviderOptions(Mapping[str, str]):
    """Immutable. `str()` gives the text form back."""

    def __init__(self, options: Options = None) -> None:
        self._pairs: dict[str, str] = {}
        for key, value in _pairs(options):
            if key in self._pairs:
                raise PasslensError(f'The option "{key}" is given twice. {_FORM}')
            self._pairs[key] = value

    def updated(self, changes: Options) -> ProviderOptions:
        return ProviderOptions({**self, **ProviderOptions(changes)})

    @property
    def device_id(self) -> int:
        return self.integer("device_id") or 0

    def integer(self, key: str) -> int | None:
        """The option as a whole number, or None if it is not given."""
        if key not in self:
            return None
        if not re.fullmatch(r"[0-9]{1,9}", self[key]) or int(self[key]) > _LARGEST:
            raise PasslensError(
                f'The option {key} takes a whole number from 0 to {_LARGEST}, not "{self[key]}".'
            )
        return int(self[key])

    def refuse_files(self) -> None:
        """Raise if an option might make a provider read or write a file: for a shared server.

        Providers add options freely, so only words and numbers pass, and only under keys that
        suggest no file.
        """
        for key, value in self.items():
            if _ABOUT_FILES.search(key) or not _PLAIN_VALUE.fullmatch(value):
                raise PasslensError(
                    f'The option "{key}" may name a file, which a shared server does not allow.'
                )
            if "." in key and not _SAFE_ENTRY.fullmatch(key):
                raise PasslensError(f'A shared server does not allow the option "{key}".')

    def __getitem__(self, key: str) -> str:
        return self._pairs[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)

    def __str__(self) -> str:
        return ";".join(f"{key}={value}" for key, value in self.items())

    def __repr__(self) -> str:
        return f"ProviderOptions({str(self)!r})"


def _pairs(options: Options) -> Iterator[tuple[str, str]]:
    if isinstance(options, str):
        for piece in filter(None, map(str.strip, options.split(";"))):
            key, _, value = map(str.strip, piece.partition("="))
            if not key or not value or "=" in value:
                raise PasslensError(f'"{piece}" is not an option. {_FORM}')
            yield key, value
    elif isinstance(options, Mapping):
        for name, given in options.items():
            key, value = str(name).strip(), str(int(given) if isinstance(given, bool) else given)
            if not key or not value.strip() or given is None or re.search("[;=]", key + value):
                raise PasslensError(f'"{key}={value}" is not an option. {_FORM}')
            yield key, value.strip()
    elif options is not None:
        raise PasslensError(f"Options are a mapping or a string, not {options!r}. {_FORM}")
