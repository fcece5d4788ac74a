"""What a baseline keeps of a constant tensor: its values, a sketch of them, or a digest.

A large float tensor is kept as its norm and four fixed random projections. Rounding its values
and hashing them would not do: among millions, some value always lies on a rounding boundary.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.graph.value_types import TensorType

SPELLED_OUT = 8
"""A constant of at most this many values is kept in full."""

TOLERANCES: dict[int, float] = {
    TensorProto.FLOAT: 2**-18,
    TensorProto.DOUBLE: 2**-40,
    TensorProto.FLOAT16: 2**-9,
    TensorProto.BFLOAT16: 2**-6,
}
"""Relative to a value, or to a tensor's norm. All other types are compared exactly."""

_ORDINARY = 100.0
"""Huge values, as in masks, would drown the rest, so a second sketch clips them to this."""
_BLOCK = 2**16


class Real(float):
    """A float that equals only the same float: NaN equals NaN, and 0.0 neither 0 nor -0.0."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Real) and self.hex() == other.hex()

    def __hash__(self) -> int:
        return hash(self.hex())

    __ne__ = object.__ne__

    @classmethod
    def single(cls, value: float) -> Real:
        """Rounded to the digits that a float32 needs, as a baseline keeps it."""
        with np.errstate(over="ignore"):
            return cls(str(np.float32(value)))


@dataclass(frozen=True)
class Fingerprint:
    """With a type alone, it stands for a tensor whose data file is missing, or a calibrated one."""

    type: TensorType
    values: tuple[int | Real, ...] | None = None
    sketches: tuple[tuple[Real, ...], ...] = ()
    digest: str = ""
    """Of all the bits or, beside a sketch, of the places of NaNs and infinities."""

    @property
    def magnitude(self) -> float:
        """A number that follows the values smoothly, to put like constants in order."""
        numbers = filter(math.isfinite, self.values or sum(self.sketches, ()))
        return sum(math.atan(x) / math.sqrt(at) for at, x in enumerate(numbers, 2))


def is_coarse(tensor: Tensor) -> bool:
    """Whether the sketch of `tensor` allows for so much rounding that it would hide a change."""
    is_half = tensor.elem_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    return is_half and tensor.size > SPELLED_OUT and not tensor.unavailable


@derived
def fingerprint_of(tensor: Tensor) -> Fingerprint:
    if tensor.unavailable:
        return Fingerprint(tensor.type)
    values = tensor.array.reshape(-1)
    if values.size <= SPELLED_OUT and values.dtype.kind in "iub":
        return Fingerprint(tensor.type, tuple(map(int, values)))
    if values.dtype == object:
        return Fingerprint(tensor.type, digest=short_digest(ascii(values.tolist()).encode()))
    if tensor.elem_type not in TOLERANCES:
        bits = np.ascontiguousarray(values).view(np.uint8).data
        return Fingerprint(tensor.type, digest=short_digest(bits))
    if values.size <= SPELLED_OUT:
        number = Real if tensor.elem_type == TensorProto.DOUBLE else Real.single
        return Fingerprint(tensor.type, tuple(number(value) for value in values))
    return _sketched(tensor.type, values)


def short_digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def sketch_digits(elem_type: int) -> int:
    return 16 if elem_type == TensorProto.DOUBLE else 8


def _sketched(declared: TensorType, values: Array) -> Fingerprint:
    bits = np.random.PCG64(0)  # NumPy promises that this stream never changes.
    sums, norms = np.zeros((2, 4)), [0.0, 0.0]
    odd, any_odd, any_huge = hashlib.sha256(), False, False
    with np.errstate(all="ignore"):
        for start in range(0, values.size, _BLOCK):
            block = values[start : start + _BLOCK].astype(np.float64)
            if (places := np.flatnonzero(~np.isfinite(block))).size:
                kinds = np.nan_to_num(block[places], nan=0, posinf=1, neginf=2).astype(int)
                odd.update((3 * (start + places) + kinds).astype("<i8").tobytes())
                block[places], any_odd = 0, True
            factors = bits.random_raw(block.size).astype("<u8").view("<i2").reshape(-1, 4)
            largest = float(np.abs(block).max())
            any_huge |= largest > _ORDINARY
            both = np.stack([block, block.clip(-_ORDINARY, _ORDINARY)])
            sums += both @ (factors / 2.0**15)
            for at, scale in enumerate((largest or 1, min(largest, _ORDINARY) or 1)):
                norms[at] = math.hypot(norms[at], scale * float(np.linalg.norm(both[at] / scale)))
    digits = sketch_digits(declared.elem_type)
    rows = [tuple(Real(f"{x:.{digits}g}") for x in (norms[at], *sums[at])) for at in (0, 1)]
    return Fingerprint(declared, None, tuple(rows[: 1 + any_huge]), odd.hexdigest()[:16] * any_odd)


def same_constant(one: Fingerprint, other: Fingerprint) -> bool:
    """Whether two constants differ by no more than rounding."""
    tolerance = TOLERANCES.get(one.type.elem_type)
    if one == other or tolerance is None or (one.type, one.digest) != (other.type, other.digest):
        return one == other
    if one.sketches and other.sketches:
        # Without huge values, the clipped sketch is the plain one.
        rows = [(one.sketches[at], other.sketches[at]) for at in (0, -1)]
        return all(_close(a, b, 0, tolerance * max(min(a[0], b[0]), 0)) for a, b in rows)
    if one.values is None or other.values is None:
        return False
    # A value that is nearly zero may be what is left after its neighbours' size cancelled.
    scale = max((abs(value) for value in one.values if abs(value) <= _ORDINARY), default=0)
    slack = scale * min(tolerance, TOLERANCES[TensorProto.FLOAT]) / 32
    return _close(one.values, other.values, tolerance, slack)


def _close(ours: Sequence[float], theirs: Sequence[float], relative: float, slack: float) -> bool:
    return len(ours) == len(theirs) and all(
        a == b or math.isclose(a, b, rel_tol=relative, abs_tol=slack)
        for a, b in zip(ours, theirs, strict=True)
    )
