"""What a baseline keeps of a quantization's accuracy, and where a check finds its samples.

Scales and integer weights follow from sums over samples, and from searches among close candidates.
They differ from one processor to the next, so a baseline holds the accuracy that they give instead.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from passlens.runtime.passes.precision.records import Quantization
from passlens.runtime.wording import counted

SQNR_TOLERANCE = 0.5
"""In decibels: about 6% of the error."""

_NUMBER = r"(-?inf|nan|-?[0-9]{1,9}\.[0-9]{1,9})"
_LINE = re.compile(rf"sqnr={_NUMBER} cosine={_NUMBER}(?: top1={_NUMBER})? samples=([0-9]{{1,9}})")


@dataclass(frozen=True)
class LossyFigures:
    sqnr: float
    cosine: float
    top1: float | None
    samples: int
    """How many scored the result. 0 if the inputs were generated."""

    @classmethod
    def of(cls, record: Quantization) -> LossyFigures:
        """Rounded as in a file."""
        found = record.accuracy
        samples = 0 if record.generated else found.samples
        return cls.parse(str(cls(found.sqnr, found.cosine, found.top1, samples)))

    @classmethod
    def parse(cls, text: str) -> LossyFigures:
        if not (match := _LINE.fullmatch(text)):
            raise ValueError(text)
        top1 = float(match[3]) if match[3] else None
        return cls(float(match[1]), float(match[2]), top1, int(match[4]))

    def __str__(self) -> str:
        top1 = "" if self.top1 is None else f" top1={self.top1:.4f}"
        return f"sqnr={self.sqnr:.2f} cosine={self.cosine:.6f}{top1} samples={self.samples}"

    def change_from(self, expected: LossyFigures) -> str:
        """A sentence, or nothing if these are as expected."""
        if self.samples != expected.samples:
            return f"It is scored on {self._basis}, and its baseline on {expected._basis}."
        if self.sqnr == expected.sqnr or abs(self.sqnr - expected.sqnr) <= SQNR_TOLERANCE:
            return ""
        way = "fell" if self.sqnr < expected.sqnr else "rose"
        return f"The SQNR {way} from {expected.sqnr:.1f} dB to {self.sqnr:.1f} dB."

    @property
    def _basis(self) -> str:
        return counted(self.samples, "sample") if self.samples else "generated inputs"


def samples_beside(model: object) -> Path | None:
    """For `a.onnx`, the folder `a.samples` or the file `a.samples.zip`."""
    if not isinstance(model, str | os.PathLike):
        return None
    places = (Path(model).with_suffix(suffix) for suffix in (".samples", ".samples.zip"))
    return next(filter(os.path.exists, places), None)
