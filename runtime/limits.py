"""Limits on what passlens takes on. An environment variable adjusts each."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass

from passlens.runtime.errors import LimitError, PasslensError

MB = 2**20


@dataclass(frozen=True)
class Limit:
    variable: str
    default: float
    unit: str

    @property
    def value(self) -> float:
        text = os.environ.get(self.variable)
        try:
            value = self.default if text is None else float(text)
        except ValueError:
            value = math.nan
        if not value > 0:
            raise PasslensError(f'{self.variable} is "{text}". Set it to a positive number.')
        return value

    def exceeded(self, what: str) -> LimitError:
        return LimitError(
            f"{what}, over the limit of {self.value:,g} {self.unit}. "
            f"Set {self.variable} to raise it."
        )

    def check(self, amount: float, subject: str) -> None:
        """Refuse an `amount`, in this limit's unit, that is too large for `subject`."""
        if amount > self.value:
            raise self.exceeded(f"{subject} takes {math.ceil(amount):,} {self.unit}")


FILE_MB = Limit("PASSLENS_MAX_FILE_MB", 2048, "MB")
UNZIPPED_MB = Limit("PASSLENS_MAX_UNZIPPED_MB", 16384, "MB")
ZIP_FILES = Limit("PASSLENS_MAX_ZIP_FILES", 20000, "files")
NESTING = Limit("PASSLENS_MAX_NESTING", 24, "levels")
TENSOR_MB = Limit("PASSLENS_MAX_TENSOR_MB", 8192, "MB")
RUN_SECONDS = Limit("PASSLENS_MAX_RUN_SECONDS", 600, "seconds")
SAVED_MB = Limit("PASSLENS_MAX_SAVED_MB", 4096, "MB")
VISITOR_SECONDS = Limit("PASSLENS_VISITOR_SECONDS", 300, "seconds")
"""How long the app keeps a visitor's work after their last page has closed."""
