"""The stages that hand a model to another optimizer as a file, and read what it writes."""

from __future__ import annotations

import shutil
import tempfile
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from passlens.runtime.errors import OptimizerFailure, PasslensError
from passlens.runtime.formats.reading import load
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.external.recovery import recover
from passlens.runtime.passes.stage import PassContext
from passlens.runtime.passes.trace import Rewrite, Step

Cancel: TypeAlias = threading.Event | None
Snapshot: TypeAlias = tuple[str, Path]
"""The name of a step, and the file of the model after it."""


class ExternalOptimizer(ABC):
    """As a stage it gives a step for each of its own, with the rewrites that a diff shows."""

    name: str
    program: str
    """What messages call it."""

    @abstractmethod
    def convert(self, source: Path, target: Path, cancel: Cancel) -> None:
        """Do all of its work at once."""

    def snapshots(self, source: Path, cancel: Cancel) -> Iterator[Snapshot]:
        """Each is in a folder of its own. The last is the model that `convert` writes."""
        self.convert(source, target := new_target(source), cancel)
        yield self.name, target

    def summary(self, step: str) -> str:
        return f"A step of {self.program}. Its rewrites are found by comparing the two graphs."

    def run(self, model: Model, context: PassContext) -> Iterator[Step]:
        # Held back, to take in later steps that change only names or declarations.
        held: Step | None = None
        rounds = Counter({name: step.round for name, step in context.latest.items()})

        def step_to(name: str, before: Model, after: Model) -> Step:
            summary = self.summary(name)
            return Step(name, before, after, (), (), rounds[name] + 1, summary, self.name)

        with _saved(model) as source:
            try:
                for name, file in self.snapshots(source, context.cancel):
                    before = held.after if held else model
                    after, rewrites = self._read(file, name, before)
                    if held and held.rewrites and rewrites:
                        yield held
                    elif held:
                        before = held.before
                    if rewrites or not held:
                        held = replace(step_to(name, before, after), rewrites=rewrites)
                        rounds[name] += bool(rewrites)
                    else:
                        held = replace(held, after=after)
            except OptimizerFailure as failure:
                if held:
                    yield held
                    model = held.after
                failed = step_to(failure.step or self.name, model, model)
                yield replace(failed, summary=str(failure), failure=str(failure))
            else:
                yield from [held] if held else []

    def _read(self, file: Path, step: str, before: Model) -> tuple[Model, tuple[Rewrite, ...]]:
        with self.reading(file, step):
            return recover(
                before, load(file), step if step == self.name else f"{step} ({self.name})"
            )

    @contextmanager
    def reading(self, file: Path, step: str) -> Iterator[None]:
        """The file is deleted afterwards, so that those of a large model do not pile up."""
        if not file.exists():
            raise OptimizerFailure(f"{self.program} wrote no output file.", step)
        try:
            yield
        except PasslensError as error:
            raise OptimizerFailure(f"{self.program} wrote no sound model. {error}", step) from error
        shutil.rmtree(file.parent, ignore_errors=True)


@dataclass(frozen=True)
class InOneStep:
    """The stage that takes another optimizer's result as it is, without looking inside."""

    optimizer: ExternalOptimizer
    name: str

    def run(self, model: Model, context: PassContext) -> Iterator[Step]:
        step = Step(self.name, model, model, optimizer=self.optimizer.name)
        with _saved(model) as source:
            try:
                self.optimizer.convert(source, target := new_target(source), context.cancel)
                with self.optimizer.reading(target, self.name):
                    step = replace(step, after=load(target))
            except OptimizerFailure as failure:
                step = replace(step, failure=str(failure))
        yield step


def new_target(source: Path) -> Path:
    """A path in a new folder, where a data file beside it collides with no other."""
    return Path(tempfile.mkdtemp(dir=source.parent.parent), "output.onnx")


@contextmanager
def _saved(model: Model) -> Iterator[Path]:
    """The optimizer gets a copy, so it cannot harm the user's file."""
    with tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True) as folder:
        (source := Path(folder, "input", "input.onnx")).parent.mkdir()
        model.save(source)
        yield source
