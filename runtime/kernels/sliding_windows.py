"""Sliding-window geometry for convolution and pooling: strides, dilations and padding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

Ints = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Window:
    """The attributes that place the windows of a convolution or a pooling."""

    auto_pad: str = "NOTSET"
    dilations: Ints = ()
    pads: Ints = ()
    strides: Ints = ()


class WindowAxis(NamedTuple):
    """The windows along one spatial axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    windows: int

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    def tap(self, at: int) -> tuple[slice, slice]:
        """The windows whose element number `at` is not padding, and those elements."""
        offset = at * self.dilation - self.before
        first = max(0, -(offset // self.stride))
        count = max(0, min(self.windows, (self.size - 1 - offset) // self.stride + 1) - first)
        start = first * self.stride + offset
        return slice(first, first + count), slice(start, start + count * self.stride, self.stride)


@lru_cache(maxsize=1024)
def slide(sizes: Ints, kernel: Ints, window: Window, ceil_mode: int = 0) -> tuple[WindowAxis, ...]:
    rank = len(kernel)
    if len(sizes) != rank or not rank:
        raise ValueError(f"its kernel has {rank} spatial axes, but its input has {len(sizes)}")
    kernel = per_axis("kernel_shape", kernel, rank, 1)
    strides = per_axis("strides", window.strides, rank, 1)
    dilations = per_axis("dilations", window.dilations, rank, 1)
    pads = per_axis("pads", window.pads, 2 * rank, 0)
    axes = []
    for at, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        reach = (kernel[at] - 1) * dilations[at] + 1
        before, after = pads[at], pads[rank + at]
        if window.auto_pad not in ("NOTSET", ""):
            missing = (-(-size // stride) - 1) * stride + reach - size
            before, after = split_padding(max(missing, 0), window.auto_pad)
        room = before + size + after - reach
        windows = (-(-room // stride) if ceil_mode else room // stride) + 1
        if ceil_mode and (windows - 1) * stride >= before + size:
            windows -= 1  # No window may start in the padding at the end.
        if windows < 0 or (windows == 0 and size):
            raise ValueError(f"its window of {reach} is larger than its padded input")
        axes.append(WindowAxis(size, kernel[at], stride, dilations[at], before, after, windows))
    return tuple(axes)


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    match auto_pad:
        case "SAME_UPPER":
            return total // 2, total - total // 2
        case "SAME_LOWER":
            return total - total // 2, total // 2
        case "VALID":
            return 0, 0
    raise ValueError(f'auto_pad is "{auto_pad}", not NOTSET, SAME_UPPER, SAME_LOWER or VALID')


def per_axis(name: str, given: Sequence[int], count: int, least: int) -> Ints:
    """An attribute that has `count` values, which default to the least that they may be."""
    if given and (len(given) != count or min(given) < least):
        raise ValueError(f"{name} is {list(given)}, but takes {count} values of {least} or more")
    return tuple(given) or (least,) * count
