"""A tab's choice of how to optimize, as one hashable value."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from passlens.runtime.graph.model import Model
from passlens.runtime.passes.manager import optimize, pipeline
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.trace import Step, Trace


@dataclass(frozen=True)
class PipelineOptions:
    """All that a trace depends on besides the model, and so the key under which it is cached."""

    level: str = "extended"
    passes: tuple[str, ...] | None = None
    """None for those of the level."""
    rules: tuple[Rule, ...] = ()

    def run(self, model: Model, on_step: Callable[[Step], None] | None = None) -> Trace:
        return optimize(model, self.level, passes=self.passes, rules=self.rules, on_step=on_step)

    @property
    def running(self) -> list[str]:
        """The names of the passes that run, in order."""
        return [definition.name for definition in pipeline(self.level, self.passes, self.rules)]

    @property
    def listed(self) -> list[str]:
        """All passes. One that is off keeps its place, after the one that it usually follows."""
        listed, known = self.running, self.at_level("all").running
        for at, name in enumerate(known):
            if name not in listed:
                listed.insert(listed.index(known[at - 1]) + 1 if at else 0, name)
        return listed

    def at_level(self, level: str) -> PipelineOptions:
        return replace(self, level=level, passes=None)

    def with_passes(self, names: Sequence[str]) -> PipelineOptions:
        usual = self.at_level(self.level)
        return usual if list(names) == usual.running else replace(self, passes=tuple(names))

    def switched(self, name: str, on: bool) -> PipelineOptions:
        running = {*self.running, name} if on else {*self.running} - {name}
        return self.with_passes([other for other in self.listed if other in running])

    def moved(self, name: str, by: int) -> PipelineOptions:
        names = self.running
        if name not in names or not 0 <= (to := names.index(name) + by) < len(names):
            return self
        names.insert(to, names.pop(to - by))
        return self.with_passes(names)

    def to_link(self) -> dict[str, str]:
        link = {"level": self.level}
        return link if self.passes is None else link | {"passes": ",".join(self.passes)}

    def following(self, link: Mapping[str, str]) -> PipelineOptions:
        """Raises PasslensError if the link names a level or a pass that there is not."""
        if not link.keys() & {"sample", "model", "level", "passes"}:
            return self
        chosen = self.at_level(link.get("level", self.level))
        if "passes" in link:
            names = dict.fromkeys(filter(None, link["passes"].split(",")))
            chosen = replace(chosen, passes=tuple(names))
        pipeline(chosen.level, chosen.passes, chosen.rules)
        return chosen
