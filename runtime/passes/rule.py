"""A rule is a pattern and a function; a pass is a few rules with a name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from passlens.runtime.graph.patch import Patch, Refusal
from passlens.runtime.passes.pattern import Match, Pattern

RuleFunction: TypeAlias = Callable[[Match], Patch | Refusal | None]


@dataclass(frozen=True)
class Rule:
    patterns: tuple[Pattern, ...]
    function: RuleFunction

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def source(self) -> str:
        try:
            return inspect.getsource(self.function)
        except OSError:
            return ""  # Typed at a prompt.


def rule(*patterns: Pattern) -> Callable[[RuleFunction], Rule]:
    """Make a function a rule, tried wherever one of `patterns` fits.

    It returns a Patch, a Refusal for a near miss that is worth explaining, or None. Its docstring
    is the text that the app shows.
    """
    return lambda function: Rule(patterns, function)


@dataclass(frozen=True)
class Pass:
    name: str
    level: str
    """The lowest level that runs it."""
    summary: str
    rules: tuple[Rule, ...]
