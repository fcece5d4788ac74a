"""What a compiled kernel is, and how it takes the place of its NumPy reference.

A compiled kernel is a function that *prepares*. It gets a `Site`, and then the inputs and the
attributes as its reference does. It checks them, works out sizes, and returns a function of the
same inputs that makes the result. That function is kept, and called for all inputs with the same
types, shapes and strides, so preparing must not keep or read the elements of an input unless
`site.is_constant` says that it may, or the input is listed in `by_value`.

For a case that it does not cover it returns None, or raises ValueError. The reference then runs,
and words the error if there is one. It does not cover a node with an attribute that it lacks.
Results are new arrays, in any memory order, or an input that `site.spare` lets it write over.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np

from passlens.runtime.errors import LimitError
from passlens.runtime.kernels.compiled.formulas import Activation
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.interruption import Interrupted
from passlens.runtime.kernels.registry import Array, Kernel, Once
from passlens.runtime.operators.registry import find_operator

Prepared: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Callable[..., "Prepared | None"])
T = TypeVar("T")

_MOST_SIGNATURES = 32
_BAD_INPUT = (ValueError, IndexError, ZeroDivisionError, LimitError, TypeError, AttributeError)
"""The last two come of an attribute of the wrong type, and of an omitted input."""


@dataclass(frozen=True)
class Site:
    """What the plan knows about the place where a kernel runs."""

    cpu: Cpu
    once: Once
    spare: Sequence[bool] = (False, False)
    """Whether it may write over its first input, and its second."""
    activation: Activation = field(default_factory=Activation)
    """What to apply to the result, for a kernel that `fuses`."""
    is_huge: bool = False
    """The model is too large for a second copy of its matrices, which may be mapped from a file."""

    def is_constant(self, *arrays: Array | None) -> bool:
        return all(array is None or self.once.is_constant(array) for array in arrays)

    def packed(self, pack: Callable[..., T], array: Array, *sizes: Any) -> Callable[[Array], T]:
        """A function from `array` to `pack(array, *sizes)`, which is kept if it is a constant."""
        if not self.is_constant(array):
            return lambda given: pack(given, *sizes)
        kept = self.once(pack, array, *sizes)
        return lambda _: kept


@dataclass(frozen=True)
class CompiledKernel:
    prepare: Kernel
    fuses: bool
    by_value: tuple[int, ...]


COMPILED: dict[Callable[..., Any], CompiledKernel] = {}
"""By the function of the reference, which settles the domain, the name and the opsets."""


def compiled(
    *references: Callable[..., Any], fuses: bool = False, by_value: tuple[int, ...] = ()
) -> Callable[[F], F]:
    """Register a function that prepares the work of these NumPy kernels.

    One that `fuses` takes `*addends` after all its inputs, adds them to its result, and applies
    `site.activation`. `by_value` has the positions of small inputs whose elements it reads.
    """

    def decorate(function: F) -> F:
        entry = CompiledKernel(Kernel(function, since=1), fuses, by_value)
        COMPILED.update(dict.fromkeys(references, entry))
        return function

    return decorate


def references(ops: str) -> list[Callable[..., Any]]:
    """The NumPy kernels of these operators, for all opsets."""
    operators = (find_operator(*op.rpartition(".")[::2]) for op in ops.split())
    return [kernel.function for operator in operators for kernel in operator.kernels]


def specialize(
    prepare: Callable[..., Prepared | None],
    reference: Callable[..., Any],
    varying: Sequence[int],
    by_value: Sequence[int] = (),
) -> Callable[..., Any]:
    """A function that prepares once for each signature of the inputs at the `varying` positions."""
    known: dict[Any, Prepared] = {}
    read = [at for at in by_value if at in varying]

    def learn(key: Any, inputs: Sequence[Any]) -> Prepared:
        # Constants are known by identity, and a varying input may be one just now, as when a Loop
        # starts from a weight. A view of it never is.
        examples = [x.view() if at in varying else x for at, x in enumerate(inputs)]
        try:
            prepared = prepare(*examples) or reference
        except Interrupted:  # It says nothing about these inputs, so it must not be remembered.
            raise
        except _BAD_INPUT:
            prepared = reference
        if len(known) >= _MOST_SIGNATURES:
            known.clear()
        known[key] = prepared
        return prepared

    def call(*inputs: Any) -> Any:
        key: tuple[Any, ...] = ()
        for at in varying:
            x = inputs[at]
            if type(x) is not np.ndarray:
                return reference(*inputs)
            key += (x.shape, x.strides, x.dtype)
        for at in read:
            key += (inputs[at].tobytes(),)
        return (known.get(key) or learn(key, inputs))(*inputs)

    return call


def all_float32(*arrays: Array | None) -> bool:
    """Whether those that are given are float32, and not empty."""
    return all(array is None or (array.dtype == np.float32 and array.size) for array in arrays)
