"""A pipeline: all that is chosen about an optimization."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.passes.catalog import LEVELS, PASSES, find_rule
from passlens.runtime.passes.driver import Pass
from passlens.runtime.passes.external.catalog import OURS, name_of, parse_optimizers
from passlens.runtime.passes.external.command import CommandOptimizer
from passlens.runtime.passes.operator_list import read_operators
from passlens.runtime.passes.opset.catalog import SPELL_OUT_EXTENSIONS, SPELL_OUT_OPERATORS
from passlens.runtime.passes.precision.settings import QuantizeSettings
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.target import Target
from passlens.runtime.passes.user_rules import guarded


@dataclass(frozen=True)
class Pipeline:
    """The `optimizers` in turn, then onnxruntime's levels and commands, each of those as one step.

    `run_pipeline` runs it.
    """

    level: str = "extended"
    passes: tuple[str, ...] | None = None
    """In place of those of the level."""
    rules: tuple[Rule | str, ...] = ()
    """The user's own. A baseline or a trace keeps only their names."""
    onnxruntime: tuple[str, ...] = ()
    commands: int = 0
    """Only their number is kept: a file must not be able to start a program."""
    skip: tuple[str, ...] = ()
    target: Target = field(default_factory=Target)
    optimizers: tuple[str | CommandOptimizer, ...] = (OURS,)
    """A baseline, a link or a trace keeps only the name of a command."""
    quantization: QuantizeSettings | None = None
    """It comes last."""

    @property
    def optimizer_names(self) -> tuple[str, ...]:
        return tuple(map(name_of, self.optimizers))

    @property
    def optimizer_label(self) -> str:
        return " → ".join(self.optimizer_names)

    @property
    def loaded_rules(self) -> list[Rule]:
        return [rule for rule in self.rules if isinstance(rule, Rule)]

    @property
    def rule_names(self) -> tuple[str, ...]:
        return tuple(rule if isinstance(rule, str) else rule.name for rule in self.rules)

    def by_name(self) -> Pipeline:
        """As plain data, which a file can hold."""
        return replace(self, rules=self.rule_names, optimizers=self.optimizer_names)

    def without_rules(self) -> Pipeline:
        def built_in(names: Sequence[str]) -> tuple[str, ...]:
            return tuple(name for name in names if name not in self.rule_names)

        passes = self.passes and built_in(self.passes)
        return replace(self, rules=(), passes=passes, skip=built_in(self.skip))

    def before_quantizing(self) -> Pipeline:
        """Without the pass that takes the 0.5 out of Gelu. onnxruntime then cannot fuse the rest,
        which costs little beside float products, and a tenth of the time beside int8 ones."""
        skip = (*sorted({*self.skip, "fold_factors"}),) if self.passes is None else self.skip
        return replace(self, skip=skip, quantization=None)

    def chosen_passes(self) -> list[Pass]:
        """Raises PasslensError for a name that there is not."""
        return pipeline(self.level, self.passes, self.rules, self.skip)

    @property
    def running(self) -> list[str]:
        """The names of the passes that run, in order."""
        return [definition.name for definition in self.chosen_passes()]

    @property
    def listed(self) -> list[str]:
        """All passes. One that is off keeps its place, after the one that it usually follows."""
        listed, known = self.running, Pipeline("all", rules=self.rules).running
        for at, name in enumerate(known):
            if name not in listed:
                listed.insert(listed.index(known[at - 1]) + 1 if at else 0, name)
        return listed

    def at_level(self, level: str) -> Pipeline:
        return replace(self, level=level, passes=None)

    def with_passes(self, names: Sequence[str]) -> Pipeline:
        usual = self.at_level(self.level)
        return usual if list(names) == usual.running else replace(self, passes=tuple(names))

    def switched(self, name: str, on: bool) -> Pipeline:
        running = {*self.running, name} if on else {*self.running} - {name}
        return self.with_passes([other for other in self.listed if other in running])

    def moved(self, name: str, by: int) -> Pipeline:
        names = self.running
        if name not in names or not 0 <= (to := names.index(name) + by) < len(names):
            return self
        names.insert(to, names.pop(to - by))
        return self.with_passes(names)


def make_pipeline(
    level: str = "extended",
    passes: Sequence[str] | None = None,
    rules: Sequence[Rule] = (),
    skip: Sequence[str] = (),
    opset: int | None = None,
    operators: str | os.PathLike[str] | Iterable[str] | None = None,
    optimizer: str | Sequence[str] | None = None,
) -> Pipeline:
    """From the arguments of `optimize`. Raises PasslensError if one of them is wrong."""
    passes = list(passes) if isinstance(passes, Iterator) else passes
    rules = list(rules) if isinstance(rules, Iterator) else rules
    pipeline(level, passes, rules, skip)
    target = Target(opset, None if operators is None else read_operators(operators))
    names = None if passes is None else (*passes,)
    chain = parse_optimizers(OURS if optimizer is None else optimizer)
    if OURS not in chain and (passes is not None or rules or skip):
        raise PasslensError(
            f"Passes, rules and skip are those of {OURS}, which is not among the optimizers. "
            f'Chain them, as in "{OURS},onnxruntime".'
        )
    skipped = (*sorted({*skip}),)
    return Pipeline(level, names, (*rules,), skip=skipped, target=target, optimizers=chain)


def pipeline(
    level: str = "extended",
    passes: Sequence[str] | None = None,
    rules: Sequence[Rule | str] = (),
    skip: Sequence[str] = (),
) -> list[Pass]:
    """The passes that `optimize` runs with the same arguments, in order."""
    if level not in LEVELS:
        raise unknown_name("level", level, LEVELS)
    known = _known_passes(rules)
    chosen = _chosen(known, level, passes)
    if isinstance(skip, str) or not isinstance(skip, Collection):
        raise PasslensError(f'skip takes a list of names, as in skip=["{skip}"].')
    optional = (*known.values(), SPELL_OUT_EXTENSIONS, SPELL_OUT_OPERATORS)
    names = [name for p in optional for name in (p.name, *(rule.name for rule in p.rules))]
    for name in skip:
        if name not in names:
            raise unknown_name("pass or rule", name, names)
    return without(chosen, skip)


def without(passes: Iterable[Pass], skip: Collection[str]) -> list[Pass]:
    return [
        replace(p, rules=kept)
        for p in passes
        if p.name not in skip
        if (kept := tuple(rule for rule in p.rules if rule.name not in skip)) or not p.rules
    ]


def _known_passes(rules: Sequence[Rule | str]) -> dict[str, Pass]:
    known = {definition.name: definition for definition in PASSES}
    if isinstance(rules, Rule):
        raise PasslensError(f"rules takes a list, as in rules=[{rules.name}].")
    if isinstance(rules, str | os.PathLike) or not isinstance(rules, Iterable):
        raise PasslensError(
            f"rules takes a list of rules, not {rules!r}. Import them from their file."
        )
    for rule in rules:
        if not isinstance(rule, Rule):
            raise PasslensError(f"{rule!r} is not a rule. Put @passlens.rule(...) on a function.")
        if rule.name in known or find_rule(rule.name):
            raise PasslensError(f'The name "{rule.name}" is taken. Rename your rule\'s function.')
        known[rule.name] = Pass(rule.name, "none", rule.doc.split("\n\n")[0], (guarded(rule),))
    return known


def _chosen(known: dict[str, Pass], level: str, passes: Sequence[str] | None) -> list[Pass]:
    if passes is None:
        return [p for p in known.values() if LEVELS.index(p.level) <= LEVELS.index(level)]
    if isinstance(passes, str) or not isinstance(passes, Iterable):
        raise PasslensError(f'passes takes a list of names, as in passes=["{passes}"].')
    for name in passes:
        if isinstance(name, str) and name in known:
            continue
        if owner := next((p for p in PASSES if any(r.name == name for r in p.rules)), None):
            raise PasslensError(f'"{name}" is a rule, not a pass. Did you mean "{owner.name}"?')
        raise unknown_name("pass", name, known)
    return [known[name] for name in passes]
