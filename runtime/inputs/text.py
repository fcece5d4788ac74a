"""Filling a language model's inputs from text, and reading its scores as tokens."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlens.runtime.execution.tensor_summary import top_classes
from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.inputs.decoders import Decoder, find_decoder
from passlens.runtime.inputs.decoding import step_inputs
from passlens.runtime.inputs.delimited import OnNote, ignore_note, name_list
from passlens.runtime.inputs.dimensions import Dims, declared_shape, dim_name, dims_of
from passlens.runtime.inputs.fitting import TensorError, fit, tensor_type
from passlens.runtime.inputs.roles import input_roles
from passlens.runtime.inputs.sizes import size_relations
from passlens.runtime.inputs.tokenizer import Text, Tokenizer
from passlens.runtime.limits import MB, TENSOR_MB
from passlens.runtime.wording import counted

PAIR_MARK = " ||| "
MOST_TYPES = 4
"""A table with no more rows than this holds token types, and no vocabulary."""


@dataclass(frozen=True)
class TextInputs:
    """The inputs that a text fills."""

    ids: Value
    vocabulary: int
    """The rows of the table that the ids index, or 0 if that is not known."""
    masks: list[Value]
    types: list[Value]
    positions: list[Value]
    lengths: list[Value]


@dataclass(frozen=True)
class TopTokens:
    """The likeliest tokens at one place in a text, each with its probability."""

    output: str
    place: str
    tokens: list[tuple[str, float]]

    def __str__(self) -> str:
        return ", ".join(f"{text!r} {probability:.1%}" for text, probability in self.tokens)


@derived
def text_inputs(model: Model) -> TextInputs | None:
    """None if the model takes no token ids."""
    tensors = [
        v
        for v in model.graph.required_inputs
        if isinstance(v.type, TensorType)
        and v.type.elem_type
        and len(declared_shape(v.type)) in (1, 2)
    ]
    if not (whole := [value for value in tensors if tensor_type(value).dtype.kind in "iu"]):
        return None
    roles = input_roles(model)

    def rows(value: Value) -> int:
        role = roles[value.name]
        return role.high if role.tables and isinstance(role.high, int) else 0

    def named(value: Value, *words: str) -> bool:
        return any(word in value.name.lower() for word in words)

    masks = [v for v in tensors if roles[v.name].kind == "mask" or named(v, "mask")]
    positions = [v for v in whole if named(v, "position", "pos_id")]
    others = [v for v in whole if v not in (*masks, *positions)]
    types = [v for v in others if named(v, "type", "segment") or 0 < rows(v) <= MOST_TYPES]
    words = [v for v in others if v not in types and (rows(v) or named(v, "ids", "token"))]
    if not words:
        return None
    # Where one graph holds an encoder and its decoder, the text is the encoder's.
    ids = max(words, key=lambda value: (not named(value, "decoder"), rows(value)))

    def beside(values: list[Value]) -> list[Value]:
        foreign = [side for side in ("encoder", "decoder") if not named(ids, side)]
        return [value for value in values if not named(value, *foreign)]

    lengths = [value for value in whole if roles[value.name].kind == "length"]
    return TextInputs(ids, rows(ids), *map(beside, (masks, types, positions, lengths)))


def text_feeds(
    model: Model,
    texts: Sequence[str],
    tokenizer: Tokenizer,
    dims: Dims | None = None,
    on_note: OnNote = ignore_note,
) -> dict[str, Array]:
    """Ids, masks, type ids and positions, a row for each text, and an empty cache for a decoder."""
    if (inputs := text_inputs(model)) is None:
        raise TensorError("The model takes no token ids, so text cannot be given to it.")
    *batch, length = (
        dim if isinstance(dim, int) else (dims or {}).get(dim_name(dim, axis))
        for axis, dim in enumerate(declared_shape(inputs.ids.type))
    )
    if not texts:
        raise TensorError("There is no text.")
    if (wanted := (batch[0] or len(texts)) if batch else 1) != len(texts):
        takes = counted(wanted, "text")
        raise TensorError(f'"{inputs.ids.name}" takes {takes}, but was given {len(texts)}.')
    parts = [_pair(text) if inputs.types else text for text in texts]
    whole = [tokenizer.encode(part) for part in parts]
    encoded = [tokenizer.encode(part, length) for part in parts] if length else whole
    counts = np.array([len(ids) for ids, _ in encoded])
    length = length or int(counts.max())
    _check_tokens([ids for ids, _ in encoded], length, inputs, tokenizer)

    TENSOR_MB.check(8 * len(texts) * length / MB, "The padded text")
    real = np.arange(length) < counts[:, None]
    decoder = find_decoder(model)
    decoder = decoder if decoder and decoder.tokens == inputs.ids else None
    # A decoder goes on from its last column. With neither of these, it counts from its first.
    if is_left := bool(decoder and (decoder.caches or (inputs.positions and inputs.masks))):
        real = real[:, ::-1]
        if not real.all() and (not inputs.masks or input_roles(model)[inputs.masks[0].name].low):
            raise TensorError(
                "This decoder cannot mask padding before a text. Give texts of "
                f"{counted(length, 'token')} each, or one at a time with no length set."
            )
    pad_id = tokenizer.pad_id if tokenizer.pad_id < (inputs.vocabulary or np.inf) else 0
    ids, types = np.full(real.shape, pad_id), np.zeros(real.shape, np.int64)
    ids[real], types[real] = (np.concatenate(column) for column in zip(*encoded, strict=True))
    positions = np.maximum(real.cumsum(1) - 1, 0) if is_left else np.indices(real.shape)[1]

    feeds = {inputs.ids.name: fit(ids, inputs.ids)}
    feeds |= {value.name: fit(real, value) for value in inputs.masks}
    feeds |= {value.name: fit(types, value) for value in inputs.types}
    feeds |= {value.name: fit(counts, value) for value in inputs.lengths}
    for value in inputs.positions:
        is_shared = len(declared_shape(value.type)) == 1
        feeds[value.name] = fit(np.arange(length) if is_shared else positions, value)
    _check_length(model, feeds, length)

    note = f"{counted(len(texts), 'text')} became {counted(int(counts.sum()), 'token')}"
    note += f' through "{tokenizer.name}", for {name_list(list(feeds))}.'
    if lost := sum(len(ids) for ids, _ in whole) - int(counts.sum()):
        note += f" Cut to {length}, which left out {counted(lost, 'token')}."
    if not real.all():
        note += f" Padded to {length} on the {'left' if is_left else 'right'}"
        note += (
            "." if inputs.masks or inputs.lengths else ", which the model has no mask to ignore."
        )
    if decoder and decoder.caches:
        feeds |= _empty_cache(model, decoder, feeds)
        note += " The cache starts empty."
    on_note(note)
    return feeds


def scores_tokens(model: Model, tokenizer: Tokenizer, value: Any) -> bool:
    """Whether `value` has a score for each token, along its last axis."""
    if not isinstance(value, np.ndarray) or not value.size or value.dtype.kind in "biuO":
        return False
    widths = (tokenizer.size, inputs.vocabulary if (inputs := text_inputs(model)) else 0)
    return value.ndim in (2, 3) and value.shape[-1] in widths


def top_tokens(
    model: Model, tokenizer: Tokenizer, feeds: Mapping[str, Any], outputs: Mapping[str, Any]
) -> list[TopTokens]:
    """The likeliest tokens in place of each mask token, or else after each text's last token."""
    if (inputs := text_inputs(model)) is None:
        return []
    ids = np.atleast_2d(feeds[inputs.ids.name])
    mask = np.atleast_2d(feeds[inputs.masks[0].name]) if inputs.masks else ids != tokenizer.pad_id
    found = []
    for name, logits in outputs.items():
        if not scores_tokens(model, tokenizer, logits):
            continue
        rows = (
            logits.reshape(len(ids), -1, logits.shape[-1]) if len(ids) in (1, len(logits)) else ()
        )
        for row, scores in enumerate(rows):
            last = np.flatnonzero(mask[row, -ids.shape[1] :])[-1:]
            hidden = np.flatnonzero(ids[row] == tokenizer.mask_id)
            for at in map(int, hidden if hidden.size else last):
                best = top_classes(scores[min(at, len(scores) - 1)])
                token = tokenizer.spell(int(ids[row, at]))
                place = f"text {row + 1}, {'for' if hidden.size else 'after'} {token!r}"
                tokens = [(tokenizer.spell(top.index), top.probability) for top in best]
                found.append(TopTokens(name, place, tokens))
    return found


def _pair(text: str) -> Text:
    first, mark, second = text.partition(PAIR_MARK)
    return (first, second) if mark else text


def _check_tokens(
    rows: Sequence[Sequence[int]], length: int, inputs: TextInputs, tokenizer: Tokenizer
) -> None:
    for number, ids in enumerate(rows, 1):
        if not ids:
            raise TensorError(f"Text {number} is empty: it has no tokens.")
        if len(ids) > length:
            raise TensorError(f"A length of {length} has no room for the special tokens.")
        if 0 < inputs.vocabulary <= max(ids):
            raise TensorError(
                f'"{tokenizer.name}" gives the id {max(ids):,}, but the model knows only '
                f"{inputs.vocabulary:,} tokens. Use the tokenizer that it was trained with."
            )


def _check_length(model: Model, feeds: Mapping[str, Array], length: int) -> None:
    relations, roles = size_relations(model), input_roles(model)
    sizes = relations.complete(dict.fromkeys(relations.caches, 0) | dims_of(model, feeds))
    ends = ((values.max(), roles[name]) for name, values in feeds.items())
    is_past_table = any(r.tables and isinstance(r.high, int) and top >= r.high for top, r in ends)
    if is_past_table or not relations.allow(sizes):
        raise TensorError(
            f"The model cannot take this text of {counted(length, 'token')}: it has too few "
            "positions or token types, or needs another length. Shorten it, or set the length."
        )


def _empty_cache(model: Model, decoder: Decoder, feeds: Mapping[str, Array]) -> dict[str, Array]:
    """With the inputs that count the tokens, and the flag that says whether there is a past."""
    first = step_inputs(model, decoder, feeds[decoder.tokens.name].shape[1], 0, feeds, {})
    wanted = (*(cache.past for cache in decoder.caches), *decoder.counters, decoder.switch)
    return {value.name: first[value.name] for value in wanted if value}
