"""Models, steps and traces as the output of a notebook cell."""

from __future__ import annotations

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.trace import Step, Trace
from passlens.viz.explorer.offline import explorer_element, explorer_script
from passlens.viz.reports.optimization import headline
from passlens.viz.reports.templating import render
from passlens.viz.tables import step_label

_BOXES = 3000
"""Fewer than in a report: a cell should show at once, and is saved with its notebook."""


def to_html(subject: Model | Step | Trace) -> str:
    """The explorer lives in a frame of its own, apart from the notebook's styles and shortcuts.

    The line above it is what remains where a viewer strips frames and scripts.
    """
    if isinstance(subject, Model):
        trace, caption = Trace(subject), repr(subject)
    elif isinstance(subject, Step):
        trace = Trace(subject.before, (subject,))
        caption = f"{step_label(subject)}: {headline(trace)}"
    else:
        trace, caption = subject, headline(subject)
    has_steps = not isinstance(subject, Model)
    try:
        explorer = explorer_element(
            trace, height="100vh", timeline=has_steps, page_keys=True, budget=_BOXES
        )
    except PasslensError as error:
        return render("notebook.html", caption=caption, error=error)
    height, script = 640 if has_steps else 480, explorer_script()
    return render("notebook.html", caption=caption, explorer=explorer, script=script, height=height)
