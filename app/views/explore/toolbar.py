"""The row above the explorer: the model, the optimizer, the level, the passes and the download."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import streamlit as st

from passlens.app.quantizing import Quantizing
from passlens.app.state import bound, bound_field
from passlens.app.views.explore.optimizers import optimizer_menu
from passlens.app.views.explore.target import cautions_menu, target_menu
from passlens.app.views.forms.download import download_model
from passlens.app.views.forms.model_picker import model_menu
from passlens.app.views.forms.reduced import reduce_menu
from passlens.app.widgets import plain
from passlens.app.workbench import Workbench
from passlens.runtime.checking.verdict import Verdict
from passlens.runtime.editing.reduce.verification import reduce_miscompile
from passlens.runtime.passes.catalog import LEVELS
from passlens.runtime.passes.deployment.cautions import Caution
from passlens.runtime.passes.external.catalog import OURS
from passlens.runtime.passes.pipeline import pipeline
from passlens.runtime.passes.trace import Trace
from passlens.runtime.wording import counted

LEVEL_HELP = (
    "**basic** removes work. **extended** also fuses, within the model's opset. "
    "**all** also raises the opset where a fusion needs it."
)


def toolbar(
    bench: Workbench, trace: Trace | None, verdict: Verdict | None, cautions: Sequence[Caution]
) -> None:
    """`trace` is the one on show and `verdict` is on its result. Each is None until it is ready."""
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        model_menu(bench, "explore")
        optimizer_menu(bench)
        st.caption("Level", width="content")
        level = bound("level", bench.pipeline.level, partial(_set_level, bench), "default")
        st.segmented_control("Level", LEVELS, required=True, label_visibility="collapsed", **level)
        if OURS in bench.pipeline.optimizers:
            _passes_menu(bench)
        target_menu(bench)
        with st.container(horizontal=True, vertical_alignment="center", width="stretch"):
            _status(bench)
        cautions_menu(bench, cautions)
        record = trace.quantization if trace else None
        if trace and not record and verdict is not None and verdict.refuses:
            search = partial(reduce_miscompile, trace.original, bench.pipeline, verdict)
            reduce_menu(bench.name, (trace, bench.values.revision), search)
        model = trace.model if trace else None
        change = record.settings.to if record else "optimized"
        label = f"Download {change}" if record else "Download optimized model"
        download_model(label, model, verdict, bench.name, change)


def _passes_menu(bench: Workbench) -> None:
    # The label is part of a popover's identity: if it counted the passes, a tick would close it.
    menu = st.popover("Passes", icon=":material/tune:", key="passes_menu", on_change="rerun")
    if not menu.open:
        return
    options, running = bench.pipeline, bench.pipeline.running
    summaries = {p.name: p.summary for p in pipeline("all", None, options.rules)}
    with menu, st.container(width=380, gap=None):
        st.caption(f"{LEVEL_HELP} Switch passes off or reorder them here.")
        st.space("small")
        for name in options.listed:
            with st.container(horizontal=True, vertical_alignment="center", gap="small"):
                switch = bound(f"pass_{name}", name in running, partial(_switch, bench, name))
                st.checkbox(plain(name), help=plain(summaries[name]), width="stretch", **switch)
                for way, by, end in (("up", -1, running[:1]), ("down", 1, running[-1:])):
                    st.button(
                        f":material/keyboard_arrow_{way}:",
                        key=f"move_{way}_{name}",
                        type="tertiary",
                        disabled=name not in running or name in end,
                        on_click=_move,
                        args=(bench, name, by),
                    )


def _status(bench: Workbench) -> None:
    options = bench.pipeline
    count = f"{len(options.running)} of {len(options.listed)}"
    if not (has_ours := OURS in options.optimizers):
        st.space("stretch")  # An empty container would not hold the download in its place.
    elif options.passes is None:
        st.caption(count, width="content")
    else:
        st.badge(f"{count}, your choice", color="blue")
        st.button("Reset", type="tertiary", on_click=_set_level, args=(bench, options.level))
    if has_ours and options.skip:
        skipped = plain(", ".join(options.skip))
        st.badge(f"{len(options.skip)} skipped", color="blue", help=skipped)
        st.button("Skip none", type="tertiary", on_click=_skip_none, args=(bench,))
    if (quantizing := Quantizing(bench)).quantizer():
        switch = bound_field("in_timeline", quantizing.state, "in_timeline")
        st.toggle(quantizing.state.to, help="Go on to the steps of the quantization.", **switch)
    if options.target.opset:
        st.badge(f"opset {options.target.opset}", color="violet")
    if options.target.operators:
        st.badge(counted(len(options.target.operators), "operator"), color="violet")
    if edits := len(bench.editor.steps):
        st.badge(counted(edits, "edit"), icon=":material/edit:", color="orange")


def _set_level(bench: Workbench, level: str) -> None:
    bench.pipeline = bench.pipeline.at_level(level)


def _skip_none(bench: Workbench) -> None:
    bench.pipeline = replace(bench.pipeline, skip=())


def _switch(bench: Workbench, name: str, on: bool) -> None:
    bench.pipeline = bench.pipeline.switched(name, on)


def _move(bench: Workbench, name: str, by: int) -> None:
    bench.pipeline = bench.pipeline.moved(name, by)
