"""Rules from the user's own files. Their faults become errors that name the rule and the line."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import traceback
import types
from collections.abc import Iterable
from pathlib import Path

from passlens.runtime.errors import PasslensError, one_line
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.passes.pattern import Match
from passlens.runtime.passes.rule import Rule
from passlens.runtime.rewriting.known_graph import KnownGraph
from passlens.runtime.rewriting.patch import Patch, Refusal


class GraphView:
    """The read-only questions that a user's rule may ask. This is public, so it is kept small."""

    def __init__(self, graph: KnownGraph, seen: list[Node]) -> None:
        self.opset, self.attribute, self.fresh = graph.opset, graph.attribute, graph.fresh
        self.constant, self.shape, self.elem_type = graph.constant, graph.shape, graph.elem_type
        # The rule may rely on the nodes that it is given, so the check of its rewrite needs them.
        self._graph, self._seen = graph, seen

    def producer(self, name: str) -> Node | None:
        self._seen += [found] if (found := self._graph.producer(name)) else []
        return found

    def consumers(self, name: str) -> list[Node]:
        self._seen += (found := self._graph.consumers(name))
        return found


def load_rules(path: str | os.PathLike[str]) -> list[Rule]:
    """Run a Python file, and return the rules that it defines, in order."""
    file = str(Path(path).absolute())
    try:
        source = Path(file).read_bytes()
    except OSError as error:
        raise PasslensError(f'Cannot read the rule file "{path}": {error.strerror}.') from error
    module = types.ModuleType(f"passlens_rules_{abs(hash(file))}")
    module.__file__ = file
    sys.modules[module.__name__] = module  # Dataclasses and `inspect` look for it there.
    linecache.checkcache(file)
    try:
        # Not imported: a cached .pyc could hide an edit made within the same second.
        exec(compile(source, file, "exec", dont_inherit=True), module.__dict__)
    except (Exception, SystemExit) as error:
        raise PasslensError(f'The rule file "{path}" failed{_describe(error, file)}') from error
    rules = list(dict.fromkeys(v for v in vars(module).values() if isinstance(v, Rule)))
    if not rules:
        raise PasslensError(
            f'"{path}" defines no rule. Put @passlens.rule(passlens.op(...)) on a function.'
        )
    return rules


def guarded(rule: Rule) -> Rule:
    """`rule` with a read-only view. If it fails or returns no patch, it raises PasslensError."""

    @functools.wraps(rule.function)
    def function(match: Match) -> Patch | Refusal | None:
        match.seen.extend(node for node in match.bindings.values() if isinstance(node, Node))
        shown = Match(GraphView(match.graph, match.seen), match.root, match.bindings)
        try:
            return _checked(rule.function(shown))
        except (Exception, SystemExit) as error:
            file = getattr(getattr(rule.function, "__code__", None), "co_filename", "")
            message = f'The rule "{rule.name}" failed on {match.root}{_describe(error, file)}'
            raise PasslensError(message) from error

    return Rule(rule.patterns, function)


def _checked(answer: object) -> Patch | Refusal | None:
    if answer is None:
        return None
    if not isinstance(answer, Patch | Refusal):
        raise TypeError(f"it returned {type(answer).__name__}, not a Patch, a Refusal or None")
    if not isinstance(answer.reason, str):
        raise TypeError(f"the first argument of {type(answer).__name__} is a sentence")
    if isinstance(answer, Refusal):
        return answer
    for field, nodes in (("remove", answer.remove), ("add", answer.add)):
        if not _is_list_of(nodes, Node):
            raise TypeError(f"Patch.{field} takes a list of nodes")
    for node in answer.add:
        if not (_is_list_of(node.inputs, str) and _is_list_of(node.outputs, str)):
            raise TypeError(f"the inputs and outputs of {node.op_type} are tuples of value names")
    if not _is_list_of([*answer.rewire.keys(), *answer.rewire.values()], str):
        raise TypeError("Patch.rewire maps value names to value names")
    for values in answer.initializers.values():
        if not isinstance(values, Tensor):
            Tensor.of(values)
    if not (answer.remove or answer.add or answer.rewire or answer.remove_initializers):
        raise ValueError("its patch changes nothing; return None to leave a node alone")
    return answer


def _is_list_of(values: Iterable[object], kind: type) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(value, kind) for value in values)


def _describe(error: BaseException, file: str) -> str:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    message = one_line(error)
    if isinstance(error, SyntaxError):
        lines, message = [error.lineno], error.msg
    where = f" at line {lines[-1]} of {Path(file).name}" if lines and lines[-1] else ""
    kind = "" if isinstance(error, PasslensError) else f"{type(error).__name__}: "
    return f"{where}: {kind}{message}"
