"""The failures of a check as one HTML file: expected, actual and their difference, for each."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from passlens.runtime.errors import PasslensError
from passlens.runtime.passes.trace import Trace
from passlens.runtime.regression.check import CheckResult
from passlens.runtime.regression.suite import Results
from passlens.viz.drawing.comparison import Comparison
from passlens.viz.drawing.group import Part
from passlens.viz.drawing.picture import Panel, draw, scene_of
from passlens.viz.drawing.snapshots import Snapshots
from passlens.viz.drawing.view import View, views_with_bodies
from passlens.viz.reports.check_summary import listed_differences, remark
from passlens.viz.reports.templating import render

_BOXES = 16
"""Of a larger graph, the pictures show the first changes and what is nearest to them."""
_GRAPHS = 4
"""At most so many of a model's graphs and subgraphs are drawn."""

_Row = tuple[str, dict[str, str]]
"""The caption of a graph, and its pictures in base64 by their titles."""


def _side_titles(outcome: CheckResult) -> tuple[str, str]:
    if outcome.status == "changed":
        return "Expected", "Actual"
    return ("Original", "Optimized") if outcome.status == "missing" else ("Before", "After")


def check_report(results: Results) -> str:
    outcomes = sorted(results.outcomes, key=lambda outcome: outcome.passed)
    rows = [(outcome.name, str(outcome.status), remark(outcome)) for outcome in outcomes]
    return render(
        "check.html",
        title=f"passlens check {'failed' if results.failures else 'passed'}",
        results=results,
        rows=rows + [(path.name, "stale", "Its model is gone.") for path in results.stale],
        anchors={outcome.name: f"failure{at}" for at, outcome in enumerate(results.failures)},
        failures=[(each, listed_differences(each), _graphs(each)) for each in results.failures],
    )


def _graphs(outcome: CheckResult) -> Iterator[_Row]:
    if outcome.diff is None:
        return
    step = outcome.diff.step
    snapshots = Snapshots(Trace(step.before, (step,)))
    titles = (*_side_titles(outcome), "Difference")
    try:
        first, *bodies = islice(views_with_bodies(snapshots, 0, 1), _GRAPHS)
        for view in (first, *(body for body in bodies if body.comparison.changes)):
            yield _pictures(snapshots, view, titles)
    except PasslensError as error:
        yield f"There is no picture. {error}", {}


def _pictures(snapshots: Snapshots, view: View, titles: Sequence[str]) -> _Row:
    shown = _around_changes(view.comparison)
    pictures = {}
    for title, (start, end) in zip(titles, ((0, 0), (1, 1), (0, 1)), strict=True):
        comparison = snapshots.compare((start, 0), (end, 0), view.scope)
        parts: list[Part] = [key for key in comparison.keys if key in shown]
        scene = scene_of(replace(view, comparison=comparison, parts=parts))
        pictures[title] = base64.b64encode(draw([Panel(scene)], "svg", "overlay")).decode()
    place = " › ".join(crumb["label"] for crumb in view.crumbs if not crumb["group"])
    total = len(view.comparison.keys)
    cut = f": {len(shown)} of its {total:,} boxes, around the first changes" * (len(shown) < total)
    return f"{place}{cut}.", pictures


def _around_changes(comparison: Comparison) -> set[str]:
    """Spreads from one change at a time, so that what is shown hangs together."""
    if len(comparison.keys) <= _BOXES:
        return set(comparison.keys)
    shown: dict[str, None] = {}
    for start in [key for key in comparison.keys if key in comparison.changes] or comparison.keys:
        if len(shown) >= _BOXES:
            break
        queue = [(start, 0)]
        for key, distance in queue:
            if key not in shown and len(shown) < _BOXES:
                shown[key] = None
                distance = 0 if key in comparison.changes else distance
                if distance < 2:
                    queue += ((other, distance + 1) for other in comparison.neighbours(key))
    return set(shown)
