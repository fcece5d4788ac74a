"""Running models on samples, one sample at a time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

from passlens.runtime.checking.seeding import with_seeds
from passlens.runtime.checking.sessions import open_model
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.trials import Evaluate
from passlens.runtime.errors import LimitError, PasslensError
from passlens.runtime.execution.builtin.kernel_choice import REFERENCE
from passlens.runtime.execution.onnxruntime_options import as_deployed
from passlens.runtime.execution.providers import BUILTIN
from passlens.runtime.execution.session import Session
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.inputs.samples import Sample
from passlens.runtime.kernels.interruption import Cancelled, Interrupted

T = TypeVar("T")
OnProgress: TypeAlias = Callable[[float | None, str], None]

_NO_SPINNING = {"session.intra_op.allow_spinning": 0}
"""NumPy works between the runs, and needs the cores."""


@dataclass(frozen=True)
class Calibration:
    """The samples from which parameters may be chosen."""

    samples: Sequence[Sample]
    generated: bool = False
    """Then they show what overflows, but their statistics say nothing about real data."""
    provider: str = BUILTIN
    on_progress: OnProgress = lambda fraction, text: None
    cancel: threading.Event | None = None
    seeds: Mapping[int, int] = field(default_factory=dict)
    """For the random nodes, by id, so that all versions of the model draw alike."""

    def observe(
        self, model: Model, names: Iterable[str], text: str = "Calibrating"
    ) -> Iterator[dict[str, Any]]:
        """For each sample, the values of the main graph with these names. Keep only statistics."""
        if not (wanted := list(dict.fromkeys(names))):
            return
        declared = {value.name: value for value in (*model.graph.inputs, *model.graph.outputs)}
        outputs = tuple(declared.get(name) or Value(name) for name in wanted)
        self.on_progress(0.0, text)
        session = self.open(replace(model, graph=replace(model.graph, outputs=outputs)))
        for sample in self.each(self.samples, text):
            yield dict(zip(wanted, self.run(session, sample), strict=True))

    def each(self, items: Sequence[T], text: str) -> Iterator[T]:
        """`items`, with a progress bar and a chance to cancel."""
        for done, item in enumerate(items):
            if self.cancel and self.cancel.is_set():
                raise Cancelled("The quantization was stopped.")
            self.on_progress(done / len(items), text)
            yield item

    def open(self, model: Model) -> Session:
        if self.provider == BUILTIN:
            return Session(with_seeds(model, self.seeds), BUILTIN, REFERENCE)
        return Session(model, self.provider, _NO_SPINNING)

    def open_deployed(self, model: Model) -> AbstractContextManager[Evaluate]:
        """With all of onnxruntime's optimizations. They can crash, so it runs in a worker."""
        options = None if self.provider == BUILTIN else as_deployed(_NO_SPINNING)
        settings = CheckSettings(provider=self.provider, options=options, cancel=self.cancel)
        return open_model(with_seeds(model, self.seeds), settings)

    def run(self, session: Session, sample: Sample, **more: Any) -> list[Any]:
        feeds = sample.read()
        with self.blaming(sample):
            return session.run(None, {**feeds, **more}, cancel=self.cancel)

    @contextmanager
    def blaming(self, sample: Sample) -> Iterator[None]:
        """A run that fails in the block names its sample."""
        try:
            yield
        except (Interrupted, LimitError):
            raise
        except PasslensError as error:
            raise PasslensError(f"The model does not run on {sample}. {error}") from error
