"""The instructions that multiply small integers, and add up the products in 32-bit lanes.

| CPU            | Input | Weights | Products in a lane |
|----------------|-------|---------|--------------------|
| x86 with VNNI  | uint8 | int8    | 4                  |
| Arm with sdot  | int8  | int8    | 4                  |
| any other      | int16 | int8    | 2                  |

AVX2 does have an instruction for bytes, pmaddubsw, but it saturates at 16 bits: 255 * 127, twice,
is too much for it. So it serves only weights of a few bits.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.values import Value


def input_type(cpu: Cpu) -> np.dtype[Any]:
    if not cpu.dot:
        return np.dtype(np.int16)
    return np.dtype(np.uint8 if cpu.architecture == "x86_64" else np.int8)


def products_per_lane(cpu: Cpu) -> int:
    return 4 // input_type(cpu).itemsize


def dot_bytes(total: Value, inputs: Value, weights: Value) -> Value:
    """`total` plus four products in each lane, where `cpu.dot`. The types are the table's."""
    code = total.code
    if code.cpu.architecture == "x86_64":
        name = f"x86.avx512.vpdpbusd.{32 * total.lanes}"
        return code.intrinsic(name, total, total, inputs.view(np.int32), weights.view(np.int32))
    signed = inputs.view(np.int8), weights.view(np.int8)
    return code.intrinsic("aarch64.neon.sdot.v4i32.v16i8", total, total, *signed)


def dot_pairs(total: Value, a: Value, b: Value) -> Value:
    """`total` plus two products of int16 in each lane."""
    code, a, b = total.code, a.view(np.int16), b.view(np.int16)
    if code.cpu.architecture == "x86_64":
        name = "x86.avx512.pmaddw.d.512" if total.lanes == 16 else "x86.avx2.pmadd.wd"
        return total + code.intrinsic(name, total, a, b)
    return total + _neighbours_added(a.to(np.int32) * b.to(np.int32))


def dot_codes(codes: list[Value], inputs: list[Value]) -> Value:
    """Four products in each lane, summed over up to eight pairs of vectors.

    The codes are under 16 and the inputs within 127 of zero, so that 16 bits hold half of the sum.
    """
    code = codes[0].code
    total = code.constant(0, np.int32, code.lanes)
    pairs = [(c.view(np.int8), x.view(np.int8)) for c, x in zip(codes, inputs, strict=True)]
    if code.cpu.dot:
        for unsigned, signed in pairs:
            total = dot_bytes(total, unsigned, signed)
        return total
    halves = code.constant(0, np.int16, 2 * total.lanes)
    for unsigned, signed in pairs:
        if code.cpu.architecture == "x86_64":
            name = "x86.avx512.pmaddubs.w.512" if total.lanes == 16 else "x86.avx2.pmadd.ub.sw"
            halves += code.intrinsic(name, halves, unsigned, signed)
        else:
            halves += _neighbours_added(unsigned.to(np.int16) * signed.to(np.int16))
    return dot_pairs(total, halves, code.constant(1, np.int16, halves.lanes))


def _neighbours_added(x: Value) -> Value:
    return x.shuffle(range(0, x.lanes, 2)) + x.shuffle(range(1, x.lanes, 2))
