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

from passlens.runtime.operators.onnxruntime_schemas import (
    onnxruntime_definitions,
    onnxruntime_schema,
)
from passlens.runtime.operators.shapes.facts import Call, Inferred

F = TypeVar("F", bound=Callable[[Call], Any])

MICROSOFT = "com.microsoft"
DEFAULT_DOMAIN_EXTENSIONS = ("LayerNormalization", "SimplifiedLayerNormalization")
"""onnxruntime has these at every opset, also where the standard does not."""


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
    checks: list[Callable[[Call], None]] = field(default_factory=list)
    kernels: list[Any] = field(default_factory=list)
    """Oldest first. Empty until the `kernels` package, which defines their type, is imported."""

    def schema(self, version: int) -> OpSchema | None:
        """What the standard says at `version` of the domain, if it has the operator there."""
        try:
            return onnx.defs.get_schema(self.name, version, self.domain)
        except (onnx.defs.SchemaError, TypeError):
            return None

    def is_extension(self, version: int) -> bool:
        """Whether it is one of onnxruntime's own operators, and one that passlens knows."""
        if self.domain == MICROSOFT:
            return self.shape_rule is not None
        added = not self.domain and self.name in DEFAULT_DOMAIN_EXTENSIONS
        return added and self.schema(version) is None

    def documentation(self, version: int) -> OpSchema | None:
        """The standard's schema, or else that of the installed onnxruntime.

        It is for pages and forms. No result of a pass or a run may depend on what is installed.
        """
        if self.domain == MICROSOFT or self.is_extension(version):
            return onnxruntime_schema(self.domain, self.name)
        return self.schema(version)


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


def check_rule(ops: str) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for op in ops.split():
            register(op).checks.append(function)
        return function

    return decorate


def offered_schemas(opsets: Mapping[str, int]) -> Iterator[OpSchema]:
    """The operators that a model with these opsets may call."""
    for newest in onnx.defs.get_all_schemas():
        schema = find_operator(newest.domain, newest.name).schema(opsets.get(newest.domain, 0))
        if schema and not schema.deprecated:
            yield schema
    if MICROSOFT in opsets:
        names = (name for domain, name in onnxruntime_definitions() if domain == MICROSOFT)
        yield from filter(None, (onnxruntime_schema(MICROSOFT, name) for name in names))


def newest_version(domain: str) -> int:
    """A domain that nobody here defines may have any version."""
    if domain == MICROSOFT:
        return 1
    return onnx.defs.C.schema_version_map().get(domain, (1, 2**31 - 1))[1]
