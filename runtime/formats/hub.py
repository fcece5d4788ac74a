"""Models on Hugging Face, as hf://OWNER/REPO[@REVISION]/PATH or by their web address."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, TypeAlias
from urllib.parse import unquote

from passlens.runtime.errors import ModelError, missing_extra, one_line
from passlens.runtime.formats.external import leads_out
from passlens.runtime.formats.textfile import read_bytes
from passlens.runtime.formats.tokenizer_file import TokenizerFile, tokenizer_places
from passlens.runtime.wording import show_bytes

OnProgress: TypeAlias = Callable[[float | None, str], None]

_SITE = r"(?i:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co)/"
_KIND = r"(?:(?P<kind>dataset|space)s/)?"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+)"
"""As in the hub's own client, any other slash in a revision is written %2F."""
_SHORT = re.compile(rf"hf://{_KIND}(?P<repo>[^/@]+/[^/@]+)(?:@{_REVISION})?/(?P<path>.+)")
_WEB = re.compile(
    rf"{_SITE}{_KIND}(?P<repo>(?:[^/]+/)??[^/]+)/(?:blob|resolve|raw)/{_REVISION}/"
    r"(?P<path>[^?#]+)(?:[?#].*)?"
)


class _Unreachable(ModelError):
    """The file is not in the cache, and the hub could not be asked for it."""


def is_hub_address(source: str) -> bool:
    """A web address without its https:// might be a folder of that name."""
    return bool(re.match(rf"hf://|{_SITE}", source)) and not os.path.exists(source)  # noqa: PTH110


@dataclass(frozen=True)
class HubFile:
    repo: str
    revision: str | None
    path: PurePosixPath
    kind: str | None = None
    """A repository that is no model's is a "dataset" or a "space"."""
    on_progress: OnProgress | None = None
    """Without it, the hub's own bar shows on the terminal."""

    @classmethod
    def parse(cls, address: str, on_progress: OnProgress | None = None) -> HubFile:
        parts = _SHORT.fullmatch(address.strip()) or _WEB.fullmatch(address.strip())
        path = (
            "" if parts is None else unquote(parts["path"]) if parts.re is _WEB else parts["path"]
        )
        if parts is None or ".." in path.split("/"):
            raise ModelError(
                f'"{address}" names no file of a repository. Give hf://OWNER/REPO/PATH.onnx, '
                "or the address of the file's own page, which has /blob/ in it."
            )
        revision = parts["revision"] and unquote(parts["revision"])
        return cls(parts["repo"], revision, PurePosixPath(path), parts["kind"], on_progress)

    def download(self) -> Path:
        if (path := self._fetch(self.path)) is None:
            at = f' at "{self.revision}"' if self.revision else ""
            raise ModelError(f'{self.repo} has no file "{self.path}"{at}.')
        return path

    def download_beside(self, location: str) -> Path | None:
        """A data file of this model, or None if the repository lacks it."""
        if PureWindowsPath(location).anchor or ".." in PureWindowsPath(location).parts:
            raise leads_out(location)
        return self._fetch(self.path.parent / location)

    def download_tokenizer(self) -> TokenizerFile | None:
        failure = None
        for place in tokenizer_places(self.path):
            try:
                if path := self._fetch(place):
                    return TokenizerFile(f"{self.repo}/{place}", read_bytes(path))
            except _Unreachable as error:  # The cache may still hold the next one.
                failure = error
        if failure:
            raise failure
        return None

    def _fetch(self, path: PurePosixPath) -> Path | None:
        try:
            import huggingface_hub as hub
        except ImportError as error:
            raise missing_extra("A model on Hugging Face", "hub") from error
        bar = _reporting_bar(path.name, self.on_progress) if self.on_progress else None
        try:
            return Path(
                hub.hf_hub_download(
                    self.repo,
                    str(path),
                    repo_type=self.kind,
                    revision=self.revision,
                    tqdm_class=bar,
                )
            )
        except hub.errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # The client's own errors, its HTTP library's, and OSError.
            raise self._explained(error, f"{self.repo}/{path}") from error

    def _explained(self, error: Exception, file: str) -> ModelError:
        from huggingface_hub import constants, errors

        log_in = "log in with `hf auth login` or HF_TOKEN"
        match error:
            case errors.GatedRepoError():  # The client makes it a kind of RepositoryNotFoundError.
                advice = f"Ask for access on its page, and {log_in}."
                if error.response.status_code == 403:
                    advice = "Your account has not been given access. Ask for it on its page."
                return ModelError(f'The repository "{self.repo}" is gated. {advice}')
            case errors.RepositoryNotFoundError():
                return ModelError(
                    f'Hugging Face has no repository "{self.repo}" that you can see. Check the '
                    f"name or, if it is private, {log_in}."
                )
            case errors.RevisionNotFoundError():
                return ModelError(
                    f'{self.repo} has no branch, tag or commit "{self.revision or "main"}". '
                    "A slash in a branch's name is written %2F."
                )
            case errors.LocalEntryNotFoundError() if constants.HF_HUB_OFFLINE:
                return _Unreachable(
                    f"{file} is not in the cache, and offline mode is on. Unset HF_HUB_OFFLINE "
                    "and TRANSFORMERS_OFFLINE to download it."
                )
            case errors.LocalEntryNotFoundError():  # Its own text always blames the connection.
                return _Unreachable(
                    f"{file} is not in the cache, and asking Hugging Face for it failed: "
                    f"{one_line(error.__cause__ or error)}"
                )
        return ModelError(f"Cannot download {file}: {one_line(error)}")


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
