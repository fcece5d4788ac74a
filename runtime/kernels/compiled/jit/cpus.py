"""The kinds of CPU that kernels are generated for."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True, eq=False)
class Cpu:
    name: str
    architecture: str
    """As it starts an LLVM triple."""
    features: tuple[str, ...]
    """The instructions that the code may use, by LLVM's names."""
    lanes: int
    """How many float32 values a vector holds."""
    registers: int
    """How many vector registers there are."""
    dot: bool = False
    """One instruction adds four products of bytes to each 32-bit lane."""
    masks: bool = False
    """A load or store of part of a vector is as fast as one of the whole."""

    def with_dot(self, name: str, feature: str) -> Cpu:
        return replace(self, name=name, features=(*self.features, feature), dot=True)


AVX2 = Cpu("avx2", "x86_64", ("avx2", "fma", "f16c", "bmi2"), lanes=8, registers=16)
AVX512 = Cpu(
    "avx512",
    "x86_64",
    (*AVX2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl"),
    lanes=16,
    registers=32,
    masks=True,
)
NEON = Cpu("neon", "aarch64", ("neon",), lanes=4, registers=32)

CPUS = {
    cpu.name: cpu
    for cpu in (
        AVX512.with_dot("avx512_vnni", "avx512vnni"),
        AVX512,
        AVX2.with_dot("avx2_vnni", "avxvnni"),
        AVX2,
        NEON.with_dot("neon_dot", "dotprod"),
        NEON,
    )
}
"""The best of each architecture first."""
