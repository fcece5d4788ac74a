"""A rule is a pattern and a function; a pass is a few rules with a name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Node
from passlens.runtime.passes.pattern import Match, Pattern
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

RuleFunction: TypeAlias = Callable[[Match[Any]], Patch | Refusal | None]


@dataclass(frozen=True)
class Rule:
    patterns: tuple[Pattern, ...]
    """Empty for a rule that looks at a whole graph."""
    function: Callable[..., Any]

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
    if not patterns or not all(isinstance(pattern, Pattern) for pattern in patterns):
        raise PasslensError('A rule needs a pattern, as in @rule(op("Relu", "x")).')
    return lambda function: Rule(patterns, function)


def graph_rule(function: Callable[[Workspace], Iterator[Patch | tuple[Node, Refusal]]]) -> Rule:
    """Make a generator a rule over a whole graph. Each patch is applied before it resumes.

    A near miss is yielded with the node that it is about.
    """
    return Rule((), function)
