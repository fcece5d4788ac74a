"""Text to token ids and back, through a tokenizer.json."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from passlens.runtime.errors import PasslensError, missing_extra, one_line
from passlens.runtime.formats.textfile import decode_text, read_bytes
from passlens.runtime.formats.tokenizer_file import TOKENIZER_NAME, TokenizerFile, tokenizer_finder
from passlens.runtime.graph.model import Model

Text: TypeAlias = str | tuple[str, str]
"""One text, or a pair that the tokenizer joins, such as a question and its passage."""


class Tokenizer:
    def __init__(self, file: TokenizerFile) -> None:
        try:
            import tokenizers
        except ImportError as error:
            raise missing_extra("Text", "text") from error
        self.name = file.name
        with self._failing("is not a usable tokenizer.json"):
            settings = tokenizers.Tokenizer.from_str(decode_text(file.content))
            self._compiled = settings.compile()
        self.size = self._compiled.get_vocab_size()
        padding = settings.padding
        self.pad_id = padding.pad_id if padding else self._first_id("[PAD]", "<pad>") or 0
        self.mask_id = self._first_id("[MASK]", "<mask>")

    def encode(self, text: Text, most: int | None = None) -> tuple[list[int], list[int]]:
        """The ids and their type ids. Cutting to `most` keeps the closing special tokens."""
        from tokenizers import Truncation

        with self._failing("cannot encode the text"):
            # The file's own padding and truncation are for training, not for this model's shapes.
            cut = None if most is None else Truncation(max_length=most)
            encoding = self._compiled.encode(text, padding=None, truncation=cut)
        return encoding.ids, encoding.type_ids

    def decode(self, ids: Sequence[int]) -> str:
        with self._failing("cannot decode the tokens"):
            return self._compiled.decode(list(map(int, ids)), skip_special_tokens=False)

    def spell(self, id: int) -> str:
        """One token as text or, if it is only part of a character, as the vocabulary has it."""
        if id < 0 or (entry := self._compiled.id_to_token(id)) is None:
            return f"<{id}>"  # Models round their tables up.
        text = self.decode([id])
        return entry if not text or "\ufffd" in text else text

    def _first_id(self, *tokens: str) -> int | None:
        return next((id for id in map(self._compiled.token_to_id, tokens) if id is not None), None)

    @contextmanager
    def _failing(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The library raises plain Exceptions, among others.
            raise PasslensError(f'"{self.name}" {what}: {one_line(error)}') from error


def find_tokenizer(model: Model, path: str | os.PathLike[str] | None = None) -> Tokenizer:
    """The one at `path`, a file or its folder, or else the one that came with `model`."""
    if path is not None:
        name = os.path.join(path, TOKENIZER_NAME) if os.path.isdir(path) else os.fspath(path)  # noqa: PTH112, PTH118
        return Tokenizer(TokenizerFile(name, read_bytes(name)))
    if file := tokenizer_finder(model)():
        return Tokenizer(file)
    raise PasslensError(
        f"Text needs the model's {TOKENIZER_NAME}, and there is none beside the model or one "
        "folder up. Give one: with --tokenizer, as tokenizer=, or in the app as an upload."
    )
