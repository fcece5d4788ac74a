"""The record of an optimization. Timeline, diffs, node history and baselines are views of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from passlens.runtime.graph.model import Model, Node, Scope
from passlens.runtime.graph.seam import Displayable
from passlens.runtime.rewriting.patch import Patch, patch_model

if TYPE_CHECKING:
    from passlens.runtime.passes.pipeline import Pipeline
    from passlens.runtime.passes.precision.records import Quantization


@dataclass(frozen=True, eq=False)
class Rewrite:
    """One patch that was applied, or one group of nodes that another optimizer changed."""

    rule: str
    reason: str
    removed: tuple[Node, ...] = ()
    added: tuple[Node, ...] = ()
    changed: tuple[Node, ...] = ()
    scope: Scope = ()
    patch: Patch | None = field(default=None, repr=False)
    """None for a change to the whole model, such as its opset, and for another optimizer's."""
    seen: tuple[int, ...] = field(default=(), repr=False)
    """The ids of the node at which the rule matched, and of others that it asked about."""


@dataclass(frozen=True, eq=False)
class NearMiss:
    """A rule that matched at `node` and changed nothing, and why."""

    rule: str
    reason: str
    node: Node | None = None
    scope: Scope = ()
    needs_opset: int | None = None


@dataclass(frozen=True, eq=False)
class Step(Displayable):
    """One run of one pass, one edit, or what another optimizer did."""

    name: str
    before: Model
    after: Model
    rewrites: tuple[Rewrite, ...] = ()
    refusals: tuple[NearMiss, ...] = ()
    round: int = 1
    summary: str = ""
    """What steps of this name do."""
    optimizer: str = ""
    """The other optimizer that took the step. Its rewrites come from a diff, and have no patch."""
    failure: str = ""
    """Why that optimizer gave no model. Such a step changes nothing, and ends its trace."""
    lossy: bool = False
    """Whether it changes results on purpose. It is judged by the error, and is never "equal"."""
    quantization: Quantization | None = field(default=None, repr=False)
    """On the last step of a quantization."""

    @property
    def changed(self) -> bool:
        return self.after is not self.before

    @property
    def label(self) -> str:
        """The name, and the round from the second on: `cse`, `cse.2`. Lossy steps have none."""
        return self.name if self.round == 1 or self.lossy else f"{self.name}.{self.round}"

    def after_rewrites(self, count: int) -> Model:
        """The model after only the first `count` rewrites."""
        if count <= 0:
            return self.before
        patches = [(rewrite.scope, rewrite.patch) for rewrite in self.rewrites if rewrite.patch]
        if count >= len(self.rewrites) or len(patches) < len(self.rewrites):
            return self.after
        return patch_model(self.before, patches[:count])


@dataclass(frozen=True, eq=False)
class Trace(Displayable):
    """The steps from `original` to `model`."""

    original: Model
    steps: tuple[Step, ...] = ()
    converged: bool = True
    """False if the passes still had work to do when the rounds ran out."""
    pipeline: Pipeline | None = field(default=None, repr=False)
    """What was asked for. None for edits and diffs."""

    @property
    def model(self) -> Model:
        return self.steps[-1].after if self.steps else self.original

    @property
    def quantization(self) -> Quantization | None:
        """The figures and the ranked layers, if the model was quantized."""
        return next((s.quantization for s in reversed(self.steps) if s.quantization), None)

    @property
    def failure(self) -> str:
        """Sentences, if another optimizer failed before it was done."""
        if not self.steps or not (step := self.steps[-1]).failure:
            return ""
        return f"{step.failure.rstrip('.')}. The guilty step is {step.name}."
