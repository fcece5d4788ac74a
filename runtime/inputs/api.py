"""Real inputs for the library's users: from a file, or from text."""

from __future__ import annotations

import os
from collections.abc import Sequence

from passlens.runtime.errors import PasslensError
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.graph.tensor import Array
from passlens.runtime.inputs.delimited import OnNote, ignore_note
from passlens.runtime.inputs.dimensions import Dims
from passlens.runtime.inputs.files import TensorSource, read_feeds
from passlens.runtime.inputs.text import text_feeds
from passlens.runtime.inputs.tokenizer import Tokenizer, find_tokenizer


def load_tokenizer(model: Source, path: str | os.PathLike[str] | None = None) -> Tokenizer:
    """The tokenizer.json at `path`, or the one beside the model or in its hub repository."""
    return find_tokenizer(load(model), path)


def read_inputs(
    model: Source,
    file: TensorSource | None = None,
    *,
    text: str | Sequence[str] | None = None,
    tokenizer: Tokenizer | str | os.PathLike[str] | None = None,
    sample_rate: int | None = None,
    dims: Dims | None = None,
    on_note: OnNote | None = None,
) -> dict[str, Array]:
    """Values for the model's inputs, by name, from a file, from one text or several, or both.

    `on_note` is told what was used and what was done to it.
    """
    loaded, on_note = load(model), on_note or ignore_note
    if file is None and text is None:
        raise PasslensError("Give a file or a text to read the inputs from.")
    feeds: dict[str, Array] = {}
    if text is not None:
        texts = [text] if isinstance(text, str) else text
        if not isinstance(tokenizer, Tokenizer):
            tokenizer = find_tokenizer(loaded, tokenizer)
        feeds |= text_feeds(loaded, texts, tokenizer, dims, on_note)
    if file is not None:
        feeds |= read_feeds(file, loaded, dims=dims, sample_rate=sample_rate, on_note=on_note)
    return feeds
