"""What a kernel is, and how it enters the operator registry.

A kernel is a plain function. Inputs are positional, and an omitted optional one is None.
Attributes are keywords: lists arrive as tuples, tensors as arrays and graphs as functions. A kernel
returns one value, or a tuple for several. A sequence is a list and an empty optional is None. A
kernel never writes to its inputs, may return views of them, and raises ValueError for what it
cannot do. Arrays come and go in any memory order.

Attributes that several operators share are declared once, as the fields of a keyword-only
dataclass. A keyword of that type gets them all together.

Four more keywords are given to the kernels that ask for them:

- `outputs`: how many outputs the node has.
- `opset`: the version of the node's domain.
- `once`: `once(function, *arguments)` calls the function, and keeps the result for later runs if
  every array among the arguments is a constant. This is how weights are packed.
- `overwrite`: true if nothing else needs the first input, so the result may take its place.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, is_dataclass
from functools import cache, cached_property, partial
from typing import Any, TypeVar

import numpy as np

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array, SparseTensor, Tensor
from passlens.runtime.operators.registry import find_operator, register

__all__ = ["EVERY_TIME", "Array", "Kernel", "Once", "find_kernel", "kernel"]

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_RENAMED = {("com.microsoft.QLinearSoftmax", "opset"): "softmax_opset"}
"""Attributes that have the name of one of the four keywords."""


class Once:
    """Keeps what one node derives from its constant inputs: one result for each function."""

    def __init__(self, constants: Iterable[Array] = ()) -> None:
        self._constants = {id(array): array for array in constants}
        self._kept: dict[Callable[..., Any], tuple[list[Any], Any]] = {}

    def is_constant(self, array: Array) -> bool:
        return id(array) in self._constants

    def __call__(self, function: Callable[..., T], *arguments: Any) -> T:
        key = [id(value) if isinstance(value, np.ndarray) else value for value in arguments]
        kept = self._kept.get(function)
        if kept is None or kept[0] != key:
            kept = (key, function(*arguments))
            arrays = [id(value) for value in arguments if isinstance(value, np.ndarray)]
            if arrays and all(identity in self._constants for identity in arrays):
                self._kept[function] = kept
        result: T = kept[1]
        return result


EVERY_TIME = Once()
"""The default for `once`. It knows no constants, so it keeps nothing."""


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Any]
    since: int
    fresh: bool = False
    """Its results share memory with no input, unless it was told to `overwrite` that one."""

    @cached_property
    def groups(self) -> dict[str, Any]:
        """The dataclass of each keyword that stands for several attributes."""
        parameters = _keywords(self.function).items()
        return {name: p.annotation for name, p in parameters if is_dataclass(p.annotation)}

    @cached_property
    def keywords(self) -> dict[str, inspect.Parameter]:
        """With the fields of each group in its place."""
        found = {name: p for name, p in _keywords(self.function).items() if name not in self.groups}
        for group in self.groups.values():
            found |= _keywords(group)
        return found

    @cached_property
    def takes_any_attribute(self) -> bool:
        return inspect.getfullargspec(self.function).varkw is not None

    def bind(
        self, node: Node, opset: int, constants: Iterable[Array] = (), overwrite: bool = False
    ) -> Callable[..., Any]:
        """The function with the node's attributes filled in, to be called with its inputs."""
        if not self.keywords and not node.attributes:
            return self.function
        given = {
            "outputs": len(node.outputs),
            "opset": opset,
            "once": Once(constants),
            "overwrite": overwrite,
        }
        given = {name: value for name, value in given.items() if name in self.keywords}
        attributes = {_RENAMED.get((node.op, n), n): v for n, v in node.attributes.items()}
        for name in attributes:
            if name in given or not (name in self.keywords or self.takes_any_attribute):
                raise ModelError(f'{node}: the attribute "{name}" is not supported.')
        arguments = given | {name: _argument(value) for name, value in attributes.items()}
        for name, parameter in self.keywords.items():
            if parameter.default is parameter.empty and name not in arguments:
                raise ModelError(f'{node} lacks the attribute "{name}".')
        for name, group in self.groups.items():
            fields = _keywords(group).keys() & arguments.keys()
            arguments[name] = group(**{field: arguments.pop(field) for field in fields})
        return partial(self.function, **arguments) if arguments else self.function


def kernel(
    op_type: str, *, since: int = 1, domain: str = "", fresh: bool = False
) -> Callable[[F], F]:
    """Register a function for `op_type`, from opset `since` until a later kernel takes over.

    Say `fresh` if it always returns new arrays: the next node may then work in place on them.
    """

    def decorate(function: F) -> F:
        versions = register(f"{domain}.{op_type}").kernels
        versions.append(Kernel(function, since, fresh))
        versions.sort(key=lambda entry: entry.since)
        return function

    return decorate


def find_kernel(domain: str, op_type: str, opset: int) -> Kernel | None:
    versions = find_operator(domain, op_type).kernels
    return next((entry for entry in reversed(versions) if entry.since <= opset), None)


@cache
def _keywords(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function, eval_str=True).parameters
    return {name: p for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}


def _argument(value: Any) -> Any:
    if isinstance(value, SparseTensor):
        value = value.dense
    return value.array if isinstance(value, Tensor) else value
