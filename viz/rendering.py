"""`passlens.render`: which views of a model, a trace or a difference go into one picture."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from passlens.runtime.diff.structure import diff_models
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.options import Options
from passlens.runtime.formats.atomic import write_file
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.passes.trace import Step, Trace
from passlens.viz.colouring import Colouring
from passlens.viz.drawing.heat import Heat
from passlens.viz.drawing.picture import FORMATS, Panel, draw, scene_of
from passlens.viz.drawing.snapshots import Snapshots
from passlens.viz.drawing.view import View, group_view, views_with_bodies
from passlens.viz.explorer.timeline import find_span

_USUAL_BOXES, _FEWEST_BOXES = 1000, 10


@dataclass(frozen=True, eq=False, repr=False)
class Picture:
    """It draws itself in Jupyter."""

    views: list[View]
    """The main graph or a part of it, and then subgraphs."""
    left_out: int
    """How many more subgraphs there were than fit."""
    heat: Heat | None
    overlay: bool

    def save(self, path: str | os.PathLike[str]) -> None:
        """As SVG, PNG, PDF or DOT, by the extension."""
        write_file(Path(path), self._draw(picture_format(Path(path))))

    def _repr_svg_(self) -> str:
        return self._draw("svg").decode()

    def __repr__(self) -> str:
        return f"Picture({self.views[0].title})"

    def _draw(self, form: str) -> bytes:
        has_titles = len(self.views) > 1 or len(self.views[0].crumbs) > 1
        panels = [Panel(scene_of(v, self.heat), v.title if has_titles else "") for v in self.views]
        return draw(panels, form, "overlay" if self.overlay else "side-by-side")


def render(
    subject: Source | Step | Trace,
    other: Source | None = None,
    *,
    step: str = "all",
    group: str | None = None,
    boxes: int | None = None,
    overlay: bool = False,
    qdq_nodes: bool = False,
    colour: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    provider: str = "builtin",
    options: Options = None,
) -> Picture:
    """Draw a model, a step, a trace, or how `other` differs from a model.

    A long model is drawn as its overview, unless `group` names a part of that or `boxes` asks for
    so many nodes. `colour` is time, parameters, multiply-adds or error; the arguments after it say
    where and on what the model then runs.
    """
    if boxes is not None and boxes < _FEWEST_BOXES:
        raise PasslensError(f"A picture needs room for {_FEWEST_BOXES} boxes, not {boxes}.")
    trace, limit = _trace_of(subject, other), boxes or _USUAL_BOXES
    span = find_span(trace, str(step))
    snapshots = Snapshots(trace, limit, qdq_nodes, bool(group) or not boxes, folds_huge=True)
    if colour == "error" and not isinstance(subject, Trace) and not trace.steps:
        raise PasslensError("An error is against the original: give a trace, or a second model.")
    colouring = Colouring(trace.original, inputs or {}, dims or {}, provider, options)
    heat = colouring.heat(colour, [snapshots.models[at] for at in span]) if colour else None
    if group:
        views = [group_view(snapshots, *span, group)]
    else:
        views = list(views_with_bodies(snapshots, *span))
    totals = accumulate(len(view.parts) for view in views)
    fitting = max(sum(total <= limit for total in totals), 1)
    return Picture(views[:fitting], len(views) - fitting, heat, overlay)


def picture_format(path: Path) -> str:
    if (form := path.suffix.lower().removeprefix(".")) not in FORMATS:
        raise PasslensError(f'Cannot tell the format of "{path}". Use .svg, .png, .pdf or .dot.')
    return form


def _trace_of(subject: Source | Step | Trace, other: Source | None) -> Trace:
    if isinstance(subject, Step | Trace):
        if other is not None:
            raise PasslensError("Give either a second model or the passes to draw, not both.")
        return subject if isinstance(subject, Trace) else Trace(subject.before, (subject,))
    model = load(subject)
    if other is None:
        return Trace(model)
    return Trace(model, (Step("diff", model, diff_models(model, load(other)).aligned),))
