"""Numbers, vectors and pointers of the code being built. An operator on one emits an instruction.

Operands must have the same element type. A Python number takes the type of the other operand, and
a scalar beside a vector is repeated over its lanes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from passlens.runtime.kernels.compiled.jit.code import Code

Operand: TypeAlias = "Value | int | float"
ADDRESS = ir.PointerType()
_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}


@cache
def ir_type(dtype: np.dtype[Any], lanes: int = 1) -> ir.Type:
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    element = _FLOATS[dtype.itemsize] if dtype.kind == "f" else ir.IntType(bits)
    return ir.VectorType(element, lanes) if lanes > 1 else element


def _arithmetic(
    floats: str, signed: str, unsigned: str = "", *, swapped: bool = False
) -> Callable[[Value, Operand], Value]:
    """An operator, from the names of its instructions for each kind of element."""

    def emit(self: Value, other: Operand) -> Value:
        a, b = self.code.matched(other, self) if swapped else self.code.matched(self, other)
        name = {"f": floats, "i": signed}.get(a.dtype.kind, unsigned or signed)
        if not name:
            raise TypeError(f"{floats or signed} does not take {a.dtype}")
        return a.like(getattr(self.code.builder, name)(a.ir, b.ir))

    return emit


def _comparison(symbol: str) -> Callable[[Value, Operand], Value]:
    def emit(self: Value, other: Operand) -> Value:
        a, b = self.code.matched(self, other)
        builder = self.code.builder
        floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        compare = {"f": floats, "i": builder.icmp_signed}.get(a.dtype.kind, builder.icmp_unsigned)
        return Value(self.code, compare(symbol, a.ir, b.ir), bool, a.lanes)

    return emit


class Value:
    """A number, or a vector of `lanes` numbers. Integer division truncates, as in C."""

    def __init__(self, code: Code, value: ir.Value, dtype: DTypeLike, lanes: int = 1) -> None:
        self.code, self._ir, self.dtype, self.lanes = code, value, np.dtype(dtype), lanes

    @property
    def ir(self) -> ir.Value:
        return self._ir

    def like(self, value: Any) -> Value:
        return Value(self.code, value, self.dtype, self.lanes)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", swapped=True)
    __truediv__ = _arithmetic("fdiv", "")
    __rtruediv__ = _arithmetic("fdiv", "", swapped=True)
    __floordiv__ = _arithmetic("", "sdiv", "udiv")
    __rfloordiv__ = _arithmetic("", "sdiv", "udiv", swapped=True)
    __mod__ = _arithmetic("", "srem", "urem")
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "ashr", "lshr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Value:
        return self.like(self.code.builder.fneg(self.ir)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ (1 if self.dtype.kind == "b" else -1)

    def __abs__(self) -> Value:
        return self.code.math("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("This is known only when the kernel runs: use code.when or code.select.")

    def to(self, dtype: DTypeLike) -> Value:
        """Converted as C converts. A float must lie within the range of an integer type."""
        old, new, builder = self.dtype, np.dtype(dtype), self.code.builder
        wider = new.itemsize > old.itemsize or old.kind == "b"
        if old.kind == "f" == new.kind:
            convert = builder.fpext if wider else builder.fptrunc
        elif old.kind == "f":
            convert = builder.fptosi if new.kind == "i" else builder.fptoui
        elif new.kind == "f":
            convert = builder.sitofp if old.kind == "i" else builder.uitofp
        else:
            convert = (
                (builder.sext if old.kind == "i" else builder.zext) if wider else builder.trunc
            )
        return Value(self.code, convert(self.ir, ir_type(new, self.lanes)), new, self.lanes)

    def view(self, dtype: DTypeLike) -> Value:
        """The same bits, as more or fewer lanes of another type."""
        new = np.dtype(dtype)
        lanes = self.lanes * self.dtype.itemsize // new.itemsize
        return Value(self.code, self.code.builder.bitcast(self.ir, ir_type(new, lanes)), new, lanes)

    def spread(self, lanes: int) -> Value:
        """A scalar in every lane."""
        if self.lanes == lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"{self.lanes} lanes beside {lanes}")
        empty = ir.Constant(ir_type(self.dtype, lanes), ir.Undefined)
        first = self.code.builder.insert_element(empty, self.ir, ir.IntType(32)(0))
        return Value(self.code, first, self.dtype, lanes).shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], more: Value | None = None) -> Value:
        """The lanes named in `order`. Those of `more` are numbered after this vector's."""
        second = ir.Constant(ir_type(self.dtype, self.lanes), None) if more is None else more.ir
        mask = self.code.vector(order, np.int32).ir
        shuffled = self.code.builder.shuffle_vector(self.ir, second, mask)
        return Value(self.code, shuffled, self.dtype, len(order))

    def lane(self, at: int) -> Value:
        element = self.code.builder.extract_element(self.ir, ir.IntType(32)(at))
        return Value(self.code, element, self.dtype)

    def reduce(self, combine: Callable[[Value, Value], Value] = operator.add) -> Value:
        """All the lanes combined into a scalar, half with half."""
        half = self.lanes // 2
        if half == 1:
            return combine(self.lane(0), self.lane(1))
        low, high = self.shuffle(range(half)), self.shuffle(range(half, 2 * half))
        return combine(low, high).reduce(combine)


class Variable(Value):
    """A value that loops and branches may `set`. LLVM keeps it in a register."""

    @property
    def ir(self) -> ir.Value:
        return self.code.builder.load(self._ir)

    def get(self) -> Value:
        """As it is now, whatever is set later."""
        return self.like(self.ir)

    def set(self, value: Operand) -> None:
        self.code.builder.store(self.code.coerce(value, self.dtype, self.lanes).ir, self._ir)


class Pointer:
    """The address of elements of `dtype`. Offsets count elements, and nothing need be aligned."""

    def __init__(self, code: Code, value: ir.Value, dtype: DTypeLike) -> None:
        self.code, self.ir, self.dtype = code, value, np.dtype(dtype)

    def __add__(self, offset: Value | int) -> Pointer:
        index, element = self.code.coerce(offset, np.int64).ir, ir_type(self.dtype)
        moved = self.code.builder.gep(self.ir, [index], source_etype=element)
        return Pointer(self.code, moved, self.dtype)

    def __getitem__(self, offset: Value | int) -> Value:
        return (self + offset).load(1)

    def __setitem__(self, offset: Value | int, value: Operand) -> None:
        (self + offset).store(self.code.coerce(value, self.dtype))

    def view(self, dtype: DTypeLike) -> Pointer:
        return Pointer(self.code, self.ir, dtype)

    @property
    def address(self) -> Value:
        return Value(self.code, self.code.builder.ptrtoint(self.ir, ir.IntType(64)), np.int64)

    @property
    def given(self) -> Value:
        """False for an array that was None."""
        return self.address.differs(0)

    def load(self, lanes: int = 0, *, count: Value | None = None, fill: Operand = 0) -> Value:
        """A vector, by default of the CPU's float32 lanes.

        With a `count`, which may be any number, only that many elements are read. The other lanes
        hold `fill`.
        """
        code, lanes = self.code, lanes or self.code.lanes
        if count is None:
            loaded = code.builder.load(self.ir, align=1, typ=ir_type(self.dtype, lanes))
            return Value(code, loaded, self.dtype, lanes)
        rest = code.coerce(fill, self.dtype, lanes)
        mask, alignment = code.first_lanes(count, lanes), code.constant(1, np.int32)
        return code.intrinsic(f"masked.load.{suffix(rest)}.p0", rest, self, alignment, mask, rest)

    def store(self, value: Value, *, count: Value | None = None) -> None:
        """With a `count`, which may be any number, only that many lanes are written."""
        code = self.code
        value = code.coerce(value, self.dtype, value.lanes)
        if count is None:
            code.builder.store(value.ir, self.ir, align=1)
        elif code.cpu.masks:
            self._store_part(value, count)
        else:
            with code.branch(count >= value.lanes) as (whole, part):
                with whole:
                    self.store(value)
                with part:
                    self._store_part(value, count)

    def _store_part(self, value: Value, count: Value) -> None:
        mask, alignment = self.code.first_lanes(count, value.lanes), self.code.constant(1, np.int32)
        self.code.intrinsic(f"masked.store.{suffix(value)}.p0", None, value, self, alignment, mask)

    def prefetch(self, level: int = 1) -> None:
        """Start fetching this line into the cache of that level. Any address is harmless."""
        hints = [self.code.constant(hint, np.int32) for hint in (0, 4 - level, 1)]
        self.code.intrinsic("prefetch.p0", None, self, *hints)

    def atomic_load(self) -> Value:
        loaded = self.code.builder.load_atomic(self.ir, "acquire", 8, typ=ir_type(self.dtype))
        return Value(self.code, loaded, self.dtype)

    def atomic(self, operation: str, operand: Operand) -> Value:
        """Apply "add", "sub" or "xchg" as one step, and give what was there before."""
        value = self.code.coerce(operand, self.dtype)
        return value.like(self.code.builder.atomic_rmw(operation, self.ir, value.ir, "acq_rel"))


def suffix(value: Value) -> str:
    """Its type as the names of LLVM's intrinsics spell it: `v16f32`."""
    element = f"{'f' if value.dtype.kind == 'f' else 'i'}{8 * value.dtype.itemsize}"
    return f"v{value.lanes}{element}" if value.lanes > 1 else element
