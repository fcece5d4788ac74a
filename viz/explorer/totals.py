"""The parameters, bytes and multiply-adds of two models, as the page lists them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import parameter_count, weight_bytes
from passlens.runtime.operators.cost import multiply_accumulates
from passlens.runtime.operators.shapes.model_types import Types
from passlens.runtime.wording import counted, show_bytes
from passlens.viz.labels import show_count

Json = dict[str, Any]


def totals(models: Sequence[Model], types: Sequence[Types | None]) -> list[Json]:
    """Each has a `label`, `texts` with one figure a model, and a `note` with the exact ones."""
    return [
        _total("Parameters", list(map(parameter_count, models)), show_count),
        _total("Weights", list(map(weight_bytes, models)), show_bytes),
        _multiply_adds(models, types),
    ]


def _total(label: str, values: Sequence[int], show: Callable[[int], str]) -> Json:
    exact = " → ".join(dict.fromkeys(f"{value:,}" for value in values))
    return {"label": label, "texts": list(map(show, values)), "note": exact}


def _multiply_adds(models: Sequence[Model], types: Sequence[Types | None]) -> Json:
    if None in types:
        return {"label": "Multiply-adds", "texts": ["…"] * len(models)}
    costs = [multiply_accumulates(m, types=t) for m, t in zip(models, types, strict=True)]
    total = _total("Multiply-adds", [cost.total for cost in costs], show_count)
    for at, cost in enumerate(costs):
        if cost.uncounted:
            total["texts"][at] = f"≥ {total['texts'][at]}"
    if assumed := costs[-1].assumed:
        total["aside"] = "at size 1"
        total["note"] += f"\nWith {', '.join(assumed)} taken as 1."
    if uncounted := costs[-1].uncounted:
        total["note"] += f"\n{counted(uncounted, 'product')} of unknown shape left out."
    return total
