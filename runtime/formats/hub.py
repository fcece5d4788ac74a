"""Models on Hugging Face, as hf://OWNER/REPO/PATH or hf://OWNER/REPO@REVISION/PATH."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, TypeAlias

from passlens.runtime.errors import ModelError, one_line
from passlens.runtime.formats.external import leads_out
from passlens.runtime.wording import show_bytes

HUB_PREFIX = "hf://"
OnProgress: TypeAlias = Callable[[float | None, str], None]


@dataclass(frozen=True)
class HubFile:
    repo: str
    revision: str | None
    path: PurePosixPath
    on_progress: OnProgress | None = None
    """Without it, the hub's own bar shows on the terminal."""

    @classmethod
    def parse(cls, address: str, on_progress: OnProgress | None = None) -> HubFile:
        parts = re.fullmatch(rf"{HUB_PREFIX}([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)", address)
        if parts is None or ".." in parts[3].split("/"):
            raise ModelError(f'"{address}" is not of the form hf://OWNER/REPO/PATH.onnx.')
        return cls(parts[1], parts[2], PurePosixPath(parts[3]), on_progress)

    def download(self) -> Path:
        if (path := self._fetch(self.path)) is None:
            raise ModelError(f'{self.repo} has no file "{self.path}".')
        return path

    def download_beside(self, location: str) -> Path | None:
        """A data file of this model, or None if the repository lacks it."""
        if PureWindowsPath(location).anchor or ".." in PureWindowsPath(location).parts:
            raise leads_out(location)
        return self._fetch(self.path.parent / location)

    def _fetch(self, path: PurePosixPath) -> Path | None:
        try:
            import huggingface_hub as hub
            from huggingface_hub import errors
        except ImportError as error:
            raise ModelError(
                "hf:// addresses need the hub extra. Install passlens[hub]."
            ) from error
        bar = _reporting_bar(path.name, self.on_progress) if self.on_progress else None
        try:
            return Path(
                hub.hf_hub_download(self.repo, str(path), revision=self.revision, tqdm_class=bar)
            )
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.RepositoryNotFoundError as error:
            raise ModelError(
                f'Hugging Face has no public repository "{self.repo}". Check the name, or log in.'
            ) from error
        except Exception as error:  # The client's own errors, its HTTP library's, and OSError.
            raise ModelError(f"Cannot download {self.repo}/{path}: {one_line(error)}") from error


def _reporting_bar(name: str, on_progress: OnProgress) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(
            self, *args: Any, total: int | None = None, initial: int = 0, **_: Any
        ) -> None:
            super().__init__(total=total, initial=initial, file=io.StringIO())

        def display(self, *args: Any, **kwargs: Any) -> None:
            fraction = self.n / self.total if self.total else None
            on_progress(fraction, f"{name}, {show_bytes(self.n)}")

    return Bar
