"""Counts and sizes, spelled the same way in every message."""

from __future__ import annotations

from collections.abc import Sequence


def counted(count: int, noun: str, plural: str = "") -> str:
    """`1 node` or `1,200 nodes`. Give `plural` where adding an s does not make it."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str]) -> str:
    """`a`, `a and b` or `a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def show_bytes(count: int) -> str:
    """`12 bytes` or `1.5 MB`, in steps of 1,024, as the limits are."""
    if count < 1024:
        return counted(count, "byte")
    size = count / 1024
    for unit in ("KB", "MB"):
        if round(size, 1) < 1024:
            return f"{size:,.1f} {unit}"
        size /= 1024
    return f"{size:,.1f} GB"


def show_kernels(kernels: str) -> str:
    """A session's `kernels` in words: `NumPy kernels` or `compiled kernels (avx2)`."""
    return "NumPy kernels" if kernels == "numpy" else f"compiled kernels ({kernels})"
