"""The body of a routine being built: constants, variables, loops, branches and intrinsics.

Python's own loops and conditions run while the code is built, so they unroll and specialize it.
Those of `Code` run when the kernel does:

    for row in code.range(rows):  # A loop in the kernel.
        for v in range(4):  # Four copies of the body.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, overload

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.values import (
    ADDRESS,
    Operand,
    Pointer,
    Value,
    Variable,
    ir_type,
    suffix,
)


class Code:
    def __init__(self, function: ir.Function, cpu: Cpu) -> None:
        self.cpu, self.lanes = cpu, cpu.lanes
        self._variables = ir.IRBuilder(function.append_basic_block())
        self._start = function.append_basic_block()
        self.builder = ir.IRBuilder(self._start)

    def finish(self) -> None:
        self._variables.branch(self._start)
        self.builder.ret_void()

    def constant(self, number: float, dtype: DTypeLike, lanes: int = 1) -> Value:
        kind = np.dtype(dtype)
        if kind.kind != "f" and number != int(number):
            raise TypeError(f"{number} is no {kind}")
        scalar = ir_type(kind)(float(number) if kind.kind == "f" else int(number))
        if lanes == 1:
            return Value(self, scalar, kind)
        return Value(self, _Splat(ir_type(kind, lanes), scalar), kind, lanes)

    def floats(self, number: float = 0.0) -> Value:
        """A float32 vector with `number` in every lane."""
        return self.constant(number, np.float32, self.lanes)

    def vector(self, integers: Sequence[int], dtype: DTypeLike) -> Value:
        return Value(self, _vector(tuple(integers), np.dtype(dtype)), dtype, len(integers))

    def variable(self, initial: Value | int) -> Variable:
        """It has the type of its first value, which for a Python integer is int64."""
        first = initial if isinstance(initial, Value) else self.constant(initial, np.int64)
        slot = self._variables.alloca(ir_type(first.dtype, first.lanes))
        variable = Variable(self, slot, first.dtype, first.lanes)
        variable.set(first)
        return variable

    def array(self, dtype: DTypeLike, size: int) -> Pointer:
        """A few elements on the stack."""
        memory = self._variables.alloca(ir_type(np.dtype(dtype)), size)
        memory.type = ADDRESS
        return Pointer(self, memory, dtype)

    def pointer(self, address: Value | int, dtype: DTypeLike) -> Pointer:
        at = self.builder.inttoptr(self.coerce(address, np.int64).ir, ADDRESS)
        return Pointer(self, at, dtype)

    def coerce(self, operand: Operand, dtype: DTypeLike, lanes: int = 1) -> Value:
        if not isinstance(operand, Value):
            return self.constant(operand, dtype, lanes)
        if operand.dtype != dtype:
            raise TypeError(f"{operand.dtype} where {np.dtype(dtype)} belongs")
        return operand.spread(lanes)

    def matched(self, *operands: Operand) -> list[Value]:
        """The operands, all of one type. Python integers alone become int64."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        dtype = values[0].dtype if values else np.dtype(np.int64)
        lanes = max((value.lanes for value in values), default=1)
        return [self.coerce(operand, dtype, lanes) for operand in operands]

    def range(
        self, start: Value | int, stop: Value | int | None = None, step: Value | int = 1
    ) -> Iterator[Value]:
        """A loop that counts upwards."""
        counter, end = (self.variable(0), start) if stop is None else (self.variable(start), stop)
        with self.while_(lambda: counter < end):
            yield counter.get()
            counter.set(counter + step)

    def pieces(self, total: Value, size: Value | int) -> Iterator[tuple[Value, Value]]:
        """A loop over the start and length of each piece of `total`. The last may be short."""
        for start in self.range(0, total, size):
            yield start, self.min(total - start, size)

    def vectors(self, total: Value, lanes: int = 0) -> Iterator[tuple[Value, Value | None]]:
        """A loop over whole vectors, and then its body once more for what is left.

        Yields each start, and the `count` for loads and stores, which is None in the loop.
        """
        lanes = lanes or self.lanes
        whole = total & -lanes
        for start in self.range(0, whole, lanes):
            yield start, None
        with self.when(whole < total):
            yield whole, total - whole

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, end = (self.builder.append_basic_block() for _ in "123")
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().ir, body, end)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(end)

    def when(self, condition: Value) -> AbstractContextManager[Any]:
        block: AbstractContextManager[Any] = self.builder.if_then(condition.ir)
        return block

    def branch(self, condition: Value) -> AbstractContextManager[Any]:
        """Gives two blocks to enter: one for true, and one for false."""
        blocks: AbstractContextManager[Any] = self.builder.if_else(condition.ir)
        return blocks

    @overload
    def select(self, condition: Value, yes: Operand, no: Operand) -> Value: ...
    @overload
    def select(self, condition: Value, yes: Pointer, no: Pointer | None) -> Pointer: ...
    def select(self, condition: Value, yes: Any, no: Any) -> Value | Pointer:
        if isinstance(yes, Pointer):
            other = ADDRESS(None) if no is None else no.ir
            return Pointer(self, self.builder.select(condition.ir, yes.ir, other), yes.dtype)
        a, b = self.matched(yes, no)
        if condition.lanes > 1:
            a, b = a.spread(condition.lanes), b.spread(condition.lanes)
        return a.like(self.builder.select(condition.ir, a.ir, b.ir))

    def min(self, x: Operand, bound: Operand) -> Value:
        """A NaN in `x` stays, and one in `bound` is ignored."""
        x, bound = self.matched(x, bound)
        return self.select(x > bound, bound, x)

    def max(self, x: Operand, bound: Operand) -> Value:
        """A NaN in `x` stays, and one in `bound` is ignored."""
        x, bound = self.matched(x, bound)
        return self.select(x < bound, bound, x)

    def clamp(self, x: Value, low: Operand, high: Operand) -> Value:
        return self.min(self.max(x, low), high)

    def fma(self, a: Operand, b: Operand, addend: Operand) -> Value:
        """`a * b + addend`, rounded once."""
        return self.math("fma", a, b, addend)

    def math(self, name: str, *operands: Operand) -> Value:
        """An intrinsic that is one instruction on every CPU: sqrt, floor, roundeven, copysign."""
        values = self.matched(*operands)
        return self.intrinsic(f"{name}.{suffix(values[0])}", values[0], *values)

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """A mask of the lanes before number `count`."""
        return self.vector(range(lanes), np.int32) < self.clamp(count, 0, lanes).to(np.int32)

    @overload
    def intrinsic(self, name: str, like: Value, *arguments: Value | Pointer) -> Value: ...
    @overload
    def intrinsic(self, name: str, like: None, *arguments: Value | Pointer) -> None: ...
    def intrinsic(self, name: str, like: Value | None, *arguments: Value | Pointer) -> Value | None:
        """Call `llvm.NAME`, whose result has the type of `like`."""
        module, given = self.builder.module, [argument.ir for argument in arguments]
        function = module.globals.get(f"llvm.{name}")
        if function is None:
            result = ir.VoidType() if like is None else ir_type(like.dtype, like.lanes)
            signature = ir.FunctionType(result, [value.type for value in given])
            function = ir.Function(module, signature, f"llvm.{name}")
        called = self.builder.call(function, given)
        return None if like is None else like.like(called)

    def call(self, address: Value, *arguments: Value | Pointer) -> None:
        """Call the routine at `address`. `Routine.call` checks the arguments first."""
        given = [argument.ir for argument in arguments]
        signature = ir.FunctionType(ir.VoidType(), [value.type for value in given])
        self.builder.call(self.builder.inttoptr(address.ir, signature.as_pointer()), given)

    def pause(self) -> None:
        """Tell the core that this loop is waiting for another."""
        if self.cpu.architecture == "x86_64":
            self.intrinsic("x86.sse2.pause", None)
        else:
            self.intrinsic("aarch64.isb", None, self.constant(15, np.int32))

    def transpose(self, rows: Sequence[Value]) -> list[Value]:
        """Of a square matrix of vectors: interleaving its halves log2(n) times does it."""
        size = len(rows)
        zipped = [lane // 2 + lane % 2 * size for lane in range(size)]
        orders = (zipped, [lane + size // 2 for lane in zipped])
        for _ in range(size.bit_length() - 1):
            pairs = zip(rows[: size // 2], rows[size // 2 :], strict=True)
            rows = [upper.shuffle(order, lower) for upper, lower in pairs for order in orders]
        return list(rows)


class _Splat(ir.Constant):  # type: ignore[misc]
    """LLVM's short form for a vector of one number, which llvmlite would spell out."""

    def __init__(self, vector: ir.Type, scalar: ir.Constant) -> None:
        self.type, self.constant = vector, scalar

    def _get_reference(self) -> str:
        return f"splat ({self.constant})"


@cache
def _vector(integers: tuple[int, ...], dtype: np.dtype[Any]) -> ir.Constant:
    """Kept, since llvmlite is slow to make and to print one."""
    return ir.Constant(ir_type(dtype, len(integers)), list(integers))
