"""How close a lossy model's outputs are to the original's, over a stream of samples."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from passlens.runtime.checking.comparer import is_float, magnitudes
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.tensor import Array
from passlens.runtime.inputs.decoders import find_decoder

_CLASS_WORDS = ("logit", "prob", "score", "class", "pred", "softmax")
_CLASS_OPS = ("Softmax", "LogSoftmax", "Gemm")
_FEATURE_WORDS = ("embed", "hidden", "feature", "pool")


@dataclass(frozen=True)
class Accuracy:
    """The figures are those of `output`, the worst one."""

    sqnr: float
    """10 log10 of the power of the expected values over that of the errors, in decibels."""
    cosine: float
    """The mean over the samples."""
    top1: float | None
    """For a classifier or a decoder, the share of its choices that are the original's."""
    output: str
    samples: int
    max_error: float = 0.0
    by_output: dict[str, float] = field(default_factory=dict, repr=False)
    """The SQNR of each."""
    fault: str = ""
    """A sentence, if a value that was finite is no longer."""
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        top1 = "" if self.top1 is None else f", top-1 agreement {self.top1:.1%}"
        where = f' at "{self.output}", the worst output' if len(self.by_output) > 1 else ""
        return f"SQNR {self.sqnr:.1f} dB{where}, cosine similarity {self.cosine:.5f}{top1}"


@dataclass
class _Sums:
    signal: float = 0.0
    noise: float = 0.0
    cosines: float = 0.0
    arrays: int = 0
    max_error: float = 0.0
    choices: int = 0
    agreed: int = 0
    floats: bool = False
    reshaped: bool = False
    non_finite: bool = False

    @property
    def sqnr(self) -> float:
        return -math.inf if self.non_finite else decibels(self.signal, self.noise)

    def add(self, want: Array, got: Array, *, scores: bool) -> None:
        self.floats |= (floats := is_float(want.dtype))
        if want.shape != got.shape:  # Nothing can be paired, so all of it counts as error.
            power = _dot(*[magnitudes(want)] * 2)
            self.signal, self.noise, self.reshaped = self.signal + power, self.noise + power, True
            self.arrays += 1
            return
        if not want.size:
            return
        if not floats or (scores and want.ndim in (1, 2, 3) and want.shape[-1] > 1):
            same = want.argmax(-1) == got.argmax(-1) if floats else want == got
            self.choices += int(np.size(same))
            self.agreed += int(np.count_nonzero(same))
        if floats:
            # Masked places hold infinity or the lowest float, which would drown all else.
            counted = (magnitudes(want) > 0) | (want == 0)
            want, got = (np.where(counted, x, 0).astype(np.float64) for x in (want, got))
        else:  # Labels have no size: each is right or wrong.
            want, got = np.ones(want.shape), np.asarray(want == got, np.float64)
        if not np.isfinite(got).all():
            self.non_finite = True
            return
        errors, power = got - want, _dot(want, want)
        self.signal += power
        self.noise += _dot(errors, errors)
        self.max_error = max(self.max_error, float(np.abs(errors).max()))
        lengths = math.sqrt(power * _dot(got, got))
        self.cosines += _dot(want, got) / lengths if lengths else float(not errors.any())
        self.arrays += 1


class AccuracyMeter:
    """A decoder's cache does not count, and labels count only where there are no floats."""

    def __init__(self, model: Model) -> None:
        decoder = find_decoder(model)
        caches = {cache.present for cache in decoder.caches} if decoder else set()
        self._names = [value.name for value in model.graph.outputs]
        judged = [name for name in self._names if name not in caches] or self._names
        self._sums = {name: _Sums() for name in judged}
        makers = {name: node.op for node in model.graph.nodes for name in node.outputs}
        self._scores = {name for name in judged if _holds_scores(name, makers.get(name, ""))}
        self._samples = 0

    def add(self, expected: Sequence[Any], actual: Sequence[Any]) -> None:
        """All outputs of both models on one sample."""
        self._samples += 1
        for name, want, got in zip(self._names, expected, actual, strict=True):
            if name in self._sums:
                for pair in _arrays(want, got):
                    self._sums[name].add(*pair, scores=name in self._scores)

    def result(self) -> Accuracy:
        judged = {name: sums for name, sums in self._sums.items() if sums.floats} or self._sums
        name, worst = min(judged.items(), key=lambda item: item[1].sqnr)
        choosing = next((sums for sums in self._sums.values() if sums.choices), None)
        return Accuracy(
            worst.sqnr,
            worst.cosines / max(worst.arrays, 1),
            choosing.agreed / choosing.choices if choosing else None,
            name,
            self._samples,
            math.inf if worst.non_finite else worst.max_error,
            {name: sums.sqnr for name, sums in judged.items()},
            f'"{name}" has NaN or infinity where the original has not.' * worst.non_finite,
            tuple(
                f'"{name}" has another shape on some samples, where all of it counts as error.'
                for name, sums in judged.items()
                if sums.reshaped
            ),
        )


def decibels(signal: float, noise: float) -> float:
    """The ratio of two powers."""
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if signal / noise else -math.inf


def _holds_scores(name: str, op: str) -> bool:
    if any(word in name.lower() for word in _FEATURE_WORDS):
        return False
    return op in _CLASS_OPS or any(word in name.lower() for word in _CLASS_WORDS)


def _arrays(want: Any, got: Any) -> Iterator[tuple[Array, Array]]:
    if isinstance(want, dict) and isinstance(got, dict):
        yield np.array([*want.values()]), np.array([got.get(key, 0) for key in want])
    elif isinstance(want, list) and isinstance(got, list):
        for at, member in enumerate(want):
            yield from _arrays(member, got[at] if at < len(got) else np.empty(0))
    elif want is not None:
        yield np.asarray(want), np.asarray(got)


def _dot(a: Array, b: Array) -> float:
    return float(np.einsum("i,i", a.reshape(-1), b.reshape(-1), dtype=np.float64))
