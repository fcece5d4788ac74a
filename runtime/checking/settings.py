"""How a changed model is to be checked."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

from passlens.runtime.checking.verdict import Feeds
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.options import Options
from passlens.runtime.execution.providers import BUILTIN, CPU, resolve_provider


@dataclass(frozen=True, eq=False)
class CheckSettings:
    inputs: Sequence[Feeds] = ()
    """The user's own sets of inputs. What a set lacks is generated."""
    dims: Mapping[str, int] = field(default_factory=dict)
    """Sizes that the user chose for symbolic dimensions."""
    only_given_inputs: bool = False
    seed: int = 0
    provider: str = BUILTIN
    """The first judge. The built-in runtime has onnxruntime's CPU provider beside it."""
    options: Options = None
    """For `provider`."""
    cancel: threading.Event | None = None
    allow_extensions: bool = False
    """Whether a result may gain onnxruntime's additions to the standard domain. That is only
    for the results of onnxruntime's own optimizer."""

    @property
    def judge(self) -> str:
        """What a verdict calls the provider."""
        names = {BUILTIN: "the built-in runtime", CPU: "onnxruntime"}
        return names.get(provider := resolve_provider(self.provider), f"onnxruntime on {provider}")

    def __post_init__(self) -> None:
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise PasslensError(f"The seed must be a whole number of 0 or more, not {self.seed!r}.")
        if not all(isinstance(feeds, Mapping) for feeds in self.inputs):
            raise PasslensError(
                "Give the inputs as a mapping from name to value, or a list of those."
            )
        if self.only_given_inputs and not (self.inputs or self.dims):
            raise PasslensError("To judge on given inputs only, give some inputs or sizes.")
