"""Which function computes which operator.

A kernel is a plain function. Inputs are positional, and an omitted optional one is None.
Attributes are keywords: lists arrive as tuples and tensors as arrays. Two more keywords are given
to kernels that ask for them: `outputs`, the number that the node has, and `opset`. A kernel returns
one value, or a tuple for several. A sequence is a list and an empty optional is None. A kernel
never writes to its inputs, may return views of them, and raises ValueError for what it cannot do.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from passlens.runtime.graph.errors import PasslensError
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array, SparseTensor, Tensor

__all__ = ["KERNELS", "Array", "Kernel", "find_kernel", "kernel"]

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Any]
    since: int

    @cached_property
    def keywords(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.function).parameters
        return {name: p for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}

    def bind(self, node: Node, opset: int) -> Callable[..., Any]:
        """The function with the node's attributes filled in, to be called with its inputs."""
        for name in node.attributes:
            if name not in self.keywords:
                raise PasslensError(f'{node}: the attribute "{name}" is not supported.')
        arguments = {name: _argument(value) for name, value in node.attributes.items()}
        for name, value in (("outputs", len(node.outputs)), ("opset", opset)):
            if name in self.keywords:
                arguments[name] = value
        for name, parameter in self.keywords.items():
            if parameter.default is parameter.empty and name not in arguments:
                raise PasslensError(f'{node} lacks the attribute "{name}".')
        return partial(self.function, **arguments) if arguments else self.function


KERNELS: dict[tuple[str, str], list[Kernel]] = {}
"""By domain and op type, oldest first."""


def kernel(op_type: str, *, since: int = 1, domain: str = "") -> Callable[[F], F]:
    """Register a function for `op_type`, from opset `since` until a later kernel takes over."""

    def register(function: F) -> F:
        versions = KERNELS.setdefault((domain, op_type), [])
        versions.append(Kernel(function, since))
        versions.sort(key=lambda entry: entry.since)
        return function

    return register


def find_kernel(domain: str, op_type: str, opset: int) -> Kernel | None:
    versions = KERNELS.get((domain, op_type), [])
    return next((entry for entry in reversed(versions) if entry.since <= opset), None)


def _argument(value: Any) -> Any:
    if isinstance(value, SparseTensor):
        value = value.dense
    return value.array if isinstance(value, Tensor) else value
