"""Finding the tokenizer.json that belongs to a model."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import TypeAlias, TypeVar

from passlens.runtime.formats.textfile import read_bytes
from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model

TOKENIZER_NAME = "tokenizer.json"
AnyPath = TypeVar("AnyPath", bound=PurePath)


@dataclass(frozen=True)
class TokenizerFile:
    name: str
    content: bytes = field(repr=False)


FindTokenizer: TypeAlias = Callable[[], TokenizerFile | None]


@derived
def tokenizer_finder(model: Model) -> FindTokenizer:
    """Loading a model sets this. It is called only for text, as it may start a download."""
    return lambda: None


def tokenizer_places(model: AnyPath) -> list[AnyPath]:
    """Beside the model, and one folder up, as repositories keep their models in onnx/."""
    return [folder / TOKENIZER_NAME for folder in list(model.parents)[:2]]


def tokenizer_near(model: Path, root: Path | None = None) -> TokenizerFile | None:
    """Nothing outside `root` is looked at, which is the folder of an upload or a zip."""
    for path in tokenizer_places(model):
        if (root is None or path.is_relative_to(root)) and os.path.isfile(path):  # noqa: PTH113
            return TokenizerFile(str(path.relative_to(root) if root else path), read_bytes(path))
    return None
