"""Split, which only makes views. Knowing the bounds saves working them out at each run."""

from __future__ import annotations

from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any

from passlens.runtime.kernels import layout
from passlens.runtime.kernels.arguments import along, axis_index
from passlens.runtime.kernels.compiled.registry import Prepared, Site, compiled
from passlens.runtime.kernels.registry import Array


@compiled(layout.split_by_input, layout.split_by_attribute, by_value=(1,))
def split(
    site: Site, x: Array, *sizes: Array | None, axis: int = 0, outputs: int, **attributes: Any
) -> Prepared | None:
    parts = layout.split_by_input(x, *sizes, axis=axis, outputs=outputs, **attributes)
    axis = axis_index(axis, x.ndim)
    bounds = pairwise(accumulate((part.shape[axis] for part in parts), initial=0))
    views = itemgetter(*[along(axis, slice(*each)) for each in bounds])
    return lambda x, *_: views(x)
