"""Where a resized dimension ends up when a tensor is reshaped.

A Reshape moves no element, so the distance in memory between one sample and the next is the same
before and after it. The axis of the result that spans that distance is the one that must grow.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Layouts:
    """Remembers what is inside merged axes, such as batch × heads, until they are split again."""

    _merged: dict[tuple[int, int], tuple[int, int]] = field(default_factory=dict)
    """An axis's (old, new) size -> the (stride, extent) of the resized factor inside it."""

    def follow(
        self, old: Sequence[int], new: Sequence[int], result: Sequence[int], flexible: int | None
    ) -> dict[int, int] | None:
        """For each axis in which the input shapes `old` and `new` differ, its axis in `result`.

        `flexible` is the axis that the target leaves open with -1. None if one has no place.
        """
        if len(old) != len(new) or 0 in old:
            return None
        places = {}
        for axis, (was, now) in enumerate(zip(old, new, strict=True)):
            if was == now:
                continue
            common = math.gcd(was, now)
            factors = [(1, was), (common, was // common)]  # The whole axis, or its outer part.
            if remembered := self._merged.get((was, now)):
                factors.insert(0, remembered)
            for inner, extent in factors:
                stride = inner * math.prod(old[axis + 1 :])
                fits = [
                    at
                    for at, size in enumerate(result)
                    if stride % math.prod(result[at + 1 :]) == 0
                    and math.prod(result[at:]) % (stride * extent) == 0
                    and size * now % was == 0
                ]
                if fits:
                    places[axis] = at = _likeliest(fits, result, extent, flexible)
                    sizes = (result[at], result[at] * now // was)
                    self._merged[sizes] = (stride // math.prod(result[at + 1 :]), extent)
                    break
            else:
                return None
        return places


def _likeliest(fits: list[int], result: Sequence[int], extent: int, flexible: int | None) -> int:
    """A batch of one takes no room, so it fits on either side of a boundary between axes."""
    alone = [at for at in fits if result[at] == extent]
    if flexible is not None and flexible in (alone or fits):
        return flexible
    if alone:
        return alone[0]
    # Batch × heads is the usual merge, but the features, which come last, never hold the batch.
    return max((at for at in fits if at < len(result) - 1), default=fits[0])
