"""The parameters, bytes and multiply-adds of two models, as the page lists them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import parameter_count, weight_bytes
from passlens.runtime.wording import counted, show_bytes
from passlens.viz.labels import show_count
from passlens.viz.multiply_adds import SizedCost

Json = dict[str, Any]


def totals(models: Sequence[Model], costs: Sequence[SizedCost | None]) -> list[Json]:
    """Each has a `label`, `texts` with one figure a model, and a `note` with the exact ones."""
    return [
        _total("Parameters", list(map(parameter_count, models)), show_count),
        _total("Weights", list(map(weight_bytes, models)), show_bytes),
        _multiply_adds(len(models), costs),
    ]


def _total(label: str, values: Sequence[int], show: Callable[[int], str]) -> Json:
    exact = " → ".join(dict.fromkeys(f"{value:,}" for value in values))
    return {"label": label, "texts": list(map(show, values)), "note": exact}


def _multiply_adds(count: int, counts: Sequence[SizedCost | None]) -> Json:
    if None in counts:
        return {"label": "Multiply-adds", "texts": ["…"] * count}
    costs = list(filter(None, counts))
    total = _total("Multiply-adds", [sized.cost.total for sized in costs], show_count)
    for at, sized in enumerate(costs):
        if sized.cost.uncounted:
            total["texts"][at] = f"≥ {total['texts'][at]}"
    if assumed := costs[-1].assumed:
        total["aside"] = costs[-1].condition
        sizes = (f"{name} = {size:,}" for name, size in assumed.items())
        total["note"] += f"\nWith {', '.join(sizes)}."
    if uncounted := costs[-1].cost.uncounted:
        total["note"] += f"\n{counted(uncounted, 'product')} of unknown shape left out."
    return total
