"""Routines: Python functions that build a native function, once for each CPU and variant.

    @Routine
    def scale(code: Code, x: Floats, count: Int, *, factor: float) -> None:
        for at, part in code.vectors(count):
            (x + at).store((x + at).load(count=part) * factor, count=part)

Positional parameters are those of the native function, and have the types below. A NamedTuple of
integers stands for its fields, and None for their defaults. Keywords choose a variant, and are
constants in its code.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeAlias, get_args, get_origin

import numpy as np
from llvmlite import ir

from passlens.runtime.garbage import collection_paused
from passlens.runtime.kernels.compiled.jit import compiler
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.values import ADDRESS, Pointer, Value, ir_type

Int: TypeAlias = Annotated[Value, np.int64]
Float: TypeAlias = Annotated[Value, np.float32]
Ints: TypeAlias = Annotated[Pointer, np.int64]
Int32s: TypeAlias = Annotated[Pointer, np.int32]
Floats: TypeAlias = Annotated[Pointer, np.float32]
Bytes: TypeAlias = Annotated[Pointer, np.uint8]
"""Any memory: an array of any type may be passed for it."""

_serial = itertools.count()


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: np.dtype[Any]
    is_pointer: bool = False
    record: Any = None
    """The NamedTuple, if it is one."""

    @classmethod
    def of(cls, name: str, annotation: Any) -> Parameter:
        if get_origin(annotation) is not Annotated:
            return cls(name, np.dtype(np.int64), record=get_origin(annotation) or annotation)
        kind, dtype = get_args(annotation)
        return cls(name, np.dtype(dtype), kind is Pointer)

    @property
    def width(self) -> int:
        return len(self.record._fields) if self.record else 1

    def take(self, code: Code, values: Iterator[ir.Value]) -> Any:
        kind = Pointer if self.is_pointer else Value
        taken = [kind(code, next(values), self.dtype) for _ in range(self.width)]
        return self.record(*taken) if self.record else taken[0]

    def give(self, code: Code, argument: Any) -> list[Value | Pointer]:
        if self.record and argument is None:
            argument = self.record()
        if not self.is_pointer:
            return [code.coerce(a, self.dtype) for a in (argument if self.record else [argument])]
        if argument is None:
            return [code.pointer(0, self.dtype)]
        if not isinstance(argument, Pointer) or self.dtype not in (argument.dtype, np.uint8):
            raise TypeError(f"{self.name} takes a pointer to {self.dtype}")
        return [argument]


class Routine:
    def __init__(self, body: Callable[..., None]) -> None:
        self._body = body
        self._addresses: dict[Hashable, int] = {}

    @cached_property
    def parameters(self) -> list[Parameter]:
        _, *declared = inspect.signature(self._body, eval_str=True).parameters.values()
        return [Parameter.of(p.name, p.annotation) for p in declared if p.kind < p.KEYWORD_ONLY]

    def compile(self, cpu: Cpu, **variant: Hashable) -> int:
        """The address of the machine code. Pass it to another routine as an `Int`."""
        key = (cpu, *variant.items())
        if key not in self._addresses:
            with collection_paused():
                self._addresses[key] = compiler.load(self._build(cpu, variant), cpu)
        return self._addresses[key]

    def call(self, code: Code, address: Value, *arguments: Any) -> None:
        """Emit a call to the variant of this routine that is at `address`."""
        pairs = zip(self.parameters, arguments, strict=True)
        code.call(address, *[value for p, argument in pairs for value in p.give(code, argument)])

    def _build(self, cpu: Cpu, variant: dict[str, Hashable]) -> ir.Function:
        signature = ir.FunctionType(ir.VoidType(), self._signature())
        function = ir.Function(ir.Module(), signature, f"{self._body.__name__}_{next(_serial)}")
        function.attributes.add("nounwind")
        code = Code(function, cpu)
        values = self._arguments(code, function.args)
        self._body(
            code, *[parameter.take(code, values) for parameter in self.parameters], **variant
        )
        code.finish()
        return function

    def _signature(self) -> list[ir.Type]:
        flat = (p for p in self.parameters for _ in range(p.width))
        return [ADDRESS if p.is_pointer else ir_type(p.dtype) for p in flat]

    def _arguments(self, code: Code, native: Sequence[ir.Value]) -> Iterator[ir.Value]:
        return iter(native)


class Task(Routine):
    """A routine that a `Launch` runs many times, on any threads.

    Its first two parameters are `task: Int`, which of them this is, and a pointer to the thread's
    scratch memory. The others are read from a table of 64-bit words.
    """

    def _signature(self) -> list[ir.Type]:
        return [ir.IntType(64), ADDRESS, ADDRESS]

    def _arguments(self, code: Code, native: Sequence[ir.Value]) -> Iterator[ir.Value]:
        task, scratch, words = native
        yield from (task, scratch)
        table = Pointer(code, words, np.int64)
        for at, kind in enumerate(super()._signature()[2:]):
            yield code.builder.load((table + at).ir, typ=kind)
