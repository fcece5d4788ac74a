"""A greedy loop over a decoder, and how fast its tokens come."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np

from passlens.runtime.execution.session import Session
from passlens.runtime.graph.tensor import Array
from passlens.runtime.inputs.decoders import Decoder
from passlens.runtime.inputs.decoding import next_inputs
from passlens.runtime.inputs.tokenizer import Tokenizer


@dataclass(frozen=True, eq=False)
class Generation:
    """What one model generated."""

    tokens: Array
    """The new ones, as [batch, count]."""
    first_token: float
    """The seconds until there was one, which is the time to read the prompt."""
    tokens_per_second: float
    """Of the later ones, in all sequences together."""
    texts: tuple[str, ...] = ()
    """The tokens of each sequence as text, if there is a tokenizer."""

    def spelled(self, tokenizer: Tokenizer | None) -> Generation:
        return replace(self, texts=tuple(map(tokenizer.decode, self.tokens))) if tokenizer else self

    @property
    def shown(self) -> list[str]:
        """Each sequence on one line: its text in quotes, or else its ids."""
        return [*map(repr, self.texts)] or [", ".join(map(str, row)) for row in self.tokens]

    def record(self) -> dict[str, Any]:
        """Ready for JSON."""
        return vars(self) | {"tokens": self.tokens.tolist()}


def generate(
    session: Session,
    decoder: Decoder,
    feeds: Mapping[str, Any],
    count: int,
    *,
    cancel: threading.Event | None = None,
    timeout: float | None = None,
) -> Generation:
    """Take the likeliest token `count` times. No token ends it, so all models do the same work."""
    names = [value.name for value in session.model.graph.outputs]
    tokens, times = [], [time.perf_counter()]
    while True:
        left = timeout and max(timeout - (times[-1] - times[0]), 1e-9)
        results = session.run(None, feeds, cancel=cancel, timeout=left)
        outputs = dict(zip(names, results, strict=True))
        tokens.append(decoder.likeliest(outputs))
        times.append(time.perf_counter())
        if len(tokens) == count:
            break
        feeds = next_inputs(decoder, feeds, outputs, tokens[-1])
    chosen = np.stack(tokens, axis=1)
    return Generation(chosen, times[1] - times[0], chosen[:, 1:].size / (times[-1] - times[1]))


def typical(loops: Sequence[Generation]) -> Generation:
    """The tokens of the last loop, with the median speeds of all."""
    return replace(
        loops[-1],
        first_token=median(loop.first_token for loop in loops),
        tokens_per_second=median(loop.tokens_per_second for loop in loops),
    )
