"""The answer to whether two models compute the same thing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from passlens.runtime.checking.comparer import Difference
from passlens.runtime.wording import listed

if TYPE_CHECKING:
    from passlens.runtime.checking.accuracy import Accuracy
    from passlens.runtime.checking.coverage import Coverage

Status: TypeAlias = Literal["equal", "different", "not checked", "valid", "lossy"]
"""Only a check that compares no outputs says "valid", and only a quantization "lossy"."""
Feeds: TypeAlias = Mapping[str, Any]


class Cause(Enum):
    """Why a verdict is what it is. The cause decides the status."""

    OUTPUTS_AGREE = "outputs agree"
    OUTPUTS_DIFFER = "outputs differ"
    INTERFACE_DIFFERS = "interface differs"
    RESULT_FAILS = "result fails"
    INVALID = "invalid"
    OPTIMIZER_FAILS = "optimizer fails"
    RUNS = "runs"
    SKIPPED = "skipped"
    CANNOT_RUN = "cannot run"
    NO_INPUTS = "no inputs"
    UNINFORMATIVE = "uninformative"
    AMPLIFIES_ROUNDING = "amplifies rounding"
    JUDGES_DISAGREE = "judges disagree"
    LOSSY = "lossy"
    OVER_BUDGET = "over budget"


_STATUSES: dict[Cause, Status] = {
    Cause.OUTPUTS_AGREE: "equal",
    Cause.OUTPUTS_DIFFER: "different",
    Cause.INTERFACE_DIFFERS: "different",
    Cause.RESULT_FAILS: "different",
    Cause.INVALID: "different",
    Cause.OPTIMIZER_FAILS: "different",
    Cause.RUNS: "valid",
    Cause.LOSSY: "lossy",
    Cause.OVER_BUDGET: "lossy",
}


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
    judges: tuple[str, ...] = ()
    """Who reached it: all that took part, or for a difference the one that found it."""
    notes: tuple[str, ...] = ()
    """Sentences on what the verdict leaves open, such as a judge that could not run the model."""
    coverage: Coverage | None = field(default=None, repr=False, compare=False)
    """What the inputs left unexercised, if the outputs agreed on all of them."""
    accuracy: Accuracy | None = field(default=None, repr=False, compare=False)
    """The figures of a lossy result."""

    @property
    def status(self) -> Status:
        return _STATUSES.get(self.cause, "not checked")

    @property
    def label(self) -> str:
        """The status as it is shown: an optimizer that gave no model has not given another."""
        return "failed" if self.cause is Cause.OPTIMIZER_FAILS else self.status

    @property
    def refuses(self) -> bool:
        """Whether the changed model must not be written or downloaded."""
        return self.status == "different" or self.cause is Cause.OVER_BUDGET

    @property
    def details(self) -> tuple[str, ...]:
        """The sentences to show under the reason."""
        return ((f"Judged by {listed(self.judges)}.",) if self.judges else ()) + self.notes

    def __bool__(self) -> bool:
        return self.status == "equal"

    def __str__(self) -> str:
        return f"{self.label.capitalize()}: {self.reason}"
