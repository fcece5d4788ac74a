"""Operators on text. A string tensor is an array of `str` objects."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import re2

from passlens.runtime.errors import one_line
from passlens.runtime.kernels.allocation import check_allocation, check_broadcast
from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.interruption import checkpoint
from passlens.runtime.kernels.registry import Array, kernel
from passlens.runtime.limits import MB, TENSOR_MB


@kernel("StringConcat", since=20, fresh=True)
def string_concat(a: Array, b: Array) -> Array:
    check_broadcast(a, b)
    letters = sum(len(text) for side in np.broadcast_arrays(a, b) for text in side.flat)
    TENSOR_MB.check(letters / MB, "The joined text")  # A Loop can double it on each turn.
    return np.asarray(np.add(a, b, dtype=object), object)


@kernel("StringSplit", since=20, fresh=True)
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    pieces: list[list[str]] = [
        text.split(delimiter or None, maxsplit) if text else [] for text in x.flat
    ]
    counts = [len(row) for row in pieces]
    width = max(counts, default=0)
    check_allocation((x.size, width), object)
    padded = np.array([row + [""] * (width - len(row)) for row in pieces], object)
    return padded.reshape(*x.shape, width), np.array(counts, np.int64).reshape(x.shape)


@kernel("RegexFullMatch", since=20, fresh=True)
def regex_full_match(x: Array, *, pattern: str = "") -> Array:
    """RE2 is the standard's dialect, and takes linear time whatever the pattern."""
    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"the pattern is not valid: {one_line(error)}") from None
    matches = [compiled.fullmatch(text) is not None for text in x.flat]
    return np.array(matches, bool).reshape(x.shape)


@kernel("StringNormalizer", since=10, fresh=True)
def string_normalizer(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Array:
    changes: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
    check_choice("case_change_action", case_change_action, changes)
    if re.split("[-_.]", locale)[0] in ("tr", "az", "lt"):  # All others follow Unicode's default.
        raise ValueError(f'the case rules of the locale "{locale}" are not supported')
    if x.ndim != 1 and x.shape[:-1] != (1,):
        raise ValueError("the input must have the shape [n] or [1, n]")
    key = changes["NONE" if is_case_sensitive else "LOWER"]
    stop = {key(word) for word in stopwords}
    kept = [changes[case_change_action](word) for word in x.flat if key(word) not in stop]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)


@kernel("TfIdfVectorizer", since=9, fresh=True)
def tf_idf(
    x: Array,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Array:
    check_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    pool: Sequence[Any] = pool_strings or pool_int64s
    ends = [*ngram_counts[1:], len(pool)]
    grams = [
        tuple(pool[at : at + length])
        for length, (start, end) in enumerate(zip(ngram_counts, ends, strict=True), 1)
        for at in range(start, end, length)
    ]
    worth = weights if weights and mode != "TF" else [1.0] * len(grams)
    if not len(grams) == len(ngram_indexes) == len(worth):
        raise ValueError(f"its {len(grams)} n-grams each need one index, and one weight if any do")
    columns = dict(zip(grams, zip(ngram_indexes, worth, strict=True), strict=True))
    rows = np.atleast_2d(x).tolist()
    check_allocation(shape := (len(rows), max(ngram_indexes) + 1), np.float32)
    counts = np.zeros(shape, np.float32)
    for row, found in zip(rows, counts, strict=True):
        for length in range(min_gram_length, min(max_gram_length, len(row)) + 1):
            for stride in range(1, min(max_skip_count + 1, len(row)) + 1 if length > 1 else 2):
                checkpoint()
                for gram in zip(*(row[at * stride :] for at in range(length)), strict=False):
                    if gram in columns:
                        column, weight = columns[gram]
                        found[column] = weight + (0 if mode == "IDF" else found[column])
    return counts if x.ndim == 2 else counts[0]
