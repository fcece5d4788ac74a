"""The operator registry: all that passlens knows about an operator, by domain and name.

Operators are registered under space-separated names, qualified as `Node.op` is:
`@shape_rule("Gelu com.microsoft.Gelu")`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import onnx
from onnx.defs import OpSchema

from passlens.runtime.operators.shapes.facts import Call, Inferred

F = TypeVar("F", bound=Callable[[Call], Any])


@dataclass
class Operator:
    domain: str
    name: str
    family: str = ""
    shape_rule: Callable[[Call], Inferred | None] | None = None
    element_rule: Callable[[Call], Any] | None = None
    """The entries of a small first output, as anything that NumPy can make an array of."""
    cost_rule: Callable[[Call], Any] | None = None
    """The number of multiply-accumulates. Every size that it is given is a number."""
    kernels: list[Any] = field(default_factory=list)
    """Oldest first. Empty until the `kernels` package, which defines their type, is imported."""

    def schema(self, version: int) -> OpSchema | None:
        """The signature and documentation at `version` of the domain, if it has any there."""
        try:
            return onnx.defs.get_schema(self.name, version, self.domain)
        except (onnx.defs.SchemaError, TypeError):
            return None


OPERATORS: dict[tuple[str, str], Operator] = {}


def find_operator(domain: str, name: str) -> Operator:
    """One that nothing is registered for has no rules and no kernels."""
    return OPERATORS.get((domain, name)) or Operator(domain, name)


def register(op: str) -> Operator:
    domain, _, name = op.rpartition(".")
    return OPERATORS.setdefault((domain, name), Operator(domain, name))


def _rule(role: str, ops: str) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for op in ops.split():
            setattr(register(op), role, function)
        return function

    return decorate


shape_rule = partial(_rule, "shape_rule")
element_rule = partial(_rule, "element_rule")
cost_rule = partial(_rule, "cost_rule")


def offered_schemas(opsets: Mapping[str, int]) -> Iterator[OpSchema]:
    """The operators that a model with these opsets may call."""
    for newest in onnx.defs.get_all_schemas():
        schema = find_operator(newest.domain, newest.name).schema(opsets.get(newest.domain, 0))
        if schema and not schema.deprecated:
            yield schema


def newest_version(domain: str) -> int:
    """A domain that nobody here defines may have any version."""
    return onnx.defs.C.schema_version_map().get(domain, (1, 2**31 - 1))[1]
