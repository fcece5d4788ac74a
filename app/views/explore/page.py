"""The pass explorer: the timeline, the canvas and the inspector."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import streamlit as st

from passlens.app.canvas import mount, page_state
from passlens.app.quantizing import Quantizing
from passlens.app.settings import settings
from passlens.app.state import go_to, session, workbench
from passlens.app.views.edit.actions import edit_state
from passlens.app.views.explore.address import address_of, follow
from passlens.app.views.explore.optimizers import comparison_dialog
from passlens.app.views.explore.toolbar import toolbar
from passlens.app.widgets import plain
from passlens.app.workbench import Workbench
from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.errors import PasslensError, one_line
from passlens.runtime.graph.model import Model
from passlens.runtime.limits import RUN_SECONDS
from passlens.runtime.passes.deployment.cautions import Caution
from passlens.runtime.passes.trace import Trace
from passlens.viz.colouring import COLOURS, Colouring
from passlens.viz.drawing.heat import Heat
from passlens.viz.drawing.inferred import QUICK_NODES, types_of
from passlens.viz.drawing.snapshots import is_huge
from passlens.viz.explorer.api import Explorer, Json, Measure
from passlens.viz.explorer.links import LINK_FIELDS, link_to, start_at, unknown_in
from passlens.viz.explorer.timeline import verdicts

KEY = "explorer"
OPTIONS = {
    "timeline": True,
    "inspector": True,
    "editable": True,
    "pageKeys": True,
    "height": "max(calc(100vh - 124px), 520px)",
}
TOOLBAR_HEIGHT = 35
SMALL_MODEL = 300
"""The passes are over so soon on this many nodes that the page may as well open on them."""


@dataclass
class ExploreState:
    link: dict[str, str] = field(default_factory=dict)
    """The step, the graph and the node on show."""
    explorer: Explorer | None = None
    follows: str | None = None
    """The serial of the explorer that showed the original while the passes ran."""
    trace: Trace | None = None
    """The one on show. None while the original stands in for it."""
    verdict: Verdict | None = None
    followed: dict[str, str] = field(default_factory=dict)
    """A link that is still to be checked against the trace."""
    link_errors: list[str] = field(default_factory=list)
    cautions: list[Caution] = field(default_factory=list)
    failed: bool = False
    logged: str = ""
    measured_with: object = None
    """The inputs and the provider that the explorer's colours are for."""


def show() -> None:
    bench = workbench()
    _follow_link(bench)
    state = bench.page(ExploreState)
    above = st.container()
    toolbar_for: list[tuple[Trace | None, Verdict | None, list[Caution]] | None] = []

    @st.fragment
    def explorer() -> None:
        _explorer(bench, state)
        if any(shown != (state.trace, state.verdict, state.cautions) for shown in toolbar_for):
            st.rerun()

    explorer()
    # A new page would fetch and run the widgets' scripts ahead of the first picture. So they
    # come with the next run, which the canvas asks for once it has drawn.
    if session().is_new and not _is_small(bench.model):
        toolbar_for.append(None)
        above.space(TOOLBAR_HEIGHT)
        return
    toolbar_for.append((state.trace, state.verdict, state.cautions))
    with above:
        toolbar(bench, state.trace, state.verdict, state.cautions)
        _link_errors(state)
    comparison_dialog(bench)


def prepare(model: Model) -> None:
    """Fill the caches for the first picture of `model`, while the browser is still starting."""
    if len(model.graph.nodes) <= 10 * QUICK_NODES:
        types_of(model)
    Explorer(Trace(model)).respond({"kind": "scene", "from": 0, "to": 0})


def _follow_link(bench: Workbench) -> None:
    current = session()
    link, current.link = current.link, {}
    if not link:
        return
    try:
        follow(bench, link)
    except PasslensError as error:
        bench.page(ExploreState).link_errors = [str(error)]
    else:
        state = bench.page(ExploreState)
        state.link = state.followed = {name: link[name] for name in LINK_FIELDS if name in link}
        state.explorer, state.link_errors = None, []


def _link_errors(state: ExploreState) -> None:
    if state.explorer and state.trace and state.followed:
        state.link_errors, state.followed = unknown_in(state.explorer, state.followed), {}
    if state.link_errors:
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.warning(plain(" ".join(state.link_errors)), icon=":material/link_off:")
            st.button("Dismiss", on_click=state.link_errors.clear)


def _explorer(bench: Workbench, state: ExploreState) -> None:
    view = state.explorer and page_state(KEY, state.explorer).get("view")
    # Until the passes are done only the original is on show, and the link may name a later step.
    if state.explorer and view and (state.trace or state.failed):
        state.link = link_to(state.explorer, view)
    trace, state.verdict, news = _progress(bench, state)
    shown = _explorer_of(trace, bench, state)
    state.trace, state.cautions = trace, []
    if trace and state.verdict is not None:
        if (checking := bench.checking_deployment(trace)).wait(0.1):
            state.cautions = checking.result()
        else:
            news |= _busy("Looking for lost fusions")
    news["follows"] = state.follows
    edited = mount(shown, KEY, OPTIONS, lambda: start_at(shown, state.link), **news)
    address = address_of(bench) | state.link
    if address != st.query_params.to_dict():
        st.query_params.from_dict(address)
    if edited and (found := shown.find(edited, (0, 0))):
        edit_state().node = found[0].id
        go_to("edit")
    state.failed = trace is None and not news["status"].get("busy")


def _explorer_of(ready: Trace | None, bench: Workbench, state: ExploreState) -> Explorer:
    """Until the trace is ready the original stands in, and no picture waits for an overview."""
    earlier, trace = state.explorer, ready or Trace(bench.model)
    folds_huge = ready is not None and is_huge(trace.original)
    setup = bench.values.revision, bench.providers, dict(bench.provider_options)
    is_current = earlier and _shows(earlier, trace) and earlier.snapshots.folds_huge == folds_huge
    if earlier and is_current and state.measured_with == setup:
        return earlier
    stood_in = earlier and not state.trace and earlier.trace.original is trace.original
    state.follows = earlier.serial if earlier and stood_in else None
    state.measured_with, measure = setup, _measuring(bench, state, trace.original)
    rules = bench.pipeline.loaded_rules
    state.explorer = Explorer(
        trace, rules=rules, colours=COLOURS, measure=measure, folds_huge=folds_huge
    )
    return state.explorer


def _measuring(bench: Workbench, state: ExploreState, original: Model) -> Measure:
    """In the background, on the inputs and the first provider of the Run page."""

    @cache
    def colouring() -> Colouring:
        chosen, provider = bench.values.check_settings(original), next(iter(bench.providers), None)
        options = bench.provider_options.get(provider or "")
        limit = RUN_SECONDS.value if settings().shared else None
        given = next(iter(chosen.inputs), {})
        return Colouring(original, given, chosen.dims, provider, options, limit)

    def measure(colour: str, models: Sequence[Model]) -> Heat | None:
        if colour == "time" and state.verdict is None:
            return None  # The passes or their verification still have the processor.
        source = colouring()
        job = bench.jobs.get(
            "colours", (source, colour, models), lambda job: source.heat(colour, models, job.cancel)
        )
        return job.result() if job.wait(0.2) else None

    return measure


def _is_small(model: Model) -> bool:
    return len(model.graph.nodes) <= SMALL_MODEL


def _shows(explorer: Explorer, trace: Trace) -> bool:
    return (explorer.trace.original, explorer.trace.steps) == (trace.original, trace.steps)


def _progress(bench: Workbench, state: ExploreState) -> tuple[Trace | None, Verdict | None, Json]:
    """The trace and its verdict once ready, and news. Each job waits for the picture before it."""
    shown = state.explorer
    is_drawn = shown is not None and bool(page_state(KEY, shown))
    if shown is None and not _is_small(bench.model):
        return None, None, _busy("Optimizing")
    trace, quantizing = None, Quantizing(bench)
    quantizer = quantizing.for_timeline()
    try:
        tracing = quantizing.tracing(quantizer) if quantizer else bench.tracing()
        if not tracing.wait(0 if is_drawn and not state.trace else 0.4):
            return (
                None,
                None,
                _busy(f"Optimizing: {tracing.text}" if tracing.text else "Optimizing"),
            )
        trace = tracing.result()
        if not any(step.changed or step.failure for step in trace.steps):
            return trace, Verdict(Cause.SKIPPED, "No pass changed the model."), {}
        if not (shown and is_drawn and _shows(shown, trace)):
            return trace, None, _busy("Verifying")
        verifying = quantizing.verifying(quantizer) if quantizer else bench.verifying()
        if not verifying.done:
            done = f" ({verifying.fraction:.0%})" if verifying.fraction else ""
            return trace, None, _busy((verifying.text or "Verifying") + done)
        return trace, verifying.result(), {"verdicts": verdicts(trace, verifying.result())}
    except Exception as error:  # Whatever a pass or a kernel does, the model is still drawn.
        if not isinstance(error, PasslensError | MemoryError) and state.logged != repr(error):
            state.logged = repr(error)
            logging.getLogger(__name__).exception("The work behind the explorer failed.")
        failed = "Not verified" if trace else "Not optimized"
        verdict = Verdict(Cause.CANNOT_RUN, one_line(error))
        return trace, verdict, {"status": {"text": f"{failed}. {verdict.reason}"}}


def _busy(text: str) -> Json:
    return {"status": {"text": text, "busy": True}}
