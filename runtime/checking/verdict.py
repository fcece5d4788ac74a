"""The answer to whether two models compute the same thing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, TypeAlias

from passlens.runtime.checking.comparer import Difference

Status: TypeAlias = Literal["equal", "different", "not checked"]
Feeds: TypeAlias = Mapping[str, Any]


class Cause(Enum):
    """Why a verdict is what it is. The cause decides the status."""

    OUTPUTS_AGREE = "outputs agree"
    OUTPUTS_DIFFER = "outputs differ"
    INTERFACE_DIFFERS = "interface differs"
    RESULT_FAILS = "result fails"
    SKIPPED = "skipped"
    CANNOT_RUN = "cannot run"
    NO_INPUTS = "no inputs"
    UNINFORMATIVE = "uninformative"
    AMPLIFIES_ROUNDING = "amplifies rounding"


@dataclass(frozen=True)
class Verdict:
    """A verdict with its evidence. It is true only if the models were shown to be equal."""

    cause: Cause
    reason: str
    trials: int = 0
    """On how many sets of inputs both models ran."""
    max_error: float = 0.0
    inputs: Feeds | None = field(default=None, repr=False, compare=False)
    """The inputs on which the models differ."""
    outputs: Mapping[str, Difference] = field(default_factory=dict, repr=False, compare=False)
    """How each output compared on the last set of inputs."""
    steps: Mapping[int, Verdict] = field(default_factory=dict, repr=False, compare=False)
    """For a trace: the verdicts on single steps, by their index."""
    guilty_step: int | None = None
    guilty_rewrite: int | None = None
    """An index into the guilty step's rewrites."""

    @property
    def status(self) -> Status:
        if self.cause in (Cause.OUTPUTS_DIFFER, Cause.INTERFACE_DIFFERS, Cause.RESULT_FAILS):
            return "different"
        return "equal" if self.cause is Cause.OUTPUTS_AGREE else "not checked"

    def __bool__(self) -> bool:
        return self.status == "equal"

    def __str__(self) -> str:
        return f"{self.status.capitalize()}: {self.reason}"
